//! `driver`: works through a graph of coding tasks, and proves each one before it lands.

mod commands;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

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
            Ok(cli) => restart_with_users_path().and_then(|()| cli.run()),
            Err(error) => return commands::exec::refuse(&error),
        },
    };
    ran.unwrap_or_else(|error| exit::report(&error))
}

/// Returns only if there is nothing to mend. All that the driver starts inherits its PATH.
fn restart_with_users_path() -> anyhow::Result<()> {
    let Some(path) = hosts::path_before_uvx() else {
        return Ok(());
    };
    let mut again = Command::new(env::current_exe()?);
    Err(again
        .args(env::args_os().skip(1))
        .env("PATH", path)
        .exec()
        .into())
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
