//! Resolving a skill and its arguments to a script or a procedure, before anything is started.

use super::script::{DEFAULT_IMAGE, SkillScript};
use super::{Skill, Skills};
use crate::arguments::Object;
use crate::error::Result;

pub enum SkillTask {
    Script(SkillScript),
    /// A browser procedure, with the command that serves its app.
    Replay {
        serve: Option<String>,
    },
}

impl SkillTask {
    /// The image that suits the task's command. `None` if it has no command.
    pub fn image(&self) -> Option<&'static str> {
        match self {
            Self::Script(script) => Some(script.image()),
            Self::Replay { serve } => serve.as_ref().map(|_| DEFAULT_IMAGE),
        }
    }
}

impl Skills {
    /// Refuses a skill that is missing or changed, and arguments that do not fit it.
    pub fn task(
        &self,
        name: &str,
        entry: Option<&str>,
        args: &Object,
    ) -> Result<(Skill, SkillTask)> {
        let skill = self.open(name)?;
        let Some(procedure) = self.procedure(&skill)? else {
            let script = skill.script(entry, args)?;
            return Ok((skill, SkillTask::Script(script)));
        };
        procedure.actions(args)?;
        let serve = procedure.serve().map(String::from);
        Ok((skill, SkillTask::Replay { serve }))
    }
}
