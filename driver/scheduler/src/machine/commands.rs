//! What a person's `retry`, `answer` and `drop` do to a unit.

use super::Scheduler;
use crate::{UnitId, UnitState, Verdict};

impl Scheduler {
    /// Also true of a dropped unit whose session has not ended yet.
    pub fn is_dropped(&self, unit: UnitId) -> bool {
        self.state(unit) == UnitState::Dropped || self.dropping.contains(&unit)
    }

    pub(super) fn reopen(&mut self, unit: UnitId) {
        self.plan.change_used(unit, |used| used.attempts = 0);
        self.refusals.remove(&unit);
        let state = self.state(unit);
        if state.is_in_flight() || state == UnitState::Skipped {
            return;
        }
        if self.plan[unit].lacks_permission {
            self.plan.set(unit, UnitState::Held);
        } else {
            self.plan.set(unit, UnitState::Open);
        }
        self.forget_recheck();
    }

    pub(super) fn restore(&mut self, unit: UnitId) {
        if self.state(unit) == UnitState::Dropped {
            self.plan.set(unit, UnitState::Done);
            self.forget_recheck();
        }
    }

    pub(super) fn drop_unit(&mut self, unit: UnitId) {
        match self.state(unit) {
            UnitState::Dropped => {}
            UnitState::Proving if self.queue.remove(unit, &mut self.out) => {
                self.settle(unit, Verdict::Dropped, UnitState::Dropped);
            }
            UnitState::Working | UnitState::Proving => {
                self.dropping.insert(unit);
            }
            _ => {
                self.plan.set(unit, UnitState::Dropped);
                // Its check is no longer part of the recheck.
                self.forget_recheck();
            }
        }
    }
}
