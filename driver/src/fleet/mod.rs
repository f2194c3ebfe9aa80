//! Sessions and checks on other machines.
//!
//! Each is an errand. The driver pushes its order to a ref of its own on a git remote, and gives
//! Temporal a ticket that names it. A worker does it with the code of a local run, and moves that
//! ref to its answer. Nothing here decides what comes next, and nothing here lands.

#![cfg_attr(
    not(feature = "temporal"),
    allow(dead_code, reason = "only the transport calls a worker")
)]

mod courier;
mod depot;
mod dispatch;
mod late;
mod outfit;
mod parcel;
mod protocol;
mod receive;
mod screen;
pub mod sent;
#[cfg_attr(feature = "temporal", path = "temporal/mod.rs")]
#[cfg_attr(not(feature = "temporal"), path = "no_temporal.rs")]
mod temporal;
pub mod worker;

use anyhow::Result;
use checkpoints::settings::Settings;
pub use dispatch::Fleet;
pub use receive::attach;

use crate::exit::Refusal;
use crate::job::Project;

pub const DEFAULT_QUEUE: &str = "driver";

/// The flags that `driver run` and `driver worker` share.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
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

impl Flags {
    pub fn apply(&self, settings: &mut Settings) {
        settings.temporal = self.temporal.clone().or(settings.temporal.take());
        let remote = self
            .remote
            .as_deref()
            .map(|url| match url.starts_with('.') {
                true => depot::from_here(url),
                false => url.to_owned(),
            });
        settings.remote = remote.or(settings.remote.take());
        settings.queue = self.queue.clone().or(settings.queue.take());
    }

    /// For a command that is printed, so without a password.
    pub fn again(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("--temporal", self.temporal.clone()),
            ("--remote", self.remote.as_deref().map(depot::shown)),
            ("--queue", self.queue.clone()),
        ]
    }
}

fn remote_of(settings: &Settings) -> Result<&str, Refusal> {
    temporal::require()?;
    settings.remote.as_deref().ok_or_else(|| {
        Refusal::bad_input(
            "a fleet needs a git repository that the driver and every worker can push to",
            "give --remote GIT_URL, or set `remote` in driver.json",
        )
    })
}

/// What keeps this job from a fleet, whatever the network says.
pub fn bad_input(project: &Project, in_place: bool) -> Option<Refusal> {
    if !project.settings.has_fleet() {
        return None;
    }
    let root = &project.repo.root;
    let lfs_rules = (project.repo.git())
        .args(["grep", "--quiet", "--untracked", "-E", "^[^#].*filter=lfs"])
        .args(["--", ":(glob)**/.gitattributes"]);
    let obstacle = if in_place {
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

/// Whether the server answers and the remote takes pushes.
pub async fn reach(project: &Project) -> Result<()> {
    let remote = remote_of(&project.settings)?;
    temporal::Link::connect(project.settings.temporal.as_deref()).await?;
    crate::work::blocking(|| depot::probe(&project.repo, remote))
}
