//! Resolving a skill and its arguments to a script or a procedure, before anything is started.

use super::script::{DEFAULT_IMAGE, Script};
use super::{Skill, Skills};
use crate::arguments::Object;
use crate::error::Result;

pub enum Task {
    Script(Script),
    /// A browser procedure, with the command that serves its app.
    Replay {
        serve: Option<String>,
    },
}

impl Task {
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
    pub fn task(&self, name: &str, entry: Option<&str>, args: &Object) -> Result<(Skill, Task)> {
        let skill = self.open(name)?;
        let Some(procedure) = self.procedure(&skill)? else {
            let script = skill.script(entry, args)?;
            return Ok((skill, Task::Script(script)));
        };
        procedure.actions(args)?;
        let serve = procedure.serve().map(String::from);
        Ok((skill, Task::Replay { serve }))
    }
}
