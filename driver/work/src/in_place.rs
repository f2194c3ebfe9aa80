//! Telling the user's untracked files from a unit's, when both are in the user's checkout.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use checkpoints::journal::KeptWork;
use repo::git::{self, Change};
use repo::workspace::Workspace;

use super::spec::SessionSpec;
use super::{WorkContext, prove};

/// A `-z` listing in the job's state folder: without it, the user's files would pass for the unit's,
/// so it must outlast a cleaning of the workspaces. Earlier versions kept it among those.
const UNTRACKED_FILE: &str = "untracked";

/// What is untracked and no part of the unit's work.
pub fn users_files(cx: &WorkContext, workspace: &Workspace) -> Vec<PathBuf> {
    let listing = std::fs::read(cx.paths.state.join(UNTRACKED_FILE))
        .or_else(|_| std::fs::read(workspace.private_file(UNTRACKED_FILE)))
        .unwrap_or_default();
    git::records(&listing).map(git::path).collect()
}

/// Before a session.
pub fn note_users_files(cx: &WorkContext, workspace: &Workspace, spec: &SessionSpec) -> Result<()> {
    let start = &spec.start;
    let kept = start.kept.as_ref();
    let mut paths = match (start.occupies, kept) {
        (false, _) => workspace.tree.untracked()?,
        (true, None) => return Ok(()),
        (true, Some(kept)) => {
            let mut known = users_files(cx, workspace);
            let mut added = added_since(kept, workspace, spec)?;
            added.retain(|path| !known.iter().any(|known| path.starts_with(known)));
            known.extend(added);
            known
        }
    };
    // What was left out of the unit's work is the unit's still, and may land once it is mended.
    let known = users_files(cx, workspace);
    for left_out in kept.iter().flat_map(|kept| &kept.left_out) {
        let left_out = Path::new(&left_out.path);
        paths.retain(|path| {
            known.contains(path) || !(path.starts_with(left_out) || left_out.starts_with(path))
        });
    }
    files::replace(&cx.paths.state.join(UNTRACKED_FILE), files::listing(&paths))
}

fn added_since(kept: &KeptWork, workspace: &Workspace, spec: &SessionSpec) -> Result<Vec<PathBuf>> {
    let work = prove::commits_of(kept);
    let objects = &workspace.tree.repo.objects;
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
    let barred = spec
        .protection
        .iter()
        .flat_map(|it| it.broken_by(&spec.unit, false, &added));
    let barred: HashSet<_> = barred.map(|(path, _)| path).collect();
    let paths = added.iter().map(|change| &change.path);
    Ok(paths
        .filter(|path| !barred.contains(path.as_path()))
        .cloned()
        .collect())
}
