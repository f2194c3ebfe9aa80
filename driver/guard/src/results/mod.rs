//! Which tests a check ran, and how each ended.

pub mod junit;
pub(crate) mod tap;

use std::collections::{BTreeMap, BTreeSet};

use base::pattern;
use serde::{Deserialize, Serialize};

/// The family of examples in documentation, which have no names of their own.
pub const DOCTEST: &str = "doctest";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    Passed,
    /// Also a test that is marked as expected to fail.
    Skipped,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Test {
    /// Without its file, module or class, so that it holds when the test moves.
    pub name: String,
    /// The function that it is one case of, if it has parameters.
    pub family: Option<String>,
    pub outcome: TestOutcome,
}

impl Test {
    pub(crate) fn new(name: &str, outcome: TestOutcome) -> Self {
        Self {
            name: name.to_owned(),
            family: None,
            outcome,
        }
    }

    /// An example in the documentation of `owner`.
    pub(crate) fn of_example(owner: &str, outcome: TestOutcome) -> Self {
        Self {
            name: format!("{DOCTEST} {owner}"),
            family: Some(DOCTEST.to_owned()),
            outcome,
        }
    }

    /// The family is what comes before the first `separator`.
    pub(crate) fn with_cases(name: &str, separator: char, outcome: TestOutcome) -> Self {
        let family = name.split_once(separator).map(|it| it.0.to_owned());
        Self {
            family,
            ..Self::new(name, outcome)
        }
    }

    /// The name that stands in its source.
    pub fn stem(&self) -> &str {
        self.family.as_deref().unwrap_or(&self.name)
    }

    pub fn ran(&self) -> bool {
        self.outcome != TestOutcome::Skipped
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestResults {
    /// By the id that the runner shows. A quiet runner names only those that fail.
    pub tests: BTreeMap<String, Test>,
    /// How many passed or failed, if the runner says.
    pub ran: Option<usize>,
    /// Test files or targets that did not build or load.
    pub unloadable: BTreeSet<String>,
    /// Some output is missing, or the check picks its tests, so a test that is absent may still exist.
    pub is_partial: bool,
    /// What `ran` would be, for results that are partial.
    #[serde(default)]
    pub ran_in_part: Option<usize>,
}

impl TestResults {
    pub fn merge(mut self, other: Self) -> Self {
        self.tests.extend(other.tests);
        self.unloadable.extend(other.unloadable);
        other.ran.into_iter().for_each(|ran| self.count(ran));
        self
    }

    /// Drops results that lack the runner's totals: such output only looked like a report.
    pub(crate) fn if_counted(self) -> Self {
        self.ran.map_or_else(Self::default, |_| self)
    }

    /// For output of which a part is missing.
    pub fn into_partial(self) -> Self {
        Self {
            ran: None,
            is_partial: true,
            ran_in_part: self.ran,
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.ran.is_none() && self.unloadable.is_empty()
    }

    pub fn names_all(&self) -> bool {
        self.ran.is_some_and(|ran| self.named_runs() >= ran)
    }

    pub fn failures(&self) -> impl Iterator<Item = (&String, &Test)> {
        self.tests
            .iter()
            .filter(|(_, test)| test.outcome == TestOutcome::Failed)
    }

    pub(crate) fn has_failure_named(&self, name: &str) -> bool {
        self.failures().any(|(_, test)| test.name == name)
    }

    pub fn is_red(&self) -> bool {
        !self.unloadable.is_empty() || self.failures().next().is_some()
    }

    pub(crate) fn named_runs(&self) -> usize {
        self.tests.values().filter(|test| test.ran()).count()
    }

    pub(crate) fn count(&mut self, ran: usize) {
        self.ran = Some(self.ran.unwrap_or(0).saturating_add(ran));
    }

    /// For runners that may name a test several times. The worst outcome is kept.
    pub(crate) fn note(&mut self, id: String, test: Test) {
        let outcome = test.outcome;
        let known = self.tests.entry(id).or_insert(test);
        known.outcome = known.outcome.max(outcome);
    }

    /// For runners that name each test once, and let two tests share a name.
    pub(crate) fn add(&mut self, id: &str, test: Test) {
        let id = if self.tests.contains_key(id) {
            format!("{id} (test {})", self.tests.len() + 1)
        } else {
            id.to_owned()
        };
        self.tests.insert(id, test);
    }
}

/// The number before `word` in a summary such as `1 failed, 2 passed`.
pub(crate) fn number_before(summary: &str, word: &str) -> usize {
    let counts = pattern!(r"(\d+) (\w+)").captures_iter(summary);
    let mut counts = counts.filter(|it| it[2] == *word);
    counts.next().and_then(|it| it[1].parse().ok()).unwrap_or(0)
}

pub(crate) fn passed_and_failed(summary: &str) -> usize {
    number_before(summary, "passed").saturating_add(number_before(summary, "failed"))
}

pub(crate) fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
