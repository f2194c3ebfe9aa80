//! Adding the MCP server and its skills to the project settings of agents' hosts.

mod changes;
mod config;
pub mod doctor;
mod host;
mod program;
mod record;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Context;
use repo::git::{self, Git};

pub use host::Host;
pub use program::path_before_uvx;
pub use setup::Setup;

/// The skills' files for a server with these arguments, by their paths in a skills folder.
fn skills_for(mcp_args: &[String]) -> Vec<(String, &'static str)> {
    mcp::Flags::parse(mcp_args).map_or(Vec::new(), |flags| flags.skill_files())
}

/// The repository that holds the current folder, or else that folder.
pub struct HostProject {
    pub root: PathBuf,
    /// Kept in the git folder where there is one, so that it is never committed.
    record: PathBuf,
}

impl HostProject {
    pub fn current() -> anyhow::Result<Self> {
        let root = git_path("--show-toplevel").unwrap_or_else(|| ".".into());
        let root = root
            .canonicalize()
            .context("finding the project's folder")?;
        let in_root = root.join(".driver-install.json");
        let record = match git_path("--absolute-git-dir") {
            Some(git) if !in_root.exists() => git.join("driver-install.json"),
            _ => in_root,
        };
        Ok(Self { root, record })
    }
}

fn git_path(question: &str) -> Option<PathBuf> {
    let git = Git::new(Path::new(".")).args(["rev-parse", question]);
    Some(git::path(git.bytes().ok()?.strip_suffix(b"\n")?))
}
