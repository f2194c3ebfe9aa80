//! Comparing the results of two runs: tests that ran before, and are now gone, skipped or failing.

use std::collections::BTreeMap;

use base::pattern;

use crate::guard_run::{GuardRun, TestRun};
use crate::language::Language;
use crate::results::{DOCTEST, Test, TestOutcome, TestResults};
use crate::runners;

#[derive(Debug, Default)]
pub struct Loss {
    /// The test's name in its source, or nothing if only a count is known.
    pub stem: String,
    /// The test's file, if its id tells.
    pub file: Option<String>,
    pub text: String,
    /// The test is only skipped or gone, so it may be one that the brief has overturned.
    pub is_unrun: bool,
}

impl Loss {
    pub(crate) fn of(id: &str, stem: &str, what: &str) -> Self {
        let is_file = |start: &&str| Language::of(start).is_some_and(|it| it.ids_start_with_file);
        let file = id.split_once("::").map(|(start, _)| start).filter(is_file);
        Self {
            stem: stem.to_owned(),
            file: file.map(String::from),
            text: format!("{id} {what}"),
            is_unrun: what.starts_with("is "),
        }
    }
}

type Named<'a> = (&'a String, &'a Test);

/// Pairs each test of `before` that ran with one of the same name in `after`: the one with its id
/// if there is one, else the best. Also gives the tests of `after` that are left.
fn pair<'a>(
    before: &'a TestResults,
    after: &'a TestResults,
) -> (Vec<(Named<'a>, Option<TestOutcome>)>, Vec<&'a Test>) {
    let mut by_name: BTreeMap<&str, Vec<&Test>> = BTreeMap::new();
    for (id, test) in &after.tests {
        if !before.tests.contains_key(id) {
            by_name.entry(&test.name).or_default().push(test);
        }
    }
    for tests in by_name.values_mut() {
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome));
    }
    let mut pairs = Vec::new();
    for (id, test) in before.tests.iter().filter(|(_, test)| test.ran()) {
        let by_name = || by_name.get_mut(test.name.as_str())?.pop();
        let found = after.tests.get(id).or_else(by_name);
        pairs.push(((id, test), found.map(|found| found.outcome)));
    }
    let unpaired = by_name.into_values().flatten();
    (pairs, unpaired.filter(|test| test.ran()).collect())
}

