//! `driver supervise`: the supervisor of one task.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The task's folder
    folder: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    executors::supervisor::serve(&args.folder)
        .with_context(|| format!("the supervisor in {}", args.folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
