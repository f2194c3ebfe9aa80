//! Running the user's commit hooks on what a session left uncommitted.

use std::fs;

use anyhow::Result;
use base::cancel::Cancel;
use base::files;
use checkpoints::journal::{Failure, Outcome};
use executors::process::find_program;

use super::{Collector, Taken, refused};
use crate::blocking;
use crate::launch::{Launch, Program};

const COMMIT_HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];
const RUN_HOOKS: &str = r#"git hook run --ignore-missing pre-commit &&
git hook run --ignore-missing prepare-commit-msg -- "$DRIVER_MESSAGE" message &&
git hook run --ignore-missing commit-msg -- "$DRIVER_MESSAGE""#;

impl Collector<'_> {
    /// Hooks run code from the workspace, so never on the host for a sandboxed unit.
    pub(super) fn wants_hooks(&self, taken: &Taken) -> Result<bool> {
        let is_set = |name: &&str| find_program(self.repo().hooks_dir().join(name)).is_some();
        let is_to_land = self.session.outcome == Outcome::Unproven && !self.session.sandboxed;
        let committed = self.repo().objects.tree(taken.committed.head)?;
        Ok(is_to_land && taken.tree != committed && COMMIT_HOOKS.iter().any(is_set))
    }

    /// The hooks that `git commit` would run. A formatter that fails because it has just mended
    /// the files gets a second run.
    pub(super) async fn run_hooks(
        &self,
        taken: &mut Taken,
        message: &mut String,
        cancel: &Cancel,
    ) -> Result<Option<Failure>> {
        let message_file = self.workspace.scratch().join("COMMIT_EDITMSG");
        let mut is_last = false;
        loop {
            self.workspace.clear_scratch()?;
            files::write(&message_file, &*message)?;
            let head = taken.committed.head;
            let mut env = blocking(|| self.source().stage_for_hooks(self.workspace, head))?;
            env.insert("DRIVER_MESSAGE".into(), message_file.display().to_string());
            let launch = Launch {
                env,
                ..Launch::brief(self.cx, Program::Shell(RUN_HOOKS), None)
            };
            let ran = launch.run(self.cx, self.workspace, cancel).await?;
            let before = taken.tree;
            blocking(|| self.snapshot(taken))?;
            if ran.passed {
                *message = fs::read_to_string(&message_file).unwrap_or(message.clone());
                return Ok(None);
            }
            if is_last || taken.tree == before {
                let summary = format!("a git hook refused the commit: {}", ran.how);
                return Ok(Some(refused(summary, ran.output)));
            }
            is_last = true;
        }
    }
}
