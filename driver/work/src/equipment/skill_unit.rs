//! Units that a skill does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base::files;
use checkpoints::job::{Sandbox, Unit};
use checkpoints::journal::{Outcome, Session};
use job::Project;
use repo::workspace::Workspace;
use toolbox::skills::{Replay, RunRecord, Skill, Skills, Task};

use super::{for_job, needs_person};
use crate::launch::{Program, ReplayOrder};

const QUESTION_FILE: &str = "question";

pub struct SkillUnit {
    call: checkpoints::job::Skill,
    skill: Skill,
    task: Task,
    /// The sandbox of a skill for which the job neither names one nor says `false`.
    pub own_sandbox: Option<Sandbox>,
}

impl SkillUnit {
    /// `None` for any other kind of unit.
    pub fn of(project: &Project, unit: &Unit) -> Result<Option<Self>> {
        let Some(call) = unit.skill.clone() else {
            return Ok(None);
        };
        let places = for_job(project)?;
        let found = Skills::new(&places).task(&call.name, call.entry.as_deref(), &call.args);
        let (skill, task) = found.map_err(needs_person)?;
        let image = task
            .image()
            .filter(|_| project.settings.sandbox_choice(unit).is_none());
        let own_sandbox =
            image.map(|usual| Sandbox::new(places.skill_image.as_deref().unwrap_or(usual)));
        Ok(Some(Self {
            call,
            skill,
            task,
            own_sandbox,
        }))
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.task, Task::Replay { .. })
    }

    /// `purpose` is the same for all attempts at this unit, and for no other.
    pub fn program(
        &self,
        project: &Project,
        workspace: &Workspace,
        purpose: &str,
    ) -> Result<Program<'_>> {
        let question_file = workspace.private_file(QUESTION_FILE);
        files::remove(&question_file)?;
        match &self.task {
            Task::Script(script) => {
                let copy = workspace.scratch().join("skill");
                self.skill.copy_to(&copy).map_err(needs_person)?;
                Ok(Program::Script(script.shell(&copy)))
            }
            Task::Replay { serve } => {
                let replay = Replay {
                    name: self.call.name.clone(),
                    inputs: self.call.args.clone(),
                    browser: Default::default(),
                    once: Some(purpose.to_owned()),
                };
                let order = ReplayOrder {
                    checkout: project.repo.root.clone(),
                    replay,
                    fault_file: PathBuf::new(),
                    question_file,
                };
                Ok(Program::Replay {
                    serve: serve.as_deref(),
                    order: Box::new(order),
                })
            }
        }
    }
}

/// Takes up a replay's question, or adds a script's run to its skill's history.
pub fn conclude(project: &Project, workspace: &Workspace, unit: &Unit, session: &mut Session) {
    if unit.skill.is_none() {
        return;
    }
    if let Ok(question) = std::fs::read_to_string(workspace.private_file(QUESTION_FILE)) {
        session.said.question = Some(format!("{question} Then retry this unit."));
        (session.outcome, session.failure) = (Outcome::Asked, None);
    }
    // The history only informs, so nothing that goes wrong with it may cost the unit's work.
    if let (
        Ok(Some(SkillUnit {
            call,
            skill,
            task: Task::Script(script),
            ..
        })),
        Ok(places),
        Outcome::Unproven | Outcome::Failed,
    ) = (
        SkillUnit::of(project, unit),
        for_job(project),
        session.outcome,
    ) {
        let _ = Skills::new(&places).record(&RunRecord {
            folder: &skill.folder,
            entry: &script.entry,
            args: &call.args,
            duration: Duration::from_millis(session.duration_ms),
            error: session
                .failure
                .as_ref()
                .map(|failure| failure.summary.as_str()),
        });
    }
}
