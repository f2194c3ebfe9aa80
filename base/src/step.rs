//! What a session is for. The journal and the ledger store these, so the names must stay.

use serde::{Deserialize, Serialize};

/// A unit has one session at a time, and each takes one of these steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// An examiner writes the unit's tests.
    Exam,
    /// The unit's own agent or command does it.
    #[default]
    Work,
    /// A second examiner rules on a disputed test.
    Ruling,
    /// A reviewer reads suspect work.
    Reading,
    /// Finished work is proven again. Nothing is started, and nothing is paid for.
    Reproof,
}

impl Step {
    pub const ALL: [Self; 5] = [
        Self::Exam,
        Self::Work,
        Self::Ruling,
        Self::Reading,
        Self::Reproof,
    ];

    /// Whether the session's work is the unit's, and may land.
    pub fn is_attempt(self) -> bool {
        matches!(self, Self::Work | Self::Reproof)
    }

    /// Whether the session sees hidden tests.
    pub fn is_examiners(self) -> bool {
        matches!(self, Self::Exam | Self::Ruling)
    }
}
