//! Keeping a job's logs within bounds.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use base::files;
use job::Paths;

/// The logs of a job may fill this many times `max_log_bytes`, in at most so many files.
const LOGS_WORTH: u64 = 32;
const MOST_FILES: usize = 5000;

/// Removes the oldest logs, but none of a task that is still open.
pub fn prune_logs(paths: &Paths, max_log_bytes: u64) {
    let tasks = paths.task_folders();
    let open: HashSet<_> = tasks.iter().filter_map(|task| task.file_name()).collect();
    let entries = fs::read_dir(paths.logs()).into_iter().flatten().flatten();
    let mut logs: Vec<PathBuf> = entries.map(|log| log.path()).collect();
    // Their names start with the time.
    logs.sort_by(|a, b| b.cmp(a));
    let mut bytes: u64 = 0;
    for (count, log) in logs.iter().enumerate() {
        bytes = bytes.saturating_add(size_of(log));
        let is_over = count >= MOST_FILES || bytes > max_log_bytes.saturating_mul(LOGS_WORTH);
        if is_over && !log.file_stem().is_some_and(|id| open.contains(id)) {
            let _ = files::remove(log);
        }
    }
}

pub fn size_of(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => files::list(path, Path::new(""))
            .map(|(_, meta)| meta.len())
            .sum(),
        meta => meta.map_or(0, |meta| meta.len()),
    }
}
