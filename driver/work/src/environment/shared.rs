//! The untracked files and folders that every workspace takes from the checkout: installed
//! dependencies, and what the setting `share` names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use base::{digest, files};
use job::{Project, protect};
use repo::workspace::Workspace;

use super::checkout::UsersFiles;
use super::redirect::Redirect;
use super::{disk, node};
use crate::confinement::Confinement;

/// Records what the workspace was last given, to tell when that is out of date.
const RECORD_FILE: &str = "shared-v1";

pub struct Shared {
    /// From the checkout's root. None lies below another.
    pub paths: Vec<PathBuf>,
    /// Changes when the user installs, removes or updates a package.
    pub digest: String,
    /// The folders of hidden tests, which one of `paths` may hold.
    hidden: Vec<PathBuf>,
}

impl Shared {
    /// `virtualenvs` are shared wherever they lie in the checkout, and `replaced` never are.
    pub fn find(
        project: &Project,
        checkout: &UsersFiles,
        confinement: &Confinement,
        virtualenvs: Vec<PathBuf>,
        replaced: &[&PathBuf],
    ) -> Result<Self> {
        let mut repositories = vec![PathBuf::new()];
        let submodules = checkout.submodules.iter().cloned();
        repositories.extend(submodules.filter(|it| checkout.root.join(it).join(".git").exists()));
        let list = |flags| -> Result<Vec<PathBuf>> {
            let mut found = Vec::new();
            for folder in &repositories {
                let git = repo::git::Git::new(&checkout.root.join(folder));
                let paths = git
                    .words("ls-files -z --others --directory")
                    .words(flags)
                    .paths()?;
                // Without the slash that git puts after a folder.
                found.extend(paths.iter().map(|path| folder.iter().chain(path).collect()));
            }
            Ok(found)
        };
        let untracked = list("--full-name")?;
        let names = guard::language::dependency_folders();
        let is_named = |path: &Path| names.iter().any(|name| path.ends_with(name));
        let is_virtualenv = |path: &Path| checkout.root.join(path).join("pyvenv.cfg").is_file();
        let share = &project.settings.share;
        let globs = protect::glob_set(share);

        let mut paths = virtualenvs;
        // These are dependencies even where nothing ignores them. A `vendor` may be work in hand.
        let is_certain = |path: &&PathBuf| path.ends_with(node::MODULES) || is_virtualenv(path);
        paths.extend(untracked.iter().filter(is_certain).cloned());
        if !untracked.is_empty() {
            let ignored = list("--ignored --exclude-standard")?;
            let is_wanted = |path: &PathBuf| {
                protect::matches(&globs, path)
                    || (is_named(path) && path.ancestors().take(3).any(|it| checkout.tracks(it)))
            };
            paths.extend(ignored.into_iter().filter(is_wanted));
        }
        let named = share.iter().map(|entry| crate::cache_path(entry));
        paths.extend(named.filter(|path| files::stays_inside(path) && !checkout.tracks(path)));
        let hidden = job::hidden::in_checkout(project);
        paths.retain(|path| !hidden.iter().any(|it| path.starts_with(it)));
        // A virtualenv works only at its own path. Elsewhere it gets a layer.
        paths.retain(|path| {
            checkout.root.join(path).exists()
                && !replaced.contains(&path)
                && (confinement.has_view() || !is_virtualenv(path))
        });
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        Ok(Self {
            digest: stamp(checkout, &paths),
            paths,
            hidden,
        })
    }

    /// The shared paths that have a place in this workspace. The work may have deleted the package
    /// that a path belongs to.
    pub fn placed_in<'a>(
        &'a self,
        checkout: &'a UsersFiles,
        workspace: &'a Workspace,
    ) -> impl Iterator<Item = &'a PathBuf> {
        self.paths
            .iter()
            .filter(|path| checkout.has_place(workspace.folder(), path))
    }

    /// Starts afresh from the user's if `wanted` or their packages have changed. Without overlays,
    /// that takes a copy.
    pub fn install(
        &self,
        workspace: &Workspace,
        redirect: &Redirect,
        confinement: &Confinement,
        wanted: impl FnOnce() -> String,
        tree: repo::git::Oid,
    ) -> Result<()> {
        if self.paths.is_empty() {
            return Ok(());
        }
        let top = workspace.folder();
        let checkout = redirect.checkout;
        let record = workspace.private_file(RECORD_FILE);
        let stamp = format!("{} {} {confinement:?}", self.digest, wanted());
        let is_current = fs::read(&record).unwrap_or_default() == stamp.as_bytes();
        if !is_current {
            files::remove(&record)?;
            // What `setup` did to the old copies is lost with them, so it must run again.
            workspace.begin_setup()?;
            files::remove(&workspace.overlays())?;
        }
        for path in self.placed_in(checkout, workspace) {
            let from = checkout.root.join(path);
            let is_there = top.join(path).symlink_metadata().is_ok();
            let is_committed = workspace.tree.repo.objects.entry(tree, path)?.is_some();
            if is_committed || (is_current && is_there) {
                continue;
            }
            workspace.note_borrowed([path.clone()])?;
            let to = files::make_room(top, path)?;
            let copied = if from.is_file() {
                files::copy(&from, &to)
            } else if confinement.has_overlays() {
                files::make_folder(&to)
            } else {
                workspace.begin_setup()?;
                if confinement.has_view() {
                    copy_verbatim(&from, &to)
                } else {
                    node::copy_folder(&from, &to, redirect)
                }
            };
            copied.with_context(|| format!("cannot copy {} to a workspace", from.display()))?;
            remove_hidden_tests(top, path, self.hidden.iter().map(PathBuf::as_path))?;
        }
        files::write(&record, stamp)
    }
}

/// Takes those of the `hidden` folders that lie in it out of a folder that was just `copied` to `top`.
pub fn remove_hidden_tests<'a>(
    top: &Path,
    copied: &Path,
    hidden: impl Iterator<Item = &'a Path>,
) -> Result<()> {
    hidden
        .filter(|it| it.starts_with(copied) && files::is_real_folder_in(top, it))
        .try_for_each(|it| files::remove(&top.join(it)))
}

/// For a copy that will be seen at the original's path, so that its links and scripts stay right.
pub fn copy_verbatim(from: &Path, to: &Path) -> Result<()> {
    let mut copy = Command::new("cp");
    let output = copy
        .arg("-RPp")
        .arg(from.canonicalize()?)
        .arg(to)
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    (node::CACHES.iter()).try_for_each(|cache| files::remove(&to.join(cache)))
}

fn stamp(checkout: &UsersFiles, paths: &[PathBuf]) -> String {
    let mut stamps = Vec::new();
    for path in paths.iter().map(|path| checkout.root.join(path)) {
        stamps.push(format!("{path:?}"));
        let mut entries = Vec::from_iter(path.is_file().then(|| path.clone()));
        entries.extend(disk::names_in(&path).iter().map(|name| path.join(name)));
        for entry in entries {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            let is_cache = name.starts_with('.') && entry.is_dir();
            if !is_cache && let Ok(meta) = entry.symlink_metadata() {
                stamps.push(format!("{name} {} {}", meta.mtime(), meta.mtime_nsec()));
            }
        }
    }
    digest::of(stamps)
}
