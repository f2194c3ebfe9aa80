//! The job's own folder, where git does not track it: carried file by file into each workspace,
//! with the work to its check, and back to the checkout on landing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use git2::ObjectType;

use super::files;
use crate::exit::Refusal;
use crate::git::{Change, Entry, Oid, Repo};

const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;
/// Ledgers, locks and drafts, this job's or another's.
const NEVER_CARRIED: [&str; 3] = [".log.jsonl", ".json.lock", ".tmp"];

/// By path from the repository's root.
pub type Files = BTreeMap<PathBuf, Entry>;

pub struct Carried {
    pub folder: PathBuf,
    /// The job file and its checkpoint.
    pub held_back: Vec<PathBuf>,
}

impl Carried {
    /// The files as they are below `top`, with their content stored in the repository.
    pub fn scan(&self, repo: &Repo, top: &Path) -> Result<Files> {
        let (mut found, mut bytes, mut unstored) = (Files::new(), 0, Vec::new());
        for (path, meta) in files::list(top, &self.folder) {
            let name = path.as_os_str().as_bytes();
            if self.held_back.contains(&path)
                || name.contains(&b'\n')
                || NEVER_CARRIED
                    .iter()
                    .any(|end| name.ends_with(end.as_bytes()))
            {
                continue;
            }
            bytes += meta.len();
            if found.len() >= MOST_FILES || bytes > MOST_BYTES {
                bail!(Refusal::bad_input(
                    format!(
                        "the job's folder {} holds over {MOST_FILES} files or 256 MiB",
                        self.folder.display()
                    ),
                    "keep the job in a folder of its own, since an untracked job folder goes into every workspace",
                ));
            }
            // Someone may have removed it since it was listed.
            let Ok(id) = Oid::hash_file(ObjectType::Blob, top.join(&path)) else {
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
                .args(["hash-object", "-w", "--no-filters", "--stdin-paths"])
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

pub fn place(repo: &Repo, top: &Path, path: &Path, entry: Entry) -> Result<()> {
    let target = files::make_room(top, path)?;
    write(repo, &target, entry)
}

fn write(repo: &Repo, target: &Path, entry: Entry) -> Result<()> {
    files::replace(target, repo.objects.blob(entry.id)?)?;
    if entry.mode == Entry::PROGRAM {
        fs::set_permissions(target, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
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
    let side = |pick: fn(&Change) -> Option<Entry>| {
        repo.edit_tree(
            None,
            changes
                .iter()
                .map(|change| (change.path.as_path(), pick(change))),
        )
    };
    let before = repo.commit(
        side(|change| change.old)?,
        None,
        "The job's folder before a session",
    )?;
    repo.commit(
        side(|change| change.new)?,
        Some(before),
        "The job's folder after a session",
    )
    .map(Some)
}

pub fn unpack(repo: &Repo, packed: Option<Oid>) -> Result<Vec<Change>> {
    let Some(packed) = packed else {
        return Ok(Vec::new());
    };
    repo.objects.changes(
        repo.objects.commit(packed)?.parents.first().copied(),
        packed,
    )
}

/// Makes the changes in the user's checkout. Where the file has changed meanwhile, both versions
/// are kept: the new one with `label` in its name. Doing it twice changes nothing more.
pub fn bring_back(repo: &Repo, changes: &[Change], label: &str) -> Result<Vec<PathBuf>> {
    let id_at = |path: &Path| Oid::hash_file(ObjectType::Blob, repo.root.join(path)).ok();
    let mut clashes = Vec::new();
    for Change { path, old, new } in changes {
        let found = id_at(path);
        let is_untouched = found == old.map(|old| old.id) && !repo.root.join(path).is_dir();
        let target = match new {
            None if is_untouched => {
                files::remove(&repo.root.join(path))?;
                continue;
            }
            Some(new) if is_untouched || found == Some(new.id) => (path.clone(), *new),
            Some(new) => {
                let is_free = |other: &PathBuf| {
                    !repo.root.join(other).exists() || id_at(other) == Some(new.id)
                };
                let other = (1..)
                    .map(|count| labelled(path, label, count))
                    .find(is_free)
                    .unwrap_or_default();
                clashes.push(other.clone());
                (other, *new)
            }
            None => continue,
        };
        let whole = repo.root.join(&target.0);
        files::make_folder(whole.parent().unwrap_or(&repo.root))?;
        write(repo, &whole, target.1)?;
    }
    Ok(clashes)
}

fn labelled(path: &Path, label: &str, count: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(if count == 1 {
        format!(".{label}")
    } else {
        format!(".{label}-{count}")
    });
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

pub fn encode(files: &Files) -> Vec<u8> {
    let record = |(path, entry): (&PathBuf, &Entry)| {
        [
            format!("{:06o} {} ", entry.mode, entry.id).as_bytes(),
            path.as_os_str().as_bytes(),
            b"\0",
        ]
        .concat()
    };
    files.iter().flat_map(record).collect()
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
