//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod commands;

use std::process::ExitCode;

use base::exit;
use clap::Parser;

fn main() -> ExitCode {
    #[cfg(feature = "temporal")]
    run::fleet::BACKEND.get_or_init(|| &fleet::Temporal);
    let ran = match commands::supervise::asked_for() {
        Some(folder) => commands::supervise::run(&folder),
        None => match commands::Cli::try_parse() {
            Ok(cli) => cli.run(),
            Err(error) => return commands::exec::refuse(&error),
        },
    };
    ran.unwrap_or_else(|error| exit::report(&error))
}
