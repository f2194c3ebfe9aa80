//! `driver doctor`: prints what is wrong with this machine and the installed entries.

use std::path::PathBuf;
use std::process::ExitCode;

use base::exit::Code;
use base::terminal;
use hosts::doctor::{Diagnosis, Severity, examine};
use hosts::{Host, HostProject};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// The hosts that must be set up [default: those that are]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    host: Vec<Host>,
    /// The settings file [default: driver.json at the project's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the checks as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let project = HostProject::current()?;
    let examining = examine(&project, args.config.as_deref(), &args.host);
    let checks = super::block_on(async { Ok(examining.await) })?;
    let ok = checks.iter().all(|check| check.status != Severity::Fail);
    if args.json {
        terminal::json(&json!({"ok": ok, "checks": checks}));
    } else {
        checks.iter().for_each(print);
    }
    Ok(if ok { Code::Done } else { Code::NeedsPerson }.into())
}

fn print(check: &Diagnosis) {
    let status = match check.status {
        Severity::Ok => "ok",
        Severity::Warn => "warn",
        Severity::Fail => "FAIL",
    };
    let fix = check.fix.iter().map(|fix| format!("\nfix: {fix}"));
    let text = check.detail.trim_end().to_owned() + &String::from_iter(fix);
    let text = text.replace('\n', &format!("\n{:22}", ""));
    terminal::out(&format!("{status:<5}{:<17}{text}", check.name));
}
