//! The toolbox, as commands, MCP servers and jobs come by it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use toolbox::skills::{Run, Skills};
use toolbox::{Places, Reach};

use crate::commands::{block_on, stop_signal};
use crate::exit::Refusal;

/// For a person's command: the checkout around the current folder, or else that folder.
pub fn here() -> Result<Places> {
    let folder = env::current_dir().context("cannot find the current folder")?;
    let checkout = folder.ancestors().find(|it| it.join(".git").exists());
    places(checkout.unwrap_or(&folder), Reach::From(folder.clone()))
}

/// For an agent, whose paths may not leave `root`.
pub fn for_agent(checkout: &Path, root: &Path) -> Result<Places> {
    places(checkout, Reach::Within(root.to_owned()))
}

fn places(project: &Path, reach: Reach) -> Result<Places> {
    Ok(Places::new(project, reach, env::current_exe()?, driver_home()?).with_environment())
}

fn driver_home() -> Result<PathBuf> {
    let set = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let state = || set("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let home = set("DRIVER_HOME").or_else(|| Some(state()?.join("driver")));
    let home = home.ok_or_else(|| {
        Refusal::bad_input(
            "there is no folder for the driver's own files",
            "set DRIVER_HOME",
        )
    })?;
    Ok(std::path::absolute(home)?)
}

/// Blocks until the skill has ended, or a signal has ended it.
pub fn run_skill(skills: &Skills, run: Run) -> Result<toolbox::Result<Value>> {
    block_on(async { Ok(skills.run(run, stop_signal()?).await) })
}

/// Gives the error its exit code.
pub fn refusal(error: toolbox::Error) -> anyhow::Error {
    match error.is_refusal() {
        true => Refusal::bad_input(error.message, "").into(),
        false => error.into(),
    }
}
