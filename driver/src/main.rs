//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod commands;
mod equipment;
mod exit;
mod hosts;
mod image_progress;
mod mcp;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Cli::try_parse() {
        Ok(cli) => cli.run().unwrap_or_else(|error| exit::report(&error)),
        Err(error) => commands::exec::refuse(&error),
    }
}
