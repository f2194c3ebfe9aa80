//! Secrets in what is about to be committed or pushed.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::secrets::Secrets;
use repo::git::{Change, Entry, Oid, Repo};

pub const WHY: &str = "it holds a secret, a private key or a token";
pub const ADVICE: &str = "Read such a value from the environment, have a test make its own key when \
    it runs, and write EXAMPLE in a sample token.";
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Finds the strong secrets that no file of the commit `base` holds already.
pub struct Leaks<'a> {
    repo: &'a Repo,
    secrets: &'a Secrets,
    base: Oid,
    is_tracked: HashMap<Vec<u8>, bool>,
    /// Whether a change adds a secret, by the ids of the file's old and new content.
    verdicts: HashMap<(Option<Oid>, Oid), bool>,
}

impl<'a> Leaks<'a> {
    pub fn new(repo: &'a Repo, secrets: &'a Secrets, base: Oid) -> Self {
        Self {
            repo,
            secrets,
            base,
            is_tracked: HashMap::new(),
            verdicts: HashMap::new(),
        }
    }

    /// For files that are no unit's work: what the checkout's commit holds is not new.
    pub fn since_head(repo: &'a Repo, secrets: &'a Secrets) -> Result<Self> {
        let base = match repo.resolve("HEAD")? {
            Some(head) => head,
            None => repo.edit_tree(None, [])?,
        };
        Ok(Self::new(repo, secrets, base))
    }

    fn is_new(&mut self, secret: &[u8]) -> Result<bool> {
        if !self.is_tracked.contains_key(secret) {
            // Through stdin, since anyone on the machine can read a command's arguments.
            let grep = "grep --quiet --text --fixed-strings -f -";
            let git = self.repo.git().words(grep).ids([self.base]).arg("--");
            let is_found = git.input(secret).succeeds()?;
            self.is_tracked.insert(secret.to_vec(), is_found);
        }
        Ok(!self.is_tracked[secret])
    }

    pub fn places(&mut self, bytes: &[u8]) -> Result<Vec<Range<usize>>> {
        let mut places = Vec::new();
        for place in self.secrets.find_strong(bytes) {
            if self.is_new(&bytes[place.clone()])? {
                places.push(place);
            }
        }
        Ok(places)
    }

    pub fn is_in(&mut self, bytes: &[u8]) -> Result<bool> {
        self.is_added(bytes, &[])
    }

    fn is_added(&mut self, new: &[u8], old: &[u8]) -> Result<bool> {
        let olds = self.secrets.find_strong(old);
        for place in self.secrets.find_strong(new) {
            let secret = &new[place];
            if olds.iter().all(|it| old[it.clone()] != *secret) && self.is_new(secret)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the file has a secret in its name or its content.
    pub fn is_in_file(&mut self, path: &Path, entry: Entry) -> Result<bool> {
        self.is_in_change(&Change {
            path: path.to_owned(),
            old: None,
            new: Some(entry),
        })
    }

    pub fn is_in_change(&mut self, Change { path, old, new }: &Change) -> Result<bool> {
        let Some(new) = new else {
            return Ok(false);
        };
        if old.is_none() && self.is_in_name(path)? {
            return Ok(true);
        }
        let key = (old.map(|old| old.id), new.id);
        if !self.verdicts.contains_key(&key) {
            let old = old.map(|old| self.content(old)).transpose()?;
            let verdict = self.is_added(&self.content(*new)?, &old.unwrap_or_default())?;
            self.verdicts.insert(key, verdict);
        }
        Ok(self.verdicts[&key])
    }

    fn is_in_name(&mut self, path: &Path) -> Result<bool> {
        let mut tracked = Path::new("");
        for folder in path.ancestors().skip(1) {
            if self.repo.objects.entry(self.base, folder)?.is_some() {
                tracked = folder;
                break;
            }
        }
        self.is_added(path.as_os_str().as_bytes(), tracked.as_os_str().as_bytes())
    }

    /// For an LFS pointer, the file behind it, since a push sends that too.
    fn content(&self, entry: Entry) -> Result<Vec<u8>> {
        if entry.is_submodule() || !self.repo.objects.has(entry.id) {
            return Ok(Vec::new());
        }
        let blob = self.repo.objects.blob(entry.id)?;
        let large = self.lfs_file(&blob).and_then(|it| std::fs::read(it).ok());
        Ok(large.unwrap_or(blob))
    }

    fn lfs_file(&self, blob: &[u8]) -> Option<PathBuf> {
        let pointer = str::from_utf8(blob.strip_prefix(LFS_POINTER)?).ok()?;
        let id = pointer.split_once("oid sha256:")?.1.get(..64)?;
        let objects = self.repo.lfs_storage().join("objects");
        let is_id = id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| objects.join(&id[..2]).join(&id[2..4]).join(id))
    }

    /// The paths of those `changes` that add a secret.
    pub fn among(&mut self, changes: &[Change]) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for change in changes {
            if self.is_in_change(change)? {
                paths.push(change.path.clone());
            }
        }
        Ok(paths)
    }

    /// The first of `commits` with a secret in its message, its author, or a file that it changes.
    pub fn first_commit(&mut self, commits: &[Oid]) -> Result<Option<Oid>> {
        for &commit in commits {
            let changes = self.repo.objects.changes_in(commit)?;
            let show = self.repo.git().words("cat-file commit").ids([commit]);
            if self.is_in(&show.bytes()?)? || !self.among(&changes)?.is_empty() {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }
}
