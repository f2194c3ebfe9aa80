//! `driver browse`: browser steps as a plain command, so that they are supervised like any other.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use base::exit::{Code, Refusal};
use base::terminal;
use browser::BrowserSpec;
use executors::outcome::{Fault, FaultKind};
use futures::FutureExt;

use super::block_on;
use super::stop_signal;

#[derive(clap::Args)]
pub struct Args {
    /// The file that describes the run
    spec: PathBuf,
    /// The app's port, where the file names none
    #[arg(long, env = "PORT")]
    port: Option<u16>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.spec.display();
    let text = std::fs::read(&args.spec).with_context(|| format!("cannot read {path}"))?;
    let mut spec: BrowserSpec = serde_json::from_slice(&text).map_err(|error| {
        let fix = "use `driver exec browser` for steps that you write yourself";
        Refusal::bad_input(format!("{path}: {error}"), fix)
    })?;
    spec.port = spec.port.or(args.port);
    let report = block_on(async {
        let stop = stop_signal()?.map(|()| Fault::interrupted());
        Ok(browser::run(&spec, terminal::out, stop).await)
    })?;
    terminal::out(report.summary().trim_end());
    Ok(match report.fault.map(|fault| fault.kind) {
        None => Code::Done.into(),
        Some(FaultKind::BadCall) => Code::BadInput.into(),
        Some(FaultKind::Unavailable) => browser::EXIT_UNAVAILABLE.into(),
        Some(FaultKind::Interrupted) => Code::Terminated.into(),
        Some(_) => Code::Error.into(),
    })
}
