//! What has been spent, which budgets that has reached, and what a new session may spend.

use super::Scheduler;
use crate::{Millis, ProviderId, Reason, Resource, Spend, UnitId};

/// One cent. A CLI refuses a limit of nothing.
const SMALLEST_SHARE_MICRO_USD: u64 = 10_000;

impl Scheduler {
    /// Running sessions included.
    pub fn spent(&self) -> Spend {
        self.sessions
            .values()
            .fold(self.spent, |sum, session| sum + session.spend_at(self.now))
    }

    pub fn spent_by(&self, unit: UnitId) -> Spend {
        let running = self.sessions.get(&unit);
        let running = running.map(|session| session.spend_at(self.now));
        self.plan.used(unit).spend + running.unwrap_or_default()
    }

    /// `None` is a unit that has left the job.
    pub(super) fn charge(&mut self, unit: Option<UnitId>, spend: Spend) {
        self.spent = self.spent + spend;
        if let Some(unit) = unit {
            let used = self.plan.used_mut(unit);
            used.spend = used.spend + spend;
        }
    }

    /// The most sessions that can run at once.
    pub fn parallelism(&self) -> usize {
        self.config.jobs.min(self.width)
    }

    /// For a session that is about to start: the dollars that are left, split between it and the
    /// sessions that could still start beside it. `None` if there is no limit in dollars.
    pub(super) fn dollar_share(&self, unit: UnitId) -> Option<u64> {
        let of_job = self.config.limits.get(Resource::MicroUsd).map(|limit| {
            let set_aside: u64 = self.sessions.values().map(|it| it.share_micro_usd).sum();
            let free_slots = self.parallelism().saturating_sub(self.sessions.len());
            let left = limit.saturating_sub(self.spent()[Resource::MicroUsd]);
            left.saturating_sub(set_aside) / free_slots.max(1) as u64
        });
        let of_unit = self.plan[unit].limits.get(Resource::MicroUsd);
        let of_unit =
            of_unit.map(|limit| limit.saturating_sub(self.spent_by(unit)[Resource::MicroUsd]));
        let share = of_job.into_iter().chain(of_unit).min()?;
        Some(share.max(SMALLEST_SHARE_MICRO_USD))
    }

    pub(super) fn has_dollar_limit(&self, unit: UnitId) -> bool {
        let limits = [self.config.limits, self.plan[unit].limits];
        limits.iter().any(|it| it.get(Resource::MicroUsd).is_some())
    }

    pub(super) fn job_affords(&self, provider: Option<ProviderId>) -> bool {
        self.config
            .limits
            .reached(self.spent(), provider.is_some())
            .next()
            .is_none()
    }

    pub(super) fn unit_affords(&self, id: UnitId) -> bool {
        let unit = &self.plan[id];
        let spent = self.plan.used(id).spend;
        let mut reached = unit.limits.reached(spent, unit.provider.is_some());
        reached.next().is_none()
    }

    /// The budgets that keep this unit from spending more.
    pub(super) fn budgets_reached(
        &self,
        id: UnitId,
        by_job: Spend,
    ) -> impl Iterator<Item = Reason> {
        let unit = &self.plan[id];
        let has_model = unit.provider.is_some();
        let of_job = self
            .config
            .limits
            .reached(by_job, has_model)
            .map(|resource| (resource, None));
        let of_unit = unit
            .limits
            .reached(self.spent_by(id), has_model)
            .map(move |resource| (resource, Some(id)));
        of_job
            .chain(of_unit)
            .map(|(resource, unit)| Reason::Budget { resource, unit })
    }

    /// When each limit on the sessions' time will be reached, if they all run on.
    pub(super) fn time_budget_ends(&self) -> impl Iterator<Item = Millis> {
        let running = self.sessions.len() as u64;
        let of_job = self
            .config
            .limits
            .millis_left(self.spent())
            .filter(|_| running > 0);
        let of_units = self
            .sessions
            .keys()
            .filter_map(|&unit| self.plan[unit].limits.millis_left(self.spent_by(unit)));
        of_job
            .map(|left| left.div_ceil(running))
            .into_iter()
            .chain(of_units)
            .map(|left| self.now.saturating_add(left))
    }
}
