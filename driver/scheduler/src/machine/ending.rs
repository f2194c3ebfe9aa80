//! When a run ends, and why.

use super::{Mode, Recheck, Scheduler};
use crate::{Reason, Scope, UnitState};

impl Scheduler {
    pub(super) fn has_ended(&self) -> bool {
        if !self.sessions.is_empty() || self.queue.is_landing() || self.recheck.is_running() {
            return false;
        }
        let is_quiet = self.queue.len() == 0 && self.confirming.is_empty() && !self.awaits_plan();
        match self.mode {
            Mode::Collecting | Mode::Aborting | Mode::Ended => true,
            Mode::Draining => is_quiet,
            Mode::Running if self.streak.is_shared() => is_quiet,
            Mode::Running => {
                is_quiet && !self.waiting_helps() && self.plan.leased().next().is_none()
            }
        }
    }

    /// Whether some ready unit lacks only time: a pause's end, or the job's wait.
    fn waiting_helps(&self) -> bool {
        self.plan.ready().any(|(lane, ranks)| {
            !self.providers.is_down(lane.provider)
                && self.job_affords(lane)
                && ranks.iter().any(|(.., unit)| self.may_start(*unit))
        })
    }

    pub(super) fn reasons(&self) -> Vec<Reason> {
        if self.plan.is_finished() && self.recheck == Recheck::Passed {
            return Vec::new();
        }
        let mut reasons = self.stops.clone();
        reasons.extend((self.config.scope == Scope::HandIns).then_some(Reason::HandInsOnly));
        reasons.extend(self.streak.reason());
        reasons.extend(self.is_past_deadline().then_some(Reason::Deadline));
        reasons.extend((self.recheck == Recheck::Failed).then_some(Reason::RecheckFailed));
        for (lane, ranks) in self.plan.ready() {
            let list = lane.provider.filter(|it| self.providers.is_down(Some(*it)));
            for &provider in list.iter().flat_map(|it| self.providers.members(it)) {
                let state = &self.providers.states[&provider];
                let until = state.paused_until;
                let reason = if state.is_paused_too_long {
                    Reason::PauseTooLong { provider, until }
                } else {
                    Reason::ProviderDown(provider)
                };
                if !reasons.contains(&reason) {
                    reasons.push(reason);
                }
            }
            for &(.., unit) in ranks {
                for budget in self.budgets_reached(unit, self.spent()) {
                    if budget.unit.is_some() || !reasons.contains(&Reason::Budget(budget)) {
                        reasons.push(Reason::Budget(budget));
                    }
                }
            }
        }
        let mut skipped = false;
        for id in self.plan.ids() {
            match self.plan[id].state {
                UnitState::Asking | UnitState::Unneeded => reasons.push(Reason::Asking(id)),
                UnitState::Held => reasons.push(Reason::Held(id)),
                UnitState::Exhausted => reasons.push(Reason::Exhausted(id)),
                UnitState::Skipped => skipped = true,
                _ => {}
            }
        }
        reasons.extend(skipped.then_some(Reason::Skipped));
        // In place, a dropped unit's changes can keep every other unit out.
        if reasons.is_empty() {
            reasons.extend(self.occupant.map(Reason::Held));
        }
        reasons
    }
}
