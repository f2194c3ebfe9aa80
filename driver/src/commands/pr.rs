//! `driver pr`: pushes the job's work, and opens or updates its pull requests.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use job::locate::JobArg;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// One pull request for each unit, or for each N units
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    stack: Option<u16>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON on stdout
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let project = decide::open(&args.job.path()?, args.config.as_deref())?;
    forge::rounds::publish(&project, args.stack, args.json)?;
    Ok(ExitCode::SUCCESS)
}
