//! A job file that has gone back in time, as by `git stash`, `git checkout` or an editor that saves
//! an old copy. The journal lies in the git folder, and still knows what was done.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use checkpoints::job::{RepoState, Status, Unit};
use checkpoints::journal::{Journal, Session};
use job::refs::HELD;
use job::{Project, account};
use repo::git::{self, Oid};

use super::job_store::{Edit, JobStore};
use super::rules::StatusRule;

/// The journal's fact that names the branch of the last run.
pub const BRANCH: &str = "branch";

/// Whether the file tells of no work on the unit. One that a person reopens keeps its `commits`.
fn is_blank(unit: &Unit) -> bool {
    matches!(unit.status, Status::Todo | Status::InProgress) && unit.commits.is_empty()
}

/// The branch of the last run, where the journal or the call names one. Else HEAD.
fn last_tip(project: &Project, journal: &Journal) -> Result<Option<Oid>> {
    let branch = journal.fact(BRANCH)?.or(project.settings.branch.clone());
    let name = branch.map_or("HEAD".into(), |branch: String| {
        format!("refs/heads/{branch}")
    });
    project.repo.resolve(&name)
}

/// Whether these sessions landed work, and the branch has since been deleted or put back to
/// before it. With the ledger deleted too, that is a new start and no accident.
pub fn is_undone(project: &Project, journal: &Journal, sessions: &[&Session]) -> Result<bool> {
    let repo = &project.repo;
    let landings = sessions
        .iter()
        .filter_map(|session| session.landing.as_ref());
    let with_commits = landings.filter(|landing| !landing.commits.is_empty());
    let Some(first) = with_commits.min_by_key(|landing| landing.at_ms) else {
        return Ok(false);
    };
    if repo.resolve(&project.reference(HELD))?.is_some() {
        return Ok(false);
    }
    match last_tip(project, journal)? {
        Some(tip) => repo.is_ancestor(tip, first.onto),
        None => Ok(true),
    }
}

/// Between runs. Call it before the file's rules are accepted.
pub fn restore_checkpoint(project: &Project, job_store: &mut JobStore) -> Result<()> {
    let is_same_job = account::job_of(&job_store.journal)?.as_ref() == Some(&project.job.id);
    let mut restored = HashSet::new();
    while is_same_job && restore_units(project, job_store, &mut restored)? {
        restore_branch(project, job_store)?;
        job_store.flush_or_refuse()?;
    }
    Ok(())
}

/// Notes the statuses of what must not be done twice: units whose work is on the branch, and
/// irreversible units that have run. If that gives true, flush and call it again: a planner brings
/// its units back, and those may have landed too.
pub fn restore_units(
    project: &Project,
    job_store: &mut JobStore,
    restored: &mut HashSet<String>,
) -> Result<bool> {
    let job = Arc::clone(&job_store.latest);
    let count = restored.len();
    let journal = Arc::clone(&job_store.journal);
    job_store.restore_decisions(&project.repo, || last_tip(project, &journal), restored)?;
    for unit in job.units.iter().filter(|unit| is_blank(unit)) {
        if let Some(StatusRule { status, commits }) = lost_status(project, job_store, unit)?
            && restored.insert(unit.id.clone())
        {
            job_store.write_changes_of(unit)?;
            job_store.set_status(&unit.id, status, commits);
        }
    }
    Ok(restored.len() > count)
}

fn lost_status(project: &Project, job_store: &JobStore, unit: &Unit) -> Result<Option<StatusRule>> {
    let Some(known) = job_store.accepted.statuses.get(&unit.id).cloned() else {
        return Ok(None);
    };
    if !matches!(known.status, Status::Done | Status::Blocked) {
        return Ok(None);
    }
    if unit.irreversible.is_some() {
        let last = job_store.journal.sessions_of(&unit.id)?.pop();
        if last.is_some_and(|last| last.exhausted || known.status == Status::Done) {
            return Ok(Some(known));
        }
    }
    let repo = &project.repo;
    let Some(Ok(commit)) = known.commits.last().map(|id| git::oid(id.as_bytes())) else {
        return Ok(None);
    };
    let held = repo.resolve(&project.reference(HELD))?;
    let on_branch = last_tip(project, &job_store.journal)?;
    for tip in on_branch.into_iter().chain(held) {
        if repo.is_ancestor(commit, tip)? {
            return Ok(Some(known));
        }
    }
    Ok(None)
}

/// A file that no longer names its branch would go on in whichever is checked out.
fn restore_branch(project: &Project, job_store: &mut JobStore) -> Result<()> {
    if job_store.latest.state.repo.is_none()
        && project.settings.branch.is_none()
        && let Some(branch) = job_store.journal.fact::<String>(BRANCH)?
        && project.repo.current_branch()?.as_ref() != Some(&branch)
        && let Some(tip) = last_tip(project, &job_store.journal)?
    {
        job_store.note(Edit::Repo(RepoState {
            branch,
            head_sha: tip.to_string(),
            dirty: false,
        }));
    }
    Ok(())
}
