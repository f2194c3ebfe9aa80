//! What the guard against weakened tests found out about work that passed.

use base::oid::Oid;
use serde::{Deserialize, Serialize};

/// What a passing check shows about the work, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    /// The check passes without the change too.
    Weak,
    /// The check was not run without the change.
    #[default]
    Unknown,
    /// The check was green already, but new tests fail without the change.
    NewTests,
    RedToGreen,
}

/// How much a check's output told of its tests, least informative first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    #[default]
    Unread,
    Counts,
    Names,
}

/// A file of tests that work edited without permission. Later work is judged by its old form too.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct EditedFile {
    pub path: String,
    /// The blobs before and after the edit.
    pub was: Oid,
    pub now: Oid,
}

/// The ledger and `status --json` have it in this form too, as `proof`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub strength: Strength,
    #[serde(rename = "census")]
    pub reading: Reading,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests_ran: Option<usize>,
    /// Test files and runner settings that the work changed with permission.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub permitted_changes: Vec<String>,
    /// Tests that the work removed, skipped or broke with permission.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub permitted_losses: Vec<String>,
    /// Tests that the work edited without permission, though it passes without those edits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edited_tests: Vec<String>,
    /// Tests that the work deleted without permission, and that its check does not run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted_tests: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edited_files: Vec<EditedFile>,
    /// Why a part of the guard did not run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// Tests, or whole checks, that failed and then passed on the same files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flaky: Vec<String>,
    /// What looks like a shortcut, and no second reader has cleared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspect: Vec<String>,
    /// What looked like a shortcut, until a second reader approved the work.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cleared: Vec<String>,
}

impl Evidence {
    /// Whether a check fails without the work, and no suspicion is left. Nothing less is called
    /// proven.
    pub fn is_proof(&self) -> bool {
        self.strength >= Strength::NewTests && self.suspect.is_empty()
    }

    /// What two checks of the same work show together.
    pub fn and(self, other: Self) -> Self {
        fn join<T: Ord>(mut ours: Vec<T>, theirs: Vec<T>) -> Vec<T> {
            ours.extend(theirs);
            ours.sort();
            ours.dedup();
            ours
        }
        Self {
            strength: self.strength.max(other.strength),
            reading: self.reading.max(other.reading),
            tests_ran: self.tests_ran.max(other.tests_ran),
            permitted_changes: join(self.permitted_changes, other.permitted_changes),
            permitted_losses: join(self.permitted_losses, other.permitted_losses),
            edited_tests: join(self.edited_tests, other.edited_tests),
            deleted_tests: join(self.deleted_tests, other.deleted_tests),
            edited_files: join(self.edited_files, other.edited_files),
            unchecked: join(self.unchecked, other.unchecked),
            flaky: join(self.flaky, other.flaky),
            suspect: join(self.suspect, other.suspect),
            cleared: join(self.cleared, other.cleared),
        }
    }

    /// The evidence of a check that shows nothing but these flaky tests.
    pub fn of_flaky(flaky: Vec<String>) -> Self {
        Self {
            strength: Strength::Weak,
            flaky,
            ..Self::default()
        }
    }
}
