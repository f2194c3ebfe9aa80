//! `driver mcp`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use tokio::signal::unix::{SignalKind, signal};

use super::{Cli, Command};
use crate::exit::Code;
use crate::mcp::{self, Project, Server};

/// How long a write that has begun may take to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The toolsets to offer, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "shiftwork"
    )]
    #[arg(value_parser = PossibleValuesParser::new(mcp::toolset_names()))]
    tools: Vec<String>,

    /// Serve streamable HTTP on this loopback address or port, in place of stdio
    ///
    /// Clients must send the bearer token in DRIVER_MCP_TOKEN. Without that variable a token is
    /// made up, and printed with the URL.
    #[arg(long, value_name = "ADDRESS", value_parser = mcp::loopback_address)]
    http: Option<SocketAddr>,

    /// The folder that tools may not leave [default: the current repository, else the current folder]
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,

    /// Prove and land each clock-out as done, as `driver run` does. This runs the job's commands
    #[arg(long)]
    verify: bool,

    /// Prove what has been handed in for this job, and print why the run stopped
    #[arg(long, hide = true, value_name = "JOB")]
    prove: Option<PathBuf>,

    /// Answer one call of validate_json from stdin
    #[arg(long, hide = true)]
    validate_one: bool,

    /// Serve the session of `driver run` whose task has this folder
    #[arg(long, hide = true, value_name = "FOLDER")]
    session: Option<PathBuf>,
}

/// The toolsets that `driver mcp` would offer, given these arguments.
pub fn toolsets(args: &[String]) -> Result<Vec<String>, clap::Error> {
    let args = args.iter().map(String::as_str);
    match Cli::try_parse_from(["driver", "mcp"].into_iter().chain(args))?.command {
        Command::Mcp(args) => Ok(args.tools),
        _ => Ok(Vec::new()),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.validate_one {
        return mcp::validate_one().map(|()| Code::Done.into());
    }
    if let Some(task) = &args.session {
        return crate::run::block_on(mcp::serve_session(task)).map(|()| Code::Done.into());
    }
    if let Some(job) = &args.prove {
        let stop = crate::run::block_on(crate::run::hand_ins::prove(job))?;
        crate::terminal::json(&serde_json::json!(stop));
        return Ok(stop.exit_code.into());
    }
    let mut project = Project::find(args.root.as_deref())?;
    project.verifies = args.verify;
    let server = Server::offering(&args.tools, project);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let ending = runtime.block_on(serve_until_stopped(server, args.http));
    runtime.shutdown_timeout(GRACE);
    ending.map(ExitCode::from)
}

async fn serve_until_stopped(server: Server, http: Option<SocketAddr>) -> anyhow::Result<Code> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let serving = async {
        match http {
            Some(address) => mcp::serve_http(server, address).await,
            None => mcp::serve_stdio(server).await,
        }
    };
    tokio::select! {
        served = serving => served.map(|()| Code::Done),
        _ = interrupt.recv() => Ok(Code::Interrupted),
        _ = terminate.recv() => Ok(Code::Terminated),
    }
}
