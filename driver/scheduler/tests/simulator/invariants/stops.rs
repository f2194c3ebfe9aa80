//! What makes a run stop early, and how far each cause goes.

use shiftwork_scheduler::Checkout;
use shiftwork_scheduler::{
    Failure, FailureKind, ForeignMove, Outcome, Reason, Resource, Scope, SessionEnd, StopCause,
    Ticket, UnitId,
};

use super::{Watcher, require};
use crate::world::World;

impl Watcher {
    /// Running sessions must be ended.
    pub(super) fn is_aborting(&self, world: &World) -> bool {
        let is_late = world.config.deadline.is_some_and(|it| world.now >= it);
        is_late
            || self.stops.iter().any(|reason| {
                matches!(
                    reason,
                    Reason::Stopped(StopCause::Signal | StopCause::Error | StopCause::LockLost)
                        | Reason::BranchRewritten(_)
                        | Reason::ProtectedChanged { .. }
                )
            })
    }

    pub(super) fn proves_work(&self, world: &World) -> bool {
        !self.is_aborting(world) && !self.stops.contains(&Reason::TipRed)
    }

    pub(super) fn starts_sessions(&self, world: &World) -> bool {
        world.config.scope == Scope::Job
            && self.stops.is_empty()
            && !self.attempts.is_error_shared()
            && !self.is_aborting(world)
    }

    pub(super) fn tip_moved(&mut self, moved: &ForeignMove) {
        let tip = moved.tip;
        if self.is_landing || tip == self.tip {
            return;
        }
        if !moved.is_fast_forward {
            self.stops.push(Reason::BranchRewritten(tip));
        } else if !moved.protected.is_empty() {
            let paths = moved.protected.clone();
            self.stops.push(Reason::ProtectedChanged { tip, paths });
        } else {
            self.foreign_tip = Some(tip);
            self.tip = tip;
            self.outdate_from(0);
        }
    }

    pub(super) fn tip_is_red(&mut self, ticket: Ticket) {
        if self.asked.remove(&ticket).is_some() {
            self.stops.push(Reason::TipRed);
        }
    }

    pub(super) fn note_stops(&mut self, world: &World, end: &SessionEnd) {
        let limits = [world.config.limits, world.units[end.unit.0].limits];
        let has_limit = limits.iter().any(|it| it.get(Resource::MicroUsd).is_some());
        match end.outcome {
            Outcome::Uncollected => self.stops.push(Reason::Uncollected(end.unit)),
            Outcome::Limited { .. }
            | Outcome::Unavailable
            | Outcome::Refused
            | Outcome::Unfinished => {}
            _ if end.is_unpriced && has_limit => self.stops.push(Reason::CostUnknown(end.unit)),
            _ => {}
        }
    }

    pub(super) fn check_failure(&mut self, world: &World, unit: UnitId, failure: &Failure) {
        if world.config.scope == Scope::HandIns {
            return;
        }
        let session = world.rows_of(unit).next_back().expect("it has a session");
        let broke_a_rule = matches!(
            failure.kind,
            FailureKind::Refused | FailureKind::WeakenedTests
        );
        if session.process().is_on_branch && broke_a_rule {
            self.stops.push(Reason::RefusedOnBranch(unit));
        }
        let is_tip_at_fault = self.foreign_tip.as_ref() == Some(&self.tip)
            && world.repository.node(self.tip).gate_red
            && world.config.has_gate
            && self.gate_binds
            && world.config.checkout == Checkout::Pooled;
        require!(
            only_its_own_faults_cost_attempts,
            !is_tip_at_fault || !matches!(failure.kind, FailureKind::Gate | FailureKind::Check),
            "{unit:?} is blamed for someone else's commit"
        );
    }
}
