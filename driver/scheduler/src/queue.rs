//! The merge queue: each candidate is proven on top of those ahead of it, and they land in order.

use crate::{Action, BranchMove, CheckRequest, Config, Failure, FailureKind, Oid, Ticket, UnitId};

/// A batch is gated once it is this long, even if more candidates keep coming.
const LONGEST_BATCH: usize = 16;

/// Collects a step's actions, and numbers those that will be answered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outbox {
    pub actions: Vec<Action>,
    issued: u64,
}

impl Outbox {
    pub fn ask(&mut self, action: impl FnOnce(Ticket) -> Action) -> Ticket {
        self.issued += 1;
        self.actions.push(action(Ticket(self.issued)));
        Ticket(self.issued)
    }
}

#[derive(Clone, Debug)]
struct Candidate {
    unit: UnitId,
    may_leave_gate_red: bool,
    stage: Stage,
}

#[derive(Clone, Debug)]
enum Stage {
    Unbuilt,
    Building(Ticket),
    Built {
        onto: Oid,
        commit: Oid,
    },
    Verifying {
        ticket: Ticket,
        commit: Oid,
    },
    /// Its `verify` has passed on `commit`.
    Verified {
        commit: Oid,
        gate: Gate,
    },
    /// The verdict waits until all candidates ahead have landed: one of them may be the cause, and
    /// fail too.
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Gate {
    Unknown,
    Running(Ticket),
    Green,
    Red(Failure),
}

impl Stage {
    fn ticket(&self) -> Option<Ticket> {
        match self {
            Self::Building(ticket)
            | Self::Verifying { ticket, .. }
            | Self::Verified {
                gate: Gate::Running(ticket),
                ..
            } => Some(*ticket),
            _ => None,
        }
    }

    fn commit(&self) -> Option<Oid> {
        match self {
            Self::Built { commit, .. }
            | Self::Verifying { commit, .. }
            | Self::Verified { commit, .. } => Some(*commit),
            _ => None,
        }
    }

    fn replace(&mut self, stage: Self, out: &mut Outbox) {
        out.actions
            .extend(self.ticket().map(|ticket| Action::Cancel { ticket }));
        *self = stage;
    }
}

impl BranchMove {
    fn has(&self, unit: UnitId) -> bool {
        self.units.iter().any(|(other, _)| *other == unit)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub tip: Oid,
    candidates: Vec<Candidate>,
    /// The move in progress. Its units stay among the candidates until it is answered.
    landing: Option<BranchMove>,
    pub gate_binds: bool,
    /// The latest tip that someone else made, on which no gate has run.
    pub foreign_tip: Option<Oid>,
    has_gate: bool,
    slots: usize,
}

impl Queue {
    pub fn new(tip: Oid, gate_binds: bool, config: &Config) -> Self {
        Self {
            tip,
            candidates: Vec::new(),
            landing: None,
            gate_binds,
            foreign_tip: None,
            has_gate: config.has_gate,
            slots: config.verify_jobs.max(1),
        }
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.holder_of(ticket).is_some()
    }

    /// The tip, if a failed check could be its fault rather than a candidate's.
    fn suspect_tip(&self) -> Option<Oid> {
        let is_foreign = self.foreign_tip.as_ref() == Some(&self.tip);
        (is_foreign && self.has_gate && self.gate_binds).then_some(self.tip)
    }

    pub fn is_landing(&self) -> bool {
        self.landing.is_some()
    }

    pub fn push(&mut self, unit: UnitId, may_leave_gate_red: bool) {
        self.candidates.push(Candidate {
            unit,
            may_leave_gate_red,
            stage: Stage::Unbuilt,
        });
    }

    /// False if it is too late, because the unit is landing.
    pub fn remove(&mut self, unit: UnitId, out: &mut Outbox) -> bool {
        if self.landing.as_ref().is_some_and(|it| it.has(unit)) {
            return false;
        }
        if let Some(index) = self.candidates.iter().position(|it| it.unit == unit) {
            if !matches!(self.candidates[index].stage, Stage::Failed(_)) {
                self.rebuild_from(index, out);
            }
            self.candidates.remove(index);
        }
        true
    }

