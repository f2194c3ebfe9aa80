//! `driver schema`: the JSON Schema of the job file or the settings.

use std::process::ExitCode;

use base::terminal;
use checkpoints::schema;

#[derive(clap::Args)]
pub struct Args {
    /// Which file's schema
    #[arg(value_enum, default_value = "job")]
    of: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Job,
    /// driver.json
    Settings,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let schema = match args.of {
        File::Job => &schema::JOB,
        File::Settings => &*executors::agent::SETTINGS_SCHEMA,
    };
    terminal::out(schema.text().trim_end());
    Ok(ExitCode::SUCCESS)
}
