//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod commands;
mod exit;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Cli::parse()
        .run()
        .unwrap_or_else(|error| exit::report(&error))
}
