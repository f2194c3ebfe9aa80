//! What may cost a unit an attempt, and what must be given back.

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::{Failure, FailureKind, Outcome, UnitId, Verdict};

use super::require;

const MOST_UNFINISHED: u32 = 5;

#[derive(Default)]
pub struct Attempts {
    unfinished_in_a_row: BTreeMap<UnitId, u32>,
    /// The text of the latest failures, and the units that had them.
    error: String,
    failed: BTreeSet<UnitId>,
    /// One entry for each of those failures that has not been refunded.
    charged: Vec<UnitId>,
    /// The failures of checks that cannot work. No attempt follows one.
    pub hopeless: Vec<Failure>,
    /// What the guard has said of each unit in this run, since its fresh set of attempts.
    pub refusals: BTreeMap<UnitId, BTreeSet<String>>,
}

impl Attempts {
    /// Three different units in a row have failed with one text.
    pub fn is_error_shared(&self) -> bool {
        self.failed.len() >= 3
    }

    /// Notes the failure. True if the guard has refused the unit in these words before.
    pub fn is_refused_again(&mut self, unit: UnitId, failure: &Failure) -> bool {
        let earlier = self.refusals.entry(unit).or_default();
        matches!(
            failure.kind,
            FailureKind::WeakenedTests | FailureKind::Unproven
        ) && !earlier.insert(failure.summary.clone())
    }

    pub fn settled(&mut self, unit: UnitId, outcome: &Outcome, verdict: &Verdict) {
        let in_a_row = self.unfinished_in_a_row.entry(unit).or_default();
        *in_a_row += u32::from(*outcome == Outcome::Unfinished);
        let is_blamed = matches!(
            verdict,
            Verdict::Failed { .. } | Verdict::Discarded { .. } | Verdict::Escalated(_)
        );
        if *outcome == Outcome::Unfinished && is_blamed {
            require!(
                only_its_own_faults_cost_attempts,
                *in_a_row >= MOST_UNFINISHED,
                "{unit:?} is charged for {in_a_row} unfinished sessions"
            );
        }
        if *verdict != Verdict::Postponed {
            *in_a_row = 0;
        }
        match verdict {
            Verdict::Failed { failure, .. } => self.failed(unit, failure),
            Verdict::Landed { .. } => self.start_over(""),
            _ => {}
        }
    }

    fn failed(&mut self, unit: UnitId, failure: &Failure) {
        let text = match failure.kind {
            FailureKind::Session | FailureKind::Check | FailureKind::Gate => &*failure.output,
            _ => "",
        };
        if text != self.error {
            self.start_over(text);
        }
        if text == self.error && !text.is_empty() {
            self.failed.insert(unit);
            self.charged.push(unit);
        }
    }

    fn start_over(&mut self, error: &str) {
        if !self.is_error_shared() {
            self.error = error.to_owned();
            self.failed.clear();
            self.charged.clear();
        }
    }

    pub fn refunded(&mut self, unit: UnitId) {
        let place = self.charged.iter().position(|charged| *charged == unit);
        match place.filter(|_| self.is_error_shared()) {
            Some(place) => _ = self.charged.remove(place),
            None => panic!("rules_hold_still: {unit:?} is refunded a failure of its own"),
        }
    }

    pub fn check_all_refunded(&self) {
        require!(
            only_its_own_faults_cost_attempts,
            !self.is_error_shared() || self.charged.is_empty(),
            "{:?} pay for an error that they share",
            self.charged
        );
    }
}
