//! What a session consumed.

use serde::{Deserialize, Serialize};

/// Tokens in four buckets that never overlap, whichever way the CLI counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_write_tokens: u64,
    pub cache_read_tokens: u64,
    /// `None` when nobody knows, which is not the same as free.
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// The ledger's `tokens`: everything but cache reads.
    pub fn tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.cache_write_tokens)
    }

    pub fn all_tokens(&self) -> u64 {
        self.tokens().saturating_add(self.cache_read_tokens)
    }
}
