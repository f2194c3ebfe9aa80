//! Under `--ci`, the ledger on the remote says that an irreversible unit is starting before it
//! starts. A runner may die with its journal, and the next one must not run the unit again.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use base::id::new_id;
use checkpoints::job::{Role, Unit};
use checkpoints::journal::{Failure, Outcome, Session, Stage};
use checkpoints::ledger::{Durability, Line};
use job::Project;
use work::session::Finished;
use work::{RunContext, blocking};

use super::job_store::JobStore;
use super::publish::Publisher;

/// The ledger's events. The unit's next accounting line answers an intent.
const INTENT: &str = "intent";
const WITHDRAWN: &str = "intent_withdrawn";

pub struct Intent {
    /// The id that its session gets if nothing more is heard of it.
    id: String,
    unit: String,
    role: Role,
    publisher: Arc<Publisher>,
}

impl Intent {
    pub fn declare(cx: &RunContext, unit: &Unit, publisher: Arc<Publisher>) -> Result<Self> {
        let intent = Self {
            id: new_id(),
            unit: unit.id.clone(),
            role: unit.role,
            publisher,
        };
        intent.log(cx, INTENT).map(|()| intent)
    }

    /// For a unit that did not start after all.
    pub fn withdraw(&self, cx: &RunContext) -> Result<()> {
        self.log(cx, WITHDRAWN)
    }

    fn log(&self, cx: &RunContext, event: &str) -> Result<()> {
        let line = Line::event_of(&self.unit, self.role, event).with("session", self.id.as_str());
        let ledger = cx.project.file.ledger();
        let appended = ledger.append(&line, Durability::Synced);
        appended.with_context(|| format!("cannot append to {}", ledger.path().display()))
    }

    /// Runs `session` only once the remote has the intent.
    pub async fn push_before(
        self,
        cx: &RunContext,
        session: impl Future<Output = Result<Finished>>,
    ) -> Result<Finished> {
        let earlier = cx.journal.sessions_of(&self.unit)?.len();
        let ended = match blocking(|| self.publisher.push_submitted()) {
            Ok(()) => session.await,
            Err(error) => Err(error),
        };
        if ended.is_err() && cx.journal.sessions_of(&self.unit)?.len() == earlier {
            self.withdraw(cx)?;
        }
        ended
    }
}

/// Makes this the unit's last attempt, until a person has looked and said `driver retry`.
pub fn cut_off(session: &mut Session) {
    session.outcome = Outcome::Failed;
    session.costs_attempt = true;
    session.exhausted = true;
    session.failure = Some(cut_off_failure());
}

pub fn cut_off_failure() -> Failure {
    Failure {
        summary: "it was cut off, and may have taken effect in part".into(),
        ..Failure::default()
    }
}

/// Blocks each unit that a runner set out to start, and of which nothing more is known.
pub fn close_unanswered(project: &Project, job_store: &mut JobStore) -> Result<()> {
    let job = Arc::clone(&job_store.latest);
    let is_open = |unit: &&Unit| unit.irreversible.is_some() && !unit.status.is_terminal();
    if !job.units.iter().any(|unit| is_open(&unit)) {
        return Ok(());
    }
    let ledger = project.file.ledger();
    let cannot_read = || format!("cannot read {}", ledger.path().display());
    let mut unanswered = BTreeMap::new();
    for line in ledger.lines().with_context(cannot_read)? {
        let line = line.with_context(cannot_read)?;
        let unit = line.unit().unwrap_or_default().to_owned();
        if line.event() == Some(INTENT) {
            unanswered.insert(unit, line);
        } else if line.is_accounting() || line.event() == Some(WITHDRAWN) {
            unanswered.remove(&unit);
        }
    }
    for unit in job.units.iter().filter(is_open) {
        let Some(line) = unanswered.get(&unit.id) else {
            continue;
        };
        let known = job_store.journal.sessions_of(&unit.id)?;
        if known.iter().any(|session| session.stage < Stage::Closed) {
            continue;
        }
        let started = line.time().unwrap_or_default();
        let mut session = Session {
            id: line.text("session").map_or_else(new_id, String::from),
            unit: unit.id.clone(),
            role: unit.role,
            attempt: 1,
            agent: project.agent_for(unit).map(|agent| agent.name().to_owned()),
            started_ms: started.as_millisecond().unsigned_abs(),
            ..Session::default()
        };
        cut_off(&mut session);
        job_store.close(&mut session)?;
    }
    Ok(())
}
