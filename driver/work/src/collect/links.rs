//! Links by which a check could pass on files that do not land.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use repo::git::{self, Change, Oid};

use super::{Collector, junk};

/// As many as Linux follows. A longer chain leads nowhere.
const MOST_HOPS: usize = 40;
/// A link may lead to these, since they are the same from any checkout.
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

impl Collector<'_> {
    /// The new links among `changes` that may not land, each with the reason. `tree` has the
    /// changes.
    pub(super) fn bad_links(
        &self,
        changes: &[Change],
        tree: Oid,
        check_sees_unlanded: impl Fn(&Path) -> Result<bool>,
    ) -> Result<Vec<(PathBuf, &'static str)>> {
        let mut found = Vec::new();
        for Change { path, new, .. } in changes {
            let Some(link) = new.filter(|entry| entry.is_link()) else {
                continue;
            };
            if junk::is_named_exactly(self.unit, path) {
                continue;
            }
            let is_moved = changes.iter().any(|other| other.old == Some(link));
            match self.follow(path, changes, tree)? {
                Destination::Outside(target) if target.is_absolute() && is_moved => {}
                Destination::Outside(target) if !self.is_system_path(&target) => {
                    found.push((path.clone(), LEAVES));
                }
                Destination::Inside(target) if check_sees_unlanded(&target)? => {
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
            if let Some(entry) = objects.entry(tree, &at)?.filter(|entry| entry.is_link()) {
                hops += 1;
                if hops > MOST_HOPS || changes.iter().all(|change| change.path != at) {
                    return Ok(Destination::NotOurs);
                }
                at.pop();
                rest = git::path(&objects.blob(entry.id)?).join(rest);
            }
        }
    }

    fn is_system_path(&self, target: &Path) -> bool {
        let ours = [&self.repo().root, &self.cx.paths.workspaces];
        SYSTEM_PATHS.iter().any(|path| target.starts_with(path))
            && target.components().all(|part| part != Component::ParentDir)
            && !ours.iter().any(|folder| target.starts_with(folder))
    }
}
