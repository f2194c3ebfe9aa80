//! The table of toolsets, and a server that is made of some of them.

use std::sync::Arc;

use crate::project::ProjectRoot;
use crate::tool::{Skill, Tool, Toolset};
use crate::{equipment, executors, health, shiftwork};

/// Runs at start-up, so it must leave all real work to the first call.
type MakeToolset = fn(&Arc<ProjectRoot>) -> Toolset;

pub const TOOLSETS: &[(&str, MakeToolset)] = &[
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
    pub(crate) tools: Vec<Tool>,
    pub(crate) skills: Vec<Skill>,
}

impl Server {
    /// The named toolsets, and the tools that tell of the server itself.
    pub fn offering(names: &[String], project: ProjectRoot) -> Self {
        let project = Arc::new(project);
        let chosen = TOOLSETS
            .iter()
            .filter(|(name, _)| names.iter().any(|chosen| chosen == name));
        let health = health::toolset(&project, chosen.clone().map(|(name, _)| *name).collect());
        Self::new(chosen.map(|(_, make)| make(&project)).chain([health]))
    }

    pub(crate) fn new(toolsets: impl IntoIterator<Item = Toolset>) -> Self {
        let mut tools = Vec::new();
        let mut skills = Vec::new();
        for toolset in toolsets {
            tools.extend(toolset.tools);
            skills.extend(toolset.skills);
        }
        Self { tools, skills }
    }
}
