//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod audit;
mod authoring;
mod clock;
mod commands;
mod crash;
mod digest;
mod equipment;
mod exit;
mod fleet;
mod git;
mod guard;
mod hosts;
mod image_progress;
mod job;
mod lease;
mod mcp;
mod report;
mod roles;
mod run;
mod terminal;
mod text;
mod work;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let ran = match commands::supervise::asked_for() {
        Some(folder) => commands::supervise::run(&folder),
        None => match commands::Cli::try_parse() {
            Ok(cli) => cli.run(),
            Err(error) => return commands::exec::refuse(&error),
        },
    };
    ran.unwrap_or_else(|error| exit::report(&error))
}
