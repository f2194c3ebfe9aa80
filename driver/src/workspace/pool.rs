//! Workspaces are reused, since resetting one costs a tenth of making one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Numbered folders. Sessions and checks have a pool each, so that neither sees the other's files.
#[derive(Clone)]
pub struct Pool {
    folder: PathBuf,
    prefix: &'static str,
    taken: Arc<Mutex<BTreeSet<usize>>>,
}

/// Free again once dropped.
pub struct Slot {
    pub number: usize,
    pool: Pool,
}

impl Pool {
    pub fn new(folder: PathBuf, prefix: &'static str) -> Self {
        Self {
            folder,
            prefix,
            taken: Arc::default(),
        }
    }

    fn taken(&self) -> MutexGuard<'_, BTreeSet<usize>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lowest free slot, which is the likeliest to be warm.
    pub fn take(&self) -> Slot {
        let mut taken = self.taken();
        let number = taken
            .iter()
            .zip(0..)
            .take_while(|(taken, number)| *taken == number)
            .count();
        taken.insert(number);
        Slot {
            number,
            pool: self.clone(),
        }
    }

    /// The slot that an earlier run's session still has. Claim these before taking any.
    pub fn claim(&self, number: usize) -> Slot {
        self.taken().insert(number);
        Slot {
            number,
            pool: self.clone(),
        }
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.pool
            .folder
            .join(format!("{}{}", self.pool.prefix, self.number))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.taken().remove(&self.number);
    }
}
