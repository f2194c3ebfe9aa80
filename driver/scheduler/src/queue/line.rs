//! The line: each candidate is proven on top of those ahead of it, and they land in order.

use super::aside::Aside;
use super::risk::Mishap;
use super::{Candidate, Passed, Queue};
use crate::outbox::Outbox;
use crate::{Action, BranchMove, CheckRequest, Failure, FailureKind, Oid, Ticket, UnitId};

/// A batch is gated once it is this long, even if more candidates keep coming.
const LONGEST_BATCH: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct InLine {
    candidate: Candidate,
    stage: Stage,
}

impl InLine {
    pub fn new(candidate: Candidate) -> Self {
        let stage = Stage::Unbuilt;
        Self { candidate, stage }
    }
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
}

impl BranchMove {
    pub(super) fn has(&self, unit: UnitId) -> bool {
        self.units.iter().any(|(other, _)| *other == unit)
    }
}

impl Queue {
    pub fn built(&mut self, ticket: Ticket, result: Result<Oid, Failure>) {
        let Some(index) = self.place_in_line(ticket) else {
            return;
        };
        match result {
            Ok(commit) => {
                self.line[index].stage = Stage::Built {
                    onto: self.base_of(index),
                    commit,
                }
            }
            // Nothing behind it has been built.
            Err(failure) => self.line[index].stage = Stage::Failed(failure),
        }
    }

    pub(super) fn checked_in_line(
        &mut self,
        index: usize,
        result: Result<(), Failure>,
        out: &mut Outbox,
    ) {
        let InLine { candidate, stage } = &mut self.line[index];
        let (Stage::Verifying { commit, .. } | Stage::Verified { commit, .. }) = *stage else {
            return;
        };
        let is_gate = matches!(stage, Stage::Verified { .. });
        let (gate, passed) = match result {
            Ok(()) if is_gate || !self.has_gate => (Gate::Green, Passed::Gate),
            Ok(()) => (Gate::Unknown, Passed::Verify),
            Err(failure) if is_gate || failure.kind == FailureKind::Gate => {
                (Gate::Red(failure), Passed::Verify)
            }
            Err(failure) => {
                candidate.note_failure(&failure, &mut self.risk);
                *stage = Stage::Failed(failure);
                return self.take_apart_behind(index, out);
            }
        };
        candidate.note_pass(passed, &mut self.risk);
        *stage = Stage::Verified { commit, gate };
    }

    /// Work that has failed is under the checks behind it, so they can land nothing. One that passes
    /// all the same spares its candidate a screen.
    fn take_apart_behind(&mut self, index: usize, out: &mut Outbox) {
        let is_risky = self.risk.is_high(Mishap::FailedVerify, self.followers());
        let runs_on = |it: &mut InLine| {
            is_risky && it.candidate.is_untried() && matches!(it.stage, Stage::Verifying { .. })
        };
        for InLine { candidate, stage } in self.line.extract_if(index + 1.., runs_on) {
            let aside = (stage.ticket()).map(|it| Aside::left_running(candidate, self.tip, it));
            self.aside.extend(aside);
        }
        self.rebuild_from(index + 1, out);
    }

    pub fn landed(&mut self, out: &mut Outbox) -> Option<BranchMove> {
        let landing = self.landing.take()?;
        self.tip = landing.to;
        self.gate_binds = !landing.gate_red;
        for landed in (self.line).extract_if(.., |it| landing.has(it.candidate.unit)) {
            out.cancel(landed.stage.ticket());
        }
        Some(landing)
    }

    /// Takes out the first candidate if it has failed: nothing ahead of it can be the cause.
    pub(super) fn take_failed_head(&mut self, out: &mut Outbox) -> Option<Aside> {
        if self.is_landing() {
            return None;
        }
        let head = self.line.first()?;
        let failure = match &head.stage {
            Stage::Failed(failure) => failure.clone(),
            Stage::Verified {
                gate: Gate::Red(failure),
                ..
            } if self.must_pass_gate(&head.candidate) => {
                let failure = failure.clone();
                (self.line[0].candidate).note_failure(&failure, &mut self.risk);
                self.rebuild_from(1, out);
                failure
            }
            _ => return None,
        };
        let candidate = self.line.remove(0).candidate;
        Some(Aside::failed(candidate, self.tip, failure))
    }

