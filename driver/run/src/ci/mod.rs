//! `driver run --ci`: a run in a clone that will be thrown away, with the remote as the job's home.

mod merged;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use base::{clock, terminal};
use checkpoints::job::Job;
use checkpoints::journal::Journal;
use job::{LoadFor, Paths, Project, refs};
use repo::git::{Oid, Remote};

use super::ending::{self, Stop};
use super::job_store::DISPUTED;
use super::publish::{CiRemote, Publisher, RemoteLock, checkout};
use super::recover::Recovered;
use super::start::{self, Begun, Ready};
use super::{Options, Run, load, pins};

const LOCK_TIME: Duration = Duration::from_secs(10 * 60);
/// Of `--max-time`, a fifth is kept for stopping and pushing, but no more than this.
const LONGEST_RESERVE: Duration = Duration::from_secs(120);

/// Call it once the run has accepted the job and the branch.
fn connect(publisher: &Arc<Publisher>, ready: &mut Ready, job: &Job) -> Result<()> {
    let cx = &ready.cx;
    let is_behind = publisher.with(|link| link.is_behind(ready.tip))?;
    // The snapshot is taken even if it is not pushed now: it records the head from which a later
    // clone looks for landings.
    let moved = is_behind.then_some(ready.tip);
    let mut snapshot = publisher.snapshot(&cx.project, &cx.journal, Some(job), moved)?;
    snapshot.is_interim = true;
    // A remote that refuses landings that are here already should do so before any session.
    if is_behind {
        publisher.push_now(snapshot)?;
    }
    if let Some(refusal) = publisher.trouble() {
        bail!(refusal);
    }
    let limit = cx.project.settings.max_wall_clock_seconds;
    let reserve = LONGEST_RESERVE.min(limit.unwrap_or_default().duration() / 5);
    ready.began_ms = ready.began_ms.saturating_sub(clock::millis(reserve));
    ready.lander.publisher = Some(Arc::clone(publisher));
    Ok(())
}

/// How far a run got that had the lock.
pub struct Reached {
    project: Arc<Project>,
    /// The branch on the remote.
    head: Option<Oid>,
}

/// Under `--ci`, tells the CI service how the run ended.
pub fn report(stop: &Stop, reached: Option<&Reached>, options: &Options) {
    if options.ci
        && let Err(error) = summary::write(stop, reached, options)
    {
        terminal::err(&format!("warning: {error:#}"));
    }
}

/// The options with the branch named, which a detached clone cannot tell by itself later on.
pub fn on_its_branch(options: &Options) -> Result<Options> {
    let project = Project::open(
        &options.job.path()?,
        options.config.as_deref(),
        LoadFor::Read,
        |settings| options.apply(settings),
    )?;
    Ok(Options {
        branch: Some(checkout::branch(&project)?),
        ..options.clone()
    })
}

pub(super) async fn run(run: &mut Run<'_>, reached: &mut Option<Reached>) -> Result<Stop> {
    // The job as it was checked out. The branch may hold a later one.
    let first = &Arc::clone(&run.project);
    let paths = &run.paths.clone();
    let options = run.options;
    let branch = checkout::branch(first)?;
    // Every clone must use the same names, so the id alone decides them.
    let _ = first.repo.job_refs.set(refs::by_id(&first.job.id));
    first.repo.pin_under(refs::pins(paths));
    let remote = checkout::remote(first, &branch)?;
    let lifetime = options.lock_time.unwrap_or(LOCK_TIME);
    let there = Remote {
        repo: &first.repo,
        name: &remote,
    };
    let taken = RemoteLock::take(there, first.reference("claim"), paths, lifetime)?;
    let link = CiRemote::new(Arc::clone(first), remote, branch.clone(), taken);
    let publisher = Publisher::start(link)?;
    let mut arrive = || {
        let trigger = merged::trigger(first, &branch, options.fresh)?;
        let arrival = publisher.with(|link| link.arrive(trigger))?;
        let project = load(options)?;
        let _ = project.repo.job_refs.set(first.reference(""));
        merged::warn_of_missing_units(&first.job, &project.job, &branch);
        publisher.with(|link| checkout::deepen_for(link.remote(), &project, &arrival))?;
        publisher.begin(&project, arrival.tip)?;
        run.project = project;
        run.begin_round_if_asked()?;
        anyhow::Ok(arrival)
    };
    let arrival = arrive().inspect_err(|_| publisher.leave(false))?;
    let project = Arc::clone(&run.project);
    let start = async |run: &Run, recovered: &mut Recovered| {
        let was_merged = publisher.with(|link| link.on_remote.is_none());
        let is_renamed = (project.job.state.repo.as_ref()).is_some_and(|it| it.branch != branch);
        if arrival.starts_anew || (was_merged && is_renamed) {
            merged::take_up(&project, &mut recovered.job_store, &branch, arrival.tip)?;
        }
        let mut begun = start::for_job(run, recovered, was_merged).await?;
        if let Begun::Ready(ready) = &mut begun {
            connect(&publisher, ready, &recovered.job_store.latest)?;
        }
        Ok(begun)
    };
    let stop = run.work(start).await;

    let pushed = if stop.is_ok() || publisher.has_moved() {
        push_last(&publisher, &project, paths, options)
    } else {
        Ok(false)
    };
    publisher.leave(matches!(pushed, Ok(true)));
    if let Ok(Some(journal)) = Journal::open_existing(&paths.journal()) {
        let _ = pins::release(&project.repo, paths, &journal, pins::InUse::No);
    }
    let head = publisher.with(|link| link.on_remote);
    *reached = Some(Reached { project, head });
    let mut stop = stop?;
    let failed = pushed.err();
    let failed = failed.as_ref().map(ending::refusal_of);
    if let Some(refusal) = failed.or(publisher.trouble()) {
        // The last push has made the remote's earlier troubles out of date.
        let is_other = |known: &ending::Explanation| !publisher.has_given(&known.reason);
        let earlier = stop.reasons.into_iter().filter(is_other);
        stop = Stop::because(vec![refusal], options);
        stop.reasons.extend(earlier);
    }
    Ok(stop)
}

/// The last bookkeeping commit. False if the job's files hold edits that it had to leave out.
fn push_last(
    publisher: &Publisher,
    project: &Project,
    paths: &Paths,
    options: &Options,
) -> Result<bool> {
    let journal = Journal::open(&paths.journal())?;
    let mut now = project.file.read().map(|read| read.shared_job()).ok();
    if !matches!(journal.fact::<bool>(DISPUTED), Ok(None)) {
        now = None;
    }
    let snapshot = publisher.snapshot(project, &journal, now.as_deref(), None)?;
    // A trigger that finds nothing to do must not add a commit, night after night.
    let is_idle = !options.accept_head
        && now.iter().any(|now| is_the_same(now, &project.job))
        && publisher.has_no_news(project, &snapshot)?
        && !publisher.with(|link| link.is_behind(snapshot.tip))?;
    if !is_idle {
        publisher.push_now(snapshot)?;
    }
    Ok(now.is_some())
}

/// Ignores the fields that every run writes.
fn is_the_same(one: &Job, other: &Job) -> bool {
    let [one, other] = [one, other].map(|job| {
        let mut job = job.clone();
        job.state.repo = None;
        job.handoff.next_action = None;
        job
    });
    one == other
}
