//! Small file operations for building an environment.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

pub fn write_program(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn link(target: &Path, place: &Path) -> Result<()> {
    symlink(target, place).with_context(|| format!("cannot make the link {}", place.display()))
}

/// The names in a folder, sorted. Empty if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<PathBuf> = entries.map(|entry| entry.file_name().into()).collect();
    names.sort();
    names
}

/// Whether there is nothing at `path`, or an empty folder.
pub fn is_vacant(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(meta) => meta.is_dir() && fs::read_dir(path).is_ok_and(|mut it| it.next().is_none()),
        Err(_) => true,
    }
}