    pub(super) fn leave_line(&mut self, unit: UnitId, out: &mut Outbox) {
        let Some(index) = self.line.iter().position(|it| it.candidate.unit == unit) else {
            return;
        };
        if matches!(self.line[index].stage, Stage::Failed(_)) {
            self.line.remove(index);
        } else {
            self.rebuild_from(index, out);
        }
    }

    /// Cancels the checks of the candidates from `index` on. They are the first to join the line again.
    pub(super) fn rebuild_from(&mut self, index: usize, out: &mut Outbox) {
        let mut staying = Vec::new();
        for behind in self.line.split_off(index).into_iter().rev() {
            out.cancel(behind.stage.ticket());
            if (self.landing.as_ref()).is_some_and(|it| it.has(behind.candidate.unit)) {
                staying.push(InLine::new(behind.candidate));
            } else {
                self.waiting.push_front(behind.candidate);
            }
        }
        self.line.extend(staying.into_iter().rev());
    }

    pub(super) fn checks_in_line(&self) -> usize {
        let stages = self.line.iter().map(|it| &it.stage);
        let checking = stages.filter(|it| it.ticket().is_some() && it.commit().is_some());
        checking.count()
    }

    pub(super) fn unchecked_in_line(&self) -> usize {
        let stages = self.line.iter().map(|it| &it.stage);
        let is_unchecked = |it: &&Stage| {
            matches!(
                it,
                Stage::Unbuilt | Stage::Building(_) | Stage::Built { .. }
            )
        };
        stages.filter(is_unchecked).count()
    }

    pub(super) fn check_line(&mut self, free: &mut usize, out: &mut Outbox) {
        let suspect_tip = self.suspect_tip();
        let request = |ticket, unit, onto, commit| CheckRequest {
            ticket,
            unit,
            onto,
            commit,
            suspect_tip,
        };
        for index in self.gates_due().into_iter().take(*free) {
            let InLine { candidate, stage } = &mut self.line[index];
            if let Stage::Verified { commit, gate } = stage {
                let unit = candidate.unit;
                let ticket = out.ask(|it| Action::Gate(request(it, unit, self.tip, *commit)));
                *gate = Gate::Running(ticket);
                *free -= 1;
            }
        }
        for InLine { candidate, stage } in &mut self.line {
            if let Stage::Built { onto, commit } = *stage
                && *free > 0
            {
                let ticket =
                    out.ask(|it| Action::Verify(request(it, candidate.unit, onto, commit)));
                *stage = Stage::Verifying { ticket, commit };
                *free -= 1;
            }
        }
    }

    pub(super) fn place_in_line(&self, ticket: Ticket) -> Option<usize> {
        let mut stages = self.line.iter().map(|it| &it.stage);
        stages.position(|stage| stage.ticket() == Some(ticket))
    }

    fn base_of(&self, index: usize) -> Oid {
        let mut ahead = self.line[..index].iter().rev();
        ahead.find_map(|it| it.stage.commit()).unwrap_or(self.tip)
    }

    /// Builds candidates one at a time, since each needs the commit of the candidate ahead.
    pub(super) fn build(&mut self, out: &mut Outbox) {
        let mut stages = self.line.iter().map(|it| &it.stage);
        if let Some(index) = stages.position(|it| matches!(it, Stage::Unbuilt | Stage::Building(_)))
            && let Stage::Unbuilt = self.line[index].stage
        {
            let unit = self.line[index].candidate.unit;
            let onto = self.base_of(index);
            self.line[index].stage =
                Stage::Building(out.ask(|ticket| Action::Build { ticket, unit, onto }));
        }
    }

    fn live(&self) -> impl Iterator<Item = (usize, &InLine)> {
        self.line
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

    pub(super) fn land(&mut self, out: &mut Outbox) {
        if self.landing.is_some() {
            return;
        }
        let verified = self.verified();
        let (green, first_red) = green_and_red(&verified);
        // If `take_failed_head` left a first candidate with a red gate, the gate is allowed to be red.
        let gate_red = first_red == Some(0);
        let batch = &verified[..if gate_red { 1 } else { green }];
        let Some((_, to, _)) = batch.last() else {
            return;
        };
        let units = batch
            .iter()
            .map(|(index, commit, _)| (self.line[*index].candidate.unit, *commit))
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
