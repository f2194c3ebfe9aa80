//! Replacing a file so that a reader, or a crash, sees the old text or the new and nothing else.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::folder_of;
use crate::problem::Error;

/// New content that is on disk beside its target, and is removed again if it is dropped.
pub(super) struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    /// Takes the mode and owner of `target` or, if that is new, of `like`.
    pub fn new(target: &Path, bytes: &[u8], like: &Path) -> Result<Self, Error> {
        let stage = || -> io::Result<NamedTempFile> {
            let model = fs::metadata(target).or_else(|_| fs::metadata(like))?;
            let temporary = temporary_beside(target)?;
            let mut file = temporary.as_file();
            // Only root may give a file away, and some file systems have no modes.
            let _ = fchown(file, Some(model.uid()), Some(model.gid()));
            let _ = file.set_permissions(model.permissions());
            file.write_all(bytes)?;
            file.sync_all()?;
            Ok(temporary)
        };
        Ok(Self {
            file: stage().map_err(Error::writing(target))?,
            target: target.to_owned(),
        })
    }

    pub fn replace(self) -> Result<(), Error> {
        let renamed = self
            .file
            .persist(&self.target)
            .map_err(|failure| failure.error);
        renamed.map_err(Error::writing(&self.target))?;
        // The new text is in place by now, and not every file system can sync a folder.
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// `NAME.PID.RANDOM.tmp`, as bantamkit names its own.
pub(super) fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    let mut prefix = target.file_name().unwrap_or_default().to_owned();
    prefix.push(format!(".{}.", std::process::id()));
    tempfile::Builder::new()
        .prefix(&prefix)
        .rand_bytes(8)
        .suffix(".tmp")
        .tempfile_in(folder_of(target))
}

/// The process that made `name`, if it is a temporary file for `target`.
pub(super) fn writer_of(target: &OsStr, name: &OsStr) -> Option<i32> {
    let rest = name
        .as_encoded_bytes()
        .strip_prefix(target.as_encoded_bytes())?;
    let middle = std::str::from_utf8(rest)
        .ok()?
        .strip_prefix('.')?
        .strip_suffix(".tmp")?;
    let (pid, random) = middle.split_once('.')?;
    pid.parse().ok().filter(|_| random.len() == 8)
}
