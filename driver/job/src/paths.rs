//! Where the driver keeps a job's files.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::digest;
use base::exit::Refusal;
use checkpoints::JobFile;
use checkpoints::name::safe_name;
use repo::git::{self, Repo};

use super::locate;

/// In a git folder, with a state folder for each job.
const STATES: &str = "driver";
const LABEL: &str = "owner";

#[derive(Clone, Debug)]
pub struct Paths {
    /// In the repository's git folder: the journal, the logs, and a folder for each running task.
    pub state: PathBuf,
    /// Under `DRIVER_HOME`. Short, since a socket's path in a workspace's `TMPDIR` has a limit.
    pub workspaces: PathBuf,
}

impl Paths {
    /// A job is known by its file's place, so that it has one lock under all its names.
    pub fn of(file: &JobFile, repo: &Repo) -> Result<Self> {
        let source = locate::real(file.source_path());
        let place = source.strip_prefix(&repo.root).unwrap_or(&source);
        let stem = safe_name(&place.file_stem().unwrap_or_default().to_string_lossy());
        let digest = digest::short([place.as_os_str().as_encoded_bytes()]);
        Self::beside(repo.git_dir.join(STATES).join(format!("{stem}-{digest}")))
    }

    /// The paths of the job whose state is in this folder.
    pub fn beside(state: PathBuf) -> Result<Self> {
        let workspaces =
            Self::all_workspaces()?.join(digest::short([state.as_os_str().as_encoded_bytes()]));
        Ok(Self { state, workspaces })
    }

    /// For work that leaves no trace, such as `driver check`.
    pub fn within(folder: &Path) -> Self {
        Self {
            state: folder.join("state"),
            workspaces: folder.to_owned(),
        }
    }

    /// Of each job that has run in the worktree with this git folder.
    pub fn of_all_jobs(git_dir: &Path) -> Result<Vec<Self>> {
        let states = entries(&git_dir.join(STATES));
        states.into_iter().map(Self::beside).collect()
    }

    pub fn all_workspaces() -> Result<PathBuf> {
        Ok(Self::home()?.join("work"))
    }

    /// Holds the repositories of this machine's fleet workers.
    pub fn all_workers() -> Result<PathBuf> {
        Ok(Self::home()?.join("fleet-v1"))
    }

    /// `DRIVER_HOME`, or its default.
    pub fn home() -> Result<PathBuf> {
        let set = |name| {
            Some(PathBuf::from(
                env::var_os(name).filter(|it| !it.is_empty())?,
            ))
        };
        let state =
            || set("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
        let home = set("DRIVER_HOME").or_else(|| Some(state()?.join("driver")));
        let home = home.ok_or_else(|| {
            Refusal::bad_input("there is no folder for workspaces", "set DRIVER_HOME")
        })?;
        Ok(std::path::absolute(home)?)
    }

    /// Notes whose files these are, so that `driver clean` can tell when they are of no more use.
    pub fn label(&self, job_file: &Path) -> Result<()> {
        write_label(&self.state, job_file)?;
        write_label(&self.workspaces, &self.state)
    }

    /// From the repository's root, unless it lies outside.
    pub fn job_file(&self) -> Option<PathBuf> {
        Self::owner_of(&self.state)
    }

    /// For a folder of workspaces, the job's state folder.
    pub fn owner_of(folder: &Path) -> Option<PathBuf> {
        Some(git::path(&std::fs::read(folder.join(LABEL)).ok()?))
    }

    /// Whether these workspaces are this job's, or were before its repository was moved. A copy of
    /// the repository may not collect from the original's.
    pub fn may_collect_from(&self, workspaces: &Path) -> bool {
        Self::owner_of(workspaces).is_some_and(|state| state == self.state || !state.exists())
    }

    /// Names the job on this machine, as in the labels of its containers.
    pub fn key(&self) -> String {
        self.state.to_string_lossy().into_owned()
    }

    pub fn journal(&self) -> PathBuf {
        self.state.join("journal.sqlite")
    }

    pub fn run_log(&self) -> PathBuf {
        self.state.join("run.log")
    }

    pub fn tasks(&self) -> PathBuf {
        self.state.join("tasks")
    }

    pub fn task_folders(&self) -> Vec<PathBuf> {
        entries(&self.tasks())
    }

    pub fn task(&self, id: &str) -> PathBuf {
        self.tasks().join(safe_name(id))
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// The output of a session or a check.
    pub fn log(&self, id: &str) -> PathBuf {
        self.logs().join(format!("{}.log", safe_name(id)))
    }

    pub fn prompt(&self, id: &str) -> PathBuf {
        self.log(id).with_extension("prompt")
    }

    /// The folder with its screenshots and downloads, if it has any.
    pub fn artifacts(&self, id: &str) -> PathBuf {
        self.log(id).with_extension("files")
    }
}

/// What a folder holds. Nothing, if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let found = std::fs::read_dir(folder).into_iter().flatten().flatten();
    found.map(|entry| entry.path()).collect()
}

fn write_label(folder: &Path, owner: &Path) -> Result<()> {
    if Paths::owner_of(folder).as_deref() == Some(owner) {
        return Ok(());
    }
    base::files::replace(&folder.join(LABEL), owner.as_os_str().as_encoded_bytes())
}
