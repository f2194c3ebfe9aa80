//! Workspaces are reused, since resetting one costs a tenth of making one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::git::Oid;

/// Marks a workspace that holds no uncollected work, so that `driver clean` may remove it.
const SPARE_FILE: &str = "spare-v1";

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
    prewarm: Prewarm,
    /// Locked while prewarming runs.
    scrubbed: Arc<tokio::sync::Mutex<Option<Scrubbed>>>,
}

/// A reset of a workspace that nothing has used since.
#[derive(Clone, Copy)]
pub struct Scrubbed {
    /// A commit or a tree.
    pub files: Oid,
    /// Build caches, or what `setup` made, are still there.
    pub has_kept: bool,
    pub at: Instant,
}

impl Scrubbed {
    /// A check trusts no older reset, since anything may write to a workspace that lies idle.
    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < Duration::from_secs(1)
    }
}

/// What may be done to a free workspace ahead of its next use.
#[derive(Clone, Copy, Default)]
pub enum Prewarm {
    /// Create the workspace: this run has not used it yet.
    #[default]
    Make,
    /// Reset the workspace: its work is safe in the repository, as this commit.
    Scrub(Oid),
    /// Leave the workspace alone: it is ready, or may hold work that nobody has collected.
    Nothing,
}

/// The use of one workspace, until this is dropped.
pub struct Slot {
    pub number: usize,
    /// The workspace has work that nobody has collected, so `driver clean` must leave it.
    pub holds_work: bool,
    pool: Pool,
}

/// A free workspace that is being prewarmed. Whoever takes it meanwhile waits until this is
/// dropped.
pub struct Idle {
    pub folder: PathBuf,
    pub prewarm: Prewarm,
    pub scrubbed: OwnedMutexGuard<Option<Scrubbed>>,
}

impl Slots {
    fn state(&mut self, number: usize) -> &mut State {
        if self.all.len() <= number {
            self.all.resize_with(number + 1, State::default);
        }
        &mut self.all[number]
    }

    /// The lowest, which is the likeliest to be warm.
    fn first_free(&self) -> usize {
        (self.taken.iter().zip(0..))
            .take_while(|(taken, number)| *taken == number)
            .count()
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

    /// Whether the workspace in `folder` is known to hold no work, even with its journal gone.
    pub fn is_spare(folder: &Path) -> bool {
        folder.join(SPARE_FILE).exists()
    }

    fn folder_of(&self, number: usize) -> PathBuf {
        self.folder.join(format!("{}{number}", self.prefix))
    }

    /// A free slot, once any prewarming of it has ended. Not for a run's sessions.
    pub async fn take(&self) -> Slot {
        let slot = {
            let mut slots = self.slots.lock();
            let number = slots.first_free();
            self.hand_out(&mut slots, number)
        };
        drop(slot.prewarming().lock().await);
        slot
    }

    /// The slot that a session owns. In a run, the scheduler says which that is.
    pub fn take_numbered(&self, number: usize) -> Slot {
        self.hand_out(&mut self.slots.lock(), number)
    }

    fn hand_out(&self, slots: &mut Slots, number: usize) -> Slot {
        slots.taken.insert(number);
        let _ = fs::remove_file(self.folder_of(number).join(SPARE_FILE));
        slots.state(number).prewarm = Prewarm::Nothing;
        Slot {
            number,
            holds_work: false,
            pool: self.clone(),
        }
    }

    /// The first of the `wanted` lowest workspaces that needs prewarming. A new one is made only
    /// while another is in use.
    pub fn next_idle(&self, wanted: usize) -> Option<Idle> {
        let mut slots = self.slots.lock();
        let is_in_use = !slots.taken.is_empty();
        let number = (0..wanted).find(|number| match slots.state(*number).prewarm {
            Prewarm::Make => is_in_use,
            Prewarm::Scrub(_) => !slots.taken.contains(number),
            Prewarm::Nothing => false,
        })?;
        self.idle(&mut slots, number)
    }

    /// The workspace that [`Self::take`] would give, to be reset to `files`. `None` if it is yet to
    /// be made.
    pub fn next_to_be_taken(&self, files: Oid) -> Option<Idle> {
        let mut slots = self.slots.lock();
        let number = Some(slots.first_free()).filter(|it| self.folder_of(*it).exists())?;
        Some(Idle {
            prewarm: Prewarm::Scrub(files),
            ..self.idle(&mut slots, number)?
        })
    }

    fn idle(&self, slots: &mut Slots, number: usize) -> Option<Idle> {
        let state = slots.state(number);
        let folder = self.folder_of(number);
        if !Self::is_spare(&folder) {
            let _ =
                fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(SPARE_FILE), ""));
        }
        Some(Idle {
            folder,
            scrubbed: Arc::clone(&state.scrubbed).try_lock_owned().ok()?,
            prewarm: std::mem::replace(&mut state.prewarm, Prewarm::Nothing),
        })
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.pool.folder_of(self.number)
    }

    fn prewarming(&self) -> Arc<tokio::sync::Mutex<Option<Scrubbed>>> {
        Arc::clone(&self.pool.slots.lock().state(self.number).scrubbed)
    }

    /// Waits until prewarming has ended, and gives what it has done.
    pub async fn scrubbed(&self) -> Option<Scrubbed> {
        self.prewarming().lock().await.take()
    }

    /// Frees the slot, and marks its workspace as holding nothing that is still needed.
    pub fn release(mut self, collected_as: Oid) {
        self.holds_work = false;
        self.pool.slots.lock().state(self.number).prewarm = Prewarm::Scrub(collected_as);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // Whoever had the slot may have written to its workspace.
        if let Ok(mut scrubbed) = self.prewarming().try_lock() {
            *scrubbed = None;
        }
        let mut slots = self.pool.slots.lock();
        slots.taken.remove(&self.number);
        if !self.holds_work {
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
    fn a_workspace_with_uncollected_work_gets_no_prewarm() {
        let (_folder, pool) = pool();
        let lost = pool.take_numbered(0);
        let collected = pool.take_numbered(1);
        assert!(pool.next_idle(2).is_none());
        drop(lost);
        collected.release(Oid::NONE);
        assert!(pool.next_idle(9).unwrap().folder.ends_with("w1"));
        assert!(pool.next_idle(9).is_none(), "none is in use");
    }

    #[tokio::test]
    async fn a_prewarmed_workspace_is_waited_for_and_trusted_for_one_use() {
        let (_folder, pool) = pool();
        assert!(pool.next_to_be_taken(Oid::NONE).is_none());
        fs::create_dir(pool.folder_of(0)).unwrap();
        let mut idle = pool.next_to_be_taken(Oid::NONE).unwrap();
        let mut taking = std::pin::pin!(pool.take());
        tokio::select! {
            biased;
            _ = &mut taking => panic!("it was taken while it was being reset"),
            () = async {} => {}
        }
        *idle.scrubbed = Some(Scrubbed {
            files: Oid::NONE,
            has_kept: false,
            at: Instant::now(),
        });
        drop(idle);
        drop(taking.await);
        let again = pool.take().await;
        assert_eq!(again.number, 0);
        assert!(again.scrubbed().await.is_none());
    }

    #[test]
    fn a_workspace_with_uncollected_work_is_not_spare() {
        let (_folder, pool) = pool();
        let spare = [false, true].map(|holds_work| {
            let mut slot = pool.take_numbered(0);
            let folder = slot.folder();
            fs::create_dir_all(&folder).unwrap();
            slot.holds_work = holds_work;
            drop(slot);
            Pool::is_spare(&folder)
        });
        assert_eq!(spare, [true, false]);
    }
}
