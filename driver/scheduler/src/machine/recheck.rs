//! The final recheck: when it runs, what it means for claimed units, and the run's one repair.

use std::collections::BTreeMap;

use super::Scheduler;
use crate::{Action, FinalCheck, Ticket, UnitId, UnitState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recheck {
    Due,
    Running(Ticket),
    Passed,
    Failed,
}

/// A run tries one repair, so that it cannot go on repairing for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repair {
    Unused,
    Asked,
    Used,
}

impl Recheck {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running(_))
    }
}

impl Scheduler {
    pub(super) fn start_recheck(&mut self) {
        if self.plan.is_finished() && self.recheck == Recheck::Due {
            let commit = self.queue.tip;
            let ticket = self.out.ask(|ticket| Action::Recheck { ticket, commit });
            self.recheck = Recheck::Running(ticket);
        }
    }

    /// Call it when the tip or the plan changes, which outdates the recheck.
    pub(super) fn forget_recheck(&mut self) {
        if let Recheck::Running(ticket) = self.recheck {
            self.out.actions.push(Action::Cancel { ticket });
        }
        self.recheck = Recheck::Due;
    }

    pub(super) fn rechecked(
        &mut self,
        ticket: Ticket,
        checks: &[FinalCheck],
        repair_was_dropped: bool,
    ) {
        if self.recheck != Recheck::Running(ticket) {
            return;
        }
        if checks.iter().all(|check| check.passed) {
            self.recheck = Recheck::Passed;
        } else {
            self.recheck = Recheck::Failed;
        }
        // A false claim reopens its unit, and so makes the recheck due again in place of a repair.
        self.judge_claims(checks);
        if self.recheck == Recheck::Failed
            && self.starts_sessions()
            && self.repair == Repair::Unused
            && !repair_was_dropped
        {
            self.repair = Repair::Asked;
            self.out.actions.push(Action::AddRepair);
        }
    }

    /// A claim holds if all the checks of its unit pass.
    fn judge_claims(&mut self, checks: &[FinalCheck]) {
        let mut claims: BTreeMap<UnitId, bool> = BTreeMap::new();
        for check in checks {
            for &unit in &check.units {
                if self.state(unit) == UnitState::Claimed {
                    *claims.entry(unit).or_insert(true) &= check.passed;
                }
            }
        }
        for (unit, holds) in claims {
            if holds {
                self.plan.set(unit, UnitState::Done);
                let commit = self.queue.tip;
                self.out.actions.push(Action::ConfirmClaim { unit, commit });
            } else {
                self.reopen(unit);
                self.out.actions.push(Action::RefuteClaim { unit });
            }
        }
    }
}
