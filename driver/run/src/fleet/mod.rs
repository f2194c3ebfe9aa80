//! What a run knows of a fleet: its flags, and the tasks that are out. The fleet itself is a crate
//! that only a build with the feature `temporal` has.

pub mod sent;
pub mod ticket;
pub mod url;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::exit::Refusal;
use checkpoints::journal::Session;
use checkpoints::settings::Settings;
use futures::future::BoxFuture;
use job::Project;
use repo::git::Oid;
use work::RunContext;
use work::runner::Runner;
use work::session::{Finished, Watcher};

use self::sent::Sent;

/// Set by `main`, in a build that has a fleet.
pub static BACKEND: OnceLock<&dyn Backend> = OnceLock::new();

pub trait Backend: Sync {
    /// Whether the server answers and the remote takes pushes.
    fn reach<'a>(&self, project: &'a Project) -> BoxFuture<'a, Result<()>>;

    /// Has one worker of each queue make a workspace. Gives a warning for each queue with none.
    fn try_workers<'a>(
        &self,
        cx: &'a work::WorkContext,
        tip: Oid,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Vec<String>>>;

    fn open<'a>(
        &self,
        cx: &'a work::WorkContext,
        tip: Oid,
    ) -> BoxFuture<'a, Result<Arc<dyn Runner>>>;

    /// Picks up a session that an earlier run sent out.
    fn attach<'a>(
        &self,
        cx: &'a RunContext,
        sent: Sent,
        session: Session,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>>;

    /// Ends these tasks, and gives how many sessions that ended.
    fn recall<'a>(&self, all: &'a [Sent]) -> BoxFuture<'a, Result<usize>>;

    /// Works for drivers until a signal comes.
    fn serve(&self, options: WorkerOptions) -> Result<()>;
}

pub fn backend() -> Result<&'static dyn Backend, Refusal> {
    BACKEND.get().copied().ok_or_else(|| {
        Refusal::bad_input(
            "this build of the driver cannot work with a fleet",
            "install it with `cargo install --locked --features temporal --path .`, or use the Docker image",
        )
    })
}

pub struct WorkerOptions {
    /// Only the fleet's keys, and those that describe this machine, count.
    pub settings: Settings,
    pub name: Option<String>,
    pub slots: usize,
    pub check_slots: usize,
    pub copy_from: Option<PathBuf>,
    pub drain: Duration,
}

pub const DEFAULT_QUEUE: &str = "driver";

/// The flags that `driver run` and `driver worker` share.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct FleetFlags {
    /// The Temporal server, as HOST:PORT [default: TEMPORAL_ADDRESS]
    #[arg(long, help_heading = "Fleet", value_name = "ADDRESS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub temporal: Option<String>,
    /// The git repository through which code, prompts and logs travel
    #[arg(long, help_heading = "Fleet", value_name = "GIT_URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub remote: Option<String>,
    /// The task queue, unless a unit or its role names another [default: driver]
    #[arg(long, help_heading = "Fleet", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub queue: Option<String>,
}

impl FleetFlags {
    pub fn apply(&self, settings: &mut Settings) {
        settings.temporal = self.temporal.clone().or(settings.temporal.take());
        match &self.remote {
            Some(url) if url.starts_with('.') => settings.remote = Some(url::from_here(url)),
            Some(url) => settings.remote = Some(url.clone()),
            None => {}
        }
        settings.queue = self.queue.clone().or(settings.queue.take());
    }
}

pub fn remote_of(settings: &Settings) -> Result<&str, Refusal> {
    backend()?;
    settings.remote.as_deref().ok_or_else(|| {
        Refusal::bad_input(
            "a fleet needs a git repository that the driver and every worker can push to",
            "give --remote GIT_URL, or set `remote` in driver.json",
        )
    })
}

/// What keeps this job from a fleet, whatever the network says.
pub fn bad_input(project: &Project, checkout: Checkout) -> Option<Refusal> {
    if !project.settings.has_fleet() {
        return None;
    }
    let root = &project.repo.root;
    let lfs_rules = (project.repo.git())
        .args(["grep", "--quiet", "--untracked", "-E", "^[^#].*filter=lfs"])
        .args(["--", ":(glob)**/.gitattributes"]);
    let obstacle = if checkout == Checkout::InPlace {
        Some("--in-place works in this checkout, which a fleet's workers cannot reach")
    } else if root.join(".gitmodules").exists() {
        Some("a fleet's workers would not get this repository's submodules")
    } else if lfs_rules.output().is_ok_and(|found| found.success) {
        Some("a fleet's workers would not get this repository's Git LFS files")
    } else {
        None
    };
    let refusal = obstacle.map(|reason| Refusal::bad_input(reason, "run it here, with --local"));
    remote_of(&project.settings).err().or(refusal)
}
