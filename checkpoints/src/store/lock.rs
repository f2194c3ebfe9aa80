//! The lock that writers of a checkpoint share with bantamkit: a file that holds the owner's pid.
//!
//! Our own writers also keep a kernel lock on that file. It shows that the owner lives even where
//! its pid means nothing, as across containers, and lets only one waiter take a dead lock over.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

use base::atomic::{temporary_beside, writer_of};
use base::files::folder_of;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::problem::{Error, shown};

/// The age at which bantamkit, too, takes a lock from an owner that seems to live.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// An empty lock gets this long, since bantamkit writes its pid just after creating the file.
const EMPTY_IS_STALE_AFTER: Duration = Duration::from_secs(5);
/// How long to wait for one owner. A lock that keeps changing hands is waited for without limit.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Lock {
    path: PathBuf,
    file: File,
}

impl Lock {
    /// `checkpoint` has its symlinks resolved.
    pub fn acquire(checkpoint: &Path) -> Result<Self, Error> {
        let path = checkpoint.with_added_extension("lock");
        let mut owner = None;
        let mut since = Instant::now();
        let mut pause = Duration::from_micros(200);
        loop {
            let Ok(held) = path.symlink_metadata() else {
                match create(checkpoint, &path) {
                    Ok(file) => {
                        // A writer that was killed while making its lock leaves a temporary file, but no stale lock.
                        static TIDIED: Once = Once::new();
                        TIDIED.call_once(|| remove_stale_drafts(checkpoint));
                        return Ok(Self { path, file });
                    }
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                    Err(error) => return Err(Error::writing(checkpoint)(error)),
                }
            };
            if held.is_file() && remove_if_dead(&path).unwrap_or(false) {
                remove_stale_drafts(checkpoint);
                continue;
            }
            let identity = Some((held.ino(), held.mtime(), held.mtime_nsec()));
            if identity != owner {
                owner = identity;
                since = Instant::now();
            } else if since.elapsed() > LONGEST_WAIT {
                return Err(Error::Locked(format!(
                    "{} has been held for a minute; resume or end the process that it names, or delete it",
                    shown(&path)
                )));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }

    /// Fails if the lock was taken away, as bantamkit does when a machine has slept.
    pub fn confirm(&self) -> Result<(), Error> {
        if is_at(&self.file, &self.path) {
            return Ok(());
        }
        self.path
            .symlink_metadata()
            .map_err(Error::writing(&self.path))?;
        Err(Error::Locked(format!(
            "another program took over {}; try again",
            shown(&self.path)
        )))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The file appears with its pid in it, so no crash can leave a lock that names nobody.
fn create(checkpoint: &Path, path: &Path) -> io::Result<File> {
    let write_pid = |mut file: &File| {
        let _ = file.set_permissions(Permissions::from_mode(0o644));
        let _ = file.try_lock();
        file.write_all(format!("{}\n", std::process::id()).as_bytes())
    };
    let temporary = temporary_beside(checkpoint, 0o600)?;
    write_pid(temporary.as_file())?;
    match temporary
        .persist_noclobber(path)
        .map_err(|failure| failure.error)
    {
        // Some file systems can neither link nor rename without replacing.
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            let file = File::create_new(path)?;
            write_pid(&file)
                .map(|()| file)
                .inspect_err(|_| drop(fs::remove_file(path)))
        }
        created => created,
    }
}

fn remove_if_dead(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let has_kernel_lock = match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(false),
        locked => locked.is_ok(),
    };
    let mut text = String::new();
    let _ = (&file).take(32).read_to_string(&mut text);
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    let is_dead = match text.trim().parse::<i32>() {
        // A lock file with our own pid but no kernel lock was left by a dead process that had the
        // same pid.
        Ok(pid) if has_kernel_lock && pid.unsigned_abs() == std::process::id() => true,
        Ok(pid) => !is_alive(pid) || age > ABANDONED_AFTER,
        Err(_) => age > EMPTY_IS_STALE_AFTER,
    };
    let removed = is_dead && is_at(&file, path) && fs::remove_file(path).is_ok();
    // A child that is forked meanwhile shares the descriptor, so closing it is not enough.
    let _ = file.unlock();
    Ok(removed)
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    matches!((file.metadata().map(identity), fs::metadata(path).map(identity)), (Ok(a), Ok(b)) if a == b)
}

fn is_alive(pid: i32) -> bool {
    let exists =
        Pid::from_raw(pid.max(0)).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH));
    let is_zombie = |stat: String| {
        stat.rsplit_once(") ")
            .is_some_and(|(_, rest)| rest.starts_with('Z'))
    };
    exists && !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(is_zombie)
}

/// Removes the temporary files of writers that were killed.
fn remove_stale_drafts(checkpoint: &Path) {
    let sidecar = checkpoint.with_extension("checkpoint.json");
    let entries = fs::read_dir(folder_of(checkpoint)).into_iter().flatten();
    for path in entries.flatten().map(|entry| entry.path()) {
        let writer = writer_of(&path, checkpoint).or_else(|| writer_of(&path, &sidecar));
        if writer.is_some_and(|pid| !is_alive(pid)) {
            let _ = fs::remove_file(path);
        }
    }
}
