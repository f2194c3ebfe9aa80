//! Ignored files that an install left in the checkout's packages, such as `_version.py`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use repo::git::{Oid, Repo};
use repo::workspace::Workspace;

use super::Python;
use crate::environment::checkout::UsersFiles;

const COMPILED: [&str; 2] = ["so", "dylib"];
const COMPILED_FROM: [&str; 12] = [
    "c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "rs", "f", "f90", "cu",
];

/// The generated files below `sources`, by their paths from the checkout's root. One that is older
/// than its source is left out.
pub fn find(repo: &Repo, checkout: &UsersFiles, sources: Vec<&PathBuf>) -> Result<Vec<PathBuf>> {
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let git = repo.git().words("--literal-pathspecs ls-files -z --others");
    let git = git.words("--ignored --exclude-standard --directory --");
    let ignored = git.args(sources.iter().map(|source| Path::new(".").join(source)));
    let is_in_package = |path: &Path| {
        let mut folders = path.ancestors().skip(1);
        folders.any(|folder| checkout.tracked.contains(&folder.join("__init__.py")))
    };
    let mut found = Vec::new();
    for path in ignored.paths()? {
        let is_module = has_ending(&path, &["py", "so", "egg-info"]);
        let is_cache = |path: &Path| {
            let mut names = path.iter().map(|name| name.to_string_lossy());
            names.any(|it| it == "__pycache__" || it == "node_modules" || it.starts_with('.'))
                || has_ending(path, &["pyc"])
        };
        if (is_module || is_in_package(&path)) && !is_cache(&path) {
            let inside = files::list(&checkout.root, &path).map(|(file, _)| file);
            found.extend(inside.filter(|file| !is_cache(file)));
            if checkout.root.join(&path).is_file() {
                found.push(path);
            }
        }
    }
    let changed_at = |path: &Path| checkout.root.join(path).metadata()?.modified();
    found.retain(|path| {
        let mut tracked = checkout.tracked.iter();
        !tracked.any(|it| may_be_made_from(path, it) && changed_at(it).ok() > changed_at(path).ok())
    });
    Ok(found)
}

/// Copies those that the workspace lacks. One whose source the work has changed is left out, since
/// a check would pass by the old code in it.
pub fn copy_generated<'a>(
    pythons: impl Iterator<Item = &'a Python>,
    checkout: &UsersFiles,
    workspace: &Workspace,
    tree: Oid,
) -> Result<()> {
    let top = workspace.folder();
    let repo = workspace.tree.repo;
    let missing = (pythons.flat_map(|python| &python.generated))
        .filter(|path| top.join(path).symlink_metadata().is_err() && repo.root.join(path).exists());
    let mut wanted = workspace.tree.ignored_among(missing)?;
    if wanted.is_empty() {
        return Ok(());
    }
    let changes = repo.objects.changes(checkout.head, tree)?;
    wanted.retain(|path| !changes.iter().any(|it| may_be_made_from(path, &it.path)));
    // A package that the work deleted must not come back through its generated files.
    wanted.retain(|path| {
        let is_gone = |it: &Path| {
            let init = it.join("__init__.py");
            !top.join(it).exists() && changes.iter().any(|change| change.path == init)
        };
        !path.ancestors().any(is_gone)
    });
    workspace.note_borrowed(wanted.iter().cloned())?;
    let copy = |path: &PathBuf| files::copy(&repo.root.join(path), &files::make_room(top, path)?);
    wanted.iter().try_for_each(copy)
}

/// As `fast.so` is from any C file, `api_pb2.py` from `api.proto`, and `de/a.mo` from `de/a.po`.
fn may_be_made_from(generated: &Path, source: &Path) -> bool {
    if has_ending(generated, &COMPILED) && has_ending(source, &COMPILED_FROM) {
        return true;
    }
    let name = generated.file_name().unwrap_or_default().to_string_lossy();
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    let shares_name = (name.strip_prefix(&*stem)).is_some_and(|rest| rest.starts_with(['.', '_']));
    shares_name && (generated.parent() == source.parent() || has_ending(source, &["proto"]))
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    (path.extension()).is_some_and(|found| endings.iter().any(|ending| found == *ending))
}
