//! `driver install`: adds the MCP server to the settings of agents' hosts.

use std::process::ExitCode;

use base::exit::Refusal;
use base::terminal;
use hosts::{Host, HostProject, Setup};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts to set up [default: those that are detected]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    host: Vec<Host>,
    /// Replace an entry or a skill that you have changed
    #[arg(long)]
    force: bool,
    /// Leave `--verify` out, so that the server runs none of a job's commands
    #[arg(long)]
    no_verify: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Arguments for `driver mcp`, such as `-- --tools shiftwork,memory`
    #[arg(last = true, value_name = "MCP_ARGS")]
    mcp_args: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    check_mcp_args(&args.mcp_args)?;
    let project = HostProject::current()?;
    let is_wanted = |host: &Host| match args.host[..] {
        [] => host.is_detected(&project.root),
        _ => args.host.contains(host),
    };
    let hosts: Vec<Host> = Host::all().filter(is_wanted).collect();
    if hosts.is_empty() {
        let names: Vec<_> = Host::all().map(|host| host.to_string()).collect();
        let fix = format!("name one with --host: {}", names.join(", "));
        return Err(Refusal::bad_input("no agent host was detected", fix).into());
    }

    let mut setup = Setup::open(&project, args.force)?;
    setup.install(&hosts, &args.mcp_args, !args.no_verify)?;
    if !setup.conflicts.is_empty() {
        let list = Vec::from_iter(setup.conflicts).join("\n  ");
        let reason =
            format!("nothing was changed, since these are not as driver wrote them:\n  {list}");
        let fix = "replace them with --force, or leave their hosts out with --host";
        return Err(Refusal::needs_person(reason, fix).into());
    }
    let changed = setup.finish(args.dry_run)?;
    for host in hosts {
        match (changed, args.dry_run) {
            (false, _) => terminal::out(&format!("{host}: up to date")),
            (true, false) => terminal::out(&format!("{host}: {}", host.layout().next_step)),
            (true, true) => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Checks the arguments for `driver mcp` now, since a mistake would otherwise show only in a host's
/// log.
fn check_mcp_args(args: &[String]) -> Result<(), Refusal> {
    let refuse = |reason: &str| Err(Refusal::bad_input(reason, "see `driver mcp --help`"));
    match mcp::Flags::parse(args) {
        Ok(flags) if flags.http.is_none() => Ok(()),
        Ok(_) => refuse("hosts start the server on stdio, so --http cannot be installed"),
        Err(error) => refuse(&format!(
            "`driver mcp` would not start: {}",
            super::complaint(&error)
        )),
    }
}
