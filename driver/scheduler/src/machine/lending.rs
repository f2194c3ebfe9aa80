//! Units that someone outside the run is working on. They take no slot, and the run waits for them.

use super::{Mode, Scheduler};
use crate::{Action, Standing, UnitId};

impl Scheduler {
    pub fn lent(&self) -> impl Iterator<Item = UnitId> {
        let is_still_out = |unit: &UnitId| self.plan[*unit].standing == Standing::Held;
        self.lent.iter().copied().filter(is_still_out)
    }

    pub(super) fn lend(&mut self, unit: UnitId) {
        match self.sessions.remove(&unit) {
            Some(session) if session.dropped => self.plan.set(unit, Standing::Finished),
            Some(_) => {
                self.lent.insert(unit);
                self.plan.set(unit, Standing::Held);
            }
            None => {}
        }
    }

    pub(super) fn take_back(&mut self, unit: UnitId) {
        if self.lent.remove(&unit) && self.plan[unit].standing == Standing::Held {
            self.plan.set(unit, Standing::Open);
        }
    }

    /// The work is paid for, so it waits for no slot and no budget.
    pub(super) fn receive(&mut self, unit: UnitId) {
        self.take_back(unit);
        if self.mode <= Mode::Draining && self.plan[unit].standing == Standing::Open {
            let (attempt, tip) = (self.plan[unit].attempts_used + 1, self.queue.tip.clone());
            self.open_session(unit, Action::Start { unit, attempt, tip });
        }
    }
}
