//! When a run ends, and why.

use super::{Mode, Recheck, Scheduler};
use crate::{Reason, Standing};

impl Scheduler {
    pub(super) fn has_ended(&self) -> bool {
        let is_busy = !self.sessions.is_empty()
            || self.queue.is_landing()
            || matches!(self.recheck, Recheck::Running(_));
        match self.mode {
            _ if is_busy => false,
            Mode::Aborting | Mode::Ended => true,
            Mode::Draining => self.queue.len() == 0,
            Mode::Running => {
                self.queue.len() == 0 && !self.waiting_helps() && self.lent().next().is_none()
            }
        }
    }

    /// Whether some ready unit lacks only time: a pause's end, or the job's wait.
    fn waiting_helps(&self) -> bool {
        self.plan.ready().any(|(provider, ranks)| {
            let is_down = provider
                .and_then(|id| self.providers.get(&id))
                .is_some_and(|state| state.down);
            !is_down
                && self.job_affords(provider)
                && ranks.iter().any(|(.., unit)| self.may_start(*unit))
        })
    }

    pub(super) fn reasons(&self) -> Vec<Reason> {
        if self.plan.is_finished() && self.recheck == Recheck::Passed {
            return Vec::new();
        }
        let mut reasons: Vec<Reason> = self.told.then_some(Reason::Told).into_iter().collect();
        reasons.extend(self.streak.reason());
        reasons.extend(self.is_past_deadline().then_some(Reason::Deadline));
        reasons.extend((self.recheck == Recheck::Failed).then_some(Reason::RecheckFailed));
        for (provider, ranks) in self.plan.ready() {
            if let Some((&provider, state)) =
                provider.and_then(|id| self.providers.get_key_value(&id))
            {
                if state.is_paused_too_long {
                    let until = state.paused_until;
                    reasons.push(Reason::PauseTooLong { provider, until });
                } else if state.down {
                    reasons.push(Reason::ProviderDown(provider));
                }
            }
            for reason in ranks
                .iter()
                .flat_map(|(.., unit)| self.budgets_reached(*unit, self.spent))
            {
                if matches!(reason, Reason::Budget { unit: Some(_), .. })
                    || !reasons.contains(&reason)
                {
                    reasons.push(reason);
                }
            }
        }
        let mut skipped = false;
        for id in self.plan.ids() {
            match self.plan[id].standing {
                Standing::Asking | Standing::Unneeded => reasons.push(Reason::Asking(id)),
                Standing::Held if self.lent.contains(&id) => {}
                Standing::Held => reasons.push(Reason::Held(id)),
                Standing::Exhausted => reasons.push(Reason::Exhausted(id)),
                Standing::Skipped => skipped = true,
                _ => {}
            }
        }
        reasons.extend(skipped.then_some(Reason::Skipped));
        // In place, a dropped unit's changes can keep every other unit out.
        reasons.extend(
            self.occupant
                .filter(|_| reasons.is_empty())
                .map(Reason::Held),
        );
        reasons
    }
}
