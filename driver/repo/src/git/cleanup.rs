//! Removing the locks and half-written files of a git of the driver's that was killed, or met a
//! full disk. Call these only once no git of the earlier run is alive.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base::files;

use super::{Change, Oid, Repo};

/// File times come from a coarser clock, and can lag a little.
const CLOCK_LAG: Duration = Duration::from_secs(1);
/// A lock that was taken more than this long after our git began is someone else's.
const LOCKS_TAKEN_WITHIN: Duration = Duration::from_secs(60);
/// A lock that is younger than this may belong to a git that lives.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// Git holds these as well while it deletes any ref.
const PACKED_REFS_LOCKS: [&str; 2] = ["packed-refs.lock", "packed-refs.new"];

/// How long after `moment` the file was written. `None` if it is older, or missing.
fn written_after(file: &Path, moment: SystemTime) -> Option<Duration> {
    let written = fs::symlink_metadata(file).ok()?.modified().ok()?;
    (written + CLOCK_LAG).duration_since(moment).ok()
}

fn remove_locks(locks: impl IntoIterator<Item = PathBuf>, began: SystemTime) {
    for lock in locks {
        let taken = written_after(&lock, began);
        if taken.is_none_or(|after| after >= LOCKS_TAKEN_WITHIN) {
            continue;
        }
        // The user's git, or another job's, may hold the lock for a moment.
        let age = (began.elapsed().unwrap_or_default() + CLOCK_LAG)
            .saturating_sub(taken.unwrap_or_default());
        std::thread::sleep(LONGEST_HOLD.saturating_sub(age));
        if written_after(&lock, began) == taken {
            let _ = fs::remove_file(lock);
        }
    }
}

impl Repo {
    /// Removes the locks of a landing that began at `began`.
    pub fn clear_landing_locks(&self, branch: &str, began: SystemTime) {
        let own = ["index", "index.driver", "HEAD", "ORIG_HEAD", "AUTO_MERGE"]
            .map(|name| self.git_dir.join(format!("{name}.lock")));
        let shared = PACKED_REFS_LOCKS.map(|name| self.common_dir.join(name));
        let of_branch = self.common_dir.join(format!("refs/heads/{branch}.lock"));
        remove_locks(own.into_iter().chain(shared).chain([of_branch]), began);
    }

    /// Removes the locks on refs under `prefix`, which only the job's one driver writes.
    pub fn clear_ref_locks(&self, prefix: &str) {
        for (file, meta) in files::list(&self.common_dir, Path::new(prefix)) {
            if file.extension() == Some("lock".as_ref())
                && let Ok(taken) = meta.modified()
            {
                let shared = PACKED_REFS_LOCKS.map(|name| self.common_dir.join(name));
                let own = self.common_dir.join(file);
                remove_locks(shared.into_iter().chain([own]), taken);
            }
        }
    }

    /// Takes back what a fast-forward to `to` wrote in the checkout before it was cut short, so
    /// that it is not taken for the user's edit. A file goes only if it was written since `began`
    /// and holds nothing but the start of what `to` has there.
    pub fn undo_half_landing(&self, branch: &str, to: Oid, began: SystemTime) -> Result<()> {
        self.undo_fast_forward(branch, to, began, None)
    }

    /// As [`Self::undo_half_landing`]. `backups` is a folder that has the files as they were.
    pub(super) fn undo_fast_forward(
        &self,
        branch: &str,
        to: Oid,
        began: SystemTime,
        backups: Option<&Path>,
    ) -> Result<()> {
        let Ok((from, Some(checkout))) = self.locate(branch) else {
            return Ok(());
        };
        if !self.is_ancestor(from, to)? {
            return Ok(());
        }
        let git = || self.git().in_folder(&checkout);
        let unlike_old = self.staged_against(&checkout, from)?;
        let unlike_new = self.staged_against(&checkout, to)?;
        let mut changes = self.objects.changes(from, to)?;
        // A file that is staged as neither the old nor the new version is the user's edit, and
        // stays.
        changes.retain(|it| !(unlike_old.contains(&it.path) && unlike_new.contains(&it.path)));
        let mut half_written = Vec::new();
        let mut staged = Vec::new();
        for change in &changes {
            let file = checkout.join(&change.path);
            // The file may hold either version, since the script takes back a move that fails.
            let is_touched =
                written_after(&file, began).is_some() || file.symlink_metadata().is_err();
            if unlike_old.contains(&change.path) && is_touched {
                staged.push(change.path.clone());
            }
            if self.is_half_written(&checkout, change, began) {
                half_written.push(file);
            }
        }
        if !staged.is_empty() {
            git()
                .words("--literal-pathspecs reset --quiet")
                .words("--pathspec-from-file=- --pathspec-file-nul")
                .ids([from])
                .input(files::listing(&staged))
                .bytes()?;
        }
        half_written
            .iter()
            .try_for_each(|file| files::remove(file))?;
        let mut missing = Vec::new();
        for change in changes.into_iter().filter(|change| change.old.is_some()) {
            let file = checkout.join(&change.path);
            if let (Some(backups), Err(_)) = (backups, file.symlink_metadata()) {
                let _ = fs::create_dir_all(file.parent().unwrap_or(&checkout));
                let _ = fs::rename(backups.join(&change.path), &file);
            }
            if file.symlink_metadata().is_err() {
                missing.push(change.path);
            }
        }
        // Its exit code is ignored, since it fails for the files that a sparse checkout leaves out.
        let restore = git().words("checkout-index --quiet --index -z --stdin");
        restore.input(files::listing(&missing)).output().map(drop)
    }

    fn is_half_written(&self, checkout: &Path, change: &Change, began: SystemTime) -> bool {
        let file = checkout.join(&change.path);
        let (Some(new), Some(_)) = (change.new, written_after(&file, began)) else {
            return false;
        };
        let target = fs::read_link(&file).map(|target| target.into_os_string().into_vec());
        let Ok(found) = target.or_else(|_| fs::read(&file)) else {
            return false;
        };
        let filtered = || {
            let git = self.git().in_folder(checkout);
            git.words("cat-file --filters --path")
                .arg(&change.path)
                .ids([new.id])
                .bytes()
        };
        let is_start_of = |whole: Vec<u8>| whole.starts_with(&found);
        self.objects.small_blob(new.id).is_some_and(is_start_of)
            || filtered().is_ok_and(is_start_of)
    }
}
