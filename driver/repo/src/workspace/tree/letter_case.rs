//! File systems that ignore letter case, as a Mac's does. There git misses a rename that changes
//! only the case, and stores one file under both of two names that differ only so.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base::files;

use super::Tree;
use crate::git::{self, Entry};

type Tracked = BTreeMap<PathBuf, Entry>;

impl Tree<'_> {
    /// Whether the folder's file system does. `core.ignoreCase` describes the user's checkout, which
    /// may be on another, as under WSL.
    pub fn ignores_case(&self) -> bool {
        let probe = |folder: &Path| {
            let name = folder.file_name()?;
            let spellings = [name.to_ascii_lowercase(), name.to_ascii_uppercase()];
            let other = spellings.into_iter().find(|it| it != name)?;
            let exists = folder.exists();
            exists.then(|| folder.with_file_name(other).exists())
        };
        self.folder.ancestors().find_map(probe) == Some(true)
    }

    /// Has git take no notice of tracked names that share one file. The workspace's own git gets a
    /// copy of this index, so its commits leave them alone too.
    pub fn freeze_collisions(&self) -> Result<()> {
        self.freeze(&collisions(&self.tracked_if_case_is_ignored()?))
    }

    /// Whether a tracked file or folder is spelled in another case on disk.
    pub fn has_respelled_paths(&self) -> Result<bool> {
        let tracked = self.tracked_if_case_is_ignored()?;
        Ok(!self.respelled(&tracked)?.is_empty())
    }

    /// Makes the index ready for `git add`. Gives the paths whose edits cannot be stored, and why.
    pub(super) fn follow_case(&self) -> Result<Vec<(PathBuf, String)>> {
        let tracked = self.tracked_if_case_is_ignored()?;
        let respelled = self.respelled(&tracked)?;
        if !respelled.is_empty() {
            let removed = respelled.iter().map(|(old, _)| (*old, Entry::NONE));
            let added = respelled.iter().map(|(old, new)| (new, tracked[*old]));
            self.git().update_index(removed.chain(added))?;
        }
        let collisions = collisions(&tracked);
        self.freeze(&collisions)?;
        let mut edited = Vec::new();
        for names in collisions {
            let stored = self.git().words("hash-object --").arg(names[0]).id().ok();
            let is_as_tracked = |name: &&PathBuf| {
                let entry = tracked[*name];
                entry.is_link() || entry.is_submodule() || Some(entry.id) == stored
            };
            if !names.iter().any(is_as_tracked) {
                let other = names[1].display();
                let why = format!("it is one file with {other} on a disk that ignores case");
                edited.push((names[0].clone(), why));
            }
        }
        Ok(edited)
    }

    fn tracked_if_case_is_ignored(&self) -> Result<Tracked> {
        if !self.ignores_case() {
            return Ok(Tracked::new());
        }
        let listing = self.git().words("ls-files -z --stage").bytes()?;
        git::records(&listing)
            .map(|record| staged_entry(record).context("git listed an unreadable index entry"))
            .collect()
    }

    fn freeze(&self, collisions: &[Vec<&PathBuf>]) -> Result<()> {
        let names = Vec::from_iter(collisions.iter().flatten().copied().cloned());
        if names.is_empty() {
            return Ok(());
        }
        let freeze = "update-index -z --assume-unchanged --stdin";
        self.git().words(freeze).input(files::listing(&names)).run()
    }

    /// Each tracked path that is spelled otherwise on disk, and that spelling. The user's checkout
    /// may have been so for years, so it is left to git.
    fn respelled<'t>(&self, tracked: &'t Tracked) -> Result<Vec<(&'t PathBuf, PathBuf)>> {
        if tracked.is_empty() || self.is_users_checkout() {
            return Ok(Vec::new());
        }
        let exact = self.git().set("core.ignoreCase", "false");
        let unknown = exact.words("ls-files -z --others --exclude-standard");
        Ok(pair_spellings(tracked, unknown.paths()?))
    }
}

/// Reads `MODE ID STAGE\tPATH`.
fn staged_entry(record: &[u8]) -> Option<(PathBuf, Entry)> {
    let tab = record.iter().position(|byte| *byte == b'\t')?;
    let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
    let mode = i32::from_str_radix(fields.next()?, 8).ok()?;
    let id = fields.next()?.parse().ok()?;
    Some((git::path(&record[tab + 1..]), Entry { mode, id }))
}

fn folded(path: &Path) -> String {
    path.to_string_lossy().to_lowercase()
}

fn by_folded_name(tracked: &Tracked) -> HashMap<String, Vec<&PathBuf>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for path in tracked.keys() {
        groups.entry(folded(path)).or_default().push(path);
    }
    groups
}

fn collisions(tracked: &Tracked) -> Vec<Vec<&PathBuf>> {
    let groups = by_folded_name(tracked).into_values();
    let mut collisions = Vec::from_iter(groups.filter(|names| names.len() > 1));
    collisions.sort();
    collisions
}

fn pair_spellings(tracked: &Tracked, on_disk: Vec<PathBuf>) -> Vec<(&PathBuf, PathBuf)> {
    let groups = by_folded_name(tracked);
    let holds_tracked_files = |folder: &Path| {
        let next = tracked.range(folder.to_owned()..).next();
        next.is_some_and(|(path, _)| path.starts_with(folder))
    };
    let pair = |new: PathBuf| {
        let &[old] = &groups.get(&folded(&new))?[..] else {
            return None;
        };
        // `Docs/a` and `docs/b` share one folder on disk, and nobody has renamed either.
        let mut parts = new.ancestors().zip(old.ancestors());
        let is_renamed =
            parts.any(|(new, old)| new.file_name() != old.file_name() && !holds_tracked_files(new));
        is_renamed.then_some((old, new))
    };
    on_disk.into_iter().filter_map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_spelling_is_a_rename_unless_the_repository_has_both() {
        let names = "button.js lib/a lib/b Docs/a docs/b NOTES notes".split(' ');
        let tracked = Tracked::from_iter(names.map(|name| (name.into(), Entry::NONE)));
        let on_disk = "Button.js Lib/a Lib/b Lib/new Docs/b Notes".split(' ');
        let pairs = pair_spellings(&tracked, on_disk.map(PathBuf::from).collect());
        let shown = pairs
            .iter()
            .map(|(old, new)| format!("{}>{}", old.display(), new.display()));
        assert_eq!(
            Vec::from_iter(shown),
            ["button.js>Button.js", "lib/a>Lib/a", "lib/b>Lib/b"]
        );
        assert_eq!(
            collisions(&tracked),
            [[Path::new("NOTES"), Path::new("notes")]]
        );
    }
}
