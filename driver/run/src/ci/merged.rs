//! Going on with a job whose branch has been merged, by a merge, a squash or a rebase.

use std::sync::Arc;

use anyhow::Result;
use base::{terminal, text};
use checkpoints::decision::Action;
use checkpoints::job::{Job, RepoState, RetroEntry, Status};
use job::checks::Verifies;
use job::rewritten::{self, CommitFate};
use job::{Project, account, decisions, remarks};
use repo::git::Oid;

use crate::job_store::{Edit, JobStore};

/// The commit that the clone was made for, if the job there has work to do and it is not a commit of
/// the job's own `branch`.
pub fn trigger(first: &Project, branch: &str, is_fresh: bool) -> Result<Option<Oid>> {
    let repo = &first.repo;
    let has_work = is_fresh || remarks::finished_at(&first.job).is_none();
    let Some(head) = repo.resolve("HEAD")?.filter(|_| has_work) else {
        return Ok(None);
    };
    let local = repo.resolve(&format!("refs/heads/{branch}"))?;
    let is_own = local.map_or(Ok(false), |local| repo.is_ancestor(head, local))?;
    Ok((!is_own).then_some(head))
}

/// Units that the clone's own job file has, and the branch's lacks, would be passed over in silence.
pub fn warn_of_missing_units(first: &Job, now: &Job, branch: &str) {
    let open = first.units.iter().filter(|unit| !unit.status.is_terminal());
    let missing = open.filter(|unit| now.unit(&unit.id).is_none());
    let ids = text::list(missing.map(|unit| &unit.id));
    if !ids.is_empty() {
        terminal::err(&format!(
            "warning: the job on {branch} lacks {ids}. Add that there, or merge {branch} and run the job again"
        ));
    }
}

/// Brings the job's record in line with a `branch` that starts anew at `tip`, where its work came by
/// a merge. A job that is finished on that same branch is left as it is.
pub fn take_up(project: &Project, job_store: &mut JobStore, branch: &str, tip: Oid) -> Result<()> {
    let repo = &project.repo;
    let job = Arc::clone(&job_store.latest);
    let is_same_branch = job.state.repo.as_ref().is_none_or(|it| it.branch == branch);
    let has_landed_any = job.units.iter().any(|unit| !unit.commits.is_empty());
    if !has_landed_any || (is_same_branch && remarks::finished_at(&job).is_some()) {
        return Ok(());
    }
    let sessions = account::sessions(&project.file, Some(&job_store.journal))?;
    let verifies = Verifies::of(&job.units, &project.settings);
    for (unit, fate) in rewritten::fates(repo, &job, &sessions, &[tip])? {
        let may_reopen = verifies.must_hold_at_the_end(unit) && unit.irreversible.is_none();
        let commits = match fate {
            CommitFate::Moved(commits) => commits,
            // A squash may leave no trace of the unit. As a claim, its check confirms or reopens it.
            CommitFate::Gone if may_reopen => Vec::new(),
            CommitFate::Gone => vec![tip.to_string()],
        };
        job_store.set_status(&unit.id, Status::Done, commits);
    }
    let [name, email, _] = repo.objects.commit(tip)?.author;
    let merge = decisions::new(
        repo,
        Action::Merged,
        Some(&format!("{name} <{email}>")),
        tip,
    )?;
    job_store.note(Edit::Retro(RetroEntry::of_decision(&merge)));
    job_store.note(Edit::Unfinished);
    job_store.note(Edit::Repo(RepoState {
        branch: branch.to_owned(),
        head_sha: tip.to_string(),
        dirty: false,
    }));
    job_store.flush_or_refuse()
}
