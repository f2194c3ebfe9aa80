//! Replacing a file so that a reader, or a crash, sees the old content or the new and nothing else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Survives a kill, but not a power cut. An old file's mode and owner are kept.
pub fn write(target: &Path, content: &[u8]) -> io::Result<()> {
    Draft::new(target, content, Mode::Like(target))?.replace()
}

/// Survives a power cut too.
pub fn write_synced(target: &Path, content: &[u8]) -> io::Result<()> {
    let draft = Draft::new(target, content, Mode::Like(target))?;
    draft.synced()?.replace()
}

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// The mode and owner of the file at this path, or the defaults if it is absent.
    Like(&'a Path),
    /// These permission bits, less the umask.
    Bits(u32),
}

/// New content in a file beside its target. Dropping it removes that file.
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
    is_synced: bool,
}

impl Draft {
    pub fn new(target: &Path, content: &[u8], mode: Mode) -> io::Result<Self> {
        let (bits, model) = match mode {
            Mode::Bits(bits) => (bits, None),
            Mode::Like(path) => match fs::metadata(path) {
                Ok(model) if model.is_file() => (0o600, Some(model)),
                _ => (0o666, None),
            },
        };
        let mut file = temporary_beside(target, bits)?;
        if let Some(model) = model {
            // Only root may give a file away, and some file systems have no modes.
            let _ = fchown(file.as_file(), Some(model.uid()), Some(model.gid()));
            let _ = file.as_file().set_permissions(model.permissions());
        }
        file.write_all(content)?;
        Ok(Self {
            file,
            target: target.to_owned(),
            is_synced: false,
        })
    }

    /// Overwrites the draft in place, so that a draft made early reserves space on a disk that
    /// fills up.
    pub fn rewritten(self, content: &[u8]) -> io::Result<Self> {
        self.file.as_file().write_all_at(content, 0)?;
        self.file.as_file().set_len(content.len() as u64)?;
        Ok(self)
    }

    pub fn synced(mut self) -> io::Result<Self> {
        self.file.as_file().sync_all()?;
        self.is_synced = true;
        Ok(self)
    }

    pub fn replace(self) -> io::Result<()> {
        self.file.persist(&self.target)?;
        if self.is_synced {
            // The new content is in place by now, and not every file system can sync a folder.
            let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

/// An empty `NAME.PID.RANDOM.tmp`, so that writers never share one.
pub fn temporary_beside(target: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    // A file name has at most 255 bytes.
    let name = &name[..name.floor_char_boundary(220)];
    tempfile::Builder::new()
        .prefix(&format!("{name}.{}.", std::process::id()))
        .rand_bytes(8)
        .suffix(".tmp")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder_of(target))
}

/// The parent of `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// The process that made `path`, if that is a [`temporary_beside`] `target`.
pub fn writer_of(path: &Path, target: &Path) -> Option<i32> {
    let name = path.file_name()?.to_string_lossy();
    let rest = name.strip_prefix(&*target.file_name()?.to_string_lossy())?;
    match rest.split('.').collect::<Vec<_>>()[..] {
        ["", pid, random, "tmp"] if random.len() == 8 => pid.parse().ok(),
        _ => None,
    }
}
