//! All that outlives a crash: the job, git, the journal, the ledger and the sessions' processes.

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::{
    Config, FailureKind, LeaseState, Millis, Oid, Outcome, ProviderId, Resource, Spend, Step, Unit,
    UnitId, UnitState, Verdict,
};

use crate::progress::Progress;
use crate::random::Random;
use crate::repository::{Change, Repository};

pub const TURN: Millis = 1_500;
pub const MOST_PLANNED_UNITS: usize = 4;

/// An agent or a command, under its supervisor.
#[derive(Clone, Debug)]
pub struct Process {
    pub started: Millis,
    pub ends: Millis,
    pub tokens_per_turn: u64,
    pub outcome: Outcome,
    pub change: Change,
    /// What the guard holds against its work.
    pub flaw: Option<FailureKind>,
    pub is_suspect: bool,
    pub is_unpriced: bool,
    pub is_on_branch: bool,
    pub proposed_units: usize,
}

/// One session in the journal. Its place there is its id.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub unit: usize,
    pub step: Step,
    pub next_step: Option<Step>,
    pub has_model: bool,
    pub is_handed_in: bool,
    /// It checks kept work once more.
    pub is_free: bool,
    pub fallback: usize,
    pub process: Option<Process>,
    pub workspace: Option<usize>,
    pub is_collected: bool,
    /// `git gc` has taken its collected work.
    pub lost_its_work: bool,
    pub intent: Option<Oid>,
    /// The job file has the units that it proposed.
    pub is_adopted: bool,
    pub verdict: Option<Verdict>,
    pub costs_attempt: bool,
    pub in_checkpoint: bool,
}

/// An outside agent's hold on a unit.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub until: Millis,
    /// Otherwise it lapses.
    pub ends_in_hand_in: bool,
}

impl Row {
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the session was spawned")
    }

    pub fn spend_at(&self, now: Millis) -> Spend {
        let mut spend = Spend::default();
        spend[Resource::Entries] = (self.step != Step::Reproof).into();
        spend[Resource::Sessions] = self.has_model.into();
        if let Some(process) = &self.process {
            let elapsed = now.min(process.ends).saturating_sub(process.started);
            let tokens = elapsed / TURN * process.tokens_per_turn;
            spend[Resource::SessionMillis] = elapsed;
            spend[Resource::Tokens] = tokens;
            spend[Resource::AllTokens] = tokens * 3;
            spend[Resource::MicroUsd] = tokens * 200;
        }
        spend
    }

    /// A unit's own limit on sessions counts only those that do its work.
    pub fn spend_of_unit_at(&self, now: Millis) -> Spend {
        let mut spend = self.spend_at(now);
        spend[Resource::Sessions] *= u64::from(self.step == Step::Work);
        spend
    }

    fn state(&self) -> UnitState {
        match self.verdict {
            None => UnitState::Working,
            Some(Verdict::Landed { .. }) => UnitState::Done,
            Some(Verdict::Dropped) => UnitState::Dropped,
            Some(Verdict::Failed { last: true, .. } | Verdict::CutOff) => UnitState::Exhausted,
            Some(
                Verdict::Failed { .. }
                | Verdict::LostRace { .. }
                | Verdict::StillFails(_)
                | Verdict::Postponed
                | Verdict::SentBack
                | Verdict::HandedOn
                | Verdict::Discarded { .. }
                | Verdict::Suspect
                | Verdict::Disputed(_),
            ) => UnitState::Open,
            Some(Verdict::Asked) if self.process().outcome == Outcome::Unneeded => {
                UnitState::Unneeded
            }
            Some(Verdict::Asked | Verdict::Escalated(_)) => UnitState::Asking,
        }
    }
}

pub struct World {
    pub random: Random,
    pub now: Millis,
    /// The chance of a fault in a session, in percent. With 0, nothing at all goes wrong.
    pub trouble: u64,
    /// Most sessions fail with one error, which chance alone seldom brings about.
    pub lacks_a_tool: bool,
    /// The chance that a unit has an examiner, and that it has a second reader, in percent.
    pub scrutiny: u64,
    pub config: Config,
    /// The checkpoint, which lags behind the journal.
    pub units: Vec<Unit>,
    /// Units that are marked as done, and whose checks fail.
    pub false_claims: BTreeSet<UnitId>,
    /// Claims with a clock-out, each with how its commits fail their check.
    pub clocked_out: BTreeMap<UnitId, Option<FailureKind>>,
    /// Single-shot units that have run since a person last reopened them.
    pub fired: BTreeSet<UnitId>,
    /// One for each unit.
    pub progress: Vec<Progress>,
    /// Units with a confirmed exam that has not been found stale.
    pub fresh_exams: BTreeSet<UnitId>,
    /// Units that a person has retried, allowing their changes to tests.
    pub allowed: BTreeSet<UnitId>,
    pub planned_units: usize,
    pub leases: BTreeMap<UnitId, Lease>,
    pub rows: Vec<Row>,
    /// The ids of each unit's rows.
    pub sessions: Vec<Vec<usize>>,
    pub ledger: Vec<(usize, Spend)>,
    pub repository: Repository,
    pub paused: Vec<(ProviderId, Millis)>,
    pub occupant: Option<UnitId>,
}

impl World {
    pub fn ids(&self) -> impl Iterator<Item = UnitId> + use<> {
        (0..self.units.len()).map(UnitId)
    }

