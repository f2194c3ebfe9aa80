//! The folder of a job's refs. It is named by the job's id, unless another job file in the
//! repository has that name already: one job must never land or replace another's work.

use std::fs::{self, File};

use anyhow::{Context, Result};
use base::{digest, files};
use checkpoints::journal::{Journal, Session};
use checkpoints::name::safe_name;
use repo::git::Repo;
use serde::{Deserialize, Serialize};

use super::{Paths, Project, account, entries};

/// The job's ref on which work lands while the user's checkout is in the way.
pub const HELD: &str = "landed";
/// The folders of a unit's refs: its work, its change to the job's untracked files, its examiner's
/// tests, and what its latest examiner or second reader left.
pub const UNIT_KINDS: [&str; 4] = ["work", "notes", "exam", "draft"];
/// In the job's state folder.
const RECORD_FILE: &str = "refs-v1.json";

#[derive(Serialize, Deserialize)]
struct RefsRecord {
    job: String,
    prefix: String,
}

/// The prefix for a job whose id no other has, and for every job on a remote.
pub fn by_id(job: &str) -> String {
    format!("refs/driver/{}/", safe_name(job))
}

/// The prefix that this job file was given under this id, if it has been given one.
pub fn recorded(paths: &Paths, job: &str) -> Option<String> {
    let record = fs::read(paths.state.join(RECORD_FILE)).ok()?;
    let record: RefsRecord = serde_json::from_slice(&record).ok()?;
    (record.job == job).then_some(record.prefix)
}

/// Where the pins of the job's runs and leases are. They never leave the repository.
pub fn pins(paths: &Paths) -> String {
    let name = paths.state.file_name().unwrap_or_default();
    let worktree = paths.state.ancestors().nth(2).and_then(|it| it.file_name());
    let key = [name, worktree.unwrap_or_default()].map(|it| it.as_encoded_bytes());
    format!("refs/driver-pins/{}/", digest::short(key))
}

/// Gives the job its prefix, if it has none yet. Call it before any of its refs is used.
pub fn reserve(project: &Project, paths: &Paths) -> Result<()> {
    let job = &project.job.id;
    let prefix = match recorded(paths, job) {
        Some(prefix) => prefix,
        None => choose(project, paths)?,
    };
    let _ = project.repo.job_refs.set(prefix);
    Ok(())
}

fn choose(project: &Project, paths: &Paths) -> Result<String> {
    let repo = &project.repo;
    let job = &project.job.id;
    // Two jobs that start at once take turns.
    let lock = File::open(&repo.common_dir).and_then(|folder| folder.lock().map(|()| folder));
    if let Some(prefix) = recorded(paths, job) {
        return Ok(prefix);
    }
    let journal = Journal::open_existing(&paths.journal()).ok().flatten();
    let sessions = account::sessions(&project.file, journal.as_ref())
        .or_else(|_| account::ledger_sessions(&project.file))?;
    let mut prefix = project.reference("");
    if is_anothers(repo, job, &prefix, &sessions)? {
        let own = digest::short([paths.state.as_os_str().as_encoded_bytes()]);
        prefix = format!("refs/driver/{}-{own}/", safe_name(job));
    }
    let record = RefsRecord {
        job: job.clone(),
        prefix: prefix.clone(),
    };
    files::make_folder(&paths.state)?;
    files::replace(&paths.state.join(RECORD_FILE), serde_json::to_vec(&record)?)?;
    if let Ok(lock) = lock {
        // A child that is forked meanwhile shares the descriptor, so closing it is not enough.
        lock.unlock().context("cannot unlock the repository")?;
    }
    Ok(prefix)
}

/// A job that has run keeps the name by its id: its file may have been renamed, or last run by a
/// release that kept no record.
fn is_anothers(repo: &Repo, job: &str, prefix: &str, sessions: &[Session]) -> Result<bool> {
    if let Some(held) = repo.resolve(&format!("{prefix}{HELD}"))? {
        let mut landings = sessions.iter().filter_map(|it| it.landing.as_ref());
        return Ok(!landings.any(|landing| landing.commit == held));
    }
    if sessions.iter().any(|session| !session.id.is_empty()) {
        return Ok(false);
    }
    let mut git_dirs = entries(&repo.common_dir.join("worktrees"));
    git_dirs.push(repo.common_dir.clone());
    let has_prefix = |paths: &Paths| recorded(paths, job).as_deref() == Some(prefix);
    for git_dir in git_dirs {
        if Paths::of_all_jobs(&git_dir)?.iter().any(has_prefix) {
            return Ok(true);
        }
    }
    Ok(false)
}
