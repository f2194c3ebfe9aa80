//! Work that fails only because other work landed first.

use super::Scheduler;
use crate::queue::Failed;
use crate::{Action, Checkout, Failure, FailureKind, Step, UnitId, UnitState, Verdict};

/// Each lost race buys a session, so after this many they cost attempts like any other failure.
const MOST_LOST_RACES: u32 = 3;

impl Scheduler {
    /// Gives each candidate that has failed on landed work its verdict.
    pub(super) fn judge_failures(&mut self) {
        while let Some(failed) = self.take_failure() {
            match failed.contested {
                Some(contested) => self.lost_race(failed.unit, failed.failure, contested),
                None => self.failed(failed.unit, failed.failure),
            }
        }
    }

    fn take_failure(&mut self) -> Option<Failed> {
        let may_have_raced = |unit, failure: &Failure| {
            let is_of_the_mix = matches!(
                failure.kind,
                FailureKind::Conflict | FailureKind::Check | FailureKind::Gate
            );
            is_of_the_mix
                && self.config.checkout == Checkout::Pooled
                && !self.plan[unit].is_single_shot()
                && !self.on_branch.contains(&unit)
                && !self.free.contains(&unit)
                && !self.hopeless.contains(failure)
        };
        self.queue.take_failure(may_have_raced, &mut self.out)
    }

    fn lost_race(&mut self, unit: UnitId, failure: Failure, contested: Vec<String>) {
        let turned_hot = self.contention.note_loss(unit, &contested);
        if self.plan.used(unit).lost_races < MOST_LOST_RACES {
            let verdict = Verdict::LostRace { failure, contested };
            self.settle_before(unit, verdict, UnitState::Open, Step::Work);
        } else {
            self.charge_attempt(unit, failure);
        }
        if !turned_hot.is_empty() {
            self.out.actions.push(Action::TurnedHot(turned_hot));
        }
    }

    /// Whether the unit's work must wait for another's, with which it would race.
    pub(super) fn would_race(&self, unit: UnitId) -> bool {
        (self.contention).has_rival((unit, &self.plan[unit]), self.plan.at_work())
    }
}
