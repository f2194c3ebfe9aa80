//! Submodules, filled in from the user's checkout with no network.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::tree::Tree;
use super::{clone, files};
use crate::git::{Oid, Repo};

/// The submodules of a commit or tree, with the commit that each is at.
pub fn of(repo: &Repo, target: Oid) -> Result<Vec<(PathBuf, Oid)>> {
    if repo
        .objects
        .entry(target, Path::new(".gitmodules"))?
        .is_none()
    {
        return Ok(Vec::new());
    }
    let files = repo.objects.changes(None, target)?.into_iter();
    Ok(files
        .filter_map(|file| Some((file.path, file.new.filter(|entry| entry.is_submodule())?.id)))
        .collect())
}

/// One that the user has not checked out, or whose commit they lack, stays empty as in a clone.
pub fn check_out(parent: &Tree, target: Oid, sealed: bool) -> Result<()> {
    for (path, head) in of(parent.repo, target)? {
        let (theirs, folder) = (parent.repo.root.join(&path), parent.folder.join(&path));
        let repo = checkpoints::checkout::is_top(&theirs)
            .then(|| Repo::discover(&theirs))
            .transpose()?;
        let Some(repo) = repo.filter(|repo| repo.objects.has_commit(head)) else {
            files::empty_folder(&folder)?;
            continue;
        };
        let name = crate::digest::short([
            parent.index.as_os_str().as_bytes(),
            path.as_os_str().as_bytes(),
        ]);
        let tree = Tree {
            repo: &repo,
            folder,
            index: parent.index.with_file_name(format!("index-{name}")),
        };
        files::remove(&tree.index.with_extension("lock"))?;
        files::remove(&tree.folder.join(".git"))?;
        tree.check_out(head)?;
        tree.untracked()?
            .iter()
            .try_for_each(|path| tree.prune(path, &[]))?;
        check_out(&tree, head, sealed)?;
        let sealed_at = sealed.then_some(head);
        clone::make(
            &tree,
            &clone::Plan {
                branch: "driver",
                head,
                sealed_at,
                left_out: &[],
                tags: "",
            },
        )?;
    }
    Ok(())
}

/// `git add` looks into each submodule with that one's own settings, which a sandboxed agent
/// could have written. Without its `.git`, a submodule counts as unchanged.
pub fn disarm(tree: &Tree, target: Oid) -> Result<()> {
    let files = tree.repo.objects.changes(None, target)?;
    let nested = files
        .iter()
        .filter(|file| file.new.is_some_and(|entry| entry.is_submodule()));
    let real = nested.filter(|file| files::is_real_folder_in(&tree.folder, &file.path));
    real.into_iter()
        .try_for_each(|file| files::remove(&tree.folder.join(&file.path).join(".git")))
}
