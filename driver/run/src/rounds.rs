//! `driver run --fresh`: ending one round of a job, and starting the next.
//!
//! The write of the job file is the commit point. The journal follows it as the job is next opened.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::{crash, files, text};
use checkpoints::decision::Action;
use checkpoints::job::{Job, RepoState};
use checkpoints::journal::{Journal, Stage};
use job::{Paths, Project, account, base_branch, decisions, remarks, rounds, staleness};
use repo::git::Moved;

use super::Options;
use super::display::Display;
use super::ending::{self, LAST_STOP, Stop};
use super::land::LandingBranch;
use super::lock::Lock;
use super::recover::{self, Caller, ROUND};

/// Why the round that is under way goes on, so that the same command resumes it.
fn why_resumed(
    project: &Project,
    paths: &Paths,
    options: &Options,
) -> Result<Option<&'static str>> {
    let job = &project.job;
    if remarks::finished_at(job).is_some() {
        return Ok(None);
    }
    // A run rebuilds a journal that cannot be read.
    let journal = Journal::open_existing(&paths.journal()).ok().flatten();
    let sessions = account::sessions(&project.file, journal.as_ref())
        .or_else(|_| account::ledger_sessions(&project.file))?;
    let number = rounds::number(job);
    let has_ended_by_itself = journal.as_ref().is_none_or(|journal| {
        let stop = journal.fact::<Stop>(LAST_STOP).ok().flatten();
        // A run that is killed leaves the stop of the one before it.
        let is_last = |stop: &Stop| sessions.iter().all(|it| it.started_ms <= stop.at_ms);
        journal.fact(ROUND).ok().flatten().unwrap_or(1) == number
            && stop.is_some_and(|it| it.exit_code < 128 && is_last(&it))
    });
    let is_running = sessions.iter().any(|it| it.stage == Stage::Started);
    Ok(
        if sessions.is_empty() && job.units.iter().all(|it| it.commits.is_empty()) {
            Some("has done nothing yet")
        } else if options.ci {
            Some("is not finished")
        } else if is_running || !has_ended_by_itself {
            Some("was cut short")
        } else {
            None
        },
    )
}

/// True if a new round has begun. The job must then be loaded again.
pub fn begin(
    project: &Arc<Project>,
    paths: &Paths,
    lock: &Lock,
    options: &Options,
) -> Result<bool> {
    let display = Display::new(options.json);
    let number = rounds::number(&project.job);
    if let Some(why) = why_resumed(project, paths, options)? {
        display.note(&format!("round {number} {why}, so it goes on"));
        return Ok(false);
    }
    let recovered = recover::open(project, paths, lock, Caller::Run)?;
    if !recovered.disputed.is_empty() && !options.accept_job {
        bail!(ending::disputed(&recovered.disputed, options));
    }
    let mut job_store = recovered.job_store;
    if let Some(refusal) = rounds::obstacle(project, &job_store.latest) {
        return if options.ci {
            Ok(false)
        } else {
            Err(refusal.into())
        };
    }
    let sessions = account::sessions(&project.file, Some(&job_store.journal))?;
    for session in sessions.iter().filter(|it| it.stage == Stage::Collected) {
        job_store.account_for(session)?;
    }
    let target = starting_point(project, &job_store.latest, options)?;
    // The base may have reverted some of what it merged.
    job_store.record_reverts_since_last_run(project)?;
    let job = Arc::clone(&job_store.latest);
    let state = RepoState {
        branch: target.branch,
        head_sha: target.head.to_string(),
        dirty: !project.dirty_paths(&job)?.is_empty(),
    };
    // A runner's files are thrown away, and the branch's history has the job as it was.
    let record = if options.ci {
        format!("the job file at {:.7}", target.head)
    } else {
        let kept = rounds::keep_record(project, &job, &job_store.journal)?;
        text::shell_word(&kept.to_string_lossy())
    };
    files::remove(&paths.tasks())?;
    crash::point("before-new-round");
    let next = number + 1;
    let round = decisions::new(
        &project.repo,
        Action::Round { number: next },
        None,
        target.head,
    )?;
    project.file.update(|job, editor| {
        editor.set_repo(&state);
        rounds::reset(job, &sessions, &round, editor)
    })?;
    crash::point("after-new-round");
    display.note(&format!(
        "round {next} begins; the record of round {number} is {record}"
    ));
    Ok(true)
}

/// The job's branch, moved up to its base if it has been merged there, or made again if it is gone.
fn starting_point(project: &Project, job: &Job, options: &Options) -> Result<LandingBranch> {
    let repo = &project.repo;
    if let (None, Some(state)) = (&project.settings.branch, &job.state.repo)
        && repo.is_branch_name(&state.branch)?
        && repo
            .resolve(&format!("refs/heads/{}", state.branch))?
            .is_none()
        && let Some(head) = repo.resolve("HEAD")?
    {
        repo.create_branch(&state.branch, head)?;
    }
    let (branch, head, exists) = staleness::branch(project, job, &options.tolerance())?;
    let mut target = LandingBranch {
        branch,
        head,
        held: None,
    };
    if !exists {
        return Ok(target);
    }
    target.reconcile(project)?;
    if let Some(refusal) = target.refusal(project) {
        bail!(refusal);
    }
    // Under `--ci` that was done on arrival.
    if !options.ci
        && let Some(base) = base_branch::find(repo, job, &target.branch)?
        && !base.is_upstream
        && let Some(next) = base_branch::after_merge(repo, target.head, base.commit)?
        && repo.advance(&target.branch, target.head, next)? == Moved::Yes
    {
        target.head = next;
    }
    Ok(target)
}
