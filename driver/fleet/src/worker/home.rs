//! A worker's folder under `DRIVER_HOME`, with a repository for each job that it has worked on.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use base::files;
use base::id::new_id;
use checkpoints::name::safe_name;
use job::Paths;
use parking_lot::Mutex;

use super::slot_checkout::{self, Store, WorkerSlot};
use crate::git_remote;
use crate::protocol::FleetTicket;

/// A job's repository and workspaces go after so long without work.
const KEPT_FOR: Duration = Duration::from_secs(3 * 24 * 3600);
const USED_FILE: &str = "used";

pub struct Home {
    folder: PathBuf,
    number: usize,
    /// Stays with the folder, so that a restarted worker is asked for the sessions that it left.
    pub id: String,
    stores: Mutex<HashMap<PathBuf, Arc<Store>>>,
    _lock: File,
}

impl Home {
    /// The first that no other worker of this machine has. Also finds out whether `remote` works.
    pub fn take(remote: &str) -> Result<Self> {
        let mut number = 1;
        let (folder, lock) = loop {
            let folder = Paths::all_workers()?.join(number.to_string());
            files::make_folder(&folder.join("jobs"))?;
            let failed = || format!("cannot lock {}", folder.display());
            let lock = File::create(folder.join("lock")).with_context(failed)?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => number += 1,
                locked => break (locked.with_context(failed).map(|()| folder.clone())?, lock),
            }
        };
        let folder = folder.canonicalize()?;
        let mut id = fs::read_to_string(folder.join("id")).unwrap_or_default();
        if id.is_empty() {
            id = new_id();
            files::replace(&folder.join("id"), &id)?;
        }
        let empty = slot_checkout::repository(&folder.join("probe"))?;
        empty.require_recent_git()?;
        git_remote::probe(&empty, remote)?;
        Ok(Self {
            folder,
            number,
            id,
            stores: Mutex::default(),
            _lock: lock,
        })
    }

    pub fn usual_name(&self) -> String {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        match self.number {
            1 => host.into_owned(),
            number => format!("{host}-{number}"),
        }
    }

    pub fn store_for(&self, ticket: &FleetTicket) -> Result<Arc<Store>> {
        let folder = self.folder.join("jobs").join(safe_name(&ticket.job));
        let mut stores = self.stores.lock();
        files::make_folder(&folder)?;
        files::write(&folder.join(USED_FILE), base::clock::now_ms().to_string())?;
        if let Some(store) = stores.get(&folder) {
            return Ok(Arc::clone(store));
        }
        for idle in self.jobs().filter(|job| is_idle(job)) {
            if stores
                .get(&idle)
                .is_none_or(|it| Arc::strong_count(it) == 1)
            {
                stores.remove(&idle);
                remove_job(&idle)?;
            }
        }
        let store = Arc::new(Store::open(folder.clone())?);
        stores.insert(folder, Arc::clone(&store));
        Ok(store)
    }

    /// The sessions that were not answered when the last process ended.
    pub fn left_open(&self) -> Result<Vec<(FleetTicket, WorkerSlot)>> {
        let mut found = Vec::new();
        for (ticket, number) in self.jobs().flat_map(|job| slot_checkout::left_open(&job)) {
            let slot = self.store_for(&ticket)?.reopen(number);
            found.push((ticket, slot));
        }
        Ok(found)
    }

    fn jobs(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let jobs = fs::read_dir(self.folder.join("jobs"));
        jobs.into_iter().flatten().flatten().map(|job| job.path())
    }
}

fn is_idle(job: &Path) -> bool {
    let used = fs::metadata(job.join(USED_FILE)).and_then(|meta| meta.modified());
    let is_old = used.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR));
    is_old && slot_checkout::left_open(job).is_empty()
}

fn remove_job(job: &Path) -> Result<()> {
    let pools = fs::read_dir(Paths::all_workspaces()?);
    for pool in pools.into_iter().flatten().flatten() {
        if Paths::owner_of(&pool.path()).is_some_and(|state| state.starts_with(job)) {
            files::remove(&pool.path())?;
        }
    }
    files::remove(job)
}
