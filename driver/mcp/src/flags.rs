//! The flags of `driver mcp`, which hosts keep in their settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, Command, FromArgMatches};

#[derive(clap::Args)]
pub struct Flags {
    /// The toolsets to offer, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "shiftwork"
    )]
    #[arg(value_parser = PossibleValuesParser::new(crate::toolset_names()))]
    pub tools: Vec<String>,

    /// Serve streamable HTTP on this loopback address or port, in place of stdio
    ///
    /// Clients must send the bearer token in DRIVER_MCP_TOKEN. Without that variable a token is
    /// made up, and printed with the URL.
    #[arg(long, value_name = "ADDRESS", value_parser = crate::loopback_address)]
    pub http: Option<SocketAddr>,

    /// The folder that tools may not leave [default: the current repository, else the current folder]
    #[arg(long, value_name = "FOLDER")]
    pub root: Option<PathBuf>,

    /// Prove and land each clock-out as done, as `driver run` does. This runs the job's commands
    #[arg(long)]
    pub verify: bool,

    /// Prove what has been handed in for this job, and print why the run stopped
    #[arg(long, hide = true, value_name = "JOB")]
    pub prove: Option<PathBuf>,

    /// Answer one call of validate_json from stdin
    #[arg(long, hide = true)]
    pub validate_one: bool,

    /// Serve the session of `driver run` whose task has this folder
    #[arg(long, hide = true, value_name = "FOLDER")]
    pub session: Option<PathBuf>,
}

/// The toolsets that `driver mcp` would offer, given these arguments.
pub fn toolsets(args: &[String]) -> Result<Vec<String>, clap::Error> {
    let command = Flags::augment_args(Command::new("driver mcp").no_binary_name(true));
    Ok(Flags::from_arg_matches(&command.try_get_matches_from(args)?)?.tools)
}
