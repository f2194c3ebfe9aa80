//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod commands;

use std::process::ExitCode;

use base::exit;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn main() -> ExitCode {
    #[cfg(feature = "temporal")]
    run::fleet::BACKEND.get_or_init(|| &fleet::Temporal);
    raise_open_file_limit();
    let ran = match commands::supervise::asked_for() {
        Some(folder) => commands::supervise::run(&folder),
        None => match commands::Cli::try_parse() {
            Ok(cli) => cli.run(),
            Err(error) => return commands::exec::refuse(&error),
        },
    };
    ran.unwrap_or_else(|error| exit::report(&error))
}

/// macOS starts a program with room for 256 open files, which a wide run would use up.
fn raise_open_file_limit() {
    const USUAL: u64 = 1024;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < USUAL) {
        let current = Some(limit.maximum.map_or(USUAL, |most| most.min(USUAL)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
