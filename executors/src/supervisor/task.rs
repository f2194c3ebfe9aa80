//! The driver's side of a supervisor: its own, or one that an earlier run started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use checkpoints::usage::Usage;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{
    ENDED, Ended, LOCK, PROCESSES, PROGRESS, Processes, Progress, SPEC, TASK_VARIABLE, TaskSpec,
    load, name_of, store,
};
use crate::agent::{self, Exit, Transcript};
use crate::process::{self, Sweep};

/// An adopted supervisor has no pipe to us, so it is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct Task {
    folder: PathBuf,
    child: Option<Child>,
    stop: Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    No,
    Wanted,
    Sent,
}

impl Task {
    /// `driver` is this binary. `env` is the whole environment.
    pub fn start(
        driver: &Path,
        folder: PathBuf,
        spec: &TaskSpec,
        env: &BTreeMap<String, OsString>,
    ) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        store(&folder, SPEC, spec)?;
        // The lock is taken here and inherited, so that the supervisor never runs without it.
        let lock = File::create(folder.join(LOCK))?;
        lock.lock()?;
        let mut command = Command::new(driver);
        command
            .arg("supervise")
            .arg(&folder)
            .stdin(lock)
            .stdout(Stdio::piped());
        command.stderr(File::create(folder.join("stderr"))?);
        command.env_clear().envs(env);
        Ok(Self {
            child: Some(command.spawn()?),
            folder,
            stop: Stop::No,
        })
    }

    pub fn adopt(folder: PathBuf) -> Self {
        Self {
            folder,
            child: None,
            stop: Stop::No,
        }
    }

    pub fn is_adopted(&self) -> bool {
        self.child.is_none()
    }

    pub fn is_running(&self) -> bool {
        File::open(self.folder.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// False if the driver died before the supervisor could start anything.
    pub fn has_begun(&self) -> bool {
        self.is_running() || self.processes().is_some()
    }

    pub fn progress(&self) -> Progress {
        load(&self.folder, PROGRESS).unwrap_or_default()
    }

    /// How long a running task has been awake. `None` before its first report.
    pub fn elapsed_ms(&self) -> Option<u64> {
        let reported = self
            .folder
            .join(PROGRESS)
            .metadata()
            .ok()?
            .modified()
            .ok()?;
        let since = base::clock::millis(reported.elapsed().unwrap_or_default());
        Some(self.progress().elapsed_ms.saturating_add(since))
    }

    /// The folder in which its command was started.
    pub fn working_folder(&self) -> Option<PathBuf> {
        load(&self.folder, SPEC).map(|spec: TaskSpec| spec.folder)
    }

    fn processes(&self) -> Option<Processes> {
        load(&self.folder, PROCESSES)
    }

    /// Asks it to end. Go on calling [`Self::changed`] until it has.
    pub fn stop(&mut self) {
        if self.stop == Stop::Sent {
            return;
        }
        // Until the supervisor has written its pid, it has no signal handler, and a signal would kill it.
        self.stop = self.processes().map_or(Stop::Wanted, |processes| {
            processes.supervisor.signal(Signal::TERM);
            processes.supervisor.signal(Signal::CONT);
            Stop::Sent
        });
    }

    /// Waits for what may be new progress. False once the supervisor has ended. Safe to cancel.
    pub async fn changed(&mut self) -> bool {
        if self.stop == Stop::Wanted {
            self.stop();
        }
        let Some(pipe) = self.child.as_mut().and_then(|child| child.stdout.as_mut()) else {
            let is_running = self.is_running();
            if is_running {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            return is_running;
        };
        let mut bytes = [0; 256];
        tokio::select! {
            read = pipe.read(&mut bytes) => matches!(read, Ok(1..)),
            () = tokio::time::sleep(Duration::from_millis(10)), if self.stop == Stop::Wanted => true,
        }
    }

    /// Reads the agent's result file after its supervisor died, so that the usage in it is still counted.
    fn salvage_usage(&self) {
        let Some(agent) = load::<TaskSpec>(&self.folder, SPEC).and_then(|spec| spec.agent) else {
            return;
        };
        let stated = agent::read_result_file(&agent.result_file);
        let report = Transcript::new(agent.watch).finish(
            Exit::Signal(Signal::KILL.as_raw()),
            stated.as_deref(),
            &jiff::ZonedDateTime::now(),
        );
        if report.usage != Usage::default() {
            let progress = Progress {
                usage: report.usage,
                model: report.model,
                ..self.progress()
            };
            let _ = store(&self.folder, PROGRESS, &progress);
        }
    }

    /// How it ended. If the supervisor died first, what it had started is ended here, and the
    /// error holds its last words, if any.
    pub async fn finish(&mut self) -> Result<Ended, String> {
        while self.changed().await {}
        if let Some(child) = &mut self.child {
            let _ = child.wait().await;
        }
        if let Some(ended) = load(&self.folder, ENDED) {
            return Ok(ended);
        }
        if let Some(Processes { supervisor, child }) = self.processes() {
            let name = name_of(&self.folder);
            let orphans = move || {
                let mut found = process::processes_with_variable(supervisor, TASK_VARIABLE, &name);
                found.extend(child.filter(|child| child.is_alive()));
                found.extend(process::descendants(&found));
                found
            };
            let _ =
                tokio::task::spawn_blocking(move || Sweep::new(process::GRACE, orphans).finish())
                    .await;
            self.salvage_usage();
            load(&self.folder, SPEC).inspect(TaskSpec::remove_tmp);
        }
        Err(fs::read_to_string(self.folder.join("stderr"))
            .unwrap_or_default()
            .trim()
            .to_owned())
    }
}
