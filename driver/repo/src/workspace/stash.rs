//! Work that a session had stashed when it was cut off, as between `git stash` and `git stash pop`.

use std::collections::HashSet;

use anyhow::Result;

use super::clone;
use super::tree::Tree;
use crate::git::{CommitRange, Oid};

/// `files` with the latest stash applied. Where the two conflict, `files` wins.
pub fn apply(tree: &Tree, known: Oid, files: Oid) -> Result<Oid> {
    let repo = tree.repo;
    let Some(head) = clone::stash(&tree.folder) else {
        return Ok(files);
    };
    if !clone::import(tree, head, known)? {
        return Ok(files);
    }
    let [base, _staged, ref untracked @ ..] = repo.objects.commit(head)?.parents[..] else {
        return Ok(files);
    };
    let merged = repo.merge(CommitRange { base, head }, files)?;
    let files = repo.restore(merged.tree, &merged.conflicts, files)?;
    let Some(&untracked) = untracked.first() else {
        return Ok(files);
    };
    let stashed = repo.objects.changes(None, untracked)?;
    let ignored = tree.ignored_among(stashed.iter().map(|file| &file.path))?;
    let ignored: HashSet<_> = ignored.iter().collect();
    let mut missing = Vec::new();
    for file in stashed.iter().filter(|file| !ignored.contains(&file.path)) {
        if repo.objects.entry(files, &file.path)?.is_none() {
            missing.push((file.path.as_path(), file.new));
        }
    }
    repo.edit_tree(Some(files), missing)
}
