//! `driver uninstall`: takes back what `driver install` added.

use std::process::ExitCode;

use base::exit::Refusal;
use base::terminal;
use hosts::{Host, HostProject, Setup};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts to remove it from [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    host: Vec<Host>,
    /// Remove an entry or a skill that you have changed, too
    #[arg(long)]
    force: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.host.is_empty() {
        args.host.extend(Host::all());
    }
    let project = HostProject::current()?;
    let mut setup = Setup::open(&project, args.force)?;
    setup.uninstall(&args.host)?;
    let kept = Vec::from_iter(std::mem::take(&mut setup.conflicts)).join("\n  ");
    let changed = setup.finish(args.dry_run)?;
    if !kept.is_empty() {
        let reason = format!("these were kept, since you have changed them:\n  {kept}");
        return Err(Refusal::needs_person(reason, "remove them with --force").into());
    }
    if !changed {
        terminal::out("nothing that `driver install` wrote is left to remove");
    }
    Ok(ExitCode::SUCCESS)
}
