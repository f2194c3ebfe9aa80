//! What the `setup` command has made in a workspace, and when it must run again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use serde::{Deserialize, Serialize};

use super::{Contents, Workspace, WorkspaceConfig, is_build_cache};
use crate::git::{self, Oid, Repo};

const RECORD_FILE: &str = "setup-v1.json";
/// A folder with more entries than this is treated as one output, like a folder of dependencies.
const MOST_LISTED: usize = 200;

/// The last `setup` that succeeded in a workspace.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Setup {
    /// The command, and where it ran.
    identity: String,
    files: String,
    /// What `setup` made. These paths are kept from one use to the next, and never committed.
    pub outputs: Vec<PathBuf>,
    empty_folders: Vec<PathBuf>,
}

impl Setup {
    pub fn has_succeeded(&self) -> bool {
        !self.identity.is_empty()
    }
}

impl WorkspaceConfig {
    /// Whether `setup` may do something else on one of two commits or trees than on the other.
    pub fn setup_differs(&self, repo: &Repo, a: Oid, b: Oid) -> Result<bool> {
        Ok(repo.objects.changes(a, b)?.iter().any(|change| {
            (self.is_manifest)(&change.path) || self.setup_scripts.contains(&change.path)
        }))
    }
}

impl Workspace<'_> {
    pub(super) fn last_setup(&self) -> Setup {
        self.read_record(RECORD_FILE)
    }

    pub fn needs_setup(&self, identity: &str, files: Oid) -> bool {
        let last = self.last_setup();
        let is_gone = |path: &PathBuf| self.folder().join(path).symlink_metadata().is_err();
        last.identity != identity
            || last.outputs.iter().any(is_gone)
            || git::oid(last.files.as_bytes())
                .and_then(|then| self.config.setup_differs(self.tree.repo, then, files))
                .unwrap_or(true)
    }

    /// Marks the workspace as not set up, until [`Self::set_up`].
    pub fn begin_setup(&self) -> Result<()> {
        let outputs = self.last_setup().outputs;
        self.record_setup(&Setup {
            outputs,
            ..Setup::default()
        })
    }

    /// After a `setup` that succeeded: records what it made, so that resets keep that, and undoes
    /// what it did to tracked files.
    pub fn set_up(&self, identity: &str, contents: &Contents) -> Result<()> {
        let mut setup = Setup {
            identity: identity.to_owned(),
            files: contents.files.to_string(),
            ..Setup::default()
        };
        let mut untracked = self.made_by_setup(self.tree.untracked()?);
        untracked.retain(|path| !self.is_copy_of_users(path));
        let ignored = self.tree.ignored_among(&untracked)?;
        for path in untracked {
            let listed = if ignored.contains(&path) {
                None
            } else {
                self.contents_of(&path)?
            };
            let (outputs, empty_folders) = listed.unwrap_or((vec![path], Vec::new()));
            setup.outputs.extend(outputs);
            setup.empty_folders.extend(empty_folders);
        }
        self.record_setup(&setup)?;
        self.fill(contents).map(drop)
    }

    /// Whether it is an unchanged copy of a generated file of the checkout. That is not kept as an
    /// output of `setup`, since its source may change.
    fn is_copy_of_users(&self, path: &Path) -> bool {
        let read = |top: &Path| fs::read(top.join(path)).ok();
        self.borrowed().contains(path)
            && read(self.folder()).is_some_and(|ours| Some(ours) == read(&self.tree.repo.root))
    }

    fn made_by_setup(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let config = self.config;
        paths.retain(|path| {
            !config.copies.contains(path)
                && !self.tree.repo.untracked_hooks().contains(path)
                && config
                    .job_files
                    .iter()
                    .all(|job_files| job_files.folder != *path)
                && !path.ends_with("__pycache__")
                && path.to_str().is_some()
        });
        paths
    }

    /// The outputs and the empty folders below `top`, so that a unit can add files beside them.
    /// `None` if it is better taken whole.
    fn contents_of(&self, top: &Path) -> Result<Option<(Vec<PathBuf>, Vec<PathBuf>)>> {
        let mut outputs = Vec::new();
        let mut empty_folders = Vec::new();
        let mut pending = vec![top.to_owned()];
        let mut seen = 0;
        while let Some(path) = pending.pop() {
            let whole = self.folder().join(&path);
            let is_plain_folder = files::is_real_folder(&whole)
                && !is_build_cache(&path)
                && whole.join(".git").symlink_metadata().is_err();
            let Some(entries) = is_plain_folder.then(|| fs::read_dir(whole).ok()).flatten() else {
                outputs.push(path);
                continue;
            };
            let entries = entries.flatten().take(MOST_LISTED + 1);
            let inside: Vec<_> = entries.map(|entry| path.join(entry.file_name())).collect();
            seen += inside.len();
            if seen > MOST_LISTED {
                return Ok(None);
            }
            empty_folders.extend(inside.is_empty().then_some(path));
            let mut inside = self.made_by_setup(inside);
            let ignored = self.tree.ignored_among(&inside)?;
            inside.retain(|path| !ignored.contains(path));
            outputs.extend(ignored);
            pending.extend(inside);
        }
        Ok(Some((outputs, empty_folders)))
    }

    pub(super) fn remake_empty_folders(&self) -> Result<()> {
        let is_free = |part: &Path| {
            let found = self.folder().join(part).symlink_metadata();
            found.map_or(true, |meta| meta.is_dir())
        };
        let folders = self.last_setup().empty_folders;
        let mut free = folders.iter().filter(|path| path.ancestors().all(is_free));
        free.try_for_each(|path| files::make_folder(&self.folder().join(path)))
    }

    fn record_setup(&self, setup: &Setup) -> Result<()> {
        files::replace(&self.private_file(RECORD_FILE), serde_json::to_vec(setup)?)
    }
}
