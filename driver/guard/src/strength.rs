//! What a check that passed shows about the work.

use std::collections::BTreeSet;

use anyhow::Result;
use checkpoints::journal::Strength;

use crate::changes::FileRole;
use crate::guard_run::{GuardRun, TestRun};
use crate::results::TestResults;

impl GuardRun<'_> {
    pub(crate) fn strength(&self, tip: Option<&TestRun>) -> Result<Strength> {
        let Some(tip) = tip else {
            return Ok(Strength::Unknown);
        };
        let touched = &self.changes.touched;
        let changes_tests = touched.iter().any(|it| it.kind != FileRole::Setting);
        // A check that names a new test fails on the tip just because the test is missing, which
        // proves nothing.
        let lacked_its_tests =
            changes_tests && !tip.results.is_red() && self.run.results.ran.is_some();
        if tip.passed && !changes_tests {
            return Ok(Strength::Weak);
        }
        if !tip.passed && !lacked_its_tests {
            return Ok(Strength::RedToGreen);
        }
        let tree = self.changes.tests_alone()?;
        let stored;
        let without_change = if self.changes.is_the_work(tree)? {
            self.run
        } else {
            stored = self.check_runner.confirmed_on_tree(tree)?;
            let Some(run) = stored.as_deref() else {
                return Ok(Strength::Unknown);
            };
            run
        };
        let results = &without_change.results;
        let new_test_fails = results.is_red() && !tip.results.is_red();
        Ok(
            if without_change.passed && !new_test_fails && !self.has_tests_beyond(results) {
                Strength::Weak
            } else if tip.passed {
                Strength::NewTests
            } else {
                Strength::RedToGreen
            },
        )
    }

    /// Tests inside a new source file cannot even run without the change.
    fn has_tests_beyond(&self, results: &TestResults) -> bool {
        let names: BTreeSet<_> = results.tests.values().map(|test| test.stem()).collect();
        let mut ours = self.run.results.tests.values().filter(|test| test.ran());
        results.names_all()
            && ours.any(|test| self.changes.is_new(test.stem()) && !names.contains(test.stem()))
    }
}
