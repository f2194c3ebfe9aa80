//! The table of toolsets, and a server that is made of some of them.

use std::sync::Arc;

use crate::project::ProjectRoot;
use crate::tool::{SKILLS, SkillText, Tool};
use crate::{executors, health, shiftwork, toolbox};

/// Runs at start-up, so it must leave all real work to the first call.
type Toolset = fn(&Arc<ProjectRoot>) -> Vec<Tool>;

pub const TOOLSETS: [(&str, Toolset); 6] = [
    ("shiftwork", shiftwork::tools),
    ("executors", executors::tools),
    ("state", toolbox::state),
    ("skills", toolbox::skills),
    ("memory", toolbox::memory),
    ("documents", toolbox::documents),
];

/// The skills that go with these toolsets.
pub fn skills_for(toolsets: &[String]) -> &'static [SkillText] {
    let is_wanted = toolsets.iter().any(|name| name == "shiftwork");
    if is_wanted { &SKILLS } else { &[] }
}

/// What is served, whatever the transport.
pub struct Server {
    pub(crate) tools: Vec<Tool>,
    pub(crate) skills: &'static [SkillText],
}

impl Server {
    /// The named toolsets, and the tools that tell of the server itself.
    pub fn offering(names: &[String], project: ProjectRoot) -> Self {
        let project = Arc::new(project);
        let mut chosen = TOOLSETS.to_vec();
        chosen.retain(|(name, _)| names.iter().any(|it| it == name));
        let health = health::tools(&project, chosen.iter().map(|(name, _)| *name).collect());
        let tools = chosen.iter().flat_map(|(_, make)| make(&project));
        Self {
            tools: tools.chain(health).collect(),
            skills: skills_for(names),
        }
    }
}
