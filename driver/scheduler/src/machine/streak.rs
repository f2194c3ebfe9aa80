//! Failures that several units share, and for which no unit is therefore to blame.

use std::collections::BTreeSet;

use crate::{Failure, FailureKind, Reason, UnitId};

/// This many different units in a row with the same error show that the cause lies elsewhere.
const SAME_ERROR_UNITS: usize = 3;

/// The latest failures that share their text.
#[derive(Clone, Debug, Default)]
pub(super) struct Streak {
    output: String,
    units: BTreeSet<UnitId>,
    /// One entry for each attempt that has not been refunded.
    charged: Vec<UnitId>,
}

impl Streak {
    fn is_shared(&self) -> bool {
        self.units.len() >= SAME_ERROR_UNITS
    }

    pub fn interrupt(&mut self) {
        if !self.is_shared() {
            *self = Self::default();
        }
    }

    /// True if the failure is not the unit's own.
    pub fn absorbs(&mut self, unit: UnitId, failure: &Failure) -> bool {
        let output = failure.output.trim();
        let is_error_text = !output.is_empty()
            && matches!(
                failure.kind,
                FailureKind::Session | FailureKind::Check | FailureKind::Gate
            );
        if !is_error_text || output != self.output {
            self.interrupt();
            if !is_error_text || self.is_shared() {
                return false;
            }
            self.output = output.to_owned();
        }
        self.units.insert(unit);
        self.charged.push(unit);
        self.is_shared()
    }

    pub fn take_charged(&mut self) -> Vec<UnitId> {
        std::mem::take(&mut self.charged)
    }

    pub fn reason(&self) -> Option<Reason> {
        let units = self.units.iter().copied().collect();
        self.is_shared().then(|| Reason::SameError {
            units,
            output: self.output.clone(),
        })
    }
}
