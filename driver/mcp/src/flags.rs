//! The flags of `driver mcp`, which hosts keep in their settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, Command, FromArgMatches};

use crate::protocol::loopback_address;
use crate::server::{TOOLSETS, skills_for};

#[derive(clap::Args)]
pub struct Flags {
    /// The toolsets to offer, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "shiftwork")]
    #[arg(value_parser = PossibleValuesParser::new(TOOLSETS.map(|(name, _)| name)))]
    pub tools: Vec<String>,

    /// Serve streamable HTTP on this loopback address or port, in place of stdio
    ///
    /// Clients must send the bearer token in DRIVER_MCP_TOKEN. Without that variable a token is
    /// made up, and printed with the URL.
    #[arg(long, value_name = "ADDRESS", value_parser = loopback_address)]
    pub http: Option<SocketAddr>,

    /// The folder that tools may not leave [default: the current repository, else the current folder]
    #[arg(long, value_name = "FOLDER")]
    pub root: Option<PathBuf>,

    /// Check and land each clock-out as done, as `driver run` does. This runs the job's commands
    #[arg(long)]
    pub verify: bool,

    /// Check what has been handed in for this job, and print why the run stopped
    #[arg(long, hide = true, value_name = "JOB")]
    pub check_hand_ins: Option<PathBuf>,

    /// Answer one call of validate_json from stdin
    #[arg(long, hide = true)]
    pub validate_one: bool,

    /// Serve the session of `driver run` whose task has this folder
    #[arg(long, hide = true, value_name = "FOLDER")]
    pub session: Option<PathBuf>,
}

impl Flags {
    /// `args` are the words after `driver mcp`.
    pub fn parse(args: &[String]) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("driver mcp").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(args)?)
    }

    /// The skills that go with these tools: each file's path in a skills folder, and its text.
    pub fn skill_files(&self) -> Vec<(String, &'static str)> {
        let skills = skills_for(&self.tools).iter();
        skills
            .map(|it| (format!("{}/SKILL.md", it.name()), it.0))
            .collect()
    }
}
