//! Choosing the free workspace that is to be made ready next.

use std::sync::Arc;

use base::cancel::Cancel;
use base::checkout::Checkout;
use checkpoints::journal::{Outcome, Session, Step};
use job::checks;
use repo::git::Oid;
use repo::workspace::{Idle, Pool};
use scheduler::UnitId;
use work::{Use, prewarm};

use super::{Engine, Message};

impl Engine<'_> {
    /// A workspace for the next session, while others run.
    pub(super) fn prewarm_for_session(&mut self) {
        if let Some(&id) = self.open.keys().next() {
            let wanted = self.scheduler.parallelism();
            self.prewarm(id, Use::Session, |pool| pool.next_idle(wanted));
        }
    }

    /// A workspace for the check of this session's work, while that is collected. Not if other work
    /// is ahead of it: going back to older files would make build tools redo that work.
    pub(super) fn prewarm_for_check(&mut self, id: UnitId, session: &Session, tree: Oid) {
        if (session.step, session.outcome) == (Step::Work, Outcome::Unproven)
            && session.exam.is_none()
            && session.tip == self.scheduler.tip()
            && self.tasks.tickets.is_empty()
        {
            self.prewarm(id, Use::Check, |pool| pool.next_to_be_taken(tree));
        }
    }

    fn prewarm(&mut self, id: UnitId, usage: Use, choose: impl FnOnce(&Pool) -> Option<Idle>) {
        let uses_pool = self.cx.checkout == Checkout::Pooled && self.cx.fleet.is_none();
        if self.tasks.prewarm.is_some() || !uses_pool || !self.scheduler.starts_sessions() {
            return;
        }
        let tip = self.scheduler.tip();
        let cx = Arc::clone(&self.cx);
        let unit = self.plan.unit(id);
        let sandbox = cx.project.settings.sandbox_for(&unit).cloned();
        let Some(idle) = choose(cx.pool(usage, sandbox.is_some())) else {
            return;
        };
        let exclusive = checks::shared_exclusive(&[&unit], &cx.project.settings);
        let cancel = self.tasks.prewarm.insert(Cancel::default()).clone();
        self.tasks.spawn(async move {
            prewarm::run(&cx, idle, tip, sandbox.as_ref(), &exclusive, &cancel).await;
            Message::Prewarmed
        });
    }
}
