//! What a crate that builds on runs can add to one, as `--pr` does.

use anyhow::Result;
use checkpoints::journal::UserCommand;
use checkpoints::settings::Settings;

pub trait Extension: std::fmt::Debug + Send + Sync {
    /// Its part of the command that goes on with the run.
    fn flags(&self) -> Vec<String>;
    fn apply(&self, settings: &mut Settings);
    /// Called once the run has the job's locks, and its files are up to date.
    fn commands(&self) -> Result<Vec<UserCommand>>;
}
