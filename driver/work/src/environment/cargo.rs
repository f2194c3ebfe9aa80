//! Cargo tells what is stale by the times of files. In a build folder that several trees share,
//! it takes one tree's build for another's, so each workspace gets folders of its own.

use std::path::{Path, PathBuf};

use repo::workspace::Workspace;

use super::Variables;
use super::redirect::Redirect;

/// Each key of `[build]`, with the variables that win over it, strongest first.
const FOLDERS: [(&str, &[&str]); 2] = [
    (
        "target-dir",
        &["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"],
    ),
    ("build-dir", &["CARGO_BUILD_BUILD_DIR"]),
];

/// The variables that replace the user's shared folders, to which `redirect` then leads too.
pub fn build_folders(
    variables: &Variables,
    workspace: &Workspace,
    redirect: &mut Redirect,
) -> Variables {
    let mut own = Variables::new();
    for (key, names) in FOLDERS {
        let set = names.iter().find_map(|name| variables.get(*name));
        let shared = (set.map(PathBuf::from))
            .or_else(|| configured(key, variables, workspace.folder(), redirect.workspace))
            .filter(|folder| folder.is_absolute() && !folder.starts_with(workspace.folder()));
        let Some(shared) = shared else { continue };
        let folder = match redirect.checkout.locate(&shared) {
            Some(inside) => redirect.workspace.join(inside.relative),
            None => workspace.builds().join(key),
        };
        own.extend(names.iter().map(|it| ((*it).into(), folder.clone().into())));
        redirect.add_move(&shared, folder);
    }
    own
}

/// The folder that cargo's settings files name for a build in `workspace`, which is seen at `seen`.
fn configured(key: &str, variables: &Variables, workspace: &Path, seen: &Path) -> Option<PathBuf> {
    let usual_home = || Some(Path::new(variables.get("HOME")?).join(".cargo"));
    let home = (variables.get("CARGO_HOME").map(PathBuf::from)).or_else(usual_home);
    let read = |folder: &Path, name: &str| {
        let text = std::fs::read_to_string(folder.join(name)).ok()?;
        let settings: toml_edit::DocumentMut = text.parse().ok()?;
        let value = settings.get("build")?.get(key)?.as_str()?;
        Some(folder.parent()?.join(value))
    };
    let folders = [workspace].into_iter().chain(seen.ancestors().skip(1));
    (folders.map(|folder| folder.join(".cargo")))
        .chain(home)
        .find_map(|folder| read(&folder, "config").or_else(|| read(&folder, "config.toml")))
}
