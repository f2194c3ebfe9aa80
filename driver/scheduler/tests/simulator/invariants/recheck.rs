//! What the final recheck may lead to: verdicts on claims, and one repair in a run.

use shiftwork_scheduler::{Action, FinalCheck, Ticket, UnitId, UnitState};

use super::{Watcher, require};
use crate::world::World;

#[derive(Default)]
pub struct Repair {
    is_due: bool,
    was_added: bool,
}

impl Repair {
    pub fn check_added(&mut self) {
        require!(
            one_repair_for_a_run,
            self.is_due,
            "a repair is added for no reason"
        );
        self.is_due = false;
        self.was_added = true;
    }

    pub fn check_not_due(&self) {
        require!(
            one_repair_for_a_run,
            !self.is_due,
            "the recheck has failed, and nothing is repaired"
        );
    }
}

impl Watcher {
    pub(super) fn rechecked(
        &mut self,
        world: &World,
        ticket: Ticket,
        checks: &[FinalCheck],
        repair_was_dropped: bool,
    ) {
        let Some(Action::Recheck { commit, .. }) = self.asked.remove(&ticket) else {
            return;
        };
        let passed = checks.iter().all(|check| check.passed);
        self.rechecked = Some((commit, passed));
        let is_claimed = |unit: &UnitId| world.state(*unit) == UnitState::Claimed;
        self.repair.is_due = !passed
            && !world.false_claims.iter().any(is_claimed)
            && !self.repair.was_added
            && !repair_was_dropped
            && self.starts_sessions(world);
    }

    pub(super) fn check_claim(&self, world: &World, unit: UnitId, holds: bool) {
        let is_judged = world.state(unit) == UnitState::Claimed && self.rechecked.is_some();
        require!(
            done_is_proven,
            is_judged && holds != world.false_claims.contains(&unit),
            "the claim of {unit:?} holds: {holds}"
        );
    }
}
