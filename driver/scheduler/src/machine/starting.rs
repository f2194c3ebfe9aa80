//! Which sessions start, and what each is given.

use std::collections::BTreeSet;

use super::{Scheduler, Session};
use crate::{
    Action, Declined, ProviderId, Reason, SessionStart, Spend, Step, StopCause, UnitId, UnitState,
};

/// Sessions wait once this many candidates per slot are queued: their work would only go stale.
const QUEUED_PER_JOB: usize = 4;

impl Scheduler {
    pub(super) fn start_sessions(&mut self) {
        while self.has_free_slot()
            && let Some(unit) = self.best_ready()
        {
            self.start_session(unit, self.plan.step(unit));
        }
    }

    pub(super) fn start_session(&mut self, unit: UnitId, step: Step) {
        // The lowest free number is the workspace that is likeliest to be warm.
        let owned: BTreeSet<usize> = self.workspaces.values().copied().collect();
        let free = (0..).find(|number| !owned.contains(number));
        self.workspaces.extend(free.map(|number| (unit, number)));
        let start = self.open_session(unit, step, false);
        self.out.actions.push(Action::Start(start));
    }

    pub(super) fn open_session(&mut self, unit: UnitId, step: Step, unheard: bool) -> SessionStart {
        self.plan.set(unit, UnitState::Working);
        self.plan.set_session_step(unit, step);
        let max_micro_usd = self.dollar_share(unit);
        let session = Session {
            spend: Spend::opening(step, self.plan.provider(unit).is_some()),
            share_micro_usd: max_micro_usd.unwrap_or(0),
            base: (!unheard).then_some(self.queue.tip),
            unheard,
            ..Session::default()
        };
        self.sessions.insert(unit, session);
        let used = self.plan.used(unit);
        let fallback = (self.providers).first_open(self.plan.provider(unit), self.now);
        SessionStart {
            unit,
            step,
            attempt: match step {
                Step::Exam => used.progress.failed_exams + 1,
                _ => used.attempts + 1,
            },
            fallback: fallback.unwrap_or_default(),
            tip: self.queue.tip,
            workspace: self.workspaces.get(&unit).copied(),
            max_micro_usd,
            occupies_checkout: self.occupant == Some(unit),
        }
    }

    pub(super) fn start_declined(&mut self, unit: UnitId, why: Declined) {
        let Some(session) = self.sessions.remove(&unit) else {
            return;
        };
        self.workspaces.remove(&unit);
        let state = match why {
            _ if self.dropping.remove(&unit) => UnitState::Dropped,
            Declined::Leased => UnitState::Leased,
            Declined::Stopped => UnitState::Open,
            Declined::Outdated(step) => {
                self.outdated(unit, step);
                UnitState::Open
            }
        };
        self.plan.set(unit, state);
        // With no known cause, the unit would be started and declined for ever.
        if why == Declined::Stopped && !session.told_to_stop && self.starts_sessions() {
            self.stop(Reason::Stopped(StopCause::SessionUnavailable));
        }
    }

    fn has_free_slot(&self) -> bool {
        let jobs = self.config.jobs;
        let most_queued = if jobs == 1 {
            1
        } else {
            jobs.max(self.config.verify_jobs)
                .saturating_mul(QUEUED_PER_JOB)
        };
        !self.waiting
            && self.sessions.len() < jobs
            && self.queue.len() + self.confirming.len() < most_queued
            && self.knows_what_is_left()
    }

    /// False while the spend of a session from an earlier run is unknown, since it may have used
    /// the budget up.
    fn knows_what_is_left(&self) -> bool {
        !self.config.limits.has_metered() || self.sessions.values().all(|session| !session.unheard)
    }

    /// Finished work goes first, since whatever lands before it may conflict with it.
    fn best_ready(&self) -> Option<UnitId> {
        let lanes = self
            .plan
            .ready()
            .filter(|(lane, _)| self.is_open(lane.provider) && self.job_affords(*lane));
        let firsts = lanes.filter_map(|(lane, ranks)| {
            let first = ranks.iter().find(|(.., unit)| self.may_start(*unit))?;
            Some((!lane.has_finished_work(), first))
        });
        firsts.min().map(|(_, (.., unit))| *unit)
    }

    pub(super) fn is_open(&self, provider: Option<ProviderId>) -> bool {
        self.providers.first_open(provider, self.now).is_some()
    }

    /// Whether nothing about the unit itself keeps it from starting, given that it is ready.
    pub(super) fn may_start(&self, unit: UnitId) -> bool {
        let step = self.plan.step(unit);
        self.occupant.is_none_or(|occupant| occupant == unit)
            && self.plan.affords(unit, step)
            && !self.plan.has_rival(unit, step)
            && !(step == Step::Exam && self.is_too_far_ahead(unit))
            && !(step == Step::Work && self.would_race(unit))
            // Other kept work that is being checked may yet show that the cause is shared.
            && (self.free.is_empty() || !self.streak.has(unit))
    }
}
