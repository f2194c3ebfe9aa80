//! Clearing up after a git of the driver's that was killed, or ran out of room. Call these only
//! once no git of the earlier run is alive.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base::files;

use super::{Change, Oid, Repo, path, records};

/// File times come from a coarser clock, and can lag a little.
const CLOCK_LAG: Duration = Duration::from_secs(1);
/// A lock that was taken later than this after our git began is someone else's.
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
        // The user's git, or another job's, may have it for a moment.
        let age = (began.elapsed().unwrap_or_default() + CLOCK_LAG)
            .saturating_sub(taken.unwrap_or_default());
        std::thread::sleep(LONGEST_HOLD.saturating_sub(age));
        if written_after(&lock, began) == taken {
            let _ = fs::remove_file(lock);
        }
    }
}

fn listing<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<u8> {
    let record = |change: &Change| [change.path.as_os_str().as_bytes(), b"\0"].concat();
    changes.into_iter().flat_map(record).collect()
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
            if let (true, Ok(taken)) = (file.extension() == Some("lock".as_ref()), meta.modified())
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
        self.take_back(branch, to, began, None)
    }

    /// As [`Self::undo_half_landing`]. `spares` is a folder that has the files as they were.
    pub(super) fn take_back(
        &self,
        branch: &str,
        to: Oid,
        began: SystemTime,
        spares: Option<&Path>,
    ) -> Result<()> {
        let Ok((from, Some(checkout))) = self.locate(branch) else {
            return Ok(());
        };
        if !self.is_ancestor(from, to)? {
            return Ok(());
        }
        let git = || self.git().in_folder(&checkout);
        let staged_against = |commit| -> Result<HashSet<PathBuf>> {
            let ask = ["diff-index", "--cached", "--name-only", "-z"];
            let names = git().args(ask).ids([commit]).arg("--").bytes()?;
            Ok(records(&names).map(path).collect())
        };
        let unlike_old = staged_against(from)?;
        let unlike_new = staged_against(to)?;
        let mut changes = self.objects.changes(from, to)?;
        // What is staged as neither version is the user's.
        changes.retain(|it| !(unlike_old.contains(&it.path) && unlike_new.contains(&it.path)));
        let mut torn = Vec::new();
        let mut staged = Vec::new();
        for change in &changes {
            let is_torn = self.is_torn(&checkout, change, began);
            let is_missing = fs::symlink_metadata(checkout.join(&change.path)).is_err();
            torn.extend(is_torn.then_some(change));
            let is_staged = unlike_old.contains(&change.path) && (is_torn || is_missing);
            staged.extend(is_staged.then_some(change));
        }
        if !staged.is_empty() {
            git()
                .args(["--literal-pathspecs", "reset", "--quiet"])
                .args(["--pathspec-from-file=-", "--pathspec-file-nul"])
                .ids([from])
                .input(listing(staged))
                .bytes()?;
        }
        torn.iter()
            .try_for_each(|change| files::remove(&checkout.join(&change.path)))?;
        for change in changes.iter().filter(|change| change.old.is_some()) {
            let file = checkout.join(&change.path);
            if let (Some(spares), Err(_)) = (spares, file.symlink_metadata()) {
                let _ = fs::create_dir_all(file.parent().unwrap_or(&checkout));
                let _ = fs::rename(spares.join(&change.path), file);
            }
        }
        // This fails for the files that a sparse checkout leaves out.
        let is_missing = |change: &&Change| {
            change.old.is_some() && checkout.join(&change.path).symlink_metadata().is_err()
        };
        git()
            .args(["checkout-index", "--quiet", "--index", "-z", "--stdin"])
            .input(listing(changes.iter().filter(is_missing)))
            .output()
            .map(drop)
    }

    fn is_torn(&self, checkout: &Path, change: &Change, began: SystemTime) -> bool {
        let file = checkout.join(&change.path);
        let Some(new) = change.new.filter(|_| written_after(&file, began).is_some()) else {
            return false;
        };
        let target = fs::read_link(&file).map(|target| target.into_os_string().into_vec());
        let Ok(found) = target.or_else(|_| fs::read(&file)) else {
            return false;
        };
        let filtered = || {
            let git = self.git().in_folder(checkout);
            git.args(["cat-file", "--filters", "--path"])
                .arg(&change.path)
                .ids([new.id])
                .bytes()
        };
        let is_start_of = |whole: Vec<u8>| whole.starts_with(&found);
        self.objects.small_blob(new.id).is_some_and(is_start_of)
            || filtered().is_ok_and(is_start_of)
    }
}
