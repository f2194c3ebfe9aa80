//! What the guard against weakened tests needs of a run.

use std::sync::Arc;

use anyhow::Result;
use base::text;
use checkpoints::journal::{Durability, Evidence};
use job::permission;
use repo::git::{self, Oid};
use scheduler::UnitId;
use work::guarded::Baseline;
use work::session;

use super::{Engine, Message};

impl Engine<'_> {
    /// In place there is no second tree in which it could run beside the session.
    pub(super) fn begin_baseline(&mut self, id: UnitId, tip: Oid) {
        if !self.cx.in_place {
            let unit = self.plan.unit(id).id.clone();
            let (baseline, work) =
                Baseline::begin(Arc::clone(&self.cx), unit, self.checks_of(id), tip);
            self.baselines.insert(id, baseline);
            self.spawn(async move {
                work.await;
                Message::Nothing
            });
        }
    }

    pub(super) fn end_baseline(&mut self, id: UnitId) {
        self.baselines
            .remove(&id)
            .into_iter()
            .for_each(|baseline| baseline.cancel.fire());
    }

    /// The gate adds to what the unit's own checks have shown.
    pub(super) fn note_evidence(&mut self, id: UnitId, evidence: Evidence, is_gate: bool) {
        let Some(session) = self.open.get_mut(&id) else {
            return;
        };
        if !evidence.flaky.is_empty() {
            self.display.warn(&format!(
                "{}: flaky, failed and then passed: {}",
                session.unit,
                text::list(&evidence.flaky)
            ));
        }
        let earlier = session.evidence.take().map(|earlier| {
            if is_gate {
                earlier
            } else {
                Evidence::of_flaky(earlier.flaky)
            }
        });
        session.evidence = earlier.into_iter().chain([evidence]).reduce(Evidence::and);
    }

    /// Opens a session that has ended already and cost nothing, with the kept work that a person
    /// has now permitted. False if there is none.
    pub(super) fn reopen_kept_work(&mut self, id: UnitId, attempt: u32) -> Result<bool> {
        let has_commit = |head: &str| {
            git::oid(head.as_bytes())
                .is_ok_and(|head| self.cx.project.repo.objects.has_commit(head))
        };
        let kept = permission::to_prove_again(&self.cx.journal, &self.plan.unit(id).id)?;
        let Some(kept) = kept.filter(|kept| {
            kept.work
                .as_ref()
                .is_some_and(|work| has_commit(&work.head))
                && kept.in_place == self.cx.in_place
        }) else {
            return Ok(false);
        };
        let mut session = session::heir_of(&kept, attempt);
        session.said.question = None;
        self.cx.journal.save([&session], Durability::Synced)?;
        self.open.insert(id, session);
        Ok(true)
    }
}
