//! Installing a workspace's dependencies: the user's own packages, and then the `setup` command.

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{digest, text};
use checkpoints::job::Sandbox;
use repo::workspace::{Contents, Workspace};

use crate::launch::{Launch, Program};
use crate::{WorkContext, blocking};

/// The error of a `setup` that failed. The caller decides whether the work is to blame.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct SetupFailed {
    pub how: String,
    pub output: String,
}

impl std::error::Error for SetupFailed {}

impl std::fmt::Display for SetupFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = text::indent(&self.output);
        f.write_str(format!("`setup` failed with {}\n{output}", self.how).trim_end())
    }
}

impl SetupFailed {
    /// Gives a failed `setup` its exit code and its fix. Any other error stays as it is.
    pub fn explain(error: anyhow::Error) -> anyhow::Error {
        match error.downcast::<Self>() {
            Ok(failed) => failed.refusal().into(),
            Err(other) => other,
        }
    }

    pub fn refusal(&self) -> Refusal {
        let fix = "mend the `setup` command, or what it needs; no attempt was used";
        Refusal::needs_person(self.to_string(), fix)
    }
}

/// For a workspace that was just reset to `contents`. The error may be a [`SetupFailed`].
pub async fn run(
    cx: &WorkContext,
    workspace: &Workspace<'_>,
    contents: &Contents<'_>,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<()> {
    let settings = &cx.project.settings;
    let mut command = (settings.setup.clone()).map(|line| (line, settings.workdir_for(None)));
    if sandbox.is_none() {
        blocking(|| cx.environment.install(workspace, contents.files))?;
        if command.is_none() {
            command = cx.environment.install_command(workspace)?;
        }
    }
    let mut failure = None;
    if let Some((command, workdir)) = &command {
        let environment = cx.environment.digest(sandbox.is_some())?;
        let identity =
            digest::of([serde_json::json!([command, sandbox, environment, workdir]).to_string()]);
        if blocking(|| workspace.needs_setup(&identity, contents.files)) {
            workspace.begin_setup()?;
            let mut launch = Launch::brief(cx, Program::Shell(command), sandbox);
            launch.workdir = workdir.clone();
            let ran = launch.run(cx, workspace, cancel).await?;
            if ran.passed {
                blocking(|| workspace.set_up(&identity, contents))?;
            } else {
                failure = Some(SetupFailed {
                    how: ran.how,
                    output: ran.output,
                });
            }
        }
    }
    // Complete the environment even after `setup` failed, since a session may go on to mend that.
    if sandbox.is_none() {
        blocking(|| cx.environment.complete(workspace, contents.files))?;
    }
    failure.map_or(Ok(()), |failure| bail!(failure))
}
