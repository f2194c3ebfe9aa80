//! A run: from a job file to a reason to stop.

pub mod ci;
mod claims;
pub mod display;
pub mod ending;
mod engine;
mod external;
pub mod fleet;
pub mod hand_ins;
pub mod housekeeping;
pub mod inspect;
mod intents;
pub mod job_store;
pub mod land;
mod lander;
mod lease_table;
pub mod lock;
mod options;
mod pending_changes;
pub mod pins;
mod plan;
pub mod preflight;
mod proposals;
pub mod readiness;
mod reasons;
mod recheck;
mod records;
pub mod recover;
mod rollback;
mod rules;
pub mod site;
mod start;
pub mod system;
mod totals;

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancelled;
use base::exit::{Code, Refusal};
use base::{clock, terminal, text};
use checkpoints::job::Unit;
use checkpoints::journal::Journal;
use ending::Stop;
use job::overview::Overview;
use job::{Paths, Project, Purpose, account, remarks};
use lock::{Lock, Phase};
pub use options::Options;
use repo::git;
use system::Signals;

/// The journal's fact that says that the last run ended with no session left running.
const RESTING: &str = "resting";

/// Runs need threads: git and file work blocks the task that does it.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

/// Loads the job, and refuses all that is wrong with it or the call. Nothing is changed.
pub fn load(options: &Options) -> Result<Arc<Project>> {
    let project = Project::open(
        &options.job.path()?,
        options.config.as_deref(),
        Purpose::Run,
        |settings| options.apply(settings),
    )?;
    let units: Vec<&Unit> = project.job.units.iter().collect();
    let mut faults = preflight::bad_input(&project, &units, options);
    let unknown = options
        .only
        .iter()
        .filter(|id| project.job.unit(id).is_none());
    faults.extend(unknown.map(|id| {
        Refusal::bad_input(
            format!("--only names {id}, which is not in the plan"),
            format!(
                "use one of {}",
                text::list(units.iter().map(|unit| &unit.id))
            ),
        )
    }));
    if remarks::finished_at(&project.job).is_none()
        && let Err(error) = job::staleness::branch(&project, &project.job, &options.tolerance())
    {
        faults.extend(
            Some(error.downcast::<Refusal>()?).filter(|refusal| refusal.code == Code::BadInput),
        );
    }
    preflight::refuse_all(faults)?;
    project.repo.require_recent_git()?;
    project
        .repo
        .withhold_from_hooks(work::environment::keys::withheld(&project.settings));
    Ok(Arc::new(project))
}

/// Runs or resumes the job, says why it stopped, and gives the exit code.
pub async fn run(options: &Options) -> Result<u8> {
    let signals = Signals::listen()?;
    let began_ms = clock::now_ms();
    let named = if options.ci {
        ci::on_its_branch(options)
    } else {
        Ok(options.clone())
    };
    let loaded = named.and_then(|named| Ok((load(&named)?, named)));
    let (project, options) = &loaded.inspect_err(|error| {
        let stop = Stop::because(vec![ending::refusal_of(error)], options);
        if options.json {
            stop.print(None, true);
        }
        ci::report(&stop, None, options);
    })?;
    if let Some(limit) = project.settings.max_wall_clock_seconds {
        let limit = clock::millis(limit.duration());
        git::stop_waiting_at(began_ms.saturating_add(limit), ending::out_of_time(limit));
    }
    let mut reached = None;
    let stop = match locked_run(project, options, &signals, &mut reached).await {
        Ok(stop) => stop,
        Err(error) => {
            let is_bare_stop = error.is::<Cancelled>() && !error.is::<Refusal>();
            let signal = signals.received().filter(|_| is_bare_stop);
            let mut refusal = signal.map_or_else(|| ending::refusal_of(&error), ending::signalled);
            if refusal.code == Code::Error {
                refusal = job::disk_space::require(project).err().unwrap_or(refusal);
            }
            terminal::err(&format!("error: {refusal}"));
            let stop = Stop::because(vec![refusal], options);
            if options.json {
                stop.print(None, true);
            }
            stop
        }
    };
    tracing::info!(exit_code = stop.exit_code, "the run ends");
    ci::report(&stop, reached.as_ref(), options);
    system::notify(&project.settings.notify_cmd, &stop.notification()).await;
    Ok(stop.exit_code)
}

async fn locked_run(
    project: &Arc<Project>,
    options: &Options,
    signals: &Signals,
    reached: &mut Option<ci::Reached>,
) -> Result<Stop> {
    let paths = project.paths()?;
    let mut lock =
        Lock::take(&paths, Phase::Preparing)?.map_err(|holder| holder.refusal(&project.shown()))?;
    base::log::start(&paths.run_log());
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        pid = std::process::id(),
        "a run begins"
    );
    options.remember(&paths);
    let stop = if options.ci {
        ci::run(project, &paths, &mut lock, options, signals, reached).await?
    } else {
        work(project, &paths, &mut lock, options, signals, None).await?
    };
    let stop = ending::blame_full_disk(project, stop);
    conclude(project, &paths, &stop, options);
    Ok(stop)
}

async fn work(
    project: &Arc<Project>,
    paths: &Paths,
    lock: &mut Lock,
    options: &Options,
    signals: &Signals,
    ci: Option<&ci::Ci>,
) -> Result<Stop> {
    project.repo.pin_under(job::refs::pins(paths));
    project
        .file
        .keep_briefs(&project.repo.root, &project.job.units);
    let mut recovered = recover::open(project, paths, lock, recover::Caller::Run)?;
    let journal = Arc::clone(&recovered.job_store.journal);
    let was_merged = ci.is_some_and(|ci| !ci.has_remote_branch());
    let begun = start::begin(project, paths, &mut recovered, options, signals, was_merged).await;
    let stop = match begun {
        Ok(start::Begun::Over(stop)) => Ok(stop),
        Ok(start::Begun::Ready(mut ready)) => {
            if let Some(ci) = ci {
                let (began_ms, publisher) =
                    ci.begin(&ready.cx, ready.tip, &recovered.job_store.latest)?;
                ready.began_ms = began_ms;
                ready.publisher = Some(publisher);
            }
            lock.enter(Phase::Running)?;
            journal.set_fact(rollback::BRANCH, Some(&ready.target.branch))?;
            journal.set_fact::<bool>(RESTING, None)?;
            let awake = system::keep_awake();
            let stop = engine::run(*ready, recovered.job_store, options, signals).await;
            if let Some(mut keeper) = awake {
                drop(keeper.stdin.take());
                let _ =
                    tokio::time::timeout(std::time::Duration::from_secs(1), keeper.wait()).await;
            }
            stop
        }
        Err(error) => Err(error),
    };
    // Neither changes how the run has ended.
    let _ = project.repo.mend_crossed_switch();
    if ci.is_none() {
        let _ = pins::release(&project.repo, paths, &journal, pins::InUse::No);
    }
    lock::release_git(paths);
    stop
}

/// This only informs, so a full disk must not hide why the run stopped.
fn conclude(project: &Project, paths: &Paths, stop: &Stop, options: &Options) {
    let journal = Journal::open(&paths.journal()).ok();
    if let Some(journal) = &journal {
        let _ = journal.set_fact(ending::LAST_STOP, Some(stop));
    }
    let job = project.file.read().map_or_else(
        |_| Arc::clone(&project.job),
        |snapshot| snapshot.shared_job(),
    );
    let sessions = account::sessions(&project.file, journal.as_ref()).ok();
    stop.print(
        sessions
            .as_ref()
            .map(|sessions| Overview::new(&job, sessions))
            .as_ref(),
        options.json,
    );
}
