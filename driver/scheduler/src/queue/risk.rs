//! What recent failures say of the next ones, and so whether to screen.

use crate::FailureKind;

/// A screen costs one check, and holds its candidate up. It pays once a candidate that joins the
/// line unscreened is expected to cancel this many checks.
const CANCELLED_CHECKS_WORTH_A_SCREEN: f64 = 1.0;
/// Old candidates count for less once there have been this many for each slot.
const MEMORY_PER_SLOT: usize = 4;
const SHORTEST_MEMORY: usize = 32;

/// What disturbs the line.
#[derive(Clone, Copy)]
pub(super) enum Mishap {
    FailedVerify,
    FailedGate,
    /// A check that fails only together with other work.
    LostRace,
}

#[derive(Clone, Debug)]
pub(super) struct Risk {
    candidates: f64,
    /// By [`Mishap`].
    mishaps: [f64; 3],
    memory: f64,
}

impl Risk {
    pub fn new(slots: usize) -> Self {
        Self {
            candidates: 0.0,
            mishaps: [0.0; 3],
            memory: slots.saturating_mul(MEMORY_PER_SLOT).max(SHORTEST_MEMORY) as f64,
        }
    }

    /// For a candidate's first result.
    pub fn note_candidate(&mut self) {
        if self.candidates >= self.memory {
            self.candidates /= 2.0;
            self.mishaps = self.mishaps.map(|count| count / 2.0);
        }
        self.candidates += 1.0;
    }

    pub fn note(&mut self, mishap: Mishap) {
        self.mishaps[mishap as usize] += 1.0;
    }

    /// For a failure that a screen has found, or would have.
    pub fn note_failure(&mut self, kind: FailureKind) {
        match kind {
            FailureKind::Check => self.note(Mishap::FailedVerify),
            FailureKind::Gate => self.note(Mishap::FailedGate),
            _ => {}
        }
    }

    pub fn is_high(&self, mishap: Mishap, followers: usize) -> bool {
        let cancelled = self.mishaps[mishap as usize] * followers as f64;
        cancelled >= CANCELLED_CHECKS_WORTH_A_SCREEN * self.candidates.max(1.0)
    }
}
