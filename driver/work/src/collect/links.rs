//! Links by which a check could pass on files that do not land.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use base::checkout::Checkout;
use repo::git::{self, Change, Entry, Oid};

use super::{Collector, junk};

const LINK: i32 = 0o120000;
/// As many as Linux follows. A longer chain leads nowhere.
const MOST_HOPS: usize = 40;
/// The system's own, which mean the same in any checkout.
const SYSTEM_PATHS: [&str; 12] = [
    "/bin",
    "/dev/null",
    "/dev/stderr",
    "/dev/stdout",
    "/etc",
    "/lib",
    "/lib64",
    "/sbin",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
    "/usr/share",
];
const LEAVES: &str = "a link that is absolute, or that leaves the repository";
const UNTRACKED: &str = "a link to a file that does not land";

enum Destination {
    /// A path from the repository's root, with no link of the tree in it.
    Inside(PathBuf),
    Outside(PathBuf),
    /// It goes through a link that is not this work's, or in a circle.
    NotOurs,
}

fn is_link(entry: &Entry) -> bool {
    entry.mode == LINK
}

impl Collector<'_> {
    /// The links among `changes`, which lead to `tree`, that may not land. Each has its reason.
    pub(super) fn stray_links(
        &self,
        changes: &[Change],
        tree: Oid,
    ) -> Result<Vec<(PathBuf, &'static str)>> {
        let mut found = Vec::new();
        for Change { path, new, .. } in changes {
            let Some(link) = new.filter(is_link) else {
                continue;
            };
            if junk::is_named_exactly(self.unit, path) {
                continue;
            }
            let is_moved = changes.iter().any(|other| other.old == Some(link));
            match self.follow(path, changes, tree)? {
                Destination::Outside(target) if target.is_absolute() && is_moved => {}
                Destination::Outside(target) if !self.is_the_systems(&target) => {
                    found.push((path.clone(), LEAVES));
                }
                Destination::Inside(target) if self.stands_in(&target, tree)? => {
                    found.push((path.clone(), UNTRACKED));
                }
                _ => {}
            }
        }
        Ok(found)
    }

    fn follow(&self, link: &Path, changes: &[Change], tree: Oid) -> Result<Destination> {
        let objects = &self.repo().objects;
        let mut at = PathBuf::new();
        let mut rest = link.to_owned();
        let mut hops = 0;
        loop {
            let mut parts = rest.components();
            match parts.next() {
                None => return Ok(Destination::Inside(at)),
                Some(Component::CurDir) => {}
                Some(Component::Normal(name)) => at.push(name),
                Some(Component::ParentDir) if at.pop() => {}
                Some(_) => return Ok(Destination::Outside(rest)),
            }
            rest = parts.as_path().to_owned();
            if let Some(entry) = objects.entry(tree, &at)?.filter(is_link) {
                hops += 1;
                if hops > MOST_HOPS || changes.iter().all(|change| change.path != at) {
                    return Ok(Destination::NotOurs);
                }
                at.pop();
                rest = git::path(&objects.blob(entry.id)?).join(rest);
            }
        }
    }

    fn is_the_systems(&self, target: &Path) -> bool {
        let ours = [&self.repo().root, &self.cx.paths.workspaces];
        SYSTEM_PATHS.iter().any(|path| target.starts_with(path))
            && target.components().all(|part| part != Component::ParentDir)
            && !ours.iter().any(|folder| target.starts_with(folder))
    }

    /// Whether a check would find a file there that the session made and that does not land. That
    /// can happen only in place: any other check starts from the tracked files alone.
    fn stands_in(&self, target: &Path, tree: Oid) -> Result<bool> {
        // Commits that are handed in from the checkout are checked elsewhere too.
        if self.session.checkout == Checkout::Pooled
            || !self.workspace.folder().join(target).exists()
        {
            return Ok(false);
        }
        for part in target.ancestors() {
            let entry = self.repo().objects.entry(tree, part)?;
            if entry.is_some_and(|entry| part == target || entry.is_submodule()) {
                return Ok(false);
            }
        }
        let is_users = self.private_paths().iter().any(|it| target.starts_with(it));
        Ok(!is_users && target.file_name().is_some())
    }
}
