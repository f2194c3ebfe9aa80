//! What must be true when a run ends.

use std::collections::BTreeSet;

use shiftwork_scheduler::{Reason, Scheduler, Scope, Spend, SpentBudget, UnitState, Verdict};

use super::{Watcher, require};
use crate::world::World;

impl Watcher {
    pub(super) fn check_ending(&self, world: &World, reasons: &[Reason]) {
        self.attempts.check_refunds();
        self.repair.check_not_due();
        self.check_leases_awaited(world);
        require!(
            nothing_paid_for_is_lost,
            self.running.is_empty() && !self.is_landing,
            "the run ends while busy"
        );
        require!(
            nothing_paid_for_is_lost,
            (self.queue.is_empty() && self.exams.is_empty()) || !self.proves_work(world),
            "work is left unproven"
        );
        for unit in world.ids() {
            require!(
                never_waits_while_work_is_ready,
                !self.can_start_in_time(world, unit),
                "the run gave {unit:?} up"
            );
            let reason = match world.state(unit) {
                UnitState::Asking | UnitState::Unneeded => Reason::Asking(unit),
                UnitState::Held => Reason::Held(unit),
                UnitState::Exhausted => Reason::Exhausted(unit),
                UnitState::Done | UnitState::Dropped => continue,
                _ => {
                    require!(
                        says_why_it_stopped,
                        !reasons.is_empty(),
                        "{unit:?} is left, and no reason is given"
                    );
                    continue;
                }
            };
            require!(
                says_why_it_stopped,
                reasons.contains(&reason),
                "{reason:?} is missing"
            );
        }
        let passed = self.rechecked == Some((self.tip, true));
        require!(
            done_is_proven,
            passed || !reasons.is_empty(),
            "success, with no recheck of the final commit"
        );
        for stop in &self.stops {
            require!(
                says_why_it_stopped,
                reasons.is_empty() || reasons.contains(stop),
                "{stop:?} is missing"
            );
        }
        for reason in reasons {
            require!(
                says_why_it_stopped,
                self.is_true(world, reason),
                "{reason:?} is not so"
            );
        }
    }

    fn is_true(&self, world: &World, reason: &Reason) -> bool {
        match reason {
            Reason::Stopped(_)
            | Reason::CostUnknown(_)
            | Reason::Uncollected(_)
            | Reason::BranchRewritten(_)
            | Reason::ProtectedChanged { .. }
            | Reason::TipRed
            | Reason::RefusedOnBranch(_) => self.stops.contains(reason),
            Reason::HandInsOnly => world.config.scope == Scope::HandIns,
            Reason::SameError { units, output } => {
                self.attempts.is_error_shared() && units.len() >= 3 && !output.is_empty()
            }
            Reason::ProviderDown(provider) => self.refused.contains(provider),
            Reason::PauseTooLong { provider, until } => self.paused.get(provider) == Some(until),
            Reason::Asking(unit) => {
                matches!(world.state(*unit), UnitState::Asking | UnitState::Unneeded)
            }
            Reason::Held(unit) => {
                world.state(*unit) == UnitState::Held || world.occupant == Some(*unit)
            }
            Reason::Deadline => world
                .config
                .deadline
                .is_some_and(|deadline| world.now >= deadline),
            Reason::Budget(SpentBudget { resource, unit, .. }) => {
                let limits = unit.map_or(world.config.limits, |unit| world.units[unit.0].limits);
                limits
                    .get(*resource)
                    .is_some_and(|limit| self.spent(world, *unit)[*resource] >= limit)
            }
            Reason::Exhausted(unit) => world.state(*unit) == UnitState::Exhausted,
            Reason::RecheckFailed => self.rechecked == Some((self.tip, false)),
            Reason::Skipped => world
                .ids()
                .any(|unit| world.state(unit) == UnitState::Skipped),
        }
    }

    pub fn check_accounts(&self, world: &World, core: &Scheduler) {
        let paid = world
            .rows
            .iter()
            .fold(Spend::default(), |sum, row| sum + row.spend_at(u64::MAX));
        let in_ledger = world
            .ledger
            .iter()
            .fold(Spend::default(), |sum, (_, spend)| sum + *spend);
        require!(
            nothing_paid_for_is_lost,
            in_ledger == paid,
            "the ledger has {in_ledger:?} of {paid:?}"
        );
        require!(
            nothing_paid_for_is_lost,
            core.spent() == paid,
            "the core counts {:?} of {paid:?}",
            core.spent()
        );
        let repository = &world.repository;
        let mut seen = BTreeSet::new();
        for session in repository
            .history(repository.branch)
            .filter_map(|commit| repository.node(commit).session)
        {
            require!(
                nothing_paid_for_is_lost,
                seen.insert(session),
                "session {session} landed twice"
            );
            let is_recorded = matches!(world.rows[session].verdict, Some(Verdict::Landed { .. }));
            require!(
                branch_only_moves_forward,
                is_recorded,
                "session {session} is on the branch, and did not land"
            );
        }
    }
}
