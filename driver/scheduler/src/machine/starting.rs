//! Which sessions start, and which must stop.

use super::{Mode, Scheduler, Session};
use crate::{Action, Millis, ProviderId, Reason, Resource, Spend, Standing, UnitId};

/// Sessions wait once this many candidates per slot are queued: their work would only go stale.
const QUEUED_PER_JOB: usize = 4;

impl Scheduler {
    pub(super) fn open_session(&mut self, unit: UnitId, action: Action) {
        let spend = Spend::opening(self.plan[unit].provider.is_some());
        self.sessions.insert(
            unit,
            Session {
                started: None,
                spend,
                told_to_stop: false,
                dropped: false,
                unheard: matches!(action, Action::Attach { .. }),
            },
        );
        self.plan.set(unit, Standing::Working);
        self.out.actions.push(action);
    }

    pub(super) fn start_sessions(&mut self) {
        while let Some(unit) = self.has_free_slot().then(|| self.best_ready()).flatten() {
            let attempt = self.plan[unit].attempts_used + 1;
            self.open_session(
                unit,
                Action::Start {
                    unit,
                    attempt,
                    tip: self.queue.tip.clone(),
                },
            );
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
            && self.queue.len() < most_queued
            && self.knows_what_is_left()
    }

    /// A session that ran on while no driver did may have used the budget up.
    fn knows_what_is_left(&self) -> bool {
        !self.config.limits.has_metered() || self.sessions.values().all(|session| !session.unheard)
    }

    fn best_ready(&self) -> Option<UnitId> {
        let lanes = self
            .plan
            .ready()
            .filter(|(provider, _)| self.is_open(*provider) && self.job_affords(*provider));
        let firsts =
            lanes.filter_map(|(_, ranks)| ranks.iter().find(|(.., unit)| self.may_start(*unit)));
        firsts.min().map(|(.., unit)| *unit)
    }

    fn is_open(&self, provider: Option<ProviderId>) -> bool {
        provider
            .and_then(|id| self.providers.get(&id))
            .is_none_or(|state| state.is_open(self.now))
    }

    pub(super) fn job_affords(&self, provider: Option<ProviderId>) -> bool {
        self.config
            .limits
            .reached(self.spent(), provider.is_some())
            .next()
            .is_none()
    }

    /// As far as the unit itself goes.
    pub(super) fn may_start(&self, id: UnitId) -> bool {
        let (unit, overlap) = (&self.plan[id], self.config.overlap);
        let in_flight = self.sessions.keys().copied().chain(self.queue.units());
        let mut touched = in_flight
            .chain(self.lent())
            .flat_map(|other| &self.plan[other].touches);
        self.occupant.is_none_or(|occupant| occupant == id)
            && unit
                .limits
                .reached(unit.spent, unit.provider.is_some())
                .next()
                .is_none()
            && (unit.touches.is_empty()
                || !touched.any(|theirs| unit.touches.iter().any(|ours| overlap(ours, theirs))))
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

    pub(super) fn stop_sessions(&mut self) {
        let spent = self.spent();
        let is_metered = |reason| matches!(reason, Reason::Budget { resource, .. } if Resource::is_metered(resource));
        let running = self
            .sessions
            .iter()
            .filter(|(_, session)| !session.told_to_stop);
        let to_stop: Vec<UnitId> = running
            .filter(|(unit, session)| {
                self.mode == Mode::Aborting
                    || session.dropped
                    || self.budgets_reached(**unit, spent).any(is_metered)
            })
            .map(|(unit, _)| *unit)
            .collect();
        for unit in to_stop {
            if let Some(session) = self.sessions.get_mut(&unit) {
                (session.told_to_stop, session.spend) = (true, session.spend_at(self.now));
            }
            self.out.actions.push(Action::Stop { unit });
        }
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
