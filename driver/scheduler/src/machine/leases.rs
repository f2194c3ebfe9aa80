//! Units that an agent outside the run has leased. They take no slot, and the run waits for them.
//!
//! A unit counts as leased from when its start is declined for that reason, so the run does not
//! wait for a lease on a unit that it could not have started anyway. One with `exclusive`
//! names counts at once, since its holder may be using them.

use super::Scheduler;
use crate::{LeaseState, Step, UnitId, UnitState};

impl Scheduler {
    pub(super) fn leases_seen(&mut self, leases: &[(UnitId, LeaseState)]) {
        let mut returned: Vec<UnitId> = self.plan.leased().collect();
        returned.retain(|unit| !leases.contains(&(*unit, LeaseState::InForce)));
        for unit in returned {
            self.plan.set(unit, UnitState::Open);
        }
        for &(unit, lease) in leases {
            match lease {
                _ if self.state(unit) != UnitState::Open => {}
                // Work that is handed in is paid for, so it waits for no slot and no budget.
                LeaseState::HandedIn if self.mode.proves_work() => {
                    self.start_session(unit, Step::Work);
                }
                LeaseState::InForce if !self.plan[unit].exclusive.is_empty() => {
                    self.plan.set(unit, UnitState::Leased);
                }
                _ => {}
            }
        }
    }
}
