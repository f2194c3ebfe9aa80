//! Workspaces are reused, since resetting one costs a tenth of making one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::OwnedMutexGuard;

use crate::git::Oid;

/// In a workspace's folder while nothing in it is needed.
const SPARE_FILE: &str = "spare-v1";

type HoldsWork = Box<dyn Fn(usize) -> bool + Send + Sync>;

/// Numbered folders. Sessions and checks have a pool each, so that neither sees the other's files.
#[derive(Clone)]
pub struct Pool {
    folder: PathBuf,
    prefix: &'static str,
    slots: Arc<Mutex<Slots>>,
    holds_work: Arc<OnceLock<HoldsWork>>,
}

#[derive(Default)]
struct Slots {
    /// How many hold each number. It is free only once the last of them lets go.
    taken: BTreeMap<usize, usize>,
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

/// Free again once dropped, unless it holds work that nobody has collected.
pub struct Slot {
    pub number: usize,
    is_collected: bool,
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
            holds_work: Arc::default(),
        }
    }

    /// A slot that is dropped while `holds_work` is true of its number stays taken, as that of a
    /// session whose collection has failed or was cancelled.
    pub fn keep_while(&self, holds_work: impl Fn(usize) -> bool + Send + Sync + 'static) {
        let _ = self.holds_work.set(Box::new(holds_work));
    }

    /// Whether the workspace in `folder` is known to hold no work, even with its journal gone.
    pub fn is_spare(folder: &Path) -> bool {
        folder.join(SPARE_FILE).exists()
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
        let number = (slots.taken.keys().zip(0..))
            .take_while(|(taken, number)| *taken == number)
            .count();
        self.hand_out(&mut slots, number)
    }

    /// The slot that an earlier run's session still has. Claim these before taking any.
    pub fn claim(&self, number: usize) -> Slot {
        self.hand_out(&mut self.slots(), number)
    }

    fn hand_out(&self, slots: &mut Slots, number: usize) -> Slot {
        *slots.taken.entry(number).or_default() += 1;
        let _ = fs::remove_file(self.folder_of(number).join(SPARE_FILE));
        slots.state(number).chore = Chore::Nothing;
        Slot {
            number,
            is_collected: false,
            pool: self.clone(),
        }
    }

    /// The first with a chore, of the `wanted` lowest. A new one is made only beside one in use.
    pub fn next_idle(&self, wanted: usize) -> Option<Idle> {
        let mut slots = self.slots();
        let is_in_use = !slots.taken.is_empty();
        let number = (0..wanted).find(|number| match slots.state(*number).chore {
            Chore::Make => is_in_use,
            Chore::Scrub(_) => !slots.taken.contains_key(number),
            Chore::Nothing => false,
        })?;
        let state = slots.state(number);
        let folder = self.folder_of(number);
        let _ = fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(SPARE_FILE), ""));
        Some(Idle {
            folder,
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
    pub fn release(mut self, collected_as: Oid) {
        self.is_collected = true;
        self.pool.slots().state(self.number).chore = Chore::Scrub(collected_as);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let holds_work = self.pool.holds_work.get();
        if !self.is_collected && holds_work.is_some_and(|holds_work| holds_work(self.number)) {
            return;
        }
        let mut slots = self.pool.slots();
        let holders = slots.taken.entry(self.number).or_insert(1);
        *holders -= 1;
        if *holders == 0 {
            slots.taken.remove(&self.number);
            let _ = fs::write(self.folder().join(SPARE_FILE), "");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool() -> (tempfile::TempDir, Pool) {
        let folder = tempfile::tempdir().unwrap();
        let pool = Pool::new(folder.path().into(), "w");
        (folder, pool)
    }

    #[test]
    fn a_workspace_with_uncollected_work_gets_no_chore() {
        let (_folder, pool) = pool();
        let (lost, collected) = (pool.take(), pool.take());
        assert!(pool.next_idle(2).is_none());
        drop(lost);
        collected.release(Oid::ZERO_SHA1);
        assert!(pool.next_idle(9).unwrap().folder.ends_with("w1"));
        assert!(pool.next_idle(9).is_none(), "none is in use");
    }

    #[test]
    fn a_workspace_with_uncollected_work_is_never_given_out() {
        let (_folder, pool) = pool();
        pool.keep_while(|number| number == 0);
        drop([pool.take(), pool.take()]);
        assert_eq!(pool.take().number, 1);
    }

    #[test]
    fn dropping_a_claim_frees_nothing_that_another_holds() {
        let (_folder, pool) = pool();
        let live = pool.claim(0);
        drop(pool.claim(0));
        assert_eq!(pool.take().number, 1);
        drop(live);
        assert_eq!(pool.take().number, 0);
    }
}
