//! Running the user's commit hooks on what a session left uncommitted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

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
        let has_hook = || {
            COMMIT_HOOKS
                .iter()
                .any(|name| find_program(self.repo().hooks_dir().join(name)).is_some())
        };
        let is_to_land = self.session.outcome == Outcome::Unproven && !self.session.sandboxed;
        let committed = self.repo().objects.tree(taken.committed.head)?;
        Ok(is_to_land && taken.tree != committed && has_hook())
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
            let mut env = blocking(|| self.stage_for_hooks(taken))?;
            env.insert("DRIVER_MESSAGE".into(), text_of(&message_file));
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

    /// Shows the hooks the work as staged, in a copy of the driver's index: a hook that runs tests
    /// may write anything to the index that it is given. Gives the variables for that.
    fn stage_for_hooks(&self, taken: &Taken) -> Result<BTreeMap<String, String>> {
        let workspace = self.workspace;
        if workspace.is_in_place() {
            let copy = workspace.scratch().join("index");
            workspace.tree.copy_index(&copy)?;
            return Ok(BTreeMap::from([("GIT_INDEX_FILE".into(), text_of(&copy))]));
        }
        // The repositories of submodules that the session has added lie in its clone.
        let modules = Path::new(".git/modules");
        let has_modules = files::is_real_folder_in(workspace.folder(), modules);
        let modules = workspace.folder().join(modules);
        let aside = workspace.scratch().join("modules");
        if has_modules {
            fs::rename(&modules, &aside)?;
        }
        workspace.renew_clone(taken.committed.head, None)?;
        if has_modules {
            fs::rename(&aside, &modules)?;
        }
        Ok(BTreeMap::new())
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
