//! Amounts that both the job and the settings can state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A length of time, which may be fractional.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Seconds(pub f64);

impl Seconds {
    /// About 30 years: small enough to add to any clock reading.
    const LONGEST: f64 = 1e9;

    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0.clamp(0.0, Self::LONGEST)).unwrap_or_default()
    }
}

/// What one unit may spend over all its attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub sessions: Option<u64>,
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    pub seconds: Option<Seconds>,
}

impl Budget {
    /// Takes each limit that is not set here from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            sessions: self.sessions.or(fallback.sessions),
            tokens: self.tokens.or(fallback.tokens),
            usd: self.usd.or(fallback.usd),
            seconds: self.seconds.or(fallback.seconds),
        }
    }
}
