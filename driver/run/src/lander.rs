//! Where a run's proven work goes: to the local branch and, under `--ci`, on to the remote.

use std::sync::Arc;

use anyhow::Result;
use base::exit::{Code, Refusal};
use checkpoints::job::{Job, RepoState, Unit};
use checkpoints::journal::Session;
use repo::git::Oid;
use scheduler::StopCause;
use work::{RunContext, blocking, job_folder};

use super::intents::Intent;
use super::land::{self, Landed, LandingBranch};
use super::publish::Publisher;

#[derive(Clone)]
pub struct Lander {
    pub target: LandingBranch,
    /// The checkout had uncommitted changes as the run began.
    dirty: bool,
    /// Set under `--ci`.
    pub publisher: Option<Arc<Publisher>>,
    is_push_due: bool,
    /// The next push has an intent, which goes on the branch itself.
    has_intent: bool,
}

impl Lander {
    pub fn new(target: LandingBranch, dirty: bool) -> Self {
        Self {
            target,
            dirty,
            publisher: None,
            is_push_due: false,
            has_intent: false,
        }
    }

    /// For the checkpoint.
    pub fn repo_state(&self) -> RepoState {
        RepoState {
            branch: self.target.branch.clone(),
            head_sha: self.target.head.to_string(),
            dirty: self.dirty,
        }
    }

    /// See [`land::land`]. Work that someone has pushed meanwhile is fetched first.
    pub fn land(
        self,
        cx: &RunContext,
        from: Oid,
        proven: Vec<(Session, Oid)>,
        gate_red: bool,
    ) -> Result<Landed> {
        if let Some(publisher) = &self.publisher {
            blocking(|| publisher.catch_up(from));
        }
        blocking(|| land::land(cx, self.target, from, proven, gate_red))
    }

    pub fn session_closed(&mut self, session: &Session) {
        self.is_push_due |= self.publisher.is_some() && !session.outcome.is_providers_fault();
    }

    /// Whether the remote lacks a verdict or an intent. Asking clears it.
    pub fn take_push_due(&mut self) -> bool {
        std::mem::take(&mut self.is_push_due)
    }

    /// Has the job pushed soon. `job` is `None` while its file holds edits that nobody has accepted.
    pub fn push(&mut self, cx: &RunContext, job: Option<&Job>) -> Result<()> {
        if let Some(publisher) = &self.publisher {
            job_folder::keep_job_files(cx)?;
            let head = Some(self.target.head);
            let mut snapshot = publisher.snapshot(&cx.project, &cx.journal, job, head)?;
            snapshot.is_interim = !std::mem::take(&mut self.has_intent);
            publisher.submit(snapshot);
        }
        Ok(())
    }

    /// Notes that an irreversible unit is about to start, if there is a remote to tell.
    pub fn declare_intent(&mut self, cx: &RunContext, unit: &Unit) -> Result<Option<Intent>> {
        let (Some(publisher), Some(_)) = (&self.publisher, &unit.irreversible) else {
            return Ok(None);
        };
        let intent = Intent::declare(cx, unit, Arc::clone(publisher))?;
        self.is_push_due = true;
        self.has_intent = true;
        Ok(Some(intent))
    }

    /// Why the run cannot count on the remote any more.
    pub fn trouble(&self) -> Option<(StopCause, Refusal)> {
        let publisher = self.publisher.as_ref()?;
        match publisher.trouble() {
            Some(why) if why.code == Code::Busy => Some((StopCause::LockLost, why)),
            Some(why) => Some((StopCause::RemoteRefuses, why)),
            None if publisher.lock_is_running_out() => {
                let why = Refusal::new(
                    Code::Busy,
                    "this run could not renew its lock on the job in time",
                    "check the network, or raise --claim-time",
                );
                Some((StopCause::LockLost, why))
            }
            None => None,
        }
    }
}
