//! One driver for each job. The kernel holds the lock, so a killed driver leaves none to delete.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base::exit::{Code, Refusal};
use base::{clock, files, terminal};
use executors::process::{self, Identity};
use job::Paths;
use repo::git::{self, Repo};
use serde::{Deserialize, Serialize};

const LOOK_EVERY: Duration = Duration::from_millis(15);
/// For a holder that will soon let go, such as `driver answer`.
const PATIENCE: Duration = Duration::from_secs(30);
/// The user is told of a killed run's git after this long. One that runs hooks is ended after twice
/// as long.
const GIT_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// A command that takes a moment.
    Caller,
    /// A run that may yet refuse to start.
    Preparing,
    Running,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Holder {
    version: u32,
    pub process: Identity,
    pub since_ms: u64,
    pub phase: Phase,
}

impl Holder {
    /// The run that has the job, if any.
    pub fn of(paths: &Paths) -> Option<Self> {
        let holder: Self =
            serde_json::from_slice(&fs::read(paths.state.join("run.lock")).ok()?).ok()?;
        (holder.phase != Phase::Caller && holder.process.is_alive()).then_some(holder)
    }

    pub fn refusal(&self, job: &str) -> Refusal {
        let reason = format!(
            "another driver is running this job: process {}, since {}",
            self.process.pid,
            clock::moment(self.since_ms)
        );
        Refusal::new(
            Code::Busy,
            reason,
            format!("watch it with `driver status {job}`, or end it with `driver stop {job}`"),
        )
    }
}

pub struct Lock {
    file: File,
    holder: Holder,
}

impl Lock {
    /// The inner error is the run that has it.
    pub fn take(paths: &Paths, phase: Phase) -> Result<Result<Self, Holder>> {
        files::make_folder(&paths.state)?;
        let path = paths.state.join("run.lock");
        let file = open(&path)?;
        let began = Instant::now();
        while !try_lock(&file, &path)? {
            if let Some(holder) = Holder::of(paths) {
                return Ok(Err(holder));
            } else if began.elapsed() > PATIENCE {
                // As when the holder is in another container, where its process id means nothing.
                let reason = format!("another driver holds {}", path.display());
                anyhow::bail!(Refusal::new(
                    Code::Busy,
                    reason,
                    "wait for it, or stop it where it was started"
                ));
            }
            std::thread::sleep(LOOK_EVERY);
        }
        let process = Identity::current().context("the table of processes cannot be read")?;
        let mut lock = Self {
            file,
            holder: Holder {
                version: 1,
                process,
                since_ms: clock::now_ms(),
                phase,
            },
        };
        lock.enter(phase)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Ok(lock))
    }

    pub fn enter(&mut self, phase: Phase) -> Result<()> {
        self.holder.phase = phase;
        // One write of a fixed length, so that a reader never sees it half done.
        let line = format!("{:<200}\n", serde_json::to_string(&self.holder)?);
        Ok(self.file.write_all_at(line.as_bytes(), 0)?)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.file.set_len(0);
    }
}

/// Waits for the git commands that a killed driver left running, which hold `git.lock`. Then has
/// this run's git commands hold it. False if an old one is still alive.
pub fn outwait_git(paths: &Paths, repo: &Repo) -> Result<bool> {
    let path = paths.state.join("git.lock");
    let file = open(&path)?;
    let mut has_ended = lock_within(&file, &path, GIT_PATIENCE)?;
    if !has_ended {
        terminal::err("A git command of the last run has not ended. Waiting for it.");
        let listed = fs::read_to_string(&path).unwrap_or_default();
        let gits = listed.lines().flat_map(serde_json::from_str::<Identity>);
        let hanging: Vec<Identity> = gits.filter(|git| git.is_alive()).collect();
        has_ended = lock_within(&file, &path, GIT_PATIENCE)?;
        if !has_ended {
            for git in hanging {
                process::end_tree(git, process::GRACE);
            }
            has_ended = lock_within(&file, &path, PATIENCE - 2 * GIT_PATIENCE)?;
        }
    }
    // A new file, since a daemon that a hook started may hold the old one for ever.
    files::remove(&path)?;
    let file = open(&path)?;
    file.lock()?;
    repo.share_lock_with_git(file);
    Ok(has_ended)
}

fn lock_within(file: &File, path: &Path, patience: Duration) -> Result<bool> {
    let began = Instant::now();
    while !try_lock(file, path)? {
        if began.elapsed() > patience {
            return Ok(false);
        }
        git::give_up_if_stopping()?;
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(true)
}

/// After a clean end, nothing is left to wait for.
pub fn release_git(paths: &Paths) {
    let _ = fs::remove_file(paths.state.join("git.lock"));
}

fn open(path: &Path) -> Result<File> {
    let opened = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path);
    opened.with_context(|| format!("cannot write {}", path.display()))
}

fn try_lock(file: &File, path: &Path) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
