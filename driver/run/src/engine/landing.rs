//! Landings, other people's moves of the branch, and pushes under `--ci`.

use std::sync::Arc;

use anyhow::Result;
use repo::git::{self, Oid};
use scheduler::{BranchMove, Event, ForeignMove, StopCause};

use super::{Engine, Message};
use crate::job_store::Edit;
use crate::land::Landed;

impl Engine<'_> {
    pub(super) fn begin_landing(&mut self, landing: &BranchMove) -> Result<()> {
        self.push_if_due()?;
        let mut proven = Vec::new();
        for (unit, commit) in &landing.units {
            proven.push((self.session_of(*unit)?, *commit));
        }
        let cx = Arc::clone(&self.cx);
        let lander = self.lander.clone();
        let from = landing.from;
        let gate_red = landing.gate_red;
        self.tasks.spawn(async move {
            let _turn = proof::turns::for_landing(&cx).await;
            Message::Landed(lander.land(&cx, from, proven, gate_red))
        });
        Ok(())
    }

    /// The scheduler gets its answer even after an error, and hears of the error first.
    pub(super) fn landing_ended(&mut self, landed: Result<Landed>) {
        let answer = landed.and_then(|landed| self.take_in_landing(landed));
        let answer = answer.unwrap_or_else(|error| {
            self.fail(&error);
            Event::NotLanded(None)
        });
        self.tell(answer);
    }

    fn take_in_landing(&mut self, landed: Landed) -> Result<Event> {
        let (sessions, target, clashes) = match landed {
            Landed::Yes {
                sessions,
                target,
                clashes,
            } => (sessions, target, clashes),
            Landed::Elsewhere(tip) => return Ok(Event::NotLanded(Some(self.describe_move(tip)?))),
        };
        if self.lander.target.held.is_none()
            && let Some(refusal) = target.refusal(&self.cx.project)
        {
            self.display.warn(&refusal.reason);
        }
        for path in clashes {
            self.display.warn(&format!("a file of the job's folder had changed meanwhile, so both versions are kept: see {}", path.display()));
        }
        if let Err(error) = self.adopt_proposals(&sessions) {
            self.fail(&error);
        }
        self.drop_taken_out(&sessions);
        for session in sessions {
            if let Some(id) = self.plan.id_of(&session.unit) {
                self.open.insert(id, session);
            }
        }
        self.lander.target = target;
        self.note_head();
        Ok(Event::Landed)
    }

    pub(super) fn describe_move(&self, tip: Oid) -> Result<ForeignMove> {
        let repo = &self.cx.project.repo;
        let protection = &self.plan.protection;
        let known = self.scheduler.tip();
        let mut changes = repo.objects.changes(known, tip)?;
        changes.retain(|change| !protection.is_own(&change.path));
        let broken = protection.broken_by(&Default::default(), false, &changes);
        let paths = broken.iter().map(|(path, _)| path.display().to_string());
        Ok(ForeignMove {
            tip,
            is_fast_forward: repo.is_ancestor(known, tip)?,
            protected: paths.collect(),
        })
    }

    pub(super) fn adopt_tip(&mut self, tip: Oid) -> Result<()> {
        self.display.note(&format!(
            "{} has moved to {}; work is checked on top of that",
            self.lander.target.branch,
            git::short(tip)
        ));
        self.record_reverts(self.lander.target.head, tip)?;
        self.lander.target.head = tip;
        self.note_head();
        Ok(())
    }

    pub(super) fn note_head(&mut self) {
        self.job_store.note(Edit::Repo(self.lander.repo_state()));
    }

    pub(super) fn push_if_due(&mut self) -> Result<()> {
        if !self.lander.take_push_due() {
            return Ok(());
        }
        self.flush()?;
        self.read_edits()?;
        let is_accepted = self.intake.disputed.is_empty() && self.intake.unusable.is_none();
        self.lander
            .push(&self.cx, is_accepted.then_some(&self.job_store.latest))
    }

    pub(super) fn watch_remote(&mut self) {
        // A run that is stopping already reports only a lost lock, and not a remote that refuses.
        if let Some((cause, why)) = self.lander.trouble()
            && !self.details.troubles.contains(&why)
            && (cause == StopCause::LockLost || !self.scheduler.is_stopping())
        {
            self.stop(cause, why);
        }
    }
}
