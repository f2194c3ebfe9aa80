//! What a check that passed shows about the work.

use std::collections::BTreeSet;

use anyhow::Result;
use base::pattern;
use checkpoints::journal::Strength;

use crate::assertions::{self, Demand};
use crate::changes::{FileRole, TestChanges, TouchedFile};
use crate::guard_run::{GuardRun, TestRun};
use crate::language::any_language;
use crate::results::{DOCTEST, Test, TestResults};
use crate::runners;
use crate::syntax::{Kind, Node};

impl GuardRun<'_> {
    pub(crate) fn strength(&self, tip: Option<&TestRun>) -> Result<Strength> {
        let Some(tip) = tip else {
            return Ok(Strength::Unknown);
        };
        let changes = self.changes;
        let is_test = |it: &TouchedFile| !matches!(it.kind, FileRole::Setting | FileRole::Examples);
        let changes_tests = changes.touched.iter().any(is_test);
        let was_red_without_tests = changes_tests && !tip.passed && !tip.results.is_red();
        let lacked_coverage =
            pattern!(r"(?im)\bcoverage\b.*\d|^TOTAL|fail.under").is_match(&tip.output);
        if was_red_without_tests && lacked_coverage && !changes.own_tests().is_empty() {
            let asserts = changes.highest_demand() > Some(Demand::Presence);
            return Ok(if asserts {
                Strength::RedToGreen
            } else {
                Strength::Weak
            });
        }
        // A check that names a new test fails on the tip just because the test is missing, which
        // proves nothing.
        let new_files = changes.paths(TouchedFile::is_new_test);
        let names_a_new_file = runners::demands_green(self.command)
            && new_files.iter().any(|it| self.command.contains(it));
        let lacked_its_tests =
            was_red_without_tests && (self.run.results.ran.is_some() || names_a_new_file);
        if tip.passed && !changes_tests && !self.has_tests_beyond(&tip.results) {
            return Ok(Strength::Weak);
        }
        if !tip.passed && !lacked_its_tests {
            return Ok(Strength::RedToGreen);
        }
        let tree = changes.tests_alone()?;
        let stored;
        let alone = if changes.is_the_work(tree)? {
            self.run
        } else {
            stored = self.check_runner.confirmed_on_tree(tree)?;
            let Some(run) = stored.as_deref() else {
                return Ok(Strength::Unknown);
            };
            run
        };
        let new_test_fails = alone.results.is_red() && !tip.results.is_red();
        if alone.passed && !new_test_fails && !self.has_tests_beyond(&alone.results) {
            return Ok(Strength::Weak);
        }
        // The work has mended a part of the check that is no test, such as a linter.
        if !tip.passed && !alone.passed && !new_test_fails && !names_a_new_file {
            return Ok(Strength::RedToGreen);
        }
        // The unit was to write a test that fails, so there is no new code to make wrong.
        let expects_a_failure = new_test_fails && self.run.results.is_red();
        Ok(
            if !expects_a_failure && !self.own_tests_notice_wrong_code(tip, alone)? {
                Strength::Weak
            } else if tip.passed {
                Strength::NewTests
            } else {
                Strength::RedToGreen
            },
        )
    }

    /// Any test that names new code fails without it. That shows nothing of whether the code is right.
    fn own_tests_notice_wrong_code(&self, tip: &TestRun, alone: &TestRun) -> Result<bool> {
        let changes = self.changes;
        let demand = changes.highest_demand();
        if demand.is_some_and(|it| it <= Demand::Presence) {
            return Ok(false);
        }
        let shows_an_assertion = |run: &TestRun| {
            any_language!("{}", assertion_failures).is_match(&run.output)
                && !any_language!("{}", crashes).is_match(&run.output)
        };
        // A test in which no assertion is seen may call a helper that has one.
        let is_known_to_assert = demand.is_some() || changes.own_tests().is_empty();
        let asserts = |run: &TestRun| is_known_to_assert || shows_an_assertion(run);
        let fails_on_old_code = (alone.results.failures().next().is_some()
            || self.fails_with_no_report(alone))
            && asserts(alone);
        let files = changes.product_files()?;
        // Where no function was missing, the old code was itself a wrong form of the new.
        let was_whole = files
            .iter()
            .all(|file| file.functions().iter().all(|(old, _)| old.is_some()));
        let lacked_a_name = || any_language!("{}", missing_names).is_match(&alone.output);
        if was_whole && fails_on_old_code && (shows_an_assertion(alone) || !lacked_a_name()) {
            return Ok(true);
        }
        let is_own = |test: &Test| {
            let was_there = tip.results.tests.values().any(|it| it.name == test.name);
            alone.results.has_failure_named(&test.name)
                || changes.is_own(test.stem())
                || (tip.results.names_all() && !was_there)
                || (tip.results.tests.is_empty() && changes.own_tests().is_empty())
        };
        let noticed =
            self.try_mutants(&files, |run, test| asserts(run) && test.is_none_or(is_own))?;
        Ok(noticed.unwrap_or(fails_on_old_code))
    }

    /// Tests and examples inside a new source file cannot even run without the change.
    fn has_tests_beyond(&self, results: &TestResults) -> bool {
        let known = results.tests.values();
        let names: BTreeSet<_> = known.flat_map(|test| [test.stem(), &test.name]).collect();
        let is_beyond = |test: &Test| match test.stem() {
            DOCTEST => !names.contains(&*test.name),
            stem => self.changes.is_new(stem) && !names.contains(stem),
        };
        let mut ours = self.run.results.tests.values();
        results.names_all() && ours.any(|test| test.ran() && is_beyond(test))
    }
}

impl TestChanges<'_> {
    /// The most that an assertion demands in the work's own tests, or in a helper beside them that
    /// they call. `None` if none is seen.
    fn highest_demand(&self) -> Option<Demand> {
        let tests = self.own_tests();
        let called: BTreeSet<_> = tests
            .iter()
            .flat_map(|it| it.tokens())
            .map(Node::text)
            .collect();
        let all = self
            .new
            .files
            .iter()
            .flat_map(|(_, source)| source.root().all());
        let helpers = all.filter(|it| it.is(Kind::Function) && called.contains(it.name()));
        let code = tests.iter().copied().chain(helpers);
        code.flat_map(assertions::within)
            .map(assertions::demand)
            .max()
    }
}
