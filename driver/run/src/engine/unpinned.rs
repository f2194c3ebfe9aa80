//! Searching landed work for unpinned lines, one unit at a time, while the run has nothing to check.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use checkpoints::job::Unit;
use checkpoints::journal::Outcome;
use job::checks::{self, Check};
use proof::unpinned::{self, LandedWork, Pace};
use scheduler::{UnitId, UnitState};
use work::RunContext;

use super::{Engine, Message};

impl Engine<'_> {
    /// A fleet's slots and a leased unit's `exclusive` names are in use without the limiter's
    /// knowledge, and in place there is no second tree.
    fn may_search(&self) -> bool {
        let mut states = self.plan.ids().map(|id| self.scheduler.state(id));
        self.cx.checkout == Checkout::Pooled
            && self.cx.fleet.is_none()
            && self.cx.project.settings.jobs > 1
            && self.scheduler.starts_sessions()
            && states.clone().all(|state| state != UnitState::Leased)
            && states.any(|state| !state.is_finished() && state != UnitState::Skipped)
    }

    pub(super) fn steer_idle_search(&mut self) {
        let may_search = self.may_search();
        let is_done = |id: &UnitId| self.scheduler.state(*id) == UnitState::Done;
        let search = &mut self.tasks.idle_search;
        search.begun.retain(is_done);
        if let Some((id, cancel)) = &search.running {
            if !may_search || !is_done(id) {
                search.begun.remove(id);
                cancel.cancel();
            }
            return;
        }
        let is_proving = |id| self.scheduler.state(id) == UnitState::Proving;
        if !may_search || self.plan.ids().any(is_proving) {
            return;
        }
        let mut done = self.plan.ids().filter(is_done);
        let Some(id) = done.find(|id| search.begun.insert(*id)) else {
            return;
        };
        let cancel = Cancel::default();
        search.running = Some((id, cancel.clone()));
        let cx = Arc::clone(&self.cx);
        let unit = self.plan.unit(id);
        let gate = checks::gate(self.plan.all(), &cx.project.settings);
        self.tasks.spawn(async move {
            // Nothing that goes wrong here is a reason to stop the run: the lines stay unmeasured.
            if let Err(error) = search_unit(&cx, &unit, gate, &cancel).await {
                tracing::debug!(unit = %unit.id, "the search for unpinned lines ends: {error:#}");
            }
            Message::Searched
        });
    }
}

async fn search_unit(
    cx: &RunContext,
    unit: &Unit,
    gate: Option<Check>,
    cancel: &Cancel,
) -> Result<()> {
    cx.limiter.until_idle(&[], cancel).await?;
    let sessions = cx.journal.sessions_of(&unit.id)?;
    let landed = sessions.iter().rfind(|it| it.outcome == Outcome::Landed);
    // The plan's copy of the unit is from before it landed.
    let mut unit = unit.clone();
    if let Some(landing) = landed.and_then(|session| session.landing.as_ref()) {
        unit.commits = landing.commits.iter().map(ToString::to_string).collect();
    }
    if let Some(work) = LandedWork::of(&cx.project, &unit, sessions.iter(), gate) {
        unpinned::search(cx, &cx.journal, &work, Pace::Idle, cancel).await?;
    }
    Ok(())
}
