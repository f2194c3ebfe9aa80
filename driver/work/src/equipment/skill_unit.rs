//! Units that a skill does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base::files;
use checkpoints::job::{Sandbox, Unit};
use checkpoints::journal::{Outcome, Session};
use job::Project;
use repo::workspace::Workspace;
use toolbox::skills::{Replay, RunRecord, Skill, SkillTask, Skills};

use super::{for_job, needs_person};
use crate::launch::{Program, ReplayOrder};

const QUESTION_FILE: &str = "question";

pub struct SkillUnit {
    call: checkpoints::job::Skill,
    skill: Skill,
    task: SkillTask,
    /// The sandbox of a skill for which the job neither names one nor says `false`.
    pub own_sandbox: Option<Sandbox>,
}

impl SkillUnit {
    /// `None` for any other kind of unit.
    pub fn of(project: &Project, unit: &Unit) -> Result<Option<Self>> {
        let open = |call| Self::open(project, unit, call);
        unit.skill.as_ref().map(open).transpose()
    }

    pub fn open(project: &Project, unit: &Unit, call: &checkpoints::job::Skill) -> Result<Self> {
        let places = for_job(project)?;
        let found = Skills::new(&places).task(&call.name, call.entry.as_deref(), &call.args);
        let (skill, task) = found.map_err(needs_person)?;
        let mut own_sandbox = None;
        if project.settings.sandbox_choice(unit).is_none() {
            let named = places.skill_image.as_deref();
            own_sandbox = task.image().map(|it| Sandbox::new(named.unwrap_or(it)));
        }
        Ok(Self {
            call: call.clone(),
            skill,
            task,
            own_sandbox,
        })
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.task, SkillTask::Replay { .. })
    }

    /// A replay skips the steps that are recorded under `replay_key`, so that key must be the same
    /// for all attempts at this unit, and for no other.
    pub fn program(
        &self,
        project: &Project,
        workspace: &Workspace,
        replay_key: &str,
    ) -> Result<Program<'_>> {
        let question_file = workspace.private_file(QUESTION_FILE);
        files::remove(&question_file)?;
        match &self.task {
            SkillTask::Script(script) => {
                let copy = workspace.scratch().join("skill");
                self.skill.copy_to(&copy).map_err(needs_person)?;
                Ok(Program::Script(script.shell(&copy)))
            }
            SkillTask::Replay { serve } => {
                let replay = Replay {
                    name: self.call.name.clone(),
                    inputs: self.call.args.clone(),
                    browser: Default::default(),
                    once: Some(replay_key.to_owned()),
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
        session.outcome = Outcome::Asked;
        session.failure = None;
    }
    // The history is only for information, so an error in it must not cost the unit's work.
    if matches!(session.outcome, Outcome::Unproven | Outcome::Failed)
        && let Ok(Some(it)) = SkillUnit::of(project, unit)
        && let SkillTask::Script(script) = &it.task
        && let Ok(places) = for_job(project)
    {
        let _ = Skills::new(&places).record(&RunRecord {
            folder: &it.skill.folder,
            entry: &script.entry,
            args: &it.call.args,
            duration: Duration::from_millis(session.duration_ms),
            error: session.failure.as_ref().map(|failure| &*failure.summary),
        });
    }
}
