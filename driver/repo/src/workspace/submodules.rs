//! Submodules, filled in from the user's checkout with no network.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;

use super::clone;
use super::tree::{DIFF_QUIETLY, Tree};
use crate::git::{self, Oid, Repo};

/// The submodules of a commit or tree, with the commit that each is at.
fn of(repo: &Repo, target: Oid) -> Result<Vec<(PathBuf, Oid)>> {
    match repo.objects.entry(target, Path::new(".gitmodules"))? {
        Some(_) => gitlinks(repo, target),
        None => Ok(Vec::new()),
    }
}

/// Each entry that names a commit, whether or not `.gitmodules` declares it.
fn gitlinks(repo: &Repo, target: Oid) -> Result<Vec<(PathBuf, Oid)>> {
    let gitlink =
        |file: git::Change| Some((file.path, file.new.filter(|it| it.is_submodule())?.id));
    let files = repo.objects.changes(None, target)?;
    Ok(files.into_iter().filter_map(gitlink).collect())
}

/// The user's own clone of a submodule, if they have checked it out and it has this commit.
fn users_clone(parent: &Tree, path: &Path, commit: Oid) -> Result<Option<Repo>> {
    let theirs = parent.repo.root.join(path);
    let repo = checkpoints::checkout::is_top(&theirs).then(|| Repo::discover(&theirs));
    Ok(repo
        .transpose()?
        .filter(|repo| repo.objects.has_commit(commit)))
}

fn tree_at<'a>(parent: &Tree, path: &Path, repo: &'a Repo) -> Tree<'a> {
    let name = base::digest::short([
        parent.folder.as_os_str().as_bytes(),
        path.as_os_str().as_bytes(),
    ]);
    Tree {
        repo,
        folder: parent.folder.join(path),
        index: parent.index.with_file_name(format!("index-{name}")),
    }
}

/// Fills in the submodules of `target`. One that the user has not checked out, or whose commit they
/// lack, stays empty as in a fresh clone.
pub fn check_out(parent: &Tree, target: Oid, sealed: bool) -> Result<()> {
    for (path, head) in of(parent.repo, target)? {
        let Some(repo) = users_clone(parent, &path, head)? else {
            files::empty_folder(&parent.folder.join(&path))?;
            continue;
        };
        let tree = tree_at(parent, &path, &repo);
        tree.unlock_index()?;
        files::remove(&tree.folder.join(".git"))?;
        tree.check_out(head)?;
        tree.untracked()?
            .iter()
            .try_for_each(|path| tree.prune(path, &[]))?;
        check_out(&tree, head, sealed)?;
        let plan = clone::ClonePlan {
            branch: "driver",
            head,
            sealed_at: sealed.then_some(head),
            left_out: &[],
            refs: &Default::default(),
            reachable: None,
            trunk_at: None,
        };
        clone::make(&tree, &plan)?;
    }
    Ok(())
}

/// Visits each submodule of `target` that was filled in, nested ones too, with the commit that
/// `target` has it at. Gives the folders for which `visit` is true.
fn find(
    parent: &Tree,
    target: Oid,
    visit: &dyn Fn(&Tree, Oid) -> Result<bool>,
) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for (path, commit) in of(parent.repo, target)? {
        let Some(repo) = users_clone(parent, &path, commit)? else {
            continue;
        };
        let tree = tree_at(parent, &path, &repo);
        if files::is_real_folder_in(&parent.folder, &path) && tree.index.exists() {
            let nested = find(&tree, commit, visit)?;
            found.extend(nested.iter().map(|nested| path.join(nested)));
            found.extend(visit(&tree, commit)?.then_some(path));
        }
    }
    Ok(found)
}

