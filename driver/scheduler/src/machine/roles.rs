//! What reviews and planners may do to the plan.

use super::{Repair, Scheduler};
use crate::{Impasse, Step, Unit, UnitId, UnitKind, UnitState, Verdict};

impl Scheduler {
    /// How many units a planner may add. Proposals that await proof count as added, so that all
    /// of them can land.
    pub fn planning_allowance(&self) -> usize {
        let pending = self.proposals.values().sum();
        self.planning_allowance.saturating_sub(pending)
    }

    /// A planner may redefine only a unit that has not begun, and that waits for no answer.
    pub fn may_redefine(&self, unit: UnitId) -> bool {
        matches!(self.plan.step(unit), Step::Exam | Step::Work)
            && !self.plan.used(unit).progress.is_past_exam
            && matches!(
                self.state(unit),
                UnitState::Open | UnitState::Leased | UnitState::Held | UnitState::Skipped
            )
    }

    /// While a fix or a repair is being added, no session starts and the run does not end.
    pub(super) fn awaits_plan(&self) -> bool {
        self.repair == Repair::Asked || !self.awaiting_fix.is_empty()
    }

    pub(super) fn planned(&mut self, units: Vec<(UnitId, Unit)>, width: usize) {
        if self.repair == Repair::Asked {
            self.repair = Repair::Used;
        }
        for (unit, _) in &units {
            self.awaiting_fix.remove(unit);
        }
        self.width = self.width.max(width);
        if !units.is_empty() {
            let known = self.plan.ids().count();
            self.plan.update(units);
            self.set_first_steps(known);
            self.forget_recheck();
        }
    }

    /// For the units after the first `known` ones, which have had no session yet.
    pub(super) fn set_first_steps(&mut self, known: usize) {
        for unit in self.plan.ids().skip(known) {
            if self.kind(unit) == UnitKind::Merge {
                (self.plan).change_used(unit, |used| used.progress.step = Step::Reproof);
            }
        }
    }

    pub(super) fn review_rejected(&mut self, review: UnitId, fix_refused: Option<String>) {
        let rounds = self.plan.used(review).review_rounds;
        let impasse = if rounds >= self.config.max_review_rounds {
            Some(Impasse::OutOfRounds(rounds))
        } else if self.occupant == Some(review) {
            Some(Impasse::CheckoutOccupied)
        } else {
            fix_refused.map(Impasse::FixRefused)
        };
        match impasse {
            Some(impasse) => self.settle(review, Verdict::Escalated(impasse), UnitState::Asking),
            None => {
                self.awaiting_fix.insert(review);
                self.settle(review, Verdict::SentBack, UnitState::Open);
            }
        }
    }
}
