//! Files and commits packed as one commit, so that one ref carries them all.

use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use base::files;
use job::hidden::{HiddenFile, HiddenFiles};
use repo::git::{self, Entry, Oid, Repo};
use repo::workspace::job_files::{self, Files};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Exists only inside `git fast-import`.
const SCRATCH_REF: &str = "refs/driver/parcel";

#[derive(Default)]
pub struct Bundle {
    parents: Vec<Oid>,
    /// Commands for `git fast-import`.
    script: Vec<u8>,
}

impl Bundle {
    /// These travel along, with their history.
    pub fn commits(&mut self, commits: impl IntoIterator<Item = Oid>) {
        for commit in commits {
            if !self.parents.contains(&commit) {
                self.parents.push(commit);
            }
        }
    }

    pub fn json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.bytes(Path::new(name), Entry::FILE, &serde_json::to_vec(value)?);
        Ok(())
    }

    /// Secrets are masked. Nothing is added if there is no such file, or if it holds a secret and
    /// is not text, which a mask would corrupt.
    pub fn file(&mut self, path: &Path, source: &Path) -> Result<()> {
        let Some(meta) = source.metadata().ok().filter(std::fs::Metadata::is_file) else {
            return Ok(());
        };
        let content =
            std::fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        let mode = match meta.permissions().mode() & 0o100 {
            0 => Entry::FILE,
            _ => Entry::PROGRAM,
        };
        let secrets = base::secrets::known();
        match str::from_utf8(&content) {
            Ok(text) => self.bytes(path, mode, secrets.mask_strong(text).as_bytes()),
            Err(_) if secrets.find_strong(&content).is_empty() => self.bytes(path, mode, &content),
            Err(_) => {}
        }
        Ok(())
    }

    /// The plain files of `top.join(folder)`, by their paths from `top`.
    pub fn folder(&mut self, under: &str, top: &Path, folder: &Path) -> Result<()> {
        files::list(top, folder)
            .try_for_each(|(path, _)| self.file(&Path::new(under).join(&path), &top.join(&path)))
    }

    pub fn stored(&mut self, under: &str, files: &Files) {
        for (path, Entry { mode, id }) in files {
            let path = quoted(&Path::new(under).join(path));
            self.script
                .extend(format!("M {mode:o} {id} {path}\n").bytes());
        }
    }

    pub fn hidden_tests(&mut self, under: &str, hidden: &HiddenFiles) {
        for (path, file) in &hidden.files {
            let mode = if file.is_program {
                Entry::PROGRAM
            } else {
                Entry::FILE
            };
            self.bytes(&Path::new(under).join(path), mode, &file.content);
        }
    }

    fn bytes(&mut self, path: &Path, mode: i32, content: &[u8]) {
        let path = quoted(path);
        let size = content.len();
        self.script
            .extend(format!("M {mode:o} inline {path}\ndata {size}\n").bytes());
        self.script.extend(content);
        self.script.push(b'\n');
    }

    /// One git for all of it. No ref is made.
    pub fn write(self, repo: &Repo, subject: &str) -> Result<Oid> {
        let mut head = format!(
            "commit {SCRATCH_REF}\nmark :1\ncommitter driver <driver@localhost> now\ndata {}\n{subject}\n",
            subject.len()
        );
        for (place, parent) in self.parents.iter().enumerate() {
            let verb = if place == 0 { "from" } else { "merge" };
            writeln!(head, "{verb} {parent}")?;
        }
        let tail = format!("\nget-mark :1\nreset {SCRATCH_REF}\n\ndone\n");
        let script = [
            head.as_bytes(),
            b"deleteall\n",
            &self.script,
            tail.as_bytes(),
        ];
        repo.git()
            .args(["fast-import", "--quiet", "--done", "--date-format=now"])
            .input(script.concat())
            .id()
    }
}

fn quoted(path: &Path) -> String {
    let escaped = path.as_os_str().as_bytes().iter().map(|byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// `None` if the bundle has no such file.
pub fn json<T: DeserializeOwned>(repo: &Repo, bundle: Oid, name: &str) -> Result<Option<T>> {
    let Some(entry) = repo.objects.entry(bundle, Path::new(name))? else {
        return Ok(None);
    };
    serde_json::from_slice(&repo.objects.blob(entry.id)?)
        .with_context(|| format!("cannot read {name} of the commit {}", git::short(bundle)))
}

/// The files of one of its folders, by their paths from there.
pub fn listing(repo: &Repo, bundle: Oid, folder: &str) -> Result<Files> {
    let Some(tree) = repo.objects.entry(bundle, Path::new(folder))? else {
        return Ok(Files::new());
    };
    let mut found = Files::new();
    for change in repo.objects.changes(None, tree.id)? {
        require_inside(&change.path)?;
        found.extend(change.new.map(|entry| (change.path, entry)));
    }
    Ok(found)
}

pub fn hidden_tests(repo: &Repo, bundle: Oid, folder: &str) -> Result<HiddenFiles> {
    let read = |(path, entry): (_, Entry)| {
        let file = HiddenFile {
            content: repo.objects.blob(entry.id)?,
            is_program: entry.mode == Entry::PROGRAM,
        };
        Ok((path, file))
    };
    let files = listing(repo, bundle, folder)?.into_iter().map(read);
    Ok(HiddenFiles::new(files.collect::<Result<_>>()?))
}

pub fn lay_out(repo: &Repo, files: &Files, top: &Path) -> Result<()> {
    (files.iter()).try_for_each(|(path, entry)| job_files::place(repo, top, path, *entry))
}

/// For a path that came from another machine.
pub fn require_inside(path: &Path) -> Result<()> {
    ensure!(
        files::stays_inside(path),
        "the path {} leaves its folder",
        path.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_elsewhere_stays_in_its_folder() {
        assert!(require_inside(Path::new("logs/a b.log")).is_ok());
        for path in ["", "/etc/x", "../x", "a/../../x", ".git/config", "a/.GIT/x"] {
            assert!(require_inside(Path::new(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn any_name_is_one_word_for_git() {
        assert_eq!(
            quoted(Path::new("a \"é\"\n\\")),
            r#""a \042\303\251\042\012\134""#
        );
    }
}
