//! Where the toolbox reads and keeps things.

use std::env;
use std::path::{Path, PathBuf};

use crate::PathScope;

pub const MEMORY_VARIABLE: &str = "BANTAMKIT_MEMORY_DIR";
pub const STATE_VARIABLE: &str = "DRIVER_STATE_DIR";
pub const OWNER_VARIABLE: &str = "DRIVER_STATE_OWNER";
pub const SKILLS_VARIABLE: &str = "DRIVER_SKILLS_DIR";
/// Paths, separated as in `PATH`.
pub const DOCUMENTS_VARIABLE: &str = "DRIVER_DOCUMENTS";
const DEFAULT_MARKET: &str = "https://clawhub.ai";

#[derive(Clone, Debug)]
pub struct Places {
    pub project: PathBuf,
    /// Which paths a caller may name.
    pub reach: PathScope,
    /// An agent makes the calls, and not a person.
    pub is_for_agent: bool,
    /// This program. Some work is done by its hidden commands.
    pub driver: PathBuf,
    pub driver_home: PathBuf,
    pub user_home: Option<PathBuf>,
    /// The project's memory store, if it is not to be searched for.
    pub memory: Option<PathBuf>,
    /// In a job, the folder of the unit's run state.
    pub unit_state: Option<PathBuf>,
    pub project_skills: PathBuf,
    pub user_skills: PathBuf,
    /// The documents that belong to the task.
    pub documents: Vec<PathBuf>,
    /// The image for skills that are given none, in place of one for their language.
    pub skill_image: Option<String>,
    pub market: String,
    pub market_token: Option<String>,
}

impl Places {
    /// The defaults, whatever the environment says.
    pub fn new(project: &Path, reach: PathScope, driver: PathBuf, driver_home: PathBuf) -> Self {
        Self {
            project: project.to_owned(),
            reach,
            is_for_agent: false,
            driver,
            user_home: None,
            memory: None,
            unit_state: None,
            project_skills: project.join(".driver/skills"),
            user_skills: driver_home.join("skills"),
            driver_home,
            documents: Vec::new(),
            skill_image: None,
            market: DEFAULT_MARKET.to_owned(),
            market_token: None,
        }
    }

    #[must_use]
    pub fn with_environment(self) -> Self {
        let set = |name| env::var_os(name).filter(|it| !it.is_empty());
        let path = |name| set(name).map(PathBuf::from);
        let text = |name| set(name)?.into_string().ok();
        Self {
            user_home: path("HOME"),
            memory: path(MEMORY_VARIABLE),
            unit_state: path(STATE_VARIABLE),
            project_skills: path(SKILLS_VARIABLE).unwrap_or(self.project_skills),
            user_skills: path("OPENCLAW_WORKSPACE")
                .map_or(self.user_skills, |it| it.join("skills")),
            documents: Vec::from_iter(set(DOCUMENTS_VARIABLE).iter().flat_map(env::split_paths)),
            market: (text("DRIVER_SKILL_MARKET").or_else(|| text("CLAWHUB_REGISTRY")))
                .unwrap_or(self.market),
            skill_image: text("DRIVER_SKILL_IMAGE"),
            market_token: text("CLAWHUB_TOKEN"),
            ..self
        }
    }
}
