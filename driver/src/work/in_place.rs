//! Telling the user's untracked files from a unit's, when both are in the user's checkout.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use checkpoints::journal::KeptWork;

use super::prove;
use super::session::Assignment;
use crate::git::{self, Change};
use crate::workspace::{Workspace, files};

/// A `-z` listing.
const UNTRACKED_FILE: &str = "untracked";

/// What is untracked and no part of the unit's work. Empty for any other workspace.
pub fn users_files(workspace: &Workspace) -> Vec<PathBuf> {
    let listing = std::fs::read(workspace.private_file(UNTRACKED_FILE)).unwrap_or_default();
    git::records(&listing).map(git::path).collect()
}

/// Before a session. `kept` is what the unit's last one left.
pub fn note_users_files(
    workspace: &Workspace,
    assignment: &Assignment,
    kept: Option<&KeptWork>,
) -> Result<()> {
    let paths = match (assignment.occupies, kept) {
        (false, _) => workspace.tree.untracked()?,
        (true, None) => return Ok(()),
        (true, Some(kept)) => {
            let mut known = users_files(workspace);
            let mut added = added_since(kept, workspace, assignment)?;
            added.retain(|path| !known.iter().any(|known| path.starts_with(known)));
            known.extend(added);
            known
        }
    };
    let listing = paths
        .iter()
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
    files::write(
        &workspace.private_file(UNTRACKED_FILE),
        listing.collect::<Vec<u8>>(),
    )
}

fn added_since(
    kept: &KeptWork,
    workspace: &Workspace,
    assignment: &Assignment,
) -> Result<Vec<PathBuf>> {
    let (work, objects) = (prove::commits_of(kept)?, &workspace.tree.repo.objects);
    let changes = objects.changes(work.base, work.head)?;
    let units_own: HashSet<_> = changes.into_iter().map(|change| change.path).collect();
    let new = workspace.tree.new_files()?.into_iter();
    let added: Vec<Change> = new
        .filter(|path| !units_own.contains(path))
        .map(|path| Change {
            path,
            old: None,
            new: None,
        })
        .collect();
    // A protected file that the unit made is not in its kept work, and must still be undone.
    let barred = (assignment.protection).broken_by(&assignment.unit, false, &added);
    let barred: HashSet<_> = barred.into_iter().map(|(path, _)| path).collect();
    let paths = added.iter().map(|change| &change.path);
    Ok(paths
        .filter(|path| !barred.contains(path.as_path()))
        .cloned()
        .collect())
}
