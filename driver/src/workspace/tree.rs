//! A folder of files under an index that only the driver uses.
//!
//! These commands run against the user's repository, never against the `.git` in the folder. So
//! nothing that an agent does to that one (settings, hooks, stashes, `skip-worktree`) has a say.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::files;
use crate::git::{self, Git, Oid, Repo};

pub struct Tree<'a> {
    pub repo: &'a Repo,
    pub folder: PathBuf,
    pub index: PathBuf,
}

impl Tree<'_> {
    fn git(&self) -> Git<'_> {
        let git = self
            .repo
            .git()
            .in_folder(&self.folder)
            .with_index(&self.index);
        git.env("GIT_DIR", &self.repo.git_dir)
            .env("GIT_WORK_TREE", &self.folder)
    }

    /// Makes the tracked files those of `target`, a commit or a tree.
    pub fn check_out(&self, target: Oid) -> Result<()> {
        files::make_folder(&self.folder)?;
        self.git()
            .args(["read-tree", "--reset", "-u"])
            .ids([target])
            .bytes()
            .map(drop)
    }

    /// Goes from `known`, which the folder holds exactly, to `target`, and looks at no other file.
    /// False if that will not do, as when the rules for other files change.
    pub fn step(&self, known: Oid, target: Oid) -> Result<bool> {
        let changes = self.repo.objects.changes(known, target)?;
        let reaches_further = |change: &git::Change| {
            let name = change.path.file_name().unwrap_or_default();
            let mut sides = change.old.iter().chain(&change.new);
            name.as_bytes().starts_with(b".git") || sides.any(|entry| entry.is_submodule())
        };
        if changes.iter().any(reaches_further) || !files::is_real_folder(&self.folder) {
            return Ok(false);
        }
        let step = self.git().args(["read-tree", "-m", "-u"]);
        Ok(changes.is_empty() || step.ids([known, target]).output()?.success)
    }

    /// Makes the index that of `target`, and leaves the files alone.
    pub fn track(&self, target: Oid) -> Result<()> {
        self.git()
            .args(["read-tree", "--reset"])
            .ids([target])
            .bytes()
            .map(drop)
    }

    /// Whether the files that `target` tracks have been changed, submodules aside.
    pub fn differs_from(&self, target: Oid) -> Result<bool> {
        files::remove(&self.index.with_extension("lock"))?;
        self.track(target)?;
        let ask = [
            "diff",
            "--quiet",
            "--no-ext-diff",
            "--ignore-submodules=all",
        ];
        Ok(self.git().args(ask).output()?.code == Some(1))
    }

    /// Each untracked file that git does not ignore, but for other repositories.
    pub fn new_files(&self) -> Result<Vec<PathBuf>> {
        let ask = ["ls-files", "-z", "--others", "--exclude-standard"];
        let listing = self.git().args(ask).bytes()?;
        let files = git::records(&listing).filter(|record| !record.ends_with(b"/"));
        Ok(files.map(git::path).collect())
    }

    /// Untracked files and folders, ignored or not. A folder stands for all that it holds.
    pub fn untracked(&self) -> Result<Vec<PathBuf>> {
        let listing = self
            .git()
            .args(["ls-files", "-z", "--others", "--directory"])
            .bytes()?;
        Ok(git::records(&listing)
            .map(|record| git::path(record.strip_suffix(b"/").unwrap_or(record)))
            .collect())
    }

    pub fn ignored_among<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let paths = paths
            .into_iter()
            .flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat());
        let paths: Vec<u8> = paths.collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let listing = self
            .git()
            .args(["check-ignore", "-z", "--stdin"])
            .input(paths)
            .output()?
            .stdout;
        Ok(git::records(&listing)
            .filter_map(|record| record.get(2..))
            .map(git::path)
            .collect())
    }

    /// Removes an untracked path, but for what `kept` names in it.
    pub fn prune(&self, path: &Path, kept: &[PathBuf]) -> Result<()> {
        let whole = self.folder.join(path);
        if kept.iter().any(|kept| path.starts_with(kept)) {
            Ok(())
        } else if kept.iter().any(|kept| kept.starts_with(path)) && files::is_real_folder(&whole) {
            fs::read_dir(&whole)?
                .try_for_each(|entry| self.prune(&path.join(entry?.file_name()), kept))
        } else {
            files::remove(&whole)
        }
    }

    /// Stores the files as `git add -A` sees them, with no new file from `left_out`. The inner
    /// error is git's, when the files themselves are at fault.
    pub fn snapshot(&self, left_out: &[PathBuf]) -> Result<Result<Oid, String>> {
        let rules = self.index.with_extension("exclude");
        let mut text = fs::read(self.users_ignore_file()).unwrap_or_default();
        text.extend(ignore_rules(left_out));
        // In place, a checkpoint's lock and drafts come and go beside it as this runs.
        for file in left_out
            .iter()
            .filter(|file| file.extension() == Some("json".as_ref()))
        {
            let rule = ignore_rules(std::slice::from_ref(file));
            for ending in [".lock\n", ".[0-9]*.????????.tmp\n"] {
                text.extend([rule.trim_ascii_end(), ending.as_bytes()].concat());
            }
        }
        // Running a check leaves these behind, and no project means to commit them.
        text.extend(b"__pycache__/\n");
        files::write(&rules, text)?;
        let added = self
            .git()
            .set("core.excludesFile", &rules)
            .args(["add", "-A", "--no-warn-embedded-repo"])
            .output()?;
        if added.is_machines_fault() {
            anyhow::bail!("git add failed: {}", added.stderr);
        }
        Ok(if added.success {
            Ok(self.git().arg("write-tree").id()?)
        } else {
            Err(added.stderr)
        })
    }

    fn users_ignore_file(&self) -> PathBuf {
        match (
            self.repo.setting("core.excludesfile"),
            std::env::var_os("XDG_CONFIG_HOME"),
        ) {
            (Some(file), _) => self.repo.expand(file),
            (None, Some(config)) => Path::new(&config).join("git/ignore"),
            (None, None) => self.repo.expand("~/.config/git/ignore"),
        }
    }
}

/// Lines for an ignore file that match exactly these paths.
pub fn ignore_rules(paths: &[PathBuf]) -> Vec<u8> {
    let mut rules = Vec::new();
    for path in paths {
        rules.extend(b"\n/");
        for &byte in path.as_os_str().as_bytes() {
            match byte {
                b'\n' | b'\r' => rules.push(b'?'),
                b'*' | b'?' | b'[' | b'\\' | b' ' => rules.extend([b'\\', byte]),
                _ => rules.push(byte),
            }
        }
    }
    rules.push(b'\n');
    rules
}
