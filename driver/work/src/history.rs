//! Where the results of sessions and checks are kept.

use std::sync::Arc;

use anyhow::Result;
use checkpoints::journal::{CheckRun, Journal};
use parking_lot::Mutex;

pub enum History {
    Journal(Arc<Journal>),
    /// Outside a run, only checks are remembered, so that none runs twice on the same inputs.
    Checks(Mutex<Vec<CheckRun>>),
}

impl Default for History {
    fn default() -> Self {
        Self::Checks(Mutex::default())
    }
}

impl History {
    pub fn journal(&self) -> Option<&Journal> {
        match self {
            Self::Journal(journal) => Some(journal),
            Self::Checks(_) => None,
        }
    }

    /// The earliest first.
    pub fn checks(&self) -> Result<Vec<CheckRun>> {
        Ok(match self {
            Self::Journal(journal) => journal.checks()?,
            Self::Checks(runs) => runs.lock().clone(),
        })
    }

    /// The latest run on these inputs.
    pub fn check_on(&self, inputs: &str) -> Result<Option<CheckRun>> {
        Ok(match self {
            Self::Journal(journal) => journal.check_on(inputs)?,
            Self::Checks(runs) => runs
                .lock()
                .iter()
                .rfind(|run| run.inputs == inputs)
                .cloned(),
        })
    }

    pub fn add_check(&self, run: &CheckRun) -> Result<()> {
        match self {
            Self::Journal(journal) => journal.add_check(run)?,
            Self::Checks(runs) => runs.lock().push(run.clone()),
        }
        Ok(())
    }
}
