//! All that outlives a crash: the job, git, the journal, the ledger and the sessions' processes.

use shiftwork_scheduler::{
    Commit, Config, Millis, Outcome, ProviderId, Resource, Spend, Standing, Start, Unit, UnitId,
    Verdict,
};

use crate::random::Random;
use crate::repository::{Change, Repository};

pub const TURN: Millis = 1_500;

/// An agent or a command, under its supervisor.
#[derive(Clone, Debug)]
pub struct Process {
    pub started: Millis,
    pub ends: Millis,
    pub tokens_per_turn: u64,
    pub outcome: Outcome,
    pub change: Change,
}

/// One session in the journal. Its place there is its id.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub unit: usize,
    pub has_model: bool,
    pub process: Option<Process>,
    pub intent: Option<Intent>,
    pub verdict: Option<Verdict>,
    pub costs_attempt: bool,
    pub in_checkpoint: bool,
    pub drop_wanted: bool,
}

#[derive(Clone, Debug)]
pub struct Intent {
    pub at: Millis,
    pub commit: Commit,
    pub gate_red: bool,
}

impl Row {
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the session was spawned")
    }

    pub fn spend_at(&self, now: Millis) -> Spend {
        let mut spend = Spend::default();
        spend[Resource::Entries] = 1;
        spend[Resource::Sessions] = self.has_model.into();
        if let Some(process) = &self.process {
            let elapsed = now.min(process.ends).saturating_sub(process.started);
            let tokens = elapsed / TURN * process.tokens_per_turn;
            spend[Resource::SessionMillis] = elapsed;
            spend[Resource::Tokens] = tokens;
            spend[Resource::AllTokens] = tokens * 3;
            spend[Resource::MicroUsd] = tokens * 2;
        }
        spend
    }

    fn standing(&self) -> Standing {
        match self.verdict {
            None => Standing::Working,
            Some(Verdict::Landed { .. } | Verdict::Dropped) => Standing::Finished,
            Some(Verdict::Failed { last: true, .. }) => Standing::Exhausted,
            Some(Verdict::Failed { .. } | Verdict::Postponed) => Standing::Open,
            Some(Verdict::Asked) => Standing::Asking,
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
    pub config: Config,
    /// The checkpoint, which lags behind the journal.
    pub units: Vec<Unit>,
    pub repairs: Vec<UnitId>,
    pub rows: Vec<Row>,
    pub ledger: Vec<(usize, Spend)>,
    pub repository: Repository,
    pub gate_bound_at_first: bool,
    pub paused: Vec<(ProviderId, Millis)>,
    pub occupant: Option<UnitId>,
}

impl World {
    pub fn ids(&self) -> impl Iterator<Item = UnitId> + use<> {
        (0..self.units.len()).map(UnitId)
    }

    pub fn open_row(&self, unit: UnitId) -> Option<usize> {
        self.rows
            .iter()
            .rposition(|row| row.unit == unit.0)
            .filter(|id| self.rows[*id].verdict.is_none())
    }

    pub fn rows_of(&self, unit: UnitId) -> impl DoubleEndedIterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.unit == unit.0)
    }

    /// `Working` stands for any unit with an open row.
    pub fn standing(&self, unit: UnitId) -> Standing {
        let latest = self
            .rows_of(unit)
            .next_back()
            .filter(|row| !row.in_checkpoint);
        latest.map_or(self.units[unit.0].standing, Row::standing)
    }

    pub fn is_ready(&self, unit: UnitId) -> bool {
        let is_finished = |other: &UnitId| self.standing(*other) == Standing::Finished;
        self.standing(unit) == Standing::Open
            && self.units[unit.0].depends_on.iter().all(is_finished)
    }

    pub fn attempts_used(&self, unit: UnitId) -> u32 {
        self.rows_of(unit).filter(|row| row.costs_attempt).count() as u32
    }

    pub fn close(&mut self, id: usize, verdict: Verdict) {
        self.rows[id].costs_attempt = matches!(verdict, Verdict::Failed { .. });
        if matches!(verdict, Verdict::Landed { .. }) {
            self.occupant = None;
        }
        self.rows[id].verdict = Some(verdict);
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
            self.units[row.unit].standing = row.standing();
            row.in_checkpoint = true;
        }
    }

    /// What a person's command does to the checkpoint. A unit with a session keeps it.
    pub fn set_standing(&mut self, unit: UnitId, standing: Standing) {
        self.write_checkpoint();
        if self.open_row(unit).is_none() {
            self.units[unit.0].standing = standing;
        }
    }

    pub fn reopen(&mut self, unit: UnitId) {
        self.set_standing(unit, Standing::Open);
        self.rows
            .iter_mut()
            .filter(|row| row.unit == unit.0)
            .for_each(|row| row.costs_attempt = false);
    }

    pub fn refund(&mut self, unit: UnitId) {
        if let Some(row) = self
            .rows
            .iter_mut()
            .rfind(|row| row.unit == unit.0 && row.costs_attempt)
        {
            row.costs_attempt = false;
        }
        if self.standing(unit) == Standing::Exhausted {
            self.set_standing(unit, Standing::Open);
        }
    }

    pub fn recover(&mut self) -> Start {
        for id in 0..self.rows.len() {
            let intent = self.rows[id]
                .intent
                .clone()
                .filter(|intent| self.repository.is_on_branch(&intent.commit));
            if let (
                None,
                Some(Intent {
                    commit, gate_red, ..
                }),
            ) = (&self.rows[id].verdict, intent)
            {
                self.close(id, Verdict::Landed { commit, gate_red });
            }
            if self.rows[id].verdict.is_some() {
                self.write_ledger(id);
            }
        }
        self.write_checkpoint();
        let closed = |row: &&Row| row.verdict.is_some();
        let add = |sum: Spend, row: &Row| sum + row.spend_at(self.now);
        let units = self.ids().map(|id| Unit {
            standing: self.standing(id),
            attempts_used: self.attempts_used(id),
            spent: self.rows_of(id).filter(closed).fold(Spend::default(), add),
            ..self.units[id.0].clone()
        });
        let landed = self
            .rows
            .iter()
            .filter(|row| matches!(row.verdict, Some(Verdict::Landed { .. })));
        let latest = landed
            .filter_map(|row| row.intent.as_ref())
            .max_by_key(|intent| intent.at);
        Start {
            units: units.collect(),
            tip: self.repository.branch.clone(),
            gate_binds: latest.map_or(self.gate_bound_at_first, |intent| !intent.gate_red),
            spent: self.rows.iter().filter(closed).fold(Spend::default(), add),
            waiting: self.random.percent(10),
            paused: self.paused.clone(),
            occupant: self.occupant,
        }
    }
}
