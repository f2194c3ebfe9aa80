//! Each workspace gets a copy of the checkout's `node_modules`. Links to it would not do: Node
//! follows them, and from there finds the checkout's own packages.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use base::{digest, files};
use guard::language::node::{NODE_LOCKS, node_install};
use job::Paths;
use repo::workspace::Workspace;
use serde_json::Value;

use super::checkout::UsersFiles;
use super::redirect::Redirect;
use crate::environment::disk;

const MODULES: &str = "node_modules";
const MANIFEST: &str = "package.json";
/// Tools keep there what they made of the checkout's sources.
const CACHES: [&str; 3] = [".cache", ".vite", ".vitest"];
const DEPENDENCY_KEYS: [&str; 6] = [
    "dependencies",
    "devDependencies",
    "optionalDependencies",
    "overrides",
    "resolutions",
    "workspaces",
];

/// What the user has installed.
#[derive(Default)]
pub struct Modules {
    /// The untracked `node_modules` at the root and beside each tracked `package.json`.
    folders: Vec<PathBuf>,
    /// Changes when the user installs, removes or updates a package.
    pub packages: String,
    /// What the checkout asked for when these packages were first seen.
    installed_for: String,
}

impl Modules {
    pub fn find(checkout: &UsersFiles) -> Result<Self> {
        let beside = manifests(checkout).map(|manifest| manifest.with_file_name(MODULES));
        let mut folders: Vec<PathBuf> = beside.chain([MODULES.into()]).collect();
        folders.sort();
        folders.dedup();
        folders.retain(|folder| !checkout.tracks(folder) && checkout.root.join(folder).is_dir());
        if folders.is_empty() {
            return Ok(Self::default());
        }
        let packages = packages(checkout, &folders);
        Ok(Self {
            installed_for: installed_for(checkout, &packages)?,
            folders,
            packages,
        })
    }

    /// The install that the workspace needs, if it asks for other packages than these.
    pub fn install_command(&self, checkout: &UsersFiles, workspace: &Workspace) -> Option<String> {
        let top = workspace.folder();
        let is_at_root = self.folders.contains(&MODULES.into());
        (is_at_root && self.installed_for != wanted(checkout, top))
            .then(|| node_install(top).1.to_owned())
    }

    pub fn copy_to(&self, workspace: &Workspace, redirect: &Redirect) -> Result<()> {
        if self.folders.is_empty() {
            return Ok(());
        }
        let top = workspace.folder();
        let record = workspace.private_file("node-modules-v1");
        let stamp = format!("{} {}", self.packages, wanted(redirect.checkout, top));
        let is_current = fs::read(&record).unwrap_or_default() == stamp.as_bytes();
        let due: Vec<&PathBuf> = (self.folders.iter())
            .filter(|folder| files::is_real_folder_in(top, folder.parent().unwrap_or(folder)))
            .filter(|folder| !is_current || top.join(folder).symlink_metadata().is_err())
            .collect();
        if due.is_empty() {
            return Ok(());
        }
        files::remove(&record)?;
        // What `setup` did to the last copy goes with it.
        workspace.begin_setup()?;
        for folder in due {
            workspace.note_borrowed([folder.clone()])?;
            let from = redirect.checkout.root.join(folder);
            let to = files::make_room(top, folder)?;
            copy_folder(&from, &to, redirect)
                .with_context(|| format!("cannot copy {} to a workspace", from.display()))?;
        }
        files::write(&record, stamp)
    }
}

/// What the checkout asked for when `packages` were first seen. That is stored, since work that
/// lands changes the checkout's manifests but not its packages.
fn installed_for(checkout: &UsersFiles, packages: &str) -> Result<String> {
    let folder = Paths::home()?.join("node-modules-v1");
    let root = checkout.root.as_os_str().as_encoded_bytes();
    let record = folder.join(digest::short([root]));
    let recorded = fs::read_to_string(&record).unwrap_or_default();
    if let Some(wanted) = recorded.strip_prefix(packages) {
        return Ok(wanted.to_owned());
    }
    let wanted = wanted(checkout, &checkout.root);
    files::make_folder(&folder)?;
    files::replace(&record, format!("{packages}{wanted}"))?;
    Ok(wanted)
}

fn manifests(checkout: &UsersFiles) -> impl Iterator<Item = &PathBuf> {
    checkout.tracked.iter().filter(|it| it.ends_with(MANIFEST))
}

fn packages(checkout: &UsersFiles, installed: &[PathBuf]) -> String {
    let mut stamps = Vec::new();
    for folder in installed.iter().map(|folder| checkout.root.join(folder)) {
        for name in disk::names_in(&folder) {
            let is_cache = name.to_string_lossy().starts_with('.') && folder.join(&name).is_dir();
            if !is_cache && let Ok(meta) = folder.join(&name).symlink_metadata() {
                stamps.push(format!("{name:?} {} {}", meta.mtime(), meta.mtime_nsec()));
            }
        }
    }
    digest::of(stamps)
}

/// A digest of the packages that the tree at `top` asks for.
fn wanted(checkout: &UsersFiles, top: &Path) -> String {
    let of_manifest = |manifest: &PathBuf| {
        let bytes = fs::read(top.join(manifest)).unwrap_or_default();
        let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        format!("{:?}", DEPENDENCY_KEYS.map(|key| &manifest[key])).into_bytes()
    };
    let locks = (NODE_LOCKS.iter())
        .filter(|(name, ..)| checkout.tracks(Path::new(name)))
        .map(|(name, ..)| fs::read(top.join(name)).unwrap_or_default());
    digest::of(manifests(checkout).map(of_manifest).chain(locks))
}

/// Links that lead into the checkout lead into the workspace, and other links where they did.
pub fn copy_folder(from: &Path, to: &Path, redirect: &Redirect) -> Result<()> {
    let source = from.canonicalize()?;
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        files::make_folder(&to.join(&folder))?;
        for entry in fs::read_dir(source.join(&folder))? {
            let entry = entry?;
            let relative = folder.join(entry.file_name());
            let place = to.join(&relative);
            let kind = entry.file_type()?;
            if kind.is_symlink() {
                let target = match entry.path().canonicalize() {
                    Err(_) => fs::read_link(entry.path())?,
                    Ok(real) => match (real.strip_prefix(&source), redirect.checkout.locate(&real))
                    {
                        (Ok(inside), _) => to.join(inside),
                        (_, Some(inside)) if inside.relative.iter().any(|it| it == MODULES) => {
                            redirect.workspace.join(inside.relative)
                        }
                        _ => redirect.path(&real).unwrap_or(real),
                    },
                };
                disk::link(&target, &place)?;
            } else if kind.is_dir() && !CACHES.iter().any(|cache| relative == Path::new(cache)) {
                pending.push(relative);
            } else if folder.ends_with(".bin")
                && let Ok(script) = fs::read_to_string(entry.path())
            {
                // pnpm's launchers set NODE_PATH to the checkout.
                let script = script.replace(&*source.to_string_lossy(), &to.to_string_lossy());
                disk::write_program(&place, script)?;
            } else if kind.is_file() {
                files::copy(&entry.path(), &place)?;
            }
        }
    }
    Ok(())
}
