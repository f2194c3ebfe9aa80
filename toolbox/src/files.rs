//! Reading and writing with the toolbox's errors, and keeping paths inside a folder.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use base::files::{FOR_READING, folder_of, open_regular, read_at_most, require_regular};
use rustix::fs::{Mode, OFlags};

use crate::error::{At, Result, bail, ensure, err};

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// The bytes of a regular file. A pipe or a device is refused, not waited for.
pub fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>> {
    read_at_most(open_regular(path).at(path)?, limit_bytes).at(path)
}

/// As [`read`], for a folder that a sandbox can write: no symlink is followed from `root` on, not
/// even one that appears after the path was checked.
pub fn read_below(root: &Path, path: impl AsRef<Path>, limit_bytes: u64) -> Result<Vec<u8>> {
    let path = below(root, path)?;
    let inner = path.strip_prefix(root).unwrap_or(&path);
    read_at_most(open_without_links(root, inner).at(&path)?, limit_bytes).at(&path)
}

fn open_without_links(root: &Path, inner: &Path) -> io::Result<File> {
    let mut opened = rustix::fs::open(root, FOR_READING, Mode::empty())?;
    for name in inner {
        opened = rustix::fs::openat(opened, name, FOR_READING | OFlags::NOFOLLOW, Mode::empty())?;
    }
    require_regular(opened.into())
}

/// A text file with `\n` line ends: UTF-8, or UTF-16 behind a byte order mark.
pub fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    decode(&read(path, limit_bytes)?, path)
}

pub fn read_text_below(root: &Path, path: &Path, limit_bytes: u64) -> Result<String> {
    decode(&read_below(root, path, limit_bytes)?, path)
}

fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let text =
        base::encoding::decode(bytes).map_err(|error| err!("{}: {error}", path.display()))?;
    Ok(base::text::unix_line_ends(&text))
}

/// Replaces the file in one step, making its folder if need be.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(folder_of(path)).at(path)?;
    base::atomic::write_synced(path, content.as_ref()).at(path)
}

/// Makes a folder for local state, which git will not see. One that exists is left as it is.
pub fn make_untracked_folder(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    replace(&folder.join(".gitignore"), "*\n")
}

/// Waits for the folder's lock, which is held until the result is dropped.
pub fn lock_folder(folder: &Path) -> Result<File> {
    let handle = File::open(folder).at(folder)?;
    handle.lock().at(folder)?;
    Ok(handle)
}

/// What a folder holds, by name. A missing folder is empty.
pub fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.at(folder)?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.at(folder)?;
    paths.sort();
    Ok(paths)
}

/// The last part of a path, or nothing if that is not UTF-8.
pub fn name_of(path: &Path) -> &str {
    (path.file_name().and_then(|name| name.to_str())).unwrap_or_default()
}

/// `path` below `root`, with no symlink on the way from there. It need not exist.
pub fn below(root: &Path, path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    let mut reached = root.to_owned();
    for part in path.strip_prefix(root).unwrap_or(path).components() {
        match part {
            Component::CurDir => continue,
            Component::Normal(name) => reached.push(name),
            Component::ParentDir if reached != root => drop(reached.pop()),
            _ => bail!("{} is outside {}", path.display(), root.display()),
        }
        ensure!(
            reached == root || !reached.is_symlink(),
            "{} is a symbolic link, and those are not followed here",
            reached.display()
        );
    }
    Ok(reached)
}

/// Where the paths that a caller names are looked up, and whether they may lead elsewhere.
#[derive(Clone, Debug)]
pub enum PathScope {
    /// An agent's: this folder and nothing outside it, symlinks resolved.
    Within(PathBuf),
    /// A person's: any path, a relative one starting here.
    From(PathBuf),
}

impl PathScope {
    pub(crate) fn folder(&self) -> &Path {
        let (Self::Within(folder) | Self::From(folder)) = self;
        folder
    }

    /// The real path of something that exists.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let real = self.folder().join(path).canonicalize().at(path)?;
        if let Self::Within(root) = self {
            ensure!(
                real.starts_with(root.canonicalize().at(root)?),
                "{} is outside the project; name a path inside {}",
                path.display(),
                root.display()
            );
        }
        Ok(real)
    }

    pub(crate) fn read(&self, path: &Path, limit_bytes: u64) -> Result<Vec<u8>> {
        let real = self.resolve(path)?;
        match self {
            Self::Within(root) => read_below(&root.canonicalize().at(root)?, real, limit_bytes),
            Self::From(_) => read(&real, limit_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_do_not_leave_their_root() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        fs::create_dir(&root).unwrap();
        std::os::unix::fs::symlink(folder.path(), root.join("up")).unwrap();
        assert_eq!(below(&root, "a/../b/./c").unwrap(), root.join("b/c"));
        assert_eq!(below(&root, root.join("b")).unwrap(), root.join("b"));
        for path in ["..", "a/../..", "/", "up/x", "up/../x"] {
            assert!(below(&root, path).is_err(), "{path}");
        }
        assert!(PathScope::Within(root.clone()).resolve("up").is_err());
        assert!(PathScope::From(root).resolve("up").is_ok());
    }

    #[test]
    fn a_link_that_appears_after_the_check_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        replace(&root.join("real/file"), "text").unwrap();
        std::os::unix::fs::symlink("real", root.join("folder")).unwrap();
        std::os::unix::fs::symlink("file", root.join("real/last")).unwrap();
        assert_eq!(read_below(root, "real/file", 10).unwrap(), b"text");
        for inner in ["folder/file", "real/last"] {
            assert!(open_without_links(root, inner.as_ref()).is_err(), "{inner}");
        }
    }

    #[test]
    fn a_pipe_is_refused_and_not_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        let made = std::process::Command::new("mkfifo").arg(&pipe).status();
        assert!(made.unwrap().success());
        assert!(
            read(&pipe, 10)
                .unwrap_err()
                .message
                .contains("not a regular file")
        );
    }
}
