//! Running the user's commit hooks in a workspace.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context as _, Result};
use base::cancel::Cancel;
use base::files;
use repo::git::Oid;
use repo::workspace::Workspace;

use crate::launch::{Launch, Program, Ran};
use crate::{WorkContext, base_commit};

pub const PRE_COMMIT: &str = "git hook run --ignore-missing pre-commit";
const PREPARE_MESSAGE: &str =
    r#"git hook run --ignore-missing prepare-commit-msg -- "$DRIVER_MESSAGE" message"#;
const JUDGE_MESSAGE: &str = r#"git hook run --ignore-missing commit-msg -- "$DRIVER_MESSAGE""#;

pub struct Hooks<'a> {
    cx: &'a WorkContext,
    workspace: &'a Workspace<'a>,
    env: BTreeMap<String, String>,
    cancel: &'a Cancel,
}

/// Who wrote a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Driver,
    /// Git has run `prepare-commit-msg` on it already, which `--no-verify` does not skip.
    Agent,
}

impl<'a> Hooks<'a> {
    /// Shows the hooks the driver's index as staged on `base`. In place, HEAD must be there already.
    pub fn stage(
        cx: &'a WorkContext,
        workspace: &'a Workspace<'a>,
        base: Oid,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        workspace.clear_scratch()?;
        let mut env = base_commit::variable(base);
        if workspace.is_in_place() {
            // A hook that runs tests may write anything to the index.
            let copy = workspace.scratch().join("index");
            workspace.tree.copy_index(&copy)?;
            env.insert("GIT_INDEX_FILE".into(), copy.display().to_string());
        } else {
            renew_clone(workspace, base)?;
        }
        Ok(Self {
            cx,
            workspace,
            env,
            cancel,
        })
    }

    pub async fn run(&self, script: &str) -> Result<Ran> {
        self.launch(script, self.env.clone()).await
    }

    async fn launch(&self, script: &str, env: BTreeMap<String, String>) -> Result<Ran> {
        let launch = Launch {
            env,
            ..Launch::brief(self.cx, Program::Shell(script), None)
        };
        launch.run(self.cx, self.workspace, self.cancel).await
    }

    /// The first of `messages` that the hooks accept, as they leave it. The inner error is their
    /// refusal of the first.
    pub async fn choose(&self, messages: &[String], writer: Writer) -> Result<Result<String, Ran>> {
        let repo = &self.cx.project.repo;
        let script = if writer == Writer::Driver && repo.has_hook("prepare-commit-msg") {
            format!("{PREPARE_MESSAGE} && {JUDGE_MESSAGE}")
        } else if repo.has_hook("commit-msg") {
            JUDGE_MESSAGE.to_owned()
        } else {
            return Ok(Ok(messages.first().cloned().unwrap_or_default()));
        };
        let file = self.workspace.scratch().join("COMMIT_EDITMSG");
        let mut env = self.env.clone();
        env.insert("DRIVER_MESSAGE".into(), file.display().to_string());
        let mut first_refusal = None;
        for message in messages {
            files::write(&file, message)?;
            let ran = self.launch(&script, env.clone()).await?;
            if ran.passed {
                // A hook that has seen this message before may add its line a second time.
                let is_new = |line: &str| !line.is_empty() && !message.lines().any(|it| it == line);
                let edited = fs::read_to_string(&file).ok();
                let edited = edited.filter(|it| it.len() < message.len() || it.lines().any(is_new));
                return Ok(Ok(edited.unwrap_or(message.clone())));
            }
            let has_hung = ran.ended.cut.is_some();
            first_refusal.get_or_insert(ran);
            if has_hung {
                break;
            }
        }
        Ok(Err(first_refusal.context("there is no message to try")?))
    }
}

/// The agent may have changed the hooks and settings of the old clone.
fn renew_clone(workspace: &Workspace, head: Oid) -> Result<()> {
    // The repositories of submodules that the session has added lie in its clone.
    let modules = std::path::Path::new(".git/modules");
    let has_modules = files::is_real_folder_in(workspace.folder(), modules);
    let modules = workspace.folder().join(modules);
    let aside = workspace.scratch().join("modules");
    if has_modules {
        fs::rename(&modules, &aside)?;
    }
    workspace.renew_clone(head, None, None)?;
    if has_modules {
        fs::rename(&aside, &modules)?;
    }
    Ok(())
}