    pub fn open_row(&self, unit: UnitId) -> Option<usize> {
        let id = *self.sessions[unit.0].last()?;
        self.rows[id].verdict.is_none().then_some(id)
    }

    pub fn rows_of(&self, unit: UnitId) -> impl DoubleEndedIterator<Item = &Row> {
        self.sessions[unit.0].iter().map(|id| &self.rows[*id])
    }

    /// `Working` stands for any unit with an open row.
    pub fn state(&self, unit: UnitId) -> UnitState {
        let latest = self
            .rows_of(unit)
            .next_back()
            .filter(|row| !row.in_checkpoint);
        latest.map_or(self.units[unit.0].state, Row::state)
    }

    pub fn is_ready(&self, unit: UnitId) -> bool {
        let is_out_of_the_way = |other: &UnitId| {
            self.state(*other).is_finished() || self.state(*other) == UnitState::Unneeded
        };
        self.state(unit) == UnitState::Open
            && self.units[unit.0].depends_on.iter().all(is_out_of_the_way)
    }

    pub fn attempts_used(&self, unit: UnitId) -> u32 {
        self.rows_of(unit).filter(|row| row.costs_attempt).count() as u32
    }

    pub fn close(&mut self, id: usize, verdict: Verdict) {
        self.rows[id].costs_attempt = matches!(verdict, Verdict::Failed { .. } | Verdict::CutOff);
        if matches!(verdict, Verdict::Landed { .. }) {
            self.occupant = None;
            self.false_claims.remove(&UnitId(self.rows[id].unit));
        }
        let row = &mut self.rows[id];
        self.progress[row.unit].settle(&self.units[row.unit], row, &verdict);
        if row.step == Step::Exam && verdict == Verdict::HandedOn {
            self.fresh_exams.insert(UnitId(row.unit));
        }
        row.verdict = Some(verdict);
    }

    /// The unit's latest work, if that was finished in a run and has not landed.
    pub fn finished_work(&self, unit: UnitId) -> Option<&Process> {
        let is_live =
            |row: &&Row| !matches!(row.verdict, Some(Verdict::Landed { .. } | Verdict::Dropped));
        let mut rows = self.rows_of(unit).rev().take_while(is_live);
        let row = rows.find(|row| row.step == Step::Work && row.verdict.is_some())?;
        let is_finished = matches!(row.process().outcome, Outcome::Work | Outcome::Disputed);
        (is_finished && !row.is_handed_in).then(|| row.process())
    }

    pub fn write_ledger(&mut self, id: usize) {
        if self.ledger.iter().all(|(session, _)| *session != id) {
            self.ledger.push((id, self.rows[id].spend_at(self.now)));
        }
    }

    pub fn write_checkpoint(&mut self) {
        for row in self
            .rows
            .iter_mut()
            .filter(|row| row.verdict.is_some() && !row.in_checkpoint)
        {
            self.units[row.unit].state = row.state();
            row.in_checkpoint = true;
        }
    }

    /// What a person's command does to the checkpoint. A unit with a session can only be dropped.
    pub fn set_state(&mut self, unit: UnitId, state: UnitState) {
        self.write_checkpoint();
        if self.open_row(unit).is_none() || state == UnitState::Dropped {
            self.units[unit.0].state = state;
        }
    }

    pub fn reopen(&mut self, unit: UnitId) {
        if self.units[unit.0].lacks_permission {
            self.set_state(unit, UnitState::Held);
        } else {
            self.set_state(unit, UnitState::Open);
        }
        self.fired.remove(&unit);
        self.refund_attempts(unit);
    }

    pub fn refund_attempts(&mut self, unit: UnitId) {
        self.rows
            .iter_mut()
            .filter(|row| row.unit == unit.0)
            .for_each(|row| row.costs_attempt = false);
    }

    pub fn refund(&mut self, unit: UnitId, attempts: u32) {
        let latest_first = self.rows.iter_mut().rev();
        let charged = latest_first.filter(|row| row.unit == unit.0 && row.costs_attempt);
        for row in charged.take(attempts as usize) {
            row.costs_attempt = false;
        }
        if attempts > 0 && self.state(unit) == UnitState::Exhausted {
            self.set_state(unit, UnitState::Open);
        }
    }

    /// The paths of each race that the unit has lost at no attempt since it last landed, newest first.
    pub fn lost_races(&self, unit: UnitId) -> impl Iterator<Item = &Vec<String>> {
        let verdicts = self.rows_of(unit).rev().flat_map(|row| &row.verdict);
        let live =
            verdicts.take_while(|it| !matches!(it, Verdict::Landed { .. } | Verdict::Dropped));
        live.filter_map(|verdict| match verdict {
            Verdict::LostRace { contested, .. } => Some(contested),
            _ => None,
        })
    }

    pub fn lease(&self, unit: UnitId) -> Option<LeaseState> {
        let lease = self.leases.get(&unit)?;
        if self.now < lease.until {
            return Some(LeaseState::InForce);
        }
        lease.ends_in_hand_in.then_some(LeaseState::HandedIn)
    }

    /// Adds the units that a landed planner has proposed. Safe to repeat.
    pub fn adopt_proposal(&mut self, id: usize) -> Vec<UnitId> {
        if std::mem::replace(&mut self.rows[id].is_adopted, true) {
            return Vec::new();
        }
        let count = self.rows[id].process().proposed_units;
        self.planned_units += count;
        (0..count).map(|_| self.add_unit(0)).collect()
    }
}
