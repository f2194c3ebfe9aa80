//! File operations that are safe where an agent may have left links, pipes or read-only folders.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

pub use crate::atomic::folder_of;

/// Without `NONBLOCK`, opening a named pipe waits for a writer.
pub const FOR_READING: OFlags = (OFlags::RDONLY.union(OFlags::NONBLOCK)).union(OFlags::CLOEXEC);

/// Changes when a file is written to, replaced, made or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStamp(Option<(u64, u64, i64, i64)>);

impl FileStamp {
    /// Takes what `metadata` or `symlink_metadata` has found.
    pub fn of(found: io::Result<fs::Metadata>) -> Self {
        Self((found.ok()).map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec())))
    }
}

/// Opens a regular file for reading. Anything else is [`ErrorKind::InvalidInput`].
pub fn open_regular(path: &Path) -> io::Result<File> {
    require_regular(rustix::fs::open(path, FOR_READING, Mode::empty())?.into())
}

pub fn require_regular(file: File) -> io::Result<File> {
    let refusal = match file.metadata()?.file_type() {
        kind if kind.is_file() => return Ok(file),
        kind if kind.is_dir() => "is a folder",
        _ => "is not a regular file",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, refusal))
}

/// All of `input`, or [`ErrorKind::FileTooLarge`].
pub fn read_at_most(input: impl Read, limit_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(limit_bytes + 1).read_to_end(&mut bytes)? as u64 > limit_bytes {
        let refusal = format!("is larger than the limit of {limit_bytes} bytes");
        return Err(io::Error::new(ErrorKind::FileTooLarge, refusal));
    }
    Ok(bytes)
}

/// Removes whatever is at `path`, read-only folders included. Links are not followed.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

fn make_writable(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(&folder)?.flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    Ok(())
}

/// Whether `path` is relative and has no `..` or `.git` in it. The disk is not consulted.
pub fn stays_inside(path: &Path) -> bool {
    let is_plain =
        |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    path.file_name().is_some() && path.components().all(is_plain)
}

pub fn is_real_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|meta| meta.is_dir())
}

/// Whether `relative` is a folder below `top` with no link on the way.
pub fn is_real_folder_in(top: &Path, relative: &Path) -> bool {
    relative
        .ancestors()
        .all(|part| part.as_os_str().is_empty() || is_real_folder(&top.join(part)))
}

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make the folder {}", path.display()))
}

pub fn empty_folder(path: &Path) -> Result<()> {
    remove(path)?;
    make_folder(path)
}

/// Frees `relative` for a new file. Links on the way are replaced, so that a write stays in `top`.
pub fn make_room(top: &Path, relative: &Path) -> Result<PathBuf> {
    let mut at = top.to_owned();
    for part in relative.parent().into_iter().flatten() {
        at.push(part);
        if !is_real_folder(&at) {
            empty_folder(&at)?;
        }
    }
    let path = top.join(relative);
    remove(&path)?;
    Ok(path)
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

/// Readers see the old content or the new, whenever we are killed.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    crate::atomic::write(path, content.as_ref())
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to)
        .map(drop)
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// The paths as git takes them with `-z`.
pub fn listing(paths: &[PathBuf]) -> Vec<u8> {
    let records = paths
        .iter()
        .map(|path| [path.as_os_str().as_bytes(), b"\0"]);
    records.flatten().flatten().copied().collect()
}

/// The plain files below `top.join(folder)`, relative to `top`. Links are left out.
pub fn list(top: &Path, folder: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let mut pending = Vec::from_iter(is_real_folder_in(top, folder).then(|| folder.to_owned()));
    std::iter::from_fn(move || {
        while let Some(path) = pending.pop() {
            match fs::symlink_metadata(top.join(&path)) {
                Ok(meta) if meta.is_file() => return Some((path, meta)),
                Ok(meta) if meta.is_dir() => {
                    let entries = fs::read_dir(top.join(&path)).into_iter().flatten();
                    let children = entries.flatten().map(|entry| path.join(entry.file_name()));
                    pending.extend(children.filter(|child| !child.ends_with(".git")));
                }
                _ => {}
            }
        }
        None
    })
}
