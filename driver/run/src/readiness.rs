//! A job's units in the scheduler's terms. Runs and the MCP server both start from this, so that
//! they agree on which units are ready.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use checkpoints::JobFile;
use checkpoints::graph::overlap;
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::{Journal, Session};
use job::{account, overview};
use scheduler::{UnitId, UnitState};

/// The units of a job that wait for an answer.
pub struct Questions<'a> {
    asking: HashSet<&'a str>,
    unneeded: HashSet<&'a str>,
}

impl<'a> Questions<'a> {
    pub fn new(job: &'a Job, sessions: &[Session]) -> Self {
        let questions = overview::questions(job).into_iter();
        Self {
            asking: questions.filter_map(|(unit, _)| unit).collect(),
            unneeded: overview::unneeded(job, sessions),
        }
    }

    /// Reads the sessions only if there is a question.
    pub fn read(file: &JobFile, journal: Option<&Journal>, job: &'a Job) -> Result<Self> {
        if job.handoff.open_questions.is_empty() {
            return Ok(Self::new(job, &[]));
        }
        Ok(Self::new(job, &account::sessions(file, journal)?))
    }

    pub fn is_unneeded(&self, unit: &str) -> bool {
        self.unneeded.contains(unit)
    }

    /// The state of a unit that nobody is working on. `job` has the permissions.
    pub fn state_of(&self, unit: &Unit, job: &Job) -> UnitState {
        match state_by_status(unit) {
            state if state.is_finished() => state,
            _ if self.is_unneeded(&unit.id) => UnitState::Unneeded,
            _ if self.asking.contains(unit.id.as_str()) => UnitState::Asking,
            UnitState::Open if !job.authorizes(unit) => UnitState::Held,
            state => state,
        }
    }
}

/// What the unit's `status` alone says.
pub fn state_by_status(unit: &Unit) -> UnitState {
    match unit.status {
        Status::Done if unit.commits.is_empty() => UnitState::Claimed,
        Status::Done => UnitState::Done,
        Status::Dropped => UnitState::Dropped,
        Status::Blocked => UnitState::Exhausted,
        Status::Todo | Status::InProgress => UnitState::Open,
    }
}

pub fn unit_ids(job: &Job) -> HashMap<&str, UnitId> {
    let names = job.units.iter().map(|unit| unit.id.as_str());
    names.zip((0..).map(UnitId)).collect()
}

/// As much of each unit as readiness and recovery go by.
pub fn outline(job: &Job, state_of: impl Fn(&Unit) -> UnitState) -> Vec<scheduler::Unit> {
    let ids = unit_ids(job);
    let id_of = |name: &String| ids.get(name.as_str()).copied();
    let outline = |unit: &Unit| scheduler::Unit {
        state: state_of(unit),
        depends_on: unit.depends_on.iter().filter_map(id_of).collect(),
        touches: unit.touches.clone().unwrap_or_default(),
        is_irreversible: unit.irreversible.is_some(),
        ..scheduler::Unit::default()
    };
    job.units.iter().map(outline).collect()
}

/// The units that could be given to an agent now, in the job's order.
pub fn free_units(job: &Job, state_of: impl Fn(&Unit) -> UnitState) -> Vec<&Unit> {
    let free = scheduler::free_units(outline(job, state_of), overlap);
    free.into_iter().map(|id| &job.units[id.0]).collect()
}
