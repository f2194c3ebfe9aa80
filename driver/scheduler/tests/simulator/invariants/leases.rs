//! The run leaves leased units alone, waits for them, and takes hand-ins up at once.

use shiftwork_scheduler::{Declined, LeaseState, UnitId, UnitState};

use super::{Watcher, require};
use crate::world::World;

impl Watcher {
    pub(super) fn declined(&mut self, world: &World, unit: UnitId, why: Declined) {
        self.running.remove(&unit);
        if let Declined::Outdated(due) = why {
            self.outdated(unit, due);
        }
        if why == Declined::Leased && world.state(unit) == UnitState::Open {
            self.leased.insert(unit);
        }
    }

    pub(super) fn leases_seen(&mut self, world: &World, leases: &[(UnitId, LeaseState)]) {
        self.leased
            .retain(|unit| leases.contains(&(*unit, LeaseState::InForce)));
        for &(unit, lease) in leases {
            let is_wanted = world.state(unit) == UnitState::Open && self.proves_work(world);
            if lease == LeaseState::HandedIn && is_wanted {
                self.handed_in.insert(unit);
            }
            let has_names = !world.units[unit.0].exclusive.is_empty();
            if lease == LeaseState::InForce && world.state(unit) == UnitState::Open && has_names {
                self.leased.insert(unit);
            }
        }
    }

    pub(super) fn check_hand_ins_taken(&self) {
        require!(
            hand_ins_never_wait,
            self.handed_in.is_empty(),
            "{:?} are not taken up",
            self.handed_in
        );
    }

    pub(super) fn check_leases_awaited(&self, world: &World) {
        self.check_hand_ins_taken();
        require!(
            the_run_waits_for_leases,
            self.leased.is_empty() || !self.starts_sessions(world),
            "it ends while {:?} are leased",
            self.leased
        );
    }
}
