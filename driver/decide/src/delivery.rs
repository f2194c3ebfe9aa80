//! Getting a person's command to whoever holds the job's lock.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base::crash;
use base::exit::Refusal;
use checkpoints::journal::{Journal, Order, UserCommand};
use executors::supervisor::TASK_VARIABLE;
use job::{LoadFor, Project, decisions};
use run::lock::{Lock, Phase};
use run::recover;

/// How long to wait for a run to take a command. It takes none while its first gate is running.
const PATIENCE: Duration = Duration::from_secs(20);

/// The job, unless one of its own sessions is asking.
pub fn open(path: &Path, config: Option<&Path>) -> Result<Arc<Project>> {
    let project = Project::open(path, config, LoadFor::Read, |_| {})?;
    let paths = project.paths()?;
    if std::env::var(TASK_VARIABLE).is_ok_and(|task| paths.task(&task).exists()) {
        bail!(Refusal::bad_input(
            "this command is for people, and was started by one of the job's own sessions",
            "report the unit as blocked instead"
        ));
    }
    Ok(Arc::new(project))
}

/// Gives a sentence on what happens next.
pub fn deliver(project: &Arc<Project>, commands: &[UserCommand]) -> Result<String> {
    let paths = project.paths()?;
    let began = Instant::now();
    let add_all = |journal: &Journal| commands.iter().try_for_each(|it| journal.add_command(it));
    let mut left_in: Option<Journal> = None;
    loop {
        if let Ok(lock) = Lock::take(&paths, Phase::Caller)? {
            let mut job_store =
                recover::open(project, &paths, &lock, recover::Caller::OtherCommand)?.job_store;
            if left_in.is_none() {
                add_all(&job_store.journal)?;
                crash::point("after-order");
                recover::apply_commands(&mut job_store)?;
            }
            let next = run::Options::as_last_time(Some(&paths), &project.shown());
            return Ok(format!("Next: {next}"));
        }
        match &left_in {
            None => add_all(left_in.insert(Journal::open(&paths.journal())?))?,
            Some(journal) if !journal.commands()?.iter().any(|it| commands.contains(it)) => {
                return Ok("The run has taken it up.".to_owned());
            }
            Some(_) if began.elapsed() > PATIENCE => {
                return Ok("The run will take it up shortly.".to_owned());
            }
            Some(_) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}

/// An order that the job has.
pub struct Given {
    /// The unit that carries it out.
    pub unit: String,
    /// A sentence on what happens next.
    pub next: String,
}

/// The same order twice adds one unit, as long as that has not landed.
pub fn give(project: &Arc<Project>, order: Order) -> Result<Given> {
    let decision = order.decision.clone();
    let order = Box::new(order);
    let next = deliver(project, &[UserCommand::Decide { order }])?;
    let now = project.file.read().map_err(job::refusal)?;
    let recorded = decisions::all(now.job()).find(|it| it.id == decision.id);
    let same = || Some(decisions::same_as(now.job(), &decision)?.id.clone());
    let unit = recorded.and_then(|it| it.unit).or_else(same);
    Ok(Given {
        unit: unit.or(decision.unit).unwrap_or_default(),
        next,
    })
}
