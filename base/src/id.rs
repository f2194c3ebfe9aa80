//! Ids of sessions, checks and leases.

use std::hash::{BuildHasher, RandomState};

use crate::clock;

/// For a session or a check: unique across machines, and in the order of time.
pub fn new_id() -> String {
    let now = clock::now_ms();
    format!(
        "{now:011x}-{:06x}",
        RandomState::new().hash_one(now) & 0xff_ffff
    )
}
