//! `driver stop`: ends a run, or the sessions that a killed one left.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base::{terminal, text};
use checkpoints::JobFile;
use checkpoints::journal::Session;
use executors::supervisor::Task;
use job::Paths;
use job::locate::{self, JobArg};
use run::Options;
use run::fleet::sent::{self, Sent};
use run::lock::{Holder, Lock, Phase};
use rustix::process::Signal;
use sandbox::Engine;
use work::session::RECORD_FILE;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
}

/// Reads no job file, so that stopping works however broken that file is.
pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.job.path()?;
    let file = JobFile::new(&path);
    let paths = Paths::of(&file, &locate::repository(&file)?)?;
    if !paths.state.exists() {
        file.read().map_err(job::refusal)?;
    }
    let holder = Holder::of(&paths);
    if let Some(Holder { process, .. }) = holder {
        process.signal(Signal::TERM);
        process.signal(Signal::CONT);
        let began = Instant::now();
        while process.is_alive() {
            if began.elapsed() > PATIENCE {
                bail!(
                    "the driver, process {}, was told to stop and has not ended yet",
                    process.pid
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    let ended = if paths.state.exists() {
        super::block_on(end_tasks(&paths))?
    } else {
        0
    };
    let job = text::shell_word(&path.to_string_lossy());
    let again = Options::as_last_time(Some(&paths), &job);
    let next = format!("All work is kept. Next: {again}");
    terminal::out(&match (holder, ended) {
        (Some(holder), _) => format!("Stopped the run, process {}. {next}", holder.process.pid),
        (None, 0) => "Nothing is running.".into(),
        (None, ended) => format!(
            "Ended {} that a killed run had left. {next}",
            text::count(ended, "session")
        ),
    });
    Ok(ExitCode::SUCCESS)
}

/// Ends what a killed run left, and gives how many were running. The next run collects them.
async fn end_tasks(paths: &Paths) -> Result<usize> {
    let Ok(_lock) = Lock::take(paths, Phase::Caller)? else {
        return Ok(0);
    };
    let folders = paths.task_folders();
    let mut tasks: Vec<Task> = folders.iter().cloned().map(Task::adopt).collect();
    let running = tasks.iter().filter(|task| task.is_running()).count();
    tasks.iter_mut().for_each(Task::stop);
    futures::future::join_all(tasks.iter_mut().map(Task::finish)).await;
    let is_sandboxed = |folder: &PathBuf| {
        let record = std::fs::read(folder.join(RECORD_FILE)).unwrap_or_default();
        serde_json::from_slice(&record).is_ok_and(|session: Session| session.sandboxed)
    };
    if folders.iter().any(is_sandboxed) {
        let engine = Engine::connect().await.map_err(work::needs_person)?;
        engine
            .remove_containers(&paths.key(), |_| false)
            .await
            .map_err(work::needs_person)?;
    }
    Ok(running + sent::recall(&Sent::all(paths)).await?)
}
