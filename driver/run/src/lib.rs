//! A run: from a job file to a reason to stop.

pub mod blocked;
pub mod ci;
mod claims;
mod decisions;
pub mod display;
pub mod ending;
mod engine;
mod extension;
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
pub mod lease_workspace;
pub mod lock;
mod obstacles;
mod options;
mod pending_changes;
pub mod pins;
mod plan;
pub mod preflight;
mod proposals;
mod publish;
pub mod readiness;
mod reasons;
mod recheck;
mod records;
pub mod recover;
mod rollback;
mod rounds;
mod rules;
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
pub use extension::Extension;
use job::overview::Overview;
use job::overview::decided::MovedBase;
use job::{LoadFor, Paths, Project, account, remarks};
use lock::{Lock, Phase};
pub use options::Options;
use recover::{Caller, Recovered};
use repo::git;
use start::Begun;
use system::Signals;

/// The journal's fact that says that the last run ended with no session left running.
const RESTING: &str = "resting";
/// The journal's fact that says until when each agent's calls are billed as extra usage.
const OVERAGE: &str = "overage";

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
        LoadFor::Run,
        |settings| options.apply(settings),
    )?;
    let units: Vec<&Unit> = project.job.units.iter().collect();
    let mut faults = preflight::bad_input(&project, &units, options);
    for id in &options.only {
        if project.job.unit(id).is_none() {
            let reason = format!("--only names {id}, which is not in the plan");
            let known = text::list(units.iter().map(|unit| &unit.id));
            faults.push(Refusal::bad_input(reason, format!("use one of {known}")));
        }
    }
    if remarks::finished_at(&project.job).is_none()
        && let Err(error) = job::staleness::branch(&project, &project.job, &options.tolerance())
    {
        faults.extend(
            Some(error.downcast::<Refusal>()?).filter(|refusal| refusal.code == Code::BadInput),
        );
    }
    preflight::refuse_all(faults)?;
    project.repo.require_recent_git()?;
    let withheld = work::environment::keys::withheld(&project.settings);
    project.repo.withhold_from_hooks(withheld);
    Ok(Arc::new(project))
}

/// Runs or resumes the job, says why it stopped, and gives the exit code.
pub async fn run(options: &Options) -> Result<u8> {
    let signals = Signals::listen()?;
    let began_ms = options.began_ms.unwrap_or_else(clock::now_ms);
    let named = if options.ci {
        ci::on_its_branch(options)
    } else {
        Ok(options.clone())
    };
    let loaded = named.and_then(|named| Ok((load(&named)?, named)));
    let (project, options) = &loaded.inspect_err(|error| {
        let stop = Stop::of_error(error, options);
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
            let mut refusal = match signals.received() {
                Some(signal) if is_bare_stop => ending::signalled(signal),
                _ => ending::refusal_of(&error),
            };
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
    let mut run = Run::lock(Arc::clone(project), options, signals)?;
    base::log::start(&run.paths.run_log());
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        pid = std::process::id(),
        "a run begins"
    );
    let stop = if options.ci {
        ci::run(&mut run, reached).await?
    } else {
        run.begin_round_if_asked()?;
        run.work(async |run, recovered| start::for_job(run, recovered, false).await)
            .await?
    };
    let stop = ending::blame_full_disk(project, stop);
    conclude(project, &run.paths, &stop, options);
    Ok(stop)
}

/// A run that holds the job's lock.
struct Run<'a> {
    project: Arc<Project>,
    paths: Paths,
    lock: Lock,
    options: &'a Options,
    signals: &'a Signals,
    began_ms: u64,
}

impl<'a> Run<'a> {
    fn lock(project: Arc<Project>, options: &'a Options, signals: &'a Signals) -> Result<Self> {
        let paths = project.paths()?;
        let taken = Lock::take(&paths, Phase::Preparing)?;
        let lock = taken.map_err(|holder| holder.refusal(&project.shown()))?;
        Ok(Self {
            project,
            paths,
            lock,
            options,
            signals,
            began_ms: options.began_ms.unwrap_or_else(clock::now_ms),
        })
    }

    fn begin_round_if_asked(&mut self) -> Result<()> {
        if self.options.fresh
            && rounds::begin(&self.project, &self.paths, &self.lock, self.options)?
        {
            // This project's git commands hold that lock, and the next one's must not wait for it.
            lock::release_git(&self.paths);
            let prefix = self.project.reference("");
            self.project = load(self.options)?;
            let _ = self.project.repo.job_refs.set(prefix);
        }
        Ok(())
    }

    /// Recovers the job, starts it in one of the ways of [`start`], and runs it to its end.
    async fn work(
        &mut self,
        start: impl AsyncFnOnce(&Run, &mut Recovered) -> Result<Begun>,
    ) -> Result<Stop> {
        let project = Arc::clone(&self.project);
        let repo = &project.repo;
        repo.pin_under(job::refs::pins(&self.paths));
        project.file.keep_briefs(&repo.root, &project.job.units);
        let mut recovered = recover::open(&project, &self.paths, &self.lock, Caller::Run)?;
        let journal = Arc::clone(&recovered.job_store.journal);
        if let Some(extension) = &self.options.extension {
            for command in extension.commands()? {
                journal.add_command(&command)?;
            }
            recover::apply_commands(&mut recovered.job_store)?;
        }
        let stop = match start(self, &mut recovered).await {
            Ok(Begun::Over(stop)) => Ok(stop),
            Ok(Begun::Ready(ready)) => {
                self.lock.enter(Phase::Running)?;
                journal.set_fact(rollback::BRANCH, Some(&ready.lander.target.branch))?;
                journal.set_fact::<bool>(RESTING, None)?;
                let engine = engine::run(*ready, recovered.job_store, self.options, self.signals);
                system::stay_awake_for(engine).await
            }
            Err(error) => Err(error),
        };
        // A failure to clean up does not change how the run has ended.
        let _ = repo.mend_crossed_switch();
        if !self.options.ci {
            let _ = pins::release(repo, &self.paths, &journal, pins::InUse::No);
        }
        lock::release_git(&self.paths);
        stop
    }
}

/// Records and prints why the run stopped. Errors are ignored, so that a full disk cannot hide that.
fn conclude(project: &Project, paths: &Paths, stop: &Stop, options: &Options) {
    let journal = Journal::open(&paths.journal()).ok();
    if let Some(journal) = &journal {
        let _ = journal.set_fact(ending::LAST_STOP, Some(stop));
    }
    let job = project.file.read().map(|snapshot| snapshot.shared_job());
    let job = job.as_ref().unwrap_or(&project.job);
    let sessions = account::sessions(&project.file, journal.as_ref()).ok();
    let overview = sessions.as_ref().map(|all| Overview::new(job, all));
    if let Some(moved) = MovedBase::after_run(project, job) {
        display::Display::new(options.json).note(&moved.line());
    }
    stop.print(overview.as_ref(), options.json);
}
