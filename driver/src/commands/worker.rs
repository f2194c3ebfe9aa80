//! `driver worker`: does the sessions and checks that drivers send to a fleet.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use base::clock;
use base::exit::Refusal;
use checkpoints::settings::{FILE_NAME, SettingsFile};
use run::fleet;

const MOST_SLOTS: i64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// Sessions at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=MOST_SLOTS))]
    slots: u16,
    /// Checks at once, beside the sessions [default: as --slots]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_SLOTS))]
    check_slots: Option<u16>,
    /// What `driver status` calls this worker [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Settings for the fleet and this machine [default: driver.json in this folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder with this machine's own version of the files that `copy` names
    #[arg(long, value_name = "FOLDER")]
    copy_from: Option<PathBuf>,
    /// After a signal, how long its sessions and checks may run on [default: 0]
    #[arg(long, value_name = "TIME", value_parser = clock::parse_span)]
    drain: Option<Duration>,
    #[command(flatten)]
    fleet: fleet::FleetFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let usual = Some(Path::new(FILE_NAME)).filter(|file| file.exists());
    let mut settings = Default::default();
    if let Some(path) = args.config.as_deref().or(usual) {
        let file = SettingsFile::load(path, &executors::agent::SETTINGS_SCHEMA);
        settings = file.map_err(job::refusal)?.settings;
    }
    args.fleet.apply(&mut settings);
    if let Some(folder) = args.copy_from.as_ref().filter(|folder| !folder.is_dir()) {
        let reason = format!("--copy-from names {}, which is no folder", folder.display());
        return Err(Refusal::bad_input(reason, "make it, or leave the flag out").into());
    }
    fleet::backend()?.serve(fleet::WorkerOptions {
        settings,
        name: args.name,
        slots: args.slots.into(),
        check_slots: args.check_slots.unwrap_or(args.slots).into(),
        copy_from: args.copy_from,
        drain: args.drain.unwrap_or_default(),
    })?;
    Ok(ExitCode::SUCCESS)
}
