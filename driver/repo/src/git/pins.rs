//! Refs that keep a run's own commits and trees from `git gc`, which takes whatever no ref holds.

use anyhow::Result;
use base::clock;
use checkpoints::journal::Durability;

use super::{Oid, Repo};

impl Repo {
    /// From now on, each commit and tree that is made here gets a ref under `prefix`.
    pub fn pin_under(&self, prefix: String) {
        let _ = self.pins.set(prefix);
    }

    pub(super) fn pinned(&self, id: Oid) -> Result<Oid> {
        if let Some(prefix) = self.pins.get() {
            let name = format!("{prefix}{}-{id}", clock::now_ms());
            // A pin matters only to this run, which a power cut ends.
            self.write_refs(&[(name, Some(id))], Durability::Lazy)?;
        }
        Ok(id)
    }

    /// Removes the pins under `prefix` that were made before this time.
    pub fn unpin(&self, prefix: &str, before_ms: u64) -> Result<()> {
        let made_at = |name: &str| name.strip_prefix(prefix)?.split_once('-')?.0.parse().ok();
        let mut pins = self.refs_under(prefix)?;
        pins.retain(|(name, _)| made_at(name).is_some_and(|at: u64| at < before_ms));
        self.set_refs(pins.into_iter().map(|(name, _)| (name, None)))
    }
}