    pub fn built(&mut self, ticket: Ticket, result: Result<Oid, Failure>, out: &mut Outbox) {
        let Some(index) = self.holder_of(ticket) else {
            return;
        };
        match result {
            Ok(commit) => {
                self.candidates[index].stage = Stage::Built {
                    onto: self.base_of(index),
                    commit,
                }
            }
            Err(failure) => self.fail(index, failure, out),
        }
    }

    pub fn checked(&mut self, ticket: Ticket, result: Result<(), Failure>, out: &mut Outbox) {
        let Some(index) = self.holder_of(ticket) else {
            return;
        };
        let stage = &mut self.candidates[index].stage;
        let (Stage::Verifying { commit, .. } | Stage::Verified { commit, .. }) = *stage else {
            return;
        };
        let is_gate = matches!(stage, Stage::Verified { .. });
        let gate = match result {
            Ok(()) if is_gate || !self.has_gate => Gate::Green,
            Ok(()) => Gate::Unknown,
            Err(failure) if is_gate || failure.kind == FailureKind::Gate => Gate::Red(failure),
            Err(failure) => return self.fail(index, failure, out),
        };
        *stage = Stage::Verified { commit, gate };
    }

    pub fn landed(&mut self, out: &mut Outbox) -> Option<BranchMove> {
        let landing = self.landing.take()?;
        self.tip = landing.to;
        self.gate_binds = !landing.gate_red;
        for mut landed in self.candidates.extract_if(.., |it| landing.has(it.unit)) {
            landed.stage.replace(Stage::Unbuilt, out);
        }
        Some(landing)
    }

    /// Forgets every proof, and any landing, since they rest on another tip.
    pub fn restart(&mut self, tip: Oid, out: &mut Outbox) {
        self.tip = tip;
        self.landing = None;
        self.rebuild_from(0, out);
    }

    /// Takes out the first candidate if it has failed: nothing but itself can be the cause.
    pub fn take_failure(&mut self, out: &mut Outbox) -> Option<(UnitId, Failure)> {
        if self.is_landing() {
            return None;
        }
        let head = self.candidates.first()?;
        let failure = match &head.stage {
            Stage::Failed(failure) => failure.clone(),
            Stage::Verified {
                gate: Gate::Red(failure),
                ..
            } if self.gate_binds && !head.may_leave_gate_red => {
                let failure = failure.clone();
                self.rebuild_from(1, out);
                failure
            }
            _ => return None,
        };
        Some((self.candidates.remove(0).unit, failure))
    }

    /// Call it once `take_failure` has nothing left.
    pub fn advance(&mut self, out: &mut Outbox) {
        self.land(out);
        self.build(out);
        let suspect_tip = self.suspect_tip();
        let busy = self
            .candidates
            .iter()
            .filter(|c| c.stage.ticket().is_some() && c.stage.commit().is_some());
        let mut free = self.slots.saturating_sub(busy.count());
        let request = |ticket, unit, onto, commit| CheckRequest {
            ticket,
            unit,
            onto,
            commit,
            suspect_tip,
        };
        for index in self.gates_due().into_iter().take(free) {
            let Candidate { unit, stage, .. } = &mut self.candidates[index];
            if let Stage::Verified { commit, gate } = stage {
                let ticket = out.ask(|it| Action::Gate(request(it, *unit, self.tip, *commit)));
                *gate = Gate::Running(ticket);
                free -= 1;
            }
        }
        for Candidate { unit, stage, .. } in &mut self.candidates {
            if let Stage::Built { onto, commit } = *stage
                && free > 0
            {
                let ticket = out.ask(|it| Action::Verify(request(it, *unit, onto, commit)));
                *stage = Stage::Verifying { ticket, commit };
                free -= 1;
            }
        }
    }

    fn holder_of(&self, ticket: Ticket) -> Option<usize> {
        self.candidates
            .iter()
            .position(|candidate| candidate.stage.ticket() == Some(ticket))
    }

    fn base_of(&self, index: usize) -> Oid {
        let ahead = self.candidates[..index]
            .iter()
            .rev()
            .find_map(|candidate| candidate.stage.commit());
        ahead.unwrap_or(self.tip)
    }

