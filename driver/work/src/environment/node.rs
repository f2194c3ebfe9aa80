//! The checkout's `node_modules`: whether they suit a workspace, and how they are copied where there
//! is no view. Links would not do: Node follows them, and then finds the checkout's own packages.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{digest, files};
use guard::language::node::{NODE_LOCKS, node_install};
use job::Paths;
use serde_json::Value;

use super::checkout::UsersFiles;
use super::redirect::Redirect;
use crate::environment::disk;

pub const MODULES: &str = "node_modules";
const MANIFEST: &str = "package.json";
/// Tools keep there what they made of the checkout's sources.
pub const CACHES: [&str; 4] = [".cache", ".vite", ".vitest", ".tmp"];
const DEPENDENCY_KEYS: [&str; 6] = [
    "dependencies",
    "devDependencies",
    "optionalDependencies",
    "overrides",
    "resolutions",
    "workspaces",
];

/// What the user has installed at the repository's root, or else in the `workdir`.
pub struct Modules {
    project_folder: PathBuf,
    /// What the checkout asked for when these packages were first seen.
    installed_for: String,
}

impl Modules {
    pub fn find(
        checkout: &UsersFiles,
        workdir: PathBuf,
        shared: &[PathBuf],
        digest: &str,
    ) -> Result<Option<Self>> {
        let mut folders = [PathBuf::new(), workdir].into_iter();
        let Some(project_folder) = folders.find(|it| shared.contains(&it.join(MODULES))) else {
            return Ok(None);
        };
        Ok(Some(Self {
            project_folder,
            installed_for: installed_for(checkout, digest)?,
        }))
    }

    /// The install that the workspace needs, and its folder, if it asks for other packages than these.
    pub fn install_command(&self, checkout: &UsersFiles, top: &Path) -> Option<(String, PathBuf)> {
        let (_, command) = node_install(&top.join(&self.project_folder));
        (self.installed_for != wanted(checkout, top))
            .then(|| (command.into(), self.project_folder.clone()))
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

/// A digest of the packages that the tree at `top` asks for.
pub fn wanted(checkout: &UsersFiles, top: &Path) -> String {
    let of_manifest = |manifest: &PathBuf| {
        let bytes = fs::read(top.join(manifest)).unwrap_or_default();
        let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        format!("{:?}", DEPENDENCY_KEYS.map(|key| &manifest[key])).into_bytes()
    };
    let locks = (checkout.tracked.iter())
        .filter(|path| NODE_LOCKS.iter().any(|(name, ..)| path.ends_with(name)))
        .map(|path| fs::read(top.join(path)).unwrap_or_default());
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
