//! Paths that a unit may not change. Letter case never matters, as on some file systems.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use checkpoints::job::{Image, SandboxChoice, Unit};
use checkpoints::settings::Settings;
use globset::{GlobBuilder, GlobSet};
use guard::scripts::scripts_of;
use repo::git::{COMMIT_HOOKS, Change};

use super::Project;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Protection {
    own: HashSet<String>,
    scripts: HashSet<String>,
    dockerfiles: HashSet<String>,
    #[serde(skip)]
    globs: GlobSet,
    /// The user's hooks, if they are in the checkout.
    hooks: Option<PathBuf>,
    /// The folders of hidden tests in the checkout, which work that lands there would overwrite.
    #[serde(default)]
    hidden: Vec<PathBuf>,
}

impl Protection {
    pub fn new(project: &Project, units: &[&Unit]) -> Self {
        let settings = &project.settings;
        let verifies = units.iter().flat_map(|&unit| {
            let hidden = unit.hidden_tests.as_ref().map(|tests| &*tests.verify);
            let lines = settings.verify_for(unit).into_iter().chain(hidden);
            lines.map(move |line| (line, settings.workdir_for(Some(unit))))
        });
        let gate = (settings.gate.as_deref()).map(|gate| (gate, settings.workdir_for(None)));
        let commands: BTreeSet<_> = verifies.chain(gate).collect();
        let own = project.own_files(units.iter().copied());
        let root = &project.repo.root;
        // In the view, the checkout's own path leads to the workspace's script too.
        let by_real_path = |script: PathBuf| {
            let folder = root.join(script.parent()?).canonicalize().ok()?;
            project.relative(&folder.join(script.file_name()?))
        };
        let scripts = commands.iter().flat_map(|(line, folder)| {
            let real = guard::scripts::started_by(line, folder)
                .into_iter()
                .filter_map(by_real_path);
            scripts_of(line, folder).into_iter().chain(real)
        });
        Self {
            own: own.iter().map(folded).collect(),
            scripts: scripts.map(folded).collect(),
            dockerfiles: dockerfiles(project, units),
            globs: glob_set(&settings.protect),
            hooks: project.repo.hook_sources(),
            hidden: crate::hidden::in_checkout(project),
        }
    }

    /// For one that was read from JSON, which leaves the globs out.
    pub fn with_globs_of(self, settings: &Settings) -> Self {
        let globs = glob_set(&settings.protect);
        Self { globs, ..self }
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.own.contains(&folded(path))
    }

    /// Those of `changes` that the unit may not make, each with the reason.
    pub fn broken_by<'a>(
        &self,
        unit: &Unit,
        sandboxed: bool,
        changes: &'a [Change],
    ) -> Vec<(&'a Path, &'static str)> {
        let units_globs = glob_set(&unit.protect);
        let is_named = |path: &Path| unit.planned_by.is_none() && touches(unit, path);
        let reason = |Change { path, old, .. }: &Change| {
            let is_hook = self.hooks.iter().any(|it| path.starts_with(it));
            let is_commit_hook = is_hook && COMMIT_HOOKS.iter().any(|it| path.ends_with(it));
            let is_listed = matches(&self.globs, path) || matches(&units_globs, path);
            if self.is_own(path) || self.hidden.iter().any(|it| path.starts_with(it)) {
                Some("one of the job's own files")
            } else if is_listed && !named_files(unit).any(|it| Path::new(it) == path) {
                Some("matched by `protect`")
            } else if old.is_some() && self.scripts.contains(&folded(path)) && !is_named(path) {
                Some("a script that a check runs, which the unit's `touches` does not name")
            } else if self.dockerfiles.contains(&folded(path)) && !is_named(path) {
                Some("a sandbox's Dockerfile, which the unit's `touches` does not name")
            } else if sandboxed && is_hook {
                Some("a git hook, which would run outside the sandbox")
            } else if old.is_some() && is_commit_hook && !is_named(path) {
                Some("a commit hook, which the unit's `touches` does not name")
            } else {
                None
            }
        };
        changes
            .iter()
            .filter_map(|change| Some((change.path.as_path(), reason(change)?)))
            .collect()
    }
}

/// The next run would build these with the network and the checkout at hand. Both places where one
/// is looked for count, since a new file at the root would hide the one beside the job.
fn dockerfiles(project: &Project, units: &[&Unit]) -> HashSet<String> {
    let settings = &project.settings;
    let of_units = units.iter().filter_map(|unit| settings.sandbox_for(unit));
    let mut paths = HashSet::new();
    for sandbox in of_units.chain(settings.sandbox.as_ref().and_then(SandboxChoice::sandbox)) {
        if let Image::Build(build) = &sandbox.image {
            let places = [&project.repo.root, project.file.folder()];
            let places = places.map(|base| project.relative(&base.join(&build.dockerfile)));
            paths.extend(places.iter().flatten().map(folded));
        }
    }
    paths
}

/// The entries of a person's `touches`. One lifts `protect` only for the file of exactly that path.
fn named_files(unit: &Unit) -> impl Iterator<Item = &str> {
    let entries = unit.touches.iter().flatten();
    let entries = entries.filter(|_| unit.planned_by.is_none());
    entries.map(|entry| entry.trim_start_matches("./"))
}

/// The files that the unit may change although `protect` matches them.
pub fn lifted<'a>(unit: &'a Unit, project: &Project) -> Vec<&'a str> {
    let globs = glob_set(&[&project.settings.protect[..], &unit.protect].concat());
    let is_file = |it: &&str| !it.contains(['*', '?', '{']) && !project.repo.root.join(it).is_dir();
    let files = named_files(unit).filter(is_file);
    files.filter(|it| matches(&globs, Path::new(it))).collect()
}

/// Whether the unit's `touches` names the file.
pub fn touches(unit: &Unit, path: &Path) -> bool {
    let touched = unit.touches.as_deref().unwrap_or_default();
    let is_path = |named: &String| Path::new(named.trim_start_matches("./")) == path;
    touched.iter().any(is_path) || matches(&glob_set(touched), path)
}

/// A glob with a wildcard and no slash, such as `*.lock`, holds in every folder.
pub fn glob_set(globs: &[String]) -> GlobSet {
    let globs = globs.iter().filter_map(|glob| {
        let is_anywhere = !glob.contains('/') && glob.contains(['*', '?']);
        let start = if is_anywhere { "**/" } else { "" };
        let glob = [start, glob.trim_start_matches("./").trim_matches('/')].concat();
        GlobBuilder::new(&glob)
            .literal_separator(true)
            .case_insensitive(true)
            .build()
            .ok()
    });
    GlobSet::new(globs).unwrap_or_default()
}

/// A glob that matches a folder matches all that is in it.
pub fn matches(globs: &GlobSet, path: &Path) -> bool {
    path.ancestors()
        .any(|part| !part.as_os_str().is_empty() && globs.is_match(part))
}

fn folded(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_cover_folders_and_ignore_case() {
        let globs = glob_set(&["./ci/", "*.lock", "src/*.rs", "Makefile"].map(String::from));
        for (path, expected) in [
            ("CI/deep/run", true),
            ("web/yarn.lock", true),
            ("src/a.rs", true),
            ("src/x/a.rs", false),
            ("web/Makefile", false),
        ] {
            assert_eq!(matches(&globs, Path::new(path)), expected, "{path}");
        }
    }
}
