//! The MCP server. A toolset is a function that lists its tools; only `protocol` knows rmcp.

mod equipment;
mod executors;
mod flags;
mod health;
mod json_schema;
mod project;
mod protocol;
mod session;
mod shiftwork;
mod tool;

use std::sync::Arc;

pub use flags::{Flags, toolsets};
pub use json_schema::validate_one;
pub use project::Project;
pub use protocol::{loopback_address, serve_http, serve_stdio};
pub use session::serve_session;
use tool::{Skill, Tool, Toolset};

/// Runs at start-up, so it must leave all real work to the first call.
type MakeToolset = fn(&Arc<Project>) -> Toolset;

const TOOLSETS: &[(&str, MakeToolset)] = &[
    ("shiftwork", shiftwork::toolset),
    ("executors", executors::toolset),
    ("state", equipment::state),
    ("skills", equipment::skills),
    ("memory", equipment::memory),
    ("documents", equipment::documents),
];

pub fn toolset_names() -> impl Iterator<Item = &'static str> {
    TOOLSETS.iter().map(|(name, _)| *name)
}

/// What is served, whatever the transport.
pub struct Server {
    tools: Vec<Tool>,
    skills: Vec<Skill>,
}

impl Server {
    /// The named toolsets, and the tools that tell of the server itself.
    pub fn offering(names: &[String], project: Project) -> Self {
        let project = Arc::new(project);
        let chosen = TOOLSETS
            .iter()
            .filter(|(name, _)| names.iter().any(|chosen| chosen == name));
        let health = health::toolset(&project, chosen.clone().map(|(name, _)| *name).collect());
        Self::new(chosen.map(|(_, make)| make(&project)).chain([health]))
    }

    fn new(toolsets: impl IntoIterator<Item = Toolset>) -> Self {
        let (mut tools, mut skills) = (Vec::new(), Vec::new());
        for toolset in toolsets {
            tools.extend(toolset.tools);
            skills.extend(toolset.skills);
        }
        Self { tools, skills }
    }
}
