//! What recent failures say of the next ones, and so whether to screen.

use crate::FailureKind;

/// A screen costs one check, and holds its candidate up. It pays once a candidate that joins the
/// line unscreened is expected to cancel this many checks.
const CANCELLED_CHECKS_WORTH_A_SCREEN: f64 = 1.0;
/// Old candidates count for less once there have been this many for each slot.
const MEMORY_PER_SLOT: usize = 4;
const SHORTEST_MEMORY: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Risk {
    candidates: f64,
    failed_verifies: f64,
    failed_gates: f64,
    memory: f64,
}

impl Risk {
    pub fn new(slots: usize) -> Self {
        Self {
            candidates: 0.0,
            failed_verifies: 0.0,
            failed_gates: 0.0,
            memory: slots.saturating_mul(MEMORY_PER_SLOT).max(SHORTEST_MEMORY) as f64,
        }
    }

    pub fn note_candidate(&mut self) {
        if self.candidates >= self.memory {
            self.candidates /= 2.0;
            self.failed_verifies /= 2.0;
            self.failed_gates /= 2.0;
        }
        self.candidates += 1.0;
    }

    /// For a failure that a screen has found, or would have.
    pub fn note_failure(&mut self, kind: FailureKind) {
        match kind {
            FailureKind::Check => self.failed_verifies += 1.0,
            FailureKind::Gate => self.failed_gates += 1.0,
            _ => {}
        }
    }

    pub fn is_high(&self, kind: FailureKind, followers: usize) -> bool {
        let failures = match kind {
            FailureKind::Gate => self.failed_gates,
            _ => self.failed_verifies,
        };
        failures * followers as f64 >= CANCELLED_CHECKS_WORTH_A_SCREEN * self.candidates.max(1.0)
    }
}
