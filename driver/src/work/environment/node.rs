//! Each workspace gets a copy of the checkout's `node_modules`. Links to it would not do: Node
//! follows them, and from there finds the checkout's own packages.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::checkout::Checkout;
use super::redirect::Redirect;
use crate::authoring::conventions;
use crate::digest;
use crate::work::environment::disk;
use crate::workspace::{Workspace, files};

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

/// The untracked `node_modules` beside each tracked `package.json`.
pub fn installed(checkout: &Checkout) -> Vec<PathBuf> {
    (manifests(checkout).map(|manifest| manifest.with_file_name(MODULES)))
        .filter(|folder| !checkout.tracks(folder) && checkout.root.join(folder).is_dir())
        .collect()
}

fn manifests(checkout: &Checkout) -> impl Iterator<Item = &PathBuf> {
    checkout.tracked.iter().filter(|it| it.ends_with(MANIFEST))
}

/// Changes when the user installs, removes or updates a package.
pub fn packages(checkout: &Checkout, installed: &[PathBuf]) -> String {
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
fn wanted(checkout: &Checkout, top: &Path) -> String {
    let of_manifest = |manifest: &PathBuf| {
        let bytes = fs::read(top.join(manifest)).unwrap_or_default();
        let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        format!("{:?}", DEPENDENCY_KEYS.map(|key| &manifest[key])).into_bytes()
    };
    let locks = (conventions::NODE_LOCKS.iter())
        .filter(|(name, ..)| checkout.tracks(Path::new(name)))
        .map(|(name, ..)| fs::read(top.join(name)).unwrap_or_default());
    digest::of(manifests(checkout).map(of_manifest).chain(locks))
}

/// The install that the workspace needs, if it asks for other packages than the checkout does.
pub fn install_command(
    checkout: &Checkout,
    installed: &[PathBuf],
    workspace: &Workspace,
) -> Option<String> {
    if !installed.iter().any(|folder| folder == Path::new(MODULES))
        || wanted(checkout, &checkout.root) == wanted(checkout, workspace.folder())
    {
        return None;
    }
    Some(conventions::node_install(workspace.folder()).1.to_owned())
}

pub fn copy_modules(
    checkout: &Checkout,
    installed: &[PathBuf],
    workspace: &Workspace,
    redirect: &Redirect,
) -> Result<()> {
    if installed.is_empty() {
        return Ok(());
    }
    let top = workspace.folder();
    let record = workspace.private_file("node-modules-v1");
    let stamp = packages(checkout, installed) + &wanted(checkout, top);
    let is_current = fs::read(&record).unwrap_or_default() == stamp.as_bytes();
    let due: Vec<&PathBuf> = (installed.iter())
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
        let from = checkout.root.join(folder);
        let to = files::make_room(top, folder)?;
        copy_folder(&from, &to, redirect)
            .with_context(|| format!("cannot copy {} to a workspace", from.display()))?;
    }
    files::write(&record, stamp)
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
