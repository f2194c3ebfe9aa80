//! The job's untracked files, such as briefs and notes. They are copied into each workspace, go
//! with the work to its check, and come back to the checkout when it lands.

mod back;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use back::{bring_back, bring_back_shared, holds, note_written, written};
use base::atomic::{Draft, Mode};
use base::exit::Refusal;
use base::files;

use crate::git::{Change, Entry, Oid, Repo};

const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;
/// Ledgers, locks and drafts, this job's or another's.
const NEVER_COPIED: [&str; 3] = [".log.jsonl", ".json.lock", ".tmp"];

/// By path from the repository's root.
pub type Files = BTreeMap<PathBuf, Entry>;

pub struct UntrackedFolder {
    pub folder: PathBuf,
    /// The job file, its checkpoint, and the folders of hidden tests.
    pub held_back: Vec<PathBuf>,
    /// Gives the files and folders that are the job's, if the checkout's folder may hold others.
    pub jobs_own: Option<Box<dyn Fn() -> BTreeSet<PathBuf> + Send + Sync>>,
}

impl UntrackedFolder {
    /// A workspace holds only what it was given and what its session wrote. The user's checkout
    /// may hold anything, so only the job's own files and its units' notes are taken from there.
    fn list(&self, repo: &Repo, top: &Path) -> Vec<(PathBuf, fs::Metadata)> {
        let list = |folder: &Path| files::list(top, folder).take(2 * MOST_FILES).collect();
        let jobs_own = match &self.jobs_own {
            Some(jobs_own) if top == repo.root => jobs_own(),
            _ => return list(&self.folder),
        };
        let mut found = BTreeMap::new();
        for path in jobs_own.into_iter().chain(written(repo).into_keys()) {
            let folder = path.parent().unwrap_or(&path);
            if !folder.starts_with(&self.folder) || !files::is_real_folder_in(top, folder) {
                continue;
            }
            match top.join(&path).symlink_metadata() {
                Ok(meta) if meta.is_file() => found.extend([(path, meta)]),
                _ => found.extend(list(&path)),
            }
        }
        found.into_iter().collect()
    }

    /// The files as they are below `top`, with their content stored in the repository.
    pub fn scan(&self, repo: &Repo, top: &Path) -> Result<Files> {
        let mut found = Files::new();
        let mut bytes = 0;
        let mut unstored = Vec::new();
        for (path, meta) in self.list(repo, top) {
            let name = path.as_os_str().as_bytes();
            let is_bookkeeping = NEVER_COPIED.iter().any(|it| name.ends_with(it.as_bytes()));
            let is_held_back = self.held_back.iter().any(|it| path.starts_with(it));
            if is_bookkeeping || is_held_back || name.contains(&b'\n') {
                continue;
            }
            bytes += meta.len();
            if found.len() >= MOST_FILES || bytes > MOST_BYTES {
                let folder = self.folder.display();
                bail!(Refusal::bad_input(
                    format!("the job's folder {folder} holds over {MOST_FILES} files or 256 MiB"),
                    "keep large data elsewhere, since the files that the job names there, and its notes, go into every workspace",
                ));
            }
            // Someone may have removed it since it was listed.
            let Some(id) = crate::git::hash_file(&top.join(&path)) else {
                continue;
            };
            if !repo.objects.has(id) {
                unstored.push(path.clone());
            }
            let mode = if meta.permissions().mode() & 0o100 == 0 {
                Entry::FILE
            } else {
                Entry::PROGRAM
            };
            found.insert(path, Entry { mode, id });
        }
        if !unstored.is_empty() {
            let list: Vec<u8> = unstored
                .iter()
                .flat_map(|path| [top.join(path).as_os_str().as_bytes(), b"\n"].concat())
                .collect();
            let ids = repo
                .git()
                .words("hash-object -w --no-filters --stdin-paths")
                .input(list)
                .text()?;
            for (path, id) in unstored.into_iter().zip(ids.lines()) {
                let id = crate::git::oid(id.as_bytes())?;
                found.entry(path).and_modify(|entry| entry.id = id);
            }
        }
        Ok(found)
    }
}

/// Writes one file below `top`, whatever is in its way.
pub fn place(repo: &Repo, top: &Path, path: &Path, entry: Entry) -> Result<()> {
    write(repo, &files::make_room(top, path)?, entry)
}

fn write(repo: &Repo, target: &Path, entry: Entry) -> Result<()> {
    let mode = if entry.mode == Entry::PROGRAM {
        0o777
    } else {
        0o666
    };
    let content = repo.objects.blob(entry.id)?;
    Draft::new(target, &content, Mode::Bits(mode))
        .and_then(Draft::replace)
        .with_context(|| format!("cannot write {}", target.display()))
}

pub fn difference(before: &Files, after: &Files) -> Vec<Change> {
    let paths: BTreeSet<&PathBuf> = before.keys().chain(after.keys()).collect();
    let changes = paths.into_iter().map(|path| Change {
        path: path.clone(),
        old: before.get(path).copied(),
        new: after.get(path).copied(),
    });
    changes.filter(|change| change.old != change.new).collect()
}

/// `files` with each changed path set to the side that `side` picks.
pub fn overlay(mut files: Files, changes: &[Change], side: fn(&Change) -> Option<Entry>) -> Files {
    for change in changes {
        match side(change) {
            Some(entry) => files.insert(change.path.clone(), entry),
            None => files.remove(&change.path),
        };
    }
    files
}

/// Stores changes as a commit and its parent, so that they outlive the workspace.
pub fn pack(repo: &Repo, changes: &[Change]) -> Result<Option<Oid>> {
    if changes.is_empty() {
        return Ok(None);
    }
    let old = repo.edit_tree(None, changes.iter().map(|it| (&*it.path, it.old)))?;
    let new = repo.edit_tree(None, changes.iter().map(|it| (&*it.path, it.new)))?;
    let before = repo.commit(old, None, "The job's folder before a session")?;
    let after = repo.commit(new, [before], "The job's folder after a session")?;
    Ok(Some(after))
}

pub fn unpack(repo: &Repo, packed: Option<Oid>) -> Result<Vec<Change>> {
    let Some(packed) = packed else {
        return Ok(Vec::new());
    };
    repo.objects.changes_in(packed)
}

/// As a `-z` listing of modes, ids and paths.
pub fn encode(files: &Files) -> Vec<u8> {
    let mut listing = Vec::new();
    for (path, Entry { mode, id }) in files {
        listing.extend(format!("{mode:06o} {id} ").bytes());
        listing.extend(path.as_os_str().as_bytes());
        listing.push(0);
    }
    listing
}

pub fn decode(listing: &[u8]) -> Files {
    let entry = |record: &[u8]| {
        let mut fields = record.splitn(3, |byte| *byte == b' ');
        let mode = i32::from_str_radix(str::from_utf8(fields.next()?).ok()?, 8).ok()?;
        let id = crate::git::oid(fields.next()?).ok()?;
        Some((crate::git::path(fields.next()?), Entry { mode, id }))
    };
    crate::git::records(listing).filter_map(entry).collect()
}
