//! The objects that workspaces borrow in a job with hidden tests: a copy of only those that the
//! user's own refs reach. In the user's store, `git cat-file --batch-all-objects` would show all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use base::{digest, files};

use super::UsersRefs;
use crate::git::{Oid, Repo};

const FOLDER: &str = "objects-v1";
const LOCK_FILE: &str = "lock";

/// `rev-list` and not `pack-objects --revs`, which cannot pass over the trees that a partial clone
/// lacks.
const LIST: &str = "rev-list --objects --no-object-names --missing=allow-promisor --stdin";
const PACK: &str = "pack-objects --quiet --window=0 --delta-base-offset --compression=1";

pub struct ReachableObjects {
    folder: PathBuf,
    /// The job's branch when this was opened. What lands later goes to each workspace's own `.git`.
    tip: Option<Oid>,
}

impl ReachableObjects {
    /// Nothing is copied until a workspace needs it.
    pub fn new(workspaces: &Path, tip: Option<Oid>) -> Self {
        let folder = workspaces.join(FOLDER);
        Self { folder, tip }
    }

    /// Whether this entry of a job's folder of workspaces is the copy.
    pub fn is_at(folder: &Path) -> bool {
        folder.ends_with(FOLDER)
    }

    pub(super) fn objects(&self) -> PathBuf {
        self.folder.join("objects")
    }

    /// Brings the copy up to date with `refs`, and gives a clone's own `objects` what else it
    /// takes to read the `wanted` commits and trees.
    pub(super) fn supply(
        &self,
        repo: &Repo,
        refs: &UsersRefs,
        wanted: impl IntoIterator<Item = Oid>,
        objects: &Path,
    ) -> Result<()> {
        let bases = Vec::from_iter(self.tip.into_iter().chain(refs.job_start));
        let mut known: BTreeSet<Oid> = refs.targets().chain(bases.clone()).collect();
        // The user may have deleted a branch since the run began.
        known.retain(|id| repo.objects.has(*id));
        self.add(repo, &known)?;
        // Git compares a bare tree with no commit's, so it would list all of its files.
        known.extend(bases.iter().flat_map(|id| repo.objects.tree(*id)));
        pack(repo, wanted, &known, objects)
    }

    fn add(&self, repo: &Repo, tips: &BTreeSet<Oid>) -> Result<()> {
        files::make_folder(&self.objects().join("pack"))?;
        let path = self.folder.join(LOCK_FILE);
        let lock = File::create(&path).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", path.display()))?;
        // The same tips reach more once a shallow clone is deepened.
        let shallow = fs::read(repo.common_dir.join("shallow")).unwrap_or_default();
        let record = self
            .folder
            .join(format!("tips-{}", digest::short([shallow])));
        let listed = fs::read_to_string(&record).unwrap_or_default();
        let mut held: BTreeSet<Oid> = listed.lines().flat_map(str::parse).collect();
        if tips.is_subset(&held) {
            return Ok(());
        }
        held.retain(|id| repo.objects.has(*id));
        pack(repo, tips.iter().copied(), &held, &self.objects())?;
        let all = held.union(tips).map(|id| format!("{id}\n"));
        files::replace(&record, String::from_iter(all))
    }
}

/// Copies what `wanted` reaches, and `known` does not, to the store `objects`.
fn pack(
    repo: &Repo,
    wanted: impl IntoIterator<Item = Oid>,
    known: &BTreeSet<Oid>,
    objects: &Path,
) -> Result<()> {
    let new = wanted.into_iter().filter(|id| !known.contains(id));
    let mut range = String::from_iter(new.map(|id| format!("{id}\n")));
    if range.is_empty() {
        return Ok(());
    }
    range.extend(known.iter().map(|id| format!("^{id}\n")));
    // A workspace does not get the user's `refs/replace`.
    let git = || repo.git().env("GIT_NO_REPLACE_OBJECTS", "1");
    let listing = git().words(LIST).input(range).bytes()?;
    if listing.is_empty() {
        return Ok(());
    }
    let packs = objects.join("pack");
    files::make_folder(&packs)?;
    // Git drafts a pack in its own store, from where it could not be moved to another disk.
    let names = git()
        .reading_too(&repo.common_dir.join("objects"))
        .env("GIT_OBJECT_DIRECTORY", objects)
        .words(PACK)
        .arg(packs.join("pack"))
        .input(listing)
        .text()?;
    if repo.promisor_remotes().next().is_some() {
        // Without this mark, git takes the objects that a partial clone lacks for lost.
        for name in names.lines() {
            files::write(&packs.join(format!("pack-{name}.promisor")), "")?;
        }
    }
    Ok(())
}
