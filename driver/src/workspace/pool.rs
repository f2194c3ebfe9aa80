//! Workspaces are reused, since resetting one costs a tenth of making one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::OwnedMutexGuard;

use crate::git::Oid;

/// Numbered folders. Sessions and checks have a pool each, so that neither sees the other's files.
#[derive(Clone)]
pub struct Pool {
    folder: PathBuf,
    prefix: &'static str,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Default)]
struct Slots {
    taken: BTreeSet<usize>,
    all: Vec<State>,
}

#[derive(Default)]
struct State {
    chore: Chore,
    /// The files that it was scrubbed down to. Locked while that goes on.
    scrubbed: Arc<tokio::sync::Mutex<Option<Oid>>>,
}

/// What may be done to a free workspace ahead of its next use.
#[derive(Clone, Copy, Default)]
pub enum Chore {
    /// This run has not used it yet.
    #[default]
    Make,
    /// Its work is safe in the repository, as this commit.
    Scrub(Oid),
    /// It is ready, or may hold work that nobody has collected.
    Nothing,
}

/// Free again once dropped.
pub struct Slot {
    pub number: usize,
    pool: Pool,
}

/// A free workspace with a chore to do. Whoever takes it meanwhile waits until this is dropped.
pub struct Idle {
    pub folder: PathBuf,
    pub chore: Chore,
    pub scrubbed: OwnedMutexGuard<Option<Oid>>,
}

impl Slots {
    fn state(&mut self, number: usize) -> &mut State {
        if self.all.len() <= number {
            self.all.resize_with(number + 1, State::default);
        }
        &mut self.all[number]
    }
}

impl Pool {
    pub fn new(folder: PathBuf, prefix: &'static str) -> Self {
        Self {
            folder,
            prefix,
            slots: Arc::default(),
        }
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock()
    }

    fn folder_of(&self, number: usize) -> PathBuf {
        self.folder.join(format!("{}{number}", self.prefix))
    }

    /// The lowest free slot, which is the likeliest to be warm.
    pub fn take(&self) -> Slot {
        let mut slots = self.slots();
        let number = (slots.taken.iter().zip(0..))
            .take_while(|(taken, number)| *taken == number)
            .count();
        self.hand_out(&mut slots, number)
    }

    /// The slot that an earlier run's session still has. Claim these before taking any.
    pub fn claim(&self, number: usize) -> Slot {
        self.hand_out(&mut self.slots(), number)
    }

    fn hand_out(&self, slots: &mut Slots, number: usize) -> Slot {
        slots.taken.insert(number);
        slots.state(number).chore = Chore::Nothing;
        Slot {
            number,
            pool: self.clone(),
        }
    }

    /// The first with a chore, of the `wanted` lowest. A new one is made only beside one in use.
    pub fn next_idle(&self, wanted: usize) -> Option<Idle> {
        let mut slots = self.slots();
        let is_in_use = !slots.taken.is_empty();
        let number = (0..wanted).find(|number| match slots.state(*number).chore {
            Chore::Make => is_in_use,
            Chore::Scrub(_) => !slots.taken.contains(number),
            Chore::Nothing => false,
        })?;
        let state = slots.state(number);
        Some(Idle {
            folder: self.folder_of(number),
            scrubbed: Arc::clone(&state.scrubbed).try_lock_owned().ok()?,
            chore: std::mem::replace(&mut state.chore, Chore::Nothing),
        })
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.pool.folder_of(self.number)
    }

    /// Waits for a chore that is under way, and gives the files that it left.
    pub async fn scrubbed(&self) -> Option<Oid> {
        let scrubbed = Arc::clone(&self.pool.slots().state(self.number).scrubbed);
        scrubbed.lock().await.take()
    }

    /// Frees it, and says that nothing in it is needed any more.
    pub fn release(self, collected_as: Oid) {
        self.pool.slots().state(self.number).chore = Chore::Scrub(collected_as);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.slots().taken.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_with_uncollected_work_gets_no_chore() {
        let pool = Pool::new("pool".into(), "w");
        let (lost, collected) = (pool.take(), pool.take());
        assert!(pool.next_idle(2).is_none());
        drop(lost);
        collected.release(Oid::ZERO_SHA1);
        assert_eq!(pool.next_idle(9).unwrap().folder, PathBuf::from("pool/w1"));
        assert!(pool.next_idle(9).is_none(), "none is in use");
    }
}
