//! `driver ui`: serves the report as a live page.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use job::locate::JobArg;
use ui::Site;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// A host name of your own tunnel, under which the page may be opened too. Can be repeated
    #[arg(long, value_name = "NAME", value_parser = ui::host_name)]
    allow_host: Vec<String>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let site = Site::open(args.job.path()?, args.config)?;
    super::block_on(ui::serve(site, args.port.unwrap_or(0), args.allow_host))?;
    Ok(ExitCode::SUCCESS)
}
