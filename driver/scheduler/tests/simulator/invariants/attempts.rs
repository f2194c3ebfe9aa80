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
    /// Each with the attempts that it has paid for them.
    failed: BTreeMap<UnitId, u32>,
    /// The units that have landed since the error looked shared.
    landed: usize,
    refunded: BTreeMap<UnitId, u32>,
    /// The failures of checks that cannot work. No attempt follows one.
    pub hopeless: Vec<Failure>,
    /// What the guard has said of each unit in this run, since its fresh set of attempts.
    pub refusals: BTreeMap<UnitId, BTreeSet<String>>,
}

impl Attempts {
    /// Three different units in a row have failed with one text, and one more for each that has landed since.
    pub fn is_error_shared(&self) -> bool {
        self.failed.len() >= 3 + self.landed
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
        if !matches!(verdict, Verdict::Postponed | Verdict::StillFails(_)) {
            *in_a_row = 0;
        }
        match verdict {
            Verdict::Failed { failure, .. } => self.failed(unit, failure, 1),
            Verdict::StillFails(failure) => self.failed(unit, failure, 0),
            Verdict::Landed { .. } => {
                self.failed.remove(&unit);
                self.landed += 1;
                self.start_over("");
            }
            _ => {}
        }
    }

    fn failed(&mut self, unit: UnitId, failure: &Failure, attempts: u32) {
        let text = match failure.kind {
            FailureKind::Session | FailureKind::Check | FailureKind::Gate => &*failure.output,
            _ => "",
        };
        if text != self.error || text.is_empty() {
            self.start_over(text);
        }
        if text == self.error && !text.is_empty() {
            *self.failed.entry(unit).or_default() += attempts;
        }
    }

    fn start_over(&mut self, error: &str) {
        if !self.is_error_shared() {
            self.error = error.to_owned();
            self.failed.clear();
            self.landed = 0;
        }
    }

    pub fn has_failed_lately(&self, unit: UnitId) -> bool {
        self.failed.contains_key(&unit)
    }

    pub fn note_refund(&mut self, unit: UnitId, attempts: u32) {
        self.refunded.insert(unit, attempts);
    }

    pub fn check_refunds(&self) {
        let mut due = self.failed.clone();
        due.retain(|_, _| self.is_error_shared());
        require!(
            only_its_own_faults_cost_attempts,
            self.refunded == due,
            "{:?} are refunded, and {due:?} share an error",
            self.refunded
        );
    }
}
