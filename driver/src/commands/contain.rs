//! `driver contain`: a sandbox as a plain command, so that it is supervised like any other.

use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use base::exit::{Code, Refusal};
use base::runtime::stop_signal;
use base::terminal;
use executors::outcome::{Backoff, Fault, FaultKind};
use sandbox::{ContainerExit, Engine, Io, SandboxSpec, Stream};

use super::block_on;

/// The exit code that `docker run` gives when the sandbox fails, and not the command.
const SANDBOX_FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// The file that describes the sandbox
    #[arg(required_unless_present = "relay")]
    spec: Option<PathBuf>,
    /// Be the network relay of a sandbox, on these loopback addresses
    #[arg(long, num_args = 0.., value_name = "ADDRESS", conflicts_with = "spec")]
    relay: Option<Vec<String>>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(path) = args.spec else {
        block_on(async { Ok(sandbox::serve_relay(&args.relay.unwrap_or_default()).await?) })?;
        return Ok(ExitCode::SUCCESS);
    };
    let spec =
        SandboxSpec::read(&path).map_err(|fault| Refusal::bad_input(fault.reason, fault.fix))?;
    let (code, fault) = match block_on(contain(&spec))? {
        ContainerExit::Exited(code) => return Ok(status(Some(code))),
        ContainerExit::Faulted(code, fault) => (code, fault),
    };
    // Whoever sent the signal knows why.
    if fault.kind == FaultKind::Interrupted {
        return Ok(Code::Terminated.into());
    }
    terminal::err(&format!("driver sandbox: {fault}"));
    if let Some(file) = &spec.fault_file {
        base::files::write(file, serde_json::to_vec(&fault)?)?;
    }
    Ok(status(code))
}

async fn contain(spec: &SandboxSpec) -> anyhow::Result<ContainerExit> {
    let mut stop = pin!(stop_signal()?);
    let engine = tokio::select! {
        (engine, _) = Backoff::default().retry(Engine::connect) => engine,
        () = &mut stop => Err(Fault::interrupted()),
    };
    let io = Io {
        stdin: tokio::io::stdin(),
        output: &mut pass_on,
        time_limit: None,
        stop,
    };
    Ok(match engine {
        Ok(engine) => engine.contain(spec, io).await,
        Err(fault) => ContainerExit::Faulted(None, fault),
    })
}

/// A reader that has gone away must not keep the container from being removed.
fn pass_on(stream: Stream, bytes: &[u8]) {
    let _ = match stream {
        Stream::Stdout => (io::stdout().write_all(bytes)).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    };
}

fn status(code: Option<i32>) -> ExitCode {
    let code = code.and_then(|code| u8::try_from(code).ok());
    code.unwrap_or(SANDBOX_FAILED).into()
}
