//! `driver mcp`: the MCP server, and the hidden helpers that it starts.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use base::exit::Code;
use mcp::{ProjectRoot, Server};
use tokio::signal::unix::{SignalKind, signal};

/// How long a write that has begun may take to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(10);

pub fn run(args: mcp::Flags) -> anyhow::Result<ExitCode> {
    if args.validate_one {
        return mcp::validate_one().map(|()| Code::Done.into());
    }
    if let Some(task) = &args.session {
        return run::block_on(mcp::serve_session(task)).map(|()| Code::Done.into());
    }
    if let Some(job) = &args.check_hand_ins {
        let stop = run::block_on(run::hand_ins::prove(job))?;
        base::terminal::json(&serde_json::json!(stop));
        return Ok(stop.exit_code.into());
    }
    let mut project = ProjectRoot::find(args.root.as_deref())?;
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
