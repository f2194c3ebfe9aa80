//! A skill's files in memory, where they are checked and hashed before any is written.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use base::text::{clip, list};
use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::error::{At, Result, bail, ensure, err};
use crate::files;

pub const LIMIT_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 5000;
const MAX_DEPTH: usize = 32;
pub const MANIFEST: &str = "SKILL.md";

pub const ORIGIN_FILE: &str = ".driver-origin.json";
/// What tools leave in a folder, and where a skill came from. None of it is the skill's content.
const NOT_CONTENT: [&str; 6] = [
    ".git",
    ".DS_Store",
    "__MACOSX",
    "__pycache__",
    ".clawhub",
    ORIGIN_FILE,
];

#[derive(Debug, Default)]
pub struct SkillBundle {
    files: BTreeMap<String, File>,
    bytes: u64,
}

#[derive(Debug)]
pub struct File {
    pub content: Vec<u8>,
    pub executable: bool,
}

impl SkillBundle {
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let mut bundle = Self::default();
        bundle.add_folder(folder, "")?;
        Ok(bundle)
    }

    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        for path in files::sorted_entries(folder)? {
            let name = files::name_of(&path);
            let shown = path.display();
            if NOT_CONTENT.contains(&name) {
                continue;
            }
            let facts = path.symlink_metadata().at(&path)?;
            ensure!(
                !facts.is_symlink(),
                "{shown} is a symbolic link; a skill holds only files and folders"
            );
            ensure!(
                !name.is_empty(),
                "the name of {shown} is not UTF-8; rename it"
            );
            if facts.is_dir() {
                self.add_folder(&path, &format!("{prefix}{name}/"))?;
            } else {
                let executable = facts.permissions().mode() & 0o100 != 0;
                let content = files::read(&path, LIMIT_BYTES)?;
                self.add(format!("{prefix}{name}"), content, executable)?;
            }
        }
        Ok(())
    }

    pub fn from_zip(bytes: &[u8]) -> Result<Self> {
        Self::from_members(bytes, |name| Some(name))
    }

    /// One folder of an archive that GitHub made, which has the repository in a folder of its own.
    pub fn from_repository_zip(bytes: &[u8], folder: &str) -> Result<Self> {
        let folder = Vec::from_iter(folder.split('/').filter(|part| !matches!(*part, "" | ".")));
        Self::from_members(bytes, |name| {
            let inside = name.split_once('/')?.1;
            (folder.iter()).try_fold(inside, |rest, part| {
                rest.strip_prefix(part)?.strip_prefix('/')
            })
        })
    }

    /// `place` gives a member's path in the skill, if it is a part of it.
    fn from_members(bytes: &[u8], place: impl Fn(&str) -> Option<&str>) -> Result<Self> {
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let mut bundle = Self::default();
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(damaged)?;
            // Windows tools write backslashes.
            let name = member.name().map_err(damaged)?.replace('\\', "/");
            let Some(name) = place(&name) else {
                continue;
            };
            let parts = Vec::from_iter(name.split('/').filter(|part| !matches!(*part, "" | ".")));
            let is_absolute = name.starts_with('/') || name.get(1..2) == Some(":");
            ensure!(
                !is_absolute && !parts.contains(&"..") && !member.is_symlink(),
                "the archive's member {:?} is a link or leads outside its folder; do not use this source",
                clip(name, 200)
            );
            let is_ignored =
                |part: &&str| NOT_CONTENT.iter().any(|it| it.eq_ignore_ascii_case(part));
            if name.ends_with('/') || parts.is_empty() || parts.iter().any(is_ignored) {
                continue;
            }
            let executable = member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            // The size that it declares may be a lie.
            let mut content = Vec::new();
            member
                .take(LIMIT_BYTES - bundle.bytes + 1)
                .read_to_end(&mut content)
                .map_err(damaged)?;
            bundle.add(parts.join("/"), content, executable)?;
        }
        Ok(bundle)
    }

    pub fn add(&mut self, path: String, content: Vec<u8>, executable: bool) -> Result<()> {
        self.bytes += content.len() as u64;
        ensure!(
            self.bytes <= LIMIT_BYTES
                && self.files.len() < MAX_FILES
                && path.split('/').count() <= MAX_DEPTH,
            BudgetExceeded,
            "a skill may unpack to {} MiB in {MAX_FILES} files, {MAX_DEPTH} folders deep, and this one goes past that",
            LIMIT_BYTES >> 20
        );
        self.files.insert(
            path,
            File {
                content,
                executable,
            },
        );
        Ok(())
    }

    /// The skill alone: its `SKILL.md` may be one folder down, as archives often have it.
    pub fn into_skill(mut self) -> Result<Self> {
        if self.get(MANIFEST).is_some() {
            return Ok(self);
        }
        let is_skill = |folder: &&str| !folder.contains('/');
        let folders = self
            .paths()
            .filter_map(|path| path.strip_suffix(MANIFEST)?.strip_suffix('/'));
        let folder = match Vec::from_iter(folders.filter(is_skill))[..] {
            [] => bail!("there is no {MANIFEST} at the top or one folder down"),
            [folder] => format!("{folder}/"),
            ref several => bail!("there are several skills; name one of {}", list(several)),
        };
        let inside =
            |(path, file): (String, File)| Some((path.strip_prefix(&folder)?.to_owned(), file));
        self.files = self.files.into_iter().filter_map(inside).collect();
        Ok(self)
    }

    pub fn get(&self, path: &str) -> Option<&File> {
        self.files.get(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// Over each file in order: its path, NUL, its length in decimal, NUL, its bytes.
    pub fn sha256(&self) -> String {
        let mut hash = Sha256::new();
        for (path, file) in &self.files {
            hash.update(format!("{path}\0{}\0", file.content.len()));
            hash.update(&file.content);
        }
        format!("{:x}", hash.finalize())
    }

    /// Writes the files into a folder that has none of them.
    pub fn write(&self, folder: &Path) -> Result<()> {
        for (path, file) in &self.files {
            let path = folder.join(path);
            let write = || {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                let mode = if file.executable { 0o777 } else { 0o666 };
                let mut options = fs::File::options();
                options.write(true).create_new(true).mode(mode);
                options.open(&path)?.write_all(&file.content)
            };
            write().at(&path)?;
        }
        Ok(())
    }
}

fn damaged(error: impl std::fmt::Display) -> crate::Error {
    err!("the archive is damaged or not a ZIP file: {error}")
}
