//! The supervisor: a small process of the same binary that stands between the driver and each
//! command, and outlives the driver.
//!
//! It enforces the limits, ends every descendant, and leaves what happened in its task's folder.
//! It holds that folder's lock for as long as it lives, so any later driver can tell that it does.

mod capture;
mod dialogue;
mod log;
mod serve;
mod task;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use checkpoints::usage::Usage;
pub use log::{excerpt, is_whole as is_log_whole};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use serve::serve;
pub use task::Task;

use crate::agent::{Exit, SessionReport, TranscriptSpec};
use crate::process::Identity;

/// Every process of a task inherits this variable, by which it is found if the supervisor dies.
pub const TASK_VARIABLE: &str = "DRIVER_TASK";

/// The supervisor masks the secrets in variables with this prefix, and keeps them from its command.
pub const HIDDEN_PREFIX: &str = "DRIVER_HIDDEN_";
/// The command gets a variable of this prefix without it, in place of the companion's value.
pub const REPLACING_PREFIX: &str = "DRIVER_REPLACING_";

const VERSION: u32 = 1;
const SPEC: &str = "spec.json";
const LOCK: &str = "lock";
const PROCESSES: &str = "processes.json";
const PROGRESS: &str = "progress.json";
const ENDED: &str = "ended.json";

/// What to run. The environment is the supervisor's own, so that no secret is written to a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskSpec {
    pub argv: Vec<String>,
    pub folder: PathBuf,
    /// Where the command starts, from `folder`.
    pub workdir: PathBuf,
    /// The command's `TMPDIR`, which is made for it and removed after it.
    pub tmp: Option<PathBuf>,
    /// Variables that the supervisor and the companion have, and the command does not.
    pub withheld: Vec<String>,
    /// The first word starts the real command as its child, and passes no signal on.
    pub is_wrapped: bool,
    pub stdin: Option<PathBuf>,
    pub log: PathBuf,
    pub max_log_bytes: u64,
    pub time_limit: Duration,
    pub silence_limit: Option<Duration>,
    /// Files whose secrets are masked, beside those of the environment.
    pub secret_files: Vec<PathBuf>,
    /// True for work that is paid for. Anything else ends when the driver does.
    pub outlives_driver: bool,
    /// It gets the lowest priority on the CPU.
    pub is_background: bool,
    pub agent: Option<AgentSpec>,
    pub companion: Option<Companion>,
}

impl TaskSpec {
    /// What cannot be removed is left to the system, which cleans its temporary folder.
    fn remove_tmp(&self) {
        if let Some(tmp) = &self.tmp {
            let _ = base::files::remove(tmp);
        }
    }
}

/// A program that is started once the command writes to the named pipe `bell`, and ends with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Companion {
    pub bell: PathBuf,
    pub argv: Vec<String>,
    /// Its `TMPDIR`, since a sandbox can write to the command's.
    pub tmp: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSpec {
    pub watch: TranscriptSpec,
    pub result_file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub activity: String,
    pub usage: Usage,
    pub model: Option<String>,
    pub elapsed_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    /// The error is the system's, when the program could not be started.
    pub exit: Result<Exit, String>,
    /// Why the supervisor ended it, if it did not end by itself.
    pub cut: Option<Cut>,
    pub duration_ms: u64,
    /// The start and the end of its output.
    pub excerpt: String,
    /// For an agent.
    pub report: Option<SessionReport>,
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.cut.is_none() && self.exit == Ok(Exit::Code(0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    TimeLimit,
    Silence,
    /// By a signal, or because the driver has gone.
    Asked,
    /// It ended by itself or at a limit, but failed on a full disk, which says nothing of the work.
    FullDisk,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Processes {
    supervisor: Identity,
    child: Option<Identity>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    let version = VERSION;
    Ok(serde_json::to_vec(&Versioned { version, content })?)
}

fn store(folder: &Path, name: &str, content: &impl Serialize) -> io::Result<()> {
    base::atomic::write(&folder.join(name), &encode(content)?)
}

fn load<T: DeserializeOwned>(folder: &Path, name: &str) -> Option<T> {
    let stored: Versioned<T> = serde_json::from_slice(&fs::read(folder.join(name)).ok()?).ok()?;
    (stored.version <= VERSION).then_some(stored.content)
}

/// A task is named after its folder.
fn name_of(folder: &Path) -> String {
    folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
