//! Where the user's hooks are.

use std::path::{Path, PathBuf};

use base::files;
use executors::process::find_program;

use super::Repo;

/// The hooks that `git commit` runs before it commits.
pub const COMMIT_HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

impl Repo {
    pub fn hooks_dir(&self) -> PathBuf {
        self.setting("core.hookspath")
            .map_or_else(|| self.common_dir.join("hooks"), |dir| self.expand(dir))
    }

    pub fn has_hook(&self, name: &str) -> bool {
        find_program(self.hooks_dir().join(name)).is_some() || self.has_configured_hook(name)
    }

    pub(super) fn has_configured_hook(&self, event: &str) -> bool {
        self.configured_hooks().any(|(_, it)| it == event)
    }

    /// The hooks that settings define, as newer releases of git allow: each one's name and event.
    pub(super) fn configured_hooks(&self) -> impl Iterator<Item = (&str, &str)> {
        self.hook_settings().filter_map(|(key, event)| {
            Some((key.strip_prefix("hook.")?.strip_suffix(".event")?, &**event))
        })
    }

    pub fn hook_settings(&self) -> impl Iterator<Item = &(String, String)> {
        self.config
            .iter()
            .filter(|(key, _)| key.starts_with("hook."))
    }

    /// The hooks' folder from the root, if it lies among the checkout's files.
    pub(crate) fn hooks_in_checkout(&self) -> Option<PathBuf> {
        let folder = self.hooks_dir().strip_prefix(&self.root).ok()?.to_owned();
        files::stays_inside(&folder).then_some(folder)
    }

    /// The folder of the checkout with all that the hooks consist of. Husky points git at
    /// `.husky/_`, whose scripts run those in `.husky`.
    pub fn hook_sources(&self) -> Option<PathBuf> {
        let folder = self.hooks_in_checkout()?;
        let parent = folder.parent().filter(|it| *it != Path::new(""));
        let of_husky = parent.filter(|_| folder.ends_with("_"));
        Some(of_husky.unwrap_or(&folder).to_owned())
    }

    /// The files in [`Self::hook_sources`] that git does not track.
    pub(crate) fn untracked_hooks(&self) -> &[PathBuf] {
        let list = || {
            let ask = self
                .git()
                .words("--literal-pathspecs ls-files -z --others --");
            let mut paths = ask.arg(self.hook_sources()?).paths().ok()?;
            // Hooks that a package brings come with the workspace's dependencies.
            let is_installed = |path: &Path| path.iter().any(|part| part == "node_modules");
            paths.retain(|path| self.root.join(path).is_file() && !is_installed(path));
            Some(paths)
        };
        (self.untracked_hooks).get_or_init(|| list().unwrap_or_default())
    }
}
