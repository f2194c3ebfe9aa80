//! Reading a session's kept work.

use anyhow::Result;
use checkpoints::journal::KeptWork;
use repo::git::{self, CommitRange};
use repo::workspace::job_files;

pub fn commits_of(kept: &KeptWork) -> CommitRange {
    CommitRange {
        base: kept.base,
        head: kept.head,
    }
}

/// What the session changed in the job's untracked files.
pub fn notes_of(repo: &git::Repo, kept: Option<&KeptWork>) -> Result<Vec<git::Change>> {
    let packed = kept.and_then(|kept| kept.notes);
    job_files::unpack(repo, packed.filter(|id| repo.objects.has_commit(*id)))
}
