//! Opening the toolbox (memory, run state, skills and documents) for a command, an MCP server or a
//! job.

pub mod export;
pub mod preflight;
pub mod session;
pub mod skill_unit;

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use base::exit::Refusal;
use base::runtime::{block_on, stop_signal};
use job::{Paths, Project};
use serde_json::Value;
use toolbox::skills::{SkillRun, Skills};
use toolbox::{PathScope, Places};

use crate::own_program;

/// For a person's command: the checkout around the current folder, or else that folder.
pub fn here() -> Result<Places> {
    let folder = env::current_dir().context("cannot find the current folder")?;
    let checkout = checkpoints::checkout::around(&folder);
    Ok(Places {
        // Every agent's session has this variable.
        is_for_agent: env::var_os("DRIVER_RESULT").is_some(),
        ..places(checkout.unwrap_or(&folder), PathScope::From(folder.clone()))?
    })
}

/// For an agent, whose paths may not leave `root`.
pub fn for_agent(checkout: &Path, root: &Path) -> Result<Places> {
    Ok(Places {
        is_for_agent: true,
        ..places(checkout, PathScope::Within(root.to_owned()))?
    })
}

/// A job's memory and skills are those of the user's checkout.
fn for_job(project: &Project) -> Result<Places> {
    for_agent(&project.repo.root, &project.repo.root)
}

fn places(project: &Path, reach: PathScope) -> Result<Places> {
    Ok(Places::new(project, reach, own_program()?, Paths::home()?).with_environment())
}

/// Blocks until the skill has ended, or a signal has ended it.
pub fn run_skill(skills: &Skills, run: SkillRun) -> Result<toolbox::Result<Value>> {
    block_on(async { Ok(skills.run(run, stop_signal()?).await) })
}

/// Gives the error its exit code.
pub fn refusal(error: toolbox::Error) -> anyhow::Error {
    if error.is_refusal() {
        Refusal::bad_input(error.message, "").into()
    } else {
        error.into()
    }
}

/// For a fault that shows during a run.
fn needs_person(error: toolbox::Error) -> anyhow::Error {
    Refusal::needs_person(error.message, "").into()
}
