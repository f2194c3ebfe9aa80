//! The commits that people have made among the job's.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use checkpoints::decision::Action;
use checkpoints::job::Job;
use checkpoints::journal::Session;
use repo::git::{Oid, Repo, trailers};

/// A commit that no unit made.
pub struct ForeignCommit {
    pub id: Oid,
    pub author: String,
    pub paths: BTreeSet<PathBuf>,
    /// What its message says that it reverts.
    pub reverts: Vec<Oid>,
}

pub fn paths_between(repo: &Repo, from: Oid, to: Oid) -> Result<BTreeSet<PathBuf>> {
    let changes = repo.objects.changes(from, to)?;
    Ok(changes.into_iter().map(|change| change.path).collect())
}

/// Oldest first, and without those that a later one reverts.
pub fn foreign_commits(
    repo: &Repo,
    job: &Job,
    sessions: &[Session],
    from: Oid,
    to: Oid,
) -> Result<Vec<ForeignCommit>> {
    let landings = sessions.iter().filter_map(|it| it.landing.as_ref());
    let mut known: HashSet<Oid> = landings.flat_map(|it| it.commits.clone()).collect();
    known.extend(super::all(job).filter_map(|it| match it.action {
        Action::RevertByHand { commit, .. } => Some(commit),
        _ => None,
    }));
    let mut commits = Vec::new();
    for id in repo.commits_between(from, to)? {
        let commit = repo.objects.commit(id)?;
        if let [parent] = commit.parents[..]
            && repo.objects.has_commit(parent)
            && !known.contains(&id)
            && trailers::unit_of(&commit.message, &job.id).is_none()
        {
            let named = commit.message.split("This reverts commit ").skip(1);
            let [name, email, _] = &commit.author;
            commits.push(ForeignCommit {
                id,
                author: format!("{name} <{email}>"),
                paths: paths_between(repo, parent, id)?,
                reverts: named.filter_map(|it| it.get(..40)?.parse().ok()).collect(),
            });
        }
    }
    let undone: HashSet<Oid> = commits.iter().flat_map(|it| it.reverts.clone()).collect();
    commits.retain(|commit| !undone.contains(&commit.id));
    Ok(commits)
}