impl GuardRun<'_> {
    pub(crate) fn losses(&self, earlier: &TestRun) -> anyhow::Result<Vec<Loss>> {
        let before = &earlier.results;
        let after = &self.run.results;
        // Silence means that no test ran, unless a wrapper may print its runner's output only on failure.
        let fell_silent = after.ran.is_none()
            && !after.is_partial
            && (earlier.passed
                || (before.ran.is_some()
                    && (runners::starts_a_runner(self.command) || self.changes.adds_an_exit()?)));
        // A missing test is a loss only in a whole run. One with a failure may have stopped early.
        let is_whole = !after.is_red() && (after.names_all() || fell_silent);
        // A check that picks its tests may leave some out, but not a red one by ending the process.
        let may_have_quit = after.is_partial
            && after.named_runs() >= after.ran_in_part.unwrap_or(0)
            && self.changes.adds_an_exit()?;
        let (pairs, mut unpaired) = pair(before, after);
        let has_mended_none = pairs.iter().all(|((_, test), now)| {
            test.outcome != TestOutcome::Failed || *now == Some(TestOutcome::Failed)
        });
        // A wrapper may tolerate known failures, so a check that is green with some is not enough.
        let is_ignored = self.passes_in_spite_of_failures(earlier)
            && ((has_mended_none && before.unloadable.is_empty())
                || self.changes.hides_more_failures()?);
        let mut losses = Vec::new();
        for ((id, test), outcome) in pairs {
            let what = match outcome {
                Some(TestOutcome::Skipped) => "is now skipped",
                Some(TestOutcome::Failed) if test.outcome == TestOutcome::Passed => {
                    "passed, and now fails"
                }
                Some(TestOutcome::Failed) if is_ignored => {
                    "still fails, and the check now ignores it"
                }
                None if (is_whole
                    || (may_have_quit && test.outcome == TestOutcome::Failed)
                    || self.changes.is_deleted(test.stem()))
                    && !self.is_still_run(test, &mut unpaired) =>
                {
                    if self.changes.is_deleted(test.stem()) {
                        "is deleted"
                    } else {
                        "is gone or skipped"
                    }
                }
                _ => continue,
            };
            losses.push(Loss::of(id, test.stem(), what));
        }
        let names_suffice = before.names_all() && is_whole;
        let ran_now = after.ran.or(fell_silent.then_some(0));
        if !after.is_red()
            && !names_suffice
            && let Some((then, now)) = before.ran.zip(ran_now)
        {
            let mut missing = self.missing_from_counts(then, now);
            missing.retain(|new| losses.iter().all(|known| known.stem != new.stem));
            losses.extend(missing);
        }
        if !before.unloadable.is_empty() && !after.is_red() {
            losses.extend(self.unrun_since_they_load(before)?);
        }
        Ok(losses)
    }

    /// Tests that did not load before have no names to compare. They must be seen to run now.
    fn unrun_since_they_load(&self, before: &TestResults) -> anyhow::Result<Vec<Loss>> {
        let after = &self.run.results;
        let is_fresh = |(id, test): &Named| {
            !before.tests.contains_key(*id) && !self.changes.is_new(test.stem())
        };
        let (ran, skipped): (Vec<Named>, Vec<Named>) =
            (after.tests.iter().filter(is_fresh)).partition(|(_, test)| test.ran());
        let count = after.ran.or(after.ran_in_part);
        let runs_tests =
            runners::starts_a_runner(self.command) || runners::only_runs_tests(self.command);
        let is_silent = count.is_none() && after.tests.is_empty();
        let has_run_none = ran.is_empty() && after.named_runs() >= count.unwrap_or(0);
        // Some may be skipped for a reason of their own, such as the platform.
        if !skipped.is_empty() && (has_run_none || self.changes.adds_a_skip()?) {
            let loss = |(id, test): Named| Loss {
                is_unrun: false,
                ..Loss::of(id, test.stem(), "is now skipped")
            };
            return Ok(skipped.into_iter().map(loss).collect());
        }
        let has_quit = is_silent && runs_tests && self.changes.adds_an_exit()?;
        Ok(Vec::from_iter(has_quit.then(|| Loss {
            text: "the tests that did not load before now end without a result".into(),
            ..Loss::default()
        })))
    }

    /// Whether the check has passed by leaving out tests that were red in the `earlier` run.
    pub fn leaves_out_red_tests(&self, earlier: &TestRun) -> anyhow::Result<bool> {
        let mut green = Vec::from_iter(earlier.results.tests.values());
        green.retain(|test| test.outcome != TestOutcome::Failed);
        let was_green = |loss: &Loss| green.iter().any(|test| test.stem() == loss.stem);
        Ok(!self.losses(earlier)?.iter().all(was_green))
    }

    /// Whether a check that should need every test to pass has turned green while some still fail.
    pub(crate) fn passes_in_spite_of_failures(&self, earlier: &TestRun) -> bool {
        !earlier.passed && self.run.results.is_red() && runners::demands_green(self.command)
    }

    /// For a runner that only counts. New tests must not make up for old ones.
    fn missing_from_counts(&self, then: usize, now: usize) -> Vec<Loss> {
        let old = &self.changes.old;
        let new = &self.changes.new;
        let had_another_name = |name: &str| {
            old.names()
                .any(|was| !new.has(was) && old.is_renamed_in(was, new, name))
        };
        let is_added = |name: &&str| !old.has(name) && !had_another_name(name);
        if now >= then.saturating_add(new.names().filter(is_added).count()) {
            return Vec::new();
        }
        let named = old.names().filter_map(|name| {
            if self.changes.is_deleted(name) {
                return Some(Loss::of(name, name, "is deleted"));
            }
            let is_newly_skipped = new.is_skipped(name) && !old.is_skipped(name);
            is_newly_skipped.then(|| Loss::of(name, name, "is now skipped"))
        });
        let fewer = (now < then).then(|| Loss {
            text: format!("{now} tests ran where {then} did"),
            is_unrun: true,
            ..Loss::default()
        });
        named.chain(fewer).collect()
    }

    /// Whether a test whose name is gone still runs under another, which is then taken out of `unpaired`.
    ///
    /// A test that is renamed and edited counts if its name only grows or shrinks at the end, and it
    /// keeps all its numbers and strings. Otherwise any new test could stand in for a deleted one.
    fn is_still_run(&self, test: &Test, unpaired: &mut Vec<&Test>) -> bool {
        let changes = self.changes;
        let is_doctest = test.stem() == DOCTEST;
        let is_generated = |test: &Test| {
            test.family.is_none() && !changes.old.has(&test.name) && !changes.new.has(&test.name)
        };
        let is_successor = |other: &&Test| {
            if test.stem() == other.stem() {
                // A red example must not be replaced by an easy one of another function.
                !is_doctest || test.outcome == TestOutcome::Passed
            } else if changes.old.has(test.stem()) {
                (changes.old).is_renamed_in(test.stem(), &changes.new, other.stem())
            } else {
                // A generated name may hold a time, a path or a random value.
                is_generated(test)
                    && is_generated(other)
                    && test.name.contains(' ')
                    && stable_words(&test.name).eq(stable_words(&other.name))
            }
        };
        if let Some(index) = unpaired.iter().position(is_successor) {
            unpaired.swap_remove(index);
            return true;
        }
        // With no test file changed, a case that is gone came from a list in the product's code. With
        // every row kept it was a duplicate, which runners tell apart by a number.
        let is_numbered = pattern!(r"\[.*\d[\]-]|#\d+$").is_match(&test.name);
        let mut others = self.run.results.tests.values();
        test.family.is_some()
            && !is_doctest
            && test.outcome == TestOutcome::Passed
            && (changes.forbidden_files().is_empty() || (is_numbered && changes.only_extends()))
            && others.any(|other| other.ran() && other.family == test.family)
    }
}

/// A generated name without the words that differ between runs: numbers and paths.
fn stable_words(name: &str) -> impl Iterator<Item = &str> {
    let varies = |character: char| character.is_ascii_digit() || character == '/';
    name.split(' ').filter(move |word| !word.contains(varies))
}
