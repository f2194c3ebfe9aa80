//! Changes to several files that are made together or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base::exit::Refusal;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The files as they will be, in the order in which they were first named.
#[derive(Default)]
pub struct Changes(Vec<FileChange>);

/// `None` is a file that does not exist.
struct FileChange {
    path: PathBuf,
    before: Option<String>,
    after: Option<String>,
}

impl Changes {
    /// The file's text as it will be, to read or to change.
    pub fn text(&mut self, path: &Path) -> Result<&mut Option<String>> {
        let known = self.0.iter().position(|change| change.path == path);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            let before = read(path)?;
            self.0.push(FileChange {
                path: path.to_owned(),
                after: before.clone(),
                before,
            });
        }
        Ok(&mut self.0[index].after)
    }

    fn real(&self) -> impl Iterator<Item = &FileChange> {
        self.0.iter().filter(|change| change.before != change.after)
    }

    /// Each file that changes, with a verb for how.
    pub fn list(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.real().map(|it| match (&it.before, &it.after) {
            (None, _) => ("create", &*it.path),
            (_, None) => ("remove", &*it.path),
            _ => ("update", &*it.path),
        })
    }

    /// The folders that committing will make.
    pub fn new_folders(&self) -> impl Iterator<Item = &Path> {
        let folders = self.real().flat_map(|it| it.path.ancestors().skip(1));
        folders.filter(|folder| !folder.exists())
    }

    /// Writes the files in order, and puts them back if one fails.
    pub fn commit(&self) -> Result<()> {
        let new_folders: Vec<PathBuf> = self.new_folders().map(Path::to_owned).collect();
        for (done, change) in self.real().enumerate() {
            let Err(error) = change.make() else { continue };
            let mut outcome = "nothing was changed".to_owned();
            for change in self.real().take(done) {
                if let Err(error) = put(&change.path, change.before.as_deref()) {
                    outcome = format!("{} could not be put back ({error})", change.path.display());
                }
            }
            remove_empty_folders(new_folders);
            return Err(error.context(outcome));
        }
        Ok(())
    }
}

impl FileChange {
    fn make(&self) -> Result<()> {
        let name = self.path.display();
        ensure!(
            read(&self.path)? == self.before,
            "{name} was edited just now; try again"
        );
        put(&self.path, self.after.as_deref()).with_context(|| format!("cannot write {name}"))
    }
}

pub fn remove_empty_folders(mut folders: Vec<PathBuf>) {
    folders.sort();
    for folder in folders.iter().rev() {
        // This fails for a folder that holds something, which is what we want.
        let _ = fs::remove_dir(folder);
    }
}

pub fn read(path: &Path) -> Result<Option<String>> {
    let refuse = |problem: &str, fix: &str| {
        Err(Refusal::bad_input(format!("{}: {problem}", path.display()), fix).into())
    };
    let mut bytes = Vec::new();
    let read = fs::metadata(path).and_then(|metadata| {
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)?
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
    });
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => refuse(
            &error.to_string(),
            "make it a readable file, or move it away",
        ),
        Ok(size) if size as u64 > MAX_FILE_BYTES => refuse(
            "it is larger than 1 MiB",
            "make it smaller, or edit it by hand",
        ),
        Ok(_) => String::from_utf8(bytes)
            .map(Some)
            .or_else(|_| refuse("it is not UTF-8", "save it as UTF-8")),
    }
}

/// Replaces a file in one step, keeping its mode and owner.
fn put(path: &Path, text: Option<&str>) -> io::Result<()> {
    let Some(text) = text else {
        return fs::remove_file(path);
    };
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    base::atomic::write_synced(path, text.as_bytes())
}

/// `relative` with its links followed, again relative to `root`. A link must not lead out of the
/// project: a cloned repository could aim one at any file of the user's.
pub fn resolve(root: &Path, relative: &str) -> Result<String> {
    let path = root.join(relative);
    let present = path
        .ancestors()
        .find(|part| part.symlink_metadata().is_ok());
    let present = present.unwrap_or(root);
    let resolve = || {
        let mut real = present.canonicalize().ok()?;
        real.extend(path.strip_prefix(present).ok()?);
        let inside = real.strip_prefix(root).ok()?;
        let is_plain = inside.iter().all(|part| part != ".." && part != ".git");
        is_plain.then(|| inside.to_str().map(String::from))?
    };
    resolve().ok_or_else(|| {
        let reason = format!("{} leads out of the project, or nowhere", present.display());
        let fix = "replace the link with what it points to, or leave that host out with --host";
        Refusal::bad_input(reason, fix).into()
    })
}
