//! `driver completions`: a script that completes commands and flags in a shell.

use std::process::ExitCode;

use base::terminal;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics when it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "driver", &mut script);
    terminal::out(String::from_utf8(script)?.trim_end());
    Ok(ExitCode::SUCCESS)
}
