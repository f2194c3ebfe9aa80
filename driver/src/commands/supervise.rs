//! `driver supervise FOLDER`: the supervisor of one task.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

/// The task's folder, if this is `driver supervise`. It skips clap, whose set-up would delay every
/// session and check.
pub fn asked_for() -> Option<PathBuf> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|command| command == "supervise")?;
    args.next().map(PathBuf::from)
}

pub fn run(folder: &Path) -> anyhow::Result<ExitCode> {
    executors::supervisor::serve(folder)
        .with_context(|| format!("the supervisor in {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
