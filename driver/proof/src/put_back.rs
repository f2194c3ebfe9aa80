//! Whether an agent has brought back the work that a revert takes out.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use checkpoints::decision::Decision;
use repo::git::{Merged, Oid, Repo};

/// The files that the reverted work had changed.
pub(crate) fn paths(repo: &Repo, decision: &Decision) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for work in &decision.taken_out {
        let changes = repo.objects.changes(work.base, work.head)?;
        paths.extend(changes.into_iter().map(|change| change.path));
    }
    Ok(paths)
}

/// Without indentation, and without lines of mere punctuation, which any code has.
fn lines(repo: &Repo, commit: Oid, path: &Path) -> HashSet<String> {
    let entry = repo.objects.entry(commit, path).ok().flatten();
    let content = entry.and_then(|entry| repo.objects.small_blob(entry.id));
    let content = content.unwrap_or_default();
    let text = String::from_utf8_lossy(&content);
    let telling = text.lines().filter(|it| it.contains(char::is_alphanumeric));
    telling.map(|line| line.trim().to_owned()).collect()
}

/// Names a reverted unit of which `commit` has most lines again, in any file. `gits` is git's part of
/// the decision on `onto`.
pub(crate) fn most_of(
    repo: &Repo,
    decision: &Decision,
    onto: Oid,
    gits: &Merged,
    commit: Oid,
) -> Result<Option<String>> {
    let reverted = paths(repo, decision)?;
    let changes = repo.objects.changes(gits.tree, commit)?;
    let mut written = HashSet::new();
    for path in changes.iter().map(|it| &it.path).chain(&gits.conflicts) {
        // Between its markers, git's part still has the reverted lines.
        let before = if gits.conflicts.contains(path) && reverted.contains(path) {
            HashSet::new()
        } else {
            lines(repo, gits.tree, path)
        };
        written.extend(&lines(repo, commit, path) - &before);
    }
    for work in &decision.taken_out {
        let mut removed = HashSet::new();
        for change in repo.objects.changes(work.base, work.head)? {
            let [before, after, now] =
                [work.base, work.head, onto].map(|it| lines(repo, it, &change.path));
            removed.extend(&(&after - &before) & &now);
        }
        let (back, all) = (removed.intersection(&written).count(), removed.len());
        if back * 2 > all {
            return Ok(Some(format!(
                "it puts back {back} of the {all} lines that {} had added",
                work.unit
            )));
        }
    }
    Ok(None)
}