    fn fail(&mut self, index: usize, failure: Failure, out: &mut Outbox) {
        self.candidates[index].stage = Stage::Failed(failure);
        self.rebuild_from(index + 1, out);
    }

    /// Cancels the checks of the candidates from `index` on. Their work stays.
    pub fn rebuild_from(&mut self, index: usize, out: &mut Outbox) {
        for candidate in self.candidates.iter_mut().skip(index) {
            candidate.stage.replace(Stage::Unbuilt, out);
        }
    }

    /// Builds candidates one at a time, since each needs the commit of the candidate ahead.
    fn build(&mut self, out: &mut Outbox) {
        let mut stages = self.candidates.iter().map(|it| &it.stage);
        if let Some(index) = stages.position(|it| matches!(it, Stage::Unbuilt | Stage::Building(_)))
            && let Stage::Unbuilt = self.candidates[index].stage
        {
            let unit = self.candidates[index].unit;
            let onto = self.base_of(index);
            self.candidates[index].stage =
                Stage::Building(out.ask(|ticket| Action::Build { ticket, unit, onto }));
        }
    }

    fn live(&self) -> impl Iterator<Item = (usize, &Candidate)> {
        self.candidates
            .iter()
            .enumerate()
            .filter(|(_, candidate)| !matches!(candidate.stage, Stage::Failed(_)))
    }

    /// The unbroken run of verified candidates from the head: index, commit and gate.
    fn verified(&self) -> Vec<(usize, Oid, &Gate)> {
        self.live()
            .map_while(|(index, candidate)| match &candidate.stage {
                Stage::Verified { commit, gate } => Some((index, *commit, gate)),
                _ => None,
            })
            .collect()
    }

    fn land(&mut self, out: &mut Outbox) {
        if self.landing.is_some() {
            return;
        }
        let verified = self.verified();
        let (green, first_red) = green_and_red(&verified);
        // If `take_failure` left a first candidate with a red gate, the gate is allowed to be red.
        let gate_red = first_red == Some(0);
        let batch = &verified[..if gate_red { 1 } else { green }];
        let Some((_, to, _)) = batch.last() else {
            return;
        };
        let units = batch
            .iter()
            .map(|(index, commit, _)| (self.candidates[*index].unit, *commit))
            .collect();
        let landing = BranchMove {
            from: self.tip,
            to: *to,
            units,
            gate_red,
        };
        out.actions.push(Action::Land(landing.clone()));
        self.landing = Some(landing);
    }

    /// The candidates to gate now: each one while there are slots for all, else one per batch,
    /// bisecting a red batch.
    fn gates_due(&self) -> Vec<usize> {
        let verified = self.verified();
        let (green, first_red) = green_and_red(&verified);
        let open = &verified[green..first_red.unwrap_or(verified.len())];
        let waiting = self.live().count() - green;
        let unknown = open
            .iter()
            .filter(|(_, _, gate)| **gate == Gate::Unknown)
            .map(|(index, ..)| *index);
        let is_idle = unknown.clone().count() == open.len();
        match first_red {
            Some(_) if is_idle => unknown
                .skip(open.len().saturating_sub(1) / 2)
                .take(1)
                .collect(),
            None if waiting <= self.slots => {
                // Those ahead of a running gate belong to its batch.
                let covered = open
                    .iter()
                    .rfind(|(_, _, gate)| matches!(gate, Gate::Running(_)));
                unknown
                    .filter(|index| covered.is_none_or(|(last, ..)| index > last))
                    .collect()
            }
            None if is_idle && open.len() >= waiting.min(LONGEST_BATCH) => {
                unknown.rev().take(1).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// How many candidates a green gate vouches for, and where the first red one is.
fn green_and_red(verified: &[(usize, Oid, &Gate)]) -> (usize, Option<usize>) {
    let first_red = verified
        .iter()
        .position(|(_, _, gate)| matches!(gate, Gate::Red(_)));
    let before_red = &verified[..first_red.unwrap_or(verified.len())];
    let green = before_red
        .iter()
        .rposition(|(_, _, gate)| **gate == Gate::Green);
    (green.map_or(0, |last| last + 1), first_red)
}
