//! Moves of the branch: the run's own landings, and other people's commits.

use super::Scheduler;
use crate::{Action, ForeignMove, Reason, Scope, Ticket, UnitState, Verdict};
use base::checkout::Checkout;

impl Scheduler {
    pub(super) fn landed(&mut self) {
        let Some(landing) = self.queue.landed(&mut self.out) else {
            return;
        };
        self.occupant = None;
        let gate_red = landing.gate_red;
        for (unit, commit) in landing.units {
            self.streak.note_landed(unit);
            let added = self.proposals.remove(&unit).unwrap_or(0);
            self.planning_allowance = self.planning_allowance.saturating_sub(added);
            self.settle(unit, Verdict::Landed { commit, gate_red }, UnitState::Done);
        }
    }

    pub(super) fn not_landed(&mut self, moved: Option<ForeignMove>) {
        self.queue.restart(self.queue.tip, &mut self.out);
        if let Some(moved) = moved {
            self.tip_moved(moved);
        }
        // These drops had to wait for the landing's result.
        for unit in self.dropping.clone() {
            self.drop_unit(unit);
        }
    }

    /// Accepts someone else's move of the branch, unless it could be an agent's way round the
    /// rules.
    pub(super) fn tip_moved(&mut self, moved: ForeignMove) {
        let tip = moved.tip;
        if self.queue.is_landing() || tip == self.queue.tip {
            return;
        }
        if !moved.is_fast_forward {
            return self.stop(Reason::BranchRewritten(tip));
        }
        if !moved.protected.is_empty() {
            let paths = moved.protected;
            return self.stop(Reason::ProtectedChanged { tip, paths });
        }
        // Only a pooled run of the job gates the new tip. In place, the tip cannot be checked apart
        // from the unit's work, and handed-in work may itself be part of the tip.
        if self.config.checkout == Checkout::Pooled && self.config.scope == Scope::Job {
            self.queue.foreign_tip = Some(tip);
        }
        self.out.actions.push(Action::AdoptTip(tip));
        self.queue.restart(tip, &mut self.out);
        self.forget_recheck();
    }

    /// The candidate is neither blamed nor landed.
    pub(super) fn tip_is_red(&mut self, ticket: Ticket) {
        if self.queue.awaits(ticket) {
            self.stop(Reason::TipRed);
        }
    }
}
