//! What the commit holds, and what the user's checkout has beyond it. The checkout is only read.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base::pattern;
use guard::language;
use job::{Project, protect};
use repo::git::{Entry, Oid};
use work::WorkContext;

use crate::intent::folded;

pub struct Survey {
    pub(crate) project: Arc<Project>,
    pub(crate) commit: Oid,
    /// Untracked paths that the settings or the job give to workspaces.
    given: Vec<PathBuf>,
    tracked: OnceLock<Vec<PathBuf>>,
    manifests: OnceLock<String>,
}

/// Why a workspace lacks a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lack {
    /// With the topmost part of the path that the commit lacks.
    Ignored(PathBuf),
    Untracked,
    /// With the submodule, which the user has not checked out.
    Submodule(PathBuf),
    /// The path lies outside the repository.
    Outside,
}

impl Survey {
    pub fn new(cx: &WorkContext, commit: Oid) -> Self {
        let config = &cx.workspace_config;
        let mut given = config.copies.clone();
        given.extend(config.job_files.iter().map(|it| it.folder.clone()));
        given.extend(cx.project.own_files([]));
        Self {
            project: Arc::clone(&cx.project),
            commit,
            given,
            tracked: OnceLock::new(),
            manifests: OnceLock::new(),
        }
    }

    pub(crate) fn entry(&self, path: &Path) -> Option<Entry> {
        self.project.repo.objects.entry(self.commit, path).ok()?
    }

    pub(crate) fn text_of(&self, path: &Path) -> Option<String> {
        let objects = &self.project.repo.objects;
        String::from_utf8(objects.small_blob(self.entry(path)?.id)?).ok()
    }

    pub(crate) fn tracked(&self) -> &[PathBuf] {
        self.tracked.get_or_init(|| {
            let files = self.project.repo.objects.changes(None, self.commit);
            files.into_iter().flatten().map(|it| it.path).collect()
        })
    }

    /// `None` if the commit has the path, or the checkout lacks it too.
    pub(crate) fn lack(&self, path: &Path) -> Option<Lack> {
        let repo = &self.project.repo;
        let exists = repo.root.join(path).exists();
        if path.starts_with("..") {
            return exists.then_some(Lack::Outside);
        } else if path.starts_with(".git") || self.given.iter().any(|it| path.starts_with(it)) {
            return None;
        }
        let mut top = PathBuf::new();
        for part in path {
            top.push(part);
            match self.entry(&top) {
                Some(entry) if entry.is_folder() => {}
                Some(entry) if entry.is_submodule() => {
                    let is_checked_out = checkpoints::checkout::is_top(&repo.root.join(&top));
                    return (!is_checked_out).then_some(Lack::Submodule(top));
                }
                None if exists => {
                    let ask = repo.git().words("check-ignore -q --no-index --").arg(path);
                    return Some(match ask.succeeds() {
                        Ok(true) => Lack::Ignored(top),
                        _ => Lack::Untracked,
                    });
                }
                _ => return None,
            }
        }
        None
    }

    /// Whether the environment or the setting `share` may give this to a workspace.
    pub(crate) fn may_be_shared(&self, path: &Path) -> bool {
        let shared = protect::glob_set(&self.project.settings.share);
        let mut folders = language::dependency_folders().into_iter();
        protect::matches(&shared, path)
            || folders.any(|folder| path.iter().any(|part| part == folder))
    }

    /// Whether a manifest asks for this package. Lock files are left out, since they also list the
    /// project's own packages.
    pub(crate) fn declares(&self, package: &str) -> bool {
        let manifests = self.manifests.get_or_init(|| {
            let is_manifest = |path: &&PathBuf| {
                language::is_dependency_file(path)
                    && !pattern!("lock|shrinkwrap|go.sum").is_match(&name_of(path))
                    && !is_sample(path)
            };
            let paths = self.tracked().iter().filter(is_manifest).take(200);
            let texts = paths.filter_map(|path| self.text_of(path));
            folded(&texts.collect::<Vec<_>>().join("\n"))
        });
        is_required(manifests, &folded(package))
    }

    /// The folders below `start` in which the commit has this path.
    pub(crate) fn folders_with(&self, start: &Path, path: &Path) -> Vec<&Path> {
        let depth = path.iter().count();
        let found = self.tracked().iter().filter(|it| it.ends_with(path));
        let folders = found.filter_map(|it| it.ancestors().nth(depth));
        folders
            .filter(|folder| folder.starts_with(start) && *folder != start && !is_sample(folder))
            .collect()
    }
}

/// A name with a version, or alone on its line as in `requirements.txt`.
fn is_required(manifests: &str, package: &str) -> bool {
    let requirement = pattern!(
        r#"(?m)^([a-z][\w.]*)\s*$|([@\w][\w./]*)(?:\[[\w, ]*\])?"?\s*(?:[=><~!]=|[<>]|[:=]\s*"[\^~>=]*)\s*\d"#
    );
    let names = requirement.captures_iter(manifests);
    let mut names = names.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
    // `yaml` is in PyYAML, and `dotenv` in python-dotenv.
    let is_it = |name: &str| matches!(name.strip_suffix(package), Some("" | "py" | "python_"));
    !matches!(package, "version" | "python" | "edition") && names.any(is_it)
}

/// Projects in such folders are not the repository's own.
fn is_sample(path: &Path) -> bool {
    let is_such = pattern!(
        r"^(examples?|samples?|templates?|.*fixtures?.*|testdata|tests?|docs?|vendor|third_party|node_modules)$"
    );
    path.iter()
        .any(|part| is_such.is_match(&part.to_string_lossy()))
}

pub fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// The path from the repository's root that `word` names in `folder`. It may start with `..`.
pub fn resolve(folder: &Path, word: &str) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for part in folder.join(word).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            Component::ParentDir | Component::Normal(_) => path.push(part),
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_requirement_declares_a_package() {
        let manifests = folded(
            r#"requests
PyYAML>=6
[project]
name = "calc"
version = "1.0"
packages = ["calc"]
dependencies = ["python-dotenv[cli] ~= 1.0"]
shell = "calc.cli:main"
{"name": "app", "scripts": {"lint": "eslint ."}, "devDependencies": {"@swc/jest": "^0.2"}}"#,
        );
        for name in ["requests", "yaml", "dotenv", "@swc/jest"] {
            assert!(is_required(&manifests, name), "{name}");
        }
        for name in ["calc", "version", "shell", "app", "eslint", "jest", "lint"] {
            assert!(!is_required(&manifests, name), "{name}");
        }
    }
}
