//! Bringing what units wrote in the job's folder into the user's checkout.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base::files;

use super::{Files, decode, encode, write};
use crate::git::{Change, Entry, Oid, Repo};

/// In the checkout's git folder. Entries are only ever appended, since several jobs may run.
const WRITTEN_FILE: &str = "driver-notes-v1";

/// The files that units have written into the checkout, as they wrote them.
pub fn written(repo: &Repo) -> Files {
    let mut files = decode(&fs::read(repo.git_dir.join(WRITTEN_FILE)).unwrap_or_default());
    files.retain(|_, entry| *entry != Entry::NONE);
    files
}

pub fn note_written(repo: &Repo, path: &Path, entry: Entry) -> Result<()> {
    let record = repo.git_dir.join(WRITTEN_FILE);
    let line = encode(&Files::from([(path.to_owned(), entry)]));
    let file = fs::File::options().create(true).append(true).open(&record);
    file.and_then(|mut file| file.write_all(&line))
        .with_context(|| format!("cannot write {}", record.display()))
}

/// Makes the changes in the user's checkout, and loses nothing of the user's: only a file that is
/// as a unit wrote it is replaced or deleted, and any other can only grow at its end. Otherwise
/// both versions are kept, the new one with `label` in its name; those paths are returned.
/// Doing it twice changes nothing more.
pub fn bring_back(repo: &Repo, changes: &[Change], label: &str) -> Result<Vec<PathBuf>> {
    let written = written(repo);
    let is_ours = |path: &Path, id| written.get(path).is_some_and(|entry| entry.id == id);
    apply(repo, changes, label, is_ours)
}

/// As [`bring_back`], for a folder in which units may change every file.
pub fn bring_back_shared(repo: &Repo, changes: &[Change], label: &str) -> Result<Vec<PathBuf>> {
    apply(repo, changes, label, |_, _| true)
}

fn apply(
    repo: &Repo,
    changes: &[Change],
    label: &str,
    is_ours: impl Fn(&Path, Oid) -> bool,
) -> Result<Vec<PathBuf>> {
    let mut clashes = Vec::new();
    for Change { path, old, new } in changes {
        let whole = repo.root.join(path);
        let found = id_of(&whole);
        let untouched = found.filter(|id| old.is_some_and(|old| old.id == *id));
        let is_replaceable = untouched.is_some_and(|id| is_ours(path, id));
        let Some(new) = *new else {
            if is_replaceable {
                files::remove(&whole)?;
                note_written(repo, path, Entry::NONE)?;
            }
            continue;
        };
        if found == Some(new.id) && !is_replaceable {
            continue;
        }
        let blob = |id| repo.objects.blob(id);
        if let Some(id) = untouched
            && !is_replaceable
            && blob(new.id)?.starts_with(&blob(id)?)
        {
            write(repo, &whole, new)?;
            continue;
        }
        let mut target = path.clone();
        if !is_replaceable && let Some(obstacle) = obstacle(&repo.root, path) {
            target = place_beside(repo, path, obstacle, label, new.id);
            clashes.push(target.clone());
        }
        // Record the note before writing it, or a kill would leave a note that passes for the
        // user's file.
        note_written(repo, &target, new)?;
        let whole = repo.root.join(target);
        files::make_folder(whole.parent().unwrap_or(&repo.root))?;
        write(repo, &whole, new)?;
    }
    Ok(clashes)
}

/// Whether the checkout has this very file.
pub fn holds(repo: &Repo, path: &Path, entry: Entry) -> bool {
    id_of(&repo.root.join(path)) == Some(entry.id)
}

/// `None` for all but a plain file that can be read.
fn id_of(file: &Path) -> Option<Oid> {
    file.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    crate::git::hash_file(file)
}

/// What is at `path` already, or stands where one of its folders would be.
fn obstacle<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().find(|part| {
        let whole = top.join(part);
        whole.symlink_metadata().is_ok() && (*part == path || !whole.is_dir())
    })
}

fn place_beside(repo: &Repo, path: &Path, taken: &Path, label: &str, id: Oid) -> PathBuf {
    let mut places = (1..).map(|count| {
        let mut place = labelled(taken, label, count);
        place.extend(path.iter().skip(taken.iter().count()));
        place
    });
    let is_free = |place: &PathBuf| {
        obstacle(&repo.root, place).is_none() || id_of(&repo.root.join(place)) == Some(id)
    };
    places.find(is_free).unwrap_or_default()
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
