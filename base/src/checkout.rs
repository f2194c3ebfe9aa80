//! Where a run's sessions and checks work.

use serde::{Deserialize, Serialize};

/// Stored as the boolean `in_place`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Checkout {
    /// Each has a workspace from a pool, and the user's files are left alone.
    #[default]
    Pooled,
    /// All take turns in the user's own checkout, where one unit's changes keep the others out.
    InPlace,
}

impl From<bool> for Checkout {
    fn from(in_place: bool) -> Self {
        if in_place {
            Self::InPlace
        } else {
            Self::Pooled
        }
    }
}

impl From<Checkout> for bool {
    fn from(checkout: Checkout) -> Self {
        checkout == Checkout::InPlace
    }
}