/// Brings commits that were made in submodules into the user's clones of them, each under a ref
/// in `folder_of_refs`. Gives the submodules in which no remote is known to have the commit.
pub fn import(parent: &Tree, given: Oid, folder_of_refs: &str) -> Result<Vec<PathBuf>> {
    find(parent, given, &|tree, known| {
        let repo = tree.repo;
        let head = clone::head(&tree.folder).unwrap_or(known);
        if head == known || !clone::import(tree, head, known)? {
            return Ok(false);
        }
        let remotes = "for-each-ref --count=1 refs/remotes --contains";
        let is_unpushed = repo.git().words(remotes).ids([head]).bytes()?.is_empty();
        if is_unpushed {
            let name = format!("{folder_of_refs}/{}", git::short(head));
            repo.set_refs([(name, Some(head))])?;
        }
        Ok(is_unpushed)
    })
}

/// The submodules whose tracked files are not those of the commit that `target` has them at.
pub fn edited(parent: &Tree, target: Oid) -> Result<Vec<PathBuf>> {
    find(parent, target, &|tree, commit| tree.differs_from(commit))
}

/// The folders that the `.gitmodules` among the files calls submodules.
pub fn declared(tree: &Tree) -> Result<Vec<PathBuf>> {
    let file = tree.folder.join(".gitmodules");
    if !file.symlink_metadata().is_ok_and(|meta| meta.is_file()) {
        return Ok(Vec::new());
    }
    let config = tree.repo.git().words("config -z --file").arg(file);
    let listing = config
        .args(["--get-regexp", r"^submodule\..*\.path$"])
        .output()?;
    let values = git::records(&listing.stdout);
    let values = values.filter_map(|record| record.splitn(2, |byte| *byte == b'\n').nth(1));
    let paths = values.map(git::path);
    Ok(paths.filter(|path| files::stays_inside(path)).collect())
}

/// Those of `declared` that the session cloned itself, and then committed or edited in. The user
/// has no clone that could keep this, so it would go with the workspace.
pub fn unpublished(parent: &Tree, declared: &[PathBuf], base: Oid) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in declared {
        let tree = tree_at(parent, path, parent.repo);
        let is_users =
            tree.index.exists() && checkpoints::checkout::is_top(&parent.repo.root.join(path));
        if is_users || !files::is_real_folder_in(&parent.folder, path) {
            continue;
        }
        if let Some(git_dir) = clone::git_dir_of(&tree.folder, &parent.folder) {
            let known = parent.repo.objects.entry(base, path)?.map(|entry| entry.id);
            if !is_published(tree, &git_dir, known)? {
                found.push(path.clone());
            }
        }
    }
    Ok(found)
}

/// `known` is the commit that the submodule was at before.
fn is_published(tree: Tree, git_dir: &Path, known: Option<Oid>) -> Result<bool> {
    let Some(head) = clone::head_in(git_dir) else {
        return Ok(false);
    };
    let scratch = tempfile::tempdir()?;
    let index = scratch.path().join("index");
    let tree = Tree { index, ..tree };
    let git = || tree.git().reading_too(&git_dir.join("objects"));
    let mut tips = clone::remote_tips(git_dir);
    tips.extend(known);
    if !tips.contains(&head) {
        let others: String = tips.iter().map(|tip| format!("^{tip}\n")).collect();
        let ask = "rev-list --max-count=1 --ignore-missing --stdin";
        let own = git()
            .words(ask)
            .input(format!("{head}\n{others}"))
            .output()?;
        if !own.success || !own.stdout.is_empty() {
            return Ok(false);
        }
    }
    Ok(git().arg("read-tree").ids([head]).succeeds()? && git().words(DIFF_QUIETLY).succeeds()?)
}

/// Removes each submodule's `.git`, which makes it count as unchanged. `git add` would otherwise
/// look into it with its own settings, and run commands that a sandboxed agent has put there.
pub fn remove_git_folders(tree: &Tree, target: Oid) -> Result<()> {
    for (path, _) in gitlinks(tree.repo, target)? {
        if files::is_real_folder_in(&tree.folder, &path) {
            files::remove(&tree.folder.join(path).join(".git"))?;
        }
    }
    Ok(())
}
