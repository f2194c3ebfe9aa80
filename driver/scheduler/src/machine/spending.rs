//! What has been spent, which budgets that has reached, and what a new session may spend.

use super::Scheduler;
use crate::plan::Lane;
use crate::{Millis, Resource, Spend, SpentBudget, Step, UnitId};

/// One cent, since agent CLIs refuse a limit of zero.
const SMALLEST_SHARE_MICRO_USD: u64 = 10_000;

impl Scheduler {
    /// Running sessions included.
    pub fn spent(&self) -> Spend {
        self.sessions
            .values()
            .fold(self.plan.spent, |sum, session| {
                sum + session.spend_at(self.now)
            })
    }

    fn spent_by(&self, unit: UnitId) -> Spend {
        let running = self.sessions.get(&unit);
        let running = running.map(|session| session.spend_at(self.now));
        self.plan.used(unit).spend + running.unwrap_or_default().of_unit(self.plan.step(unit))
    }

    /// Time asleep counts against no limit. A provider's pause goes by the calendar, and is left alone.
    pub(super) fn slept(&mut self, time: Millis) {
        let starts = self.sessions.values_mut().map(|it| &mut it.started);
        for moment in starts.chain([&mut self.config.deadline]).flatten() {
            *moment = moment.saturating_add(time);
        }
    }

    /// The most sessions that can run at once.
    pub fn parallelism(&self) -> usize {
        self.config.jobs.min(self.width)
    }

    /// For a session that is about to start: the dollars that are left, split between it and the
    /// sessions that could still start beside it. `None` if there is no limit in dollars.
    pub(super) fn dollar_share(&self, unit: UnitId) -> Option<u64> {
        if self.plan.step(unit) == Step::Reproof {
            return None;
        }
        let set_aside: u64 = self.sessions.values().map(|it| it.share_micro_usd).sum();
        let free_slots = self.parallelism().saturating_sub(self.sessions.len());
        let of_job = self.config.limits.left(Resource::MicroUsd, self.spent());
        let of_job = of_job.map(|left| left.saturating_sub(set_aside) / free_slots.max(1) as u64);
        let limits = self.plan.limits(unit);
        let of_unit = limits.left(Resource::MicroUsd, self.spent_by(unit));
        let share = of_job.into_iter().chain(of_unit).min()?;
        Some(share.max(SMALLEST_SHARE_MICRO_USD))
    }

    pub(super) fn has_dollar_limit(&self, unit: UnitId) -> bool {
        let limits = [self.config.limits, self.plan[unit].limits];
        limits.iter().any(|it| it.get(Resource::MicroUsd).is_some())
    }

    pub(super) fn job_affords(&self, lane: Lane) -> bool {
        let mut reached = lane.reached(self.config.limits, self.spent(), None);
        reached.next().is_none()
    }

    /// The budgets that keep this unit from spending more.
    pub(super) fn budgets_reached(&self, id: UnitId, by_job: Spend) -> Vec<SpentBudget> {
        let step = self.plan.step(id);
        self.plan
            .budgets_reached(id, step, self.config.limits, by_job, self.spent_by(id))
    }

    /// When each limit on the sessions' time will be reached, if they all run on.
    pub(super) fn time_budget_ends(&self) -> impl Iterator<Item = Millis> {
        let running = self.sessions.len() as u64;
        let of_job = self
            .config
            .limits
            .left(Resource::SessionMillis, self.spent());
        let of_job = of_job.and_then(|left| (running > 0).then(|| left.div_ceil(running)));
        let of_units = self.sessions.keys().filter_map(|&unit| {
            let limits = self.plan.limits(unit);
            limits.left(Resource::SessionMillis, self.spent_by(unit))
        });
        let left = of_units.chain(of_job);
        left.map(|left| self.now.saturating_add(left))
    }
}
