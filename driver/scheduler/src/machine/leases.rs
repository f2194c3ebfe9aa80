//! Units that an agent outside the run has leased. They take no slot, and the run waits for them.
//!
//! A unit counts as leased from when its start is declined for that reason, so the run does not
//! wait for a lease on a unit that it could not have started anyway.

use super::Scheduler;
use crate::{LeaseState, UnitId, UnitState};

impl Scheduler {
    pub(super) fn leases_seen(&mut self, leases: &[(UnitId, LeaseState)]) {
        let mut returned: Vec<UnitId> = self.plan.leased().collect();
        returned.retain(|unit| !leases.contains(&(*unit, LeaseState::InForce)));
        for unit in returned {
            self.plan.set(unit, UnitState::Open);
        }
        // Work that is handed in is paid for, so it waits for no slot and no budget.
        for &(unit, lease) in leases {
            if lease == LeaseState::HandedIn
                && self.state(unit) == UnitState::Open
                && self.mode.proves_work()
            {
                self.start_session(unit);
            }
        }
    }
}
