//! `driver exec`: one executor by itself. Whatever happens, stdout gets exactly one JSON result.

mod browser;
mod code;
mod sandbox;

use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use base::exit::Code;
use base::terminal;
use clap::error::ErrorKind;
use executors::outcome::{ExecResult, Fault, FaultKind};
use executors::process::{self, Identity, Sweep};

use super::block_on;

const SEE_HELP: &str = "See `driver exec --help`.";
const LARGEST_INPUT: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    executor: Executor,
}

#[derive(clap::Subcommand)]
enum Executor {
    /// Run a command in a throwaway Docker container
    Sandbox(sandbox::Args),
    /// Run a snippet of Python, JavaScript, shell or Ruby
    Code(code::Args),
    /// Run steps in a fresh Chromium
    Browser(browser::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    process::adopt_orphans();
    let result = block_on(async {
        Ok(match args.executor {
            Executor::Sandbox(args) => sandbox::run(args).await,
            Executor::Code(args) => code::run(args).await,
            Executor::Browser(args) => browser::run(args).await,
        })
    });
    // The executors end what they can trace. A daemon that left no trace is now our child.
    let us = Vec::from_iter(Identity::current());
    Sweep::new(Duration::ZERO, || process::descendants(&us)).finish();
    let outcome = result.unwrap_or_else(|error| Err(out_of_resources(error)));
    Ok(print(&outcome.unwrap_or_else(ExecResult::from)))
}

/// Reports a command line that could not be parsed, as JSON if it was meant for `driver exec`.
pub fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || std::env::args_os().nth(1).is_none_or(|name| name != "exec") {
        error.exit();
    }
    terminal::err(error.to_string().trim_end());
    let reason = match error.kind() {
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => "no executor is named".into(),
        _ => super::complaint(error),
    };
    print(&bad_call(format!("The call is wrong: {reason}."), SEE_HELP).into())
}

fn print(outcome: &ExecResult) -> ExitCode {
    terminal::json(&outcome.to_json());
    match outcome.fault().map(|fault| fault.kind) {
        None => Code::Done.into(),
        Some(FaultKind::BadCall) => Code::BadInput.into(),
        Some(_) => Code::Error.into(),
    }
}

fn stop_signal() -> Result<impl Future<Output = ()>, Fault> {
    super::stop_signal().map_err(out_of_resources)
}

fn bad_call(reason: impl Into<String>, fix: &str) -> Fault {
    Fault::new(FaultKind::BadCall, reason, fix)
}

fn out_of_resources(error: impl std::fmt::Display) -> Fault {
    Fault::new(
        FaultKind::Unavailable,
        "The system refused a resource.",
        "Check the limits on open files and processes, and that TMPDIR is writable.",
    )
    .caused_by(error)
}

/// Reads a time limit: seconds, or a duration such as `5m`.
fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<jiff::SignedDuration>().ok()).and_then(|d| d.try_into().ok()),
    };
    limit
        .filter(|limit| !limit.is_zero())
        .ok_or_else(|| "give seconds above 0, or a duration such as 5m".to_owned())
}

/// Reads a file's text, or stdin's if there is no path or it is `-`. Also returns its name.
fn read_input(path: Option<&Path>) -> Result<(String, String), Fault> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(LARGEST_INPUT + 1).read_to_end(&mut bytes);
    let (name, result) = match path.filter(|path| *path != "-") {
        Some(path) => (
            path.display().to_string(),
            std::fs::File::open(path).and_then(|mut file| read(&mut file)),
        ),
        None if path.is_none() && io::stdin().is_terminal() => {
            return Err(bad_call("There is no input.", SEE_HELP));
        }
        None => ("stdin".to_owned(), read(&mut io::stdin())),
    };
    let length = result
        .map_err(|error| bad_call(format!("Cannot read {name}: {error}."), "Check the path."))?;
    if length as u64 > LARGEST_INPUT {
        let reason = format!("The text in {name} is over the limit of 4 MiB.");
        return Err(bad_call(reason, "Keep large data in a file of its own."));
    }
    let text = base::encoding::decode(&bytes).map_err(|error| {
        let reason = format!("The text in {name} is not UTF-8, on line {}.", error.line());
        bad_call(reason, "Save it as UTF-8.")
    })?;
    Ok((text.into_owned(), name))
}
