//! Why a session's work failed. The journal and the ledger store these, so the names must stay.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub kind: FailureKind,
    /// One line.
    pub summary: String,
    /// What the failing program printed, or what the retry should know.
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    #[default]
    Session,
    Timeout,
    /// The work broke a rule of the job.
    Refused,
    Conflict,
    Check,
    Gate,
    /// The work passes its check only because it changed the existing tests.
    WeakenedTests,
    /// The same, for tests that were green, and that the brief may have overturned. The ledger has
    /// it as `WeakenedTests`.
    TestChange,
    /// An examiner's tests are at fault, as when only its hidden ones break the gate.
    Dispute,
    /// The work looks like a shortcut. It is never stored, since a second reader gets the work.
    Suspect,
    /// A second reader found the work to be a shortcut.
    Objection,
    /// Its checks pass, but not as `require_proof` demands.
    Unproven,
}
