//! `driver confine`: becomes a command that cannot write to the user's checkout.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use base::terminal;

/// The exit code that a shell gives for a program that it cannot start.
const NOT_STARTED: u8 = 127;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that it cannot write to
    #[arg(long)]
    deny: Vec<PathBuf>,
    /// A path below one of those that it can write to
    #[arg(long)]
    allow: Vec<PathBuf>,
    /// A folder below which it can make and remove empty folders all the same
    #[arg(long)]
    allow_folders: Vec<PathBuf>,
    program: OsString,
    args: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    work::landlock::restrict(&args.deny, &args.allow, &args.allow_folders)?;
    let error = Command::new(&args.program).args(&args.args).exec();
    terminal::err(&format!("{}: {error}", args.program.display()));
    Ok(NOT_STARTED.into())
}
