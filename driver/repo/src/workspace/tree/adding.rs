//! Storing a folder's files as a tree, whatever else lies among them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::files;

use super::{Tree, ignore_rules};
use crate::git::{self, Entry, Git, Oid};

const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
/// Each path that git refuses takes several commands to single out.
const MOST_REFUSED: usize = 100;

impl Tree<'_> {
    /// Git, with the rules of the last [`Self::leave_out`].
    fn git_with_excludes(&self) -> Git<'_> {
        let rules = self.index.with_extension("exclude");
        self.git().set("core.excludesFile", rules)
    }

    /// Keeps new files at these paths out of the next snapshot.
    pub fn leave_out(&self, paths: &[PathBuf]) -> Result<()> {
        let mut text = fs::read(self.users_ignore_file()).unwrap_or_default();
        text.extend(ignore_rules(paths));
        // In place, a checkpoint's lock and drafts come and go beside it as this runs.
        let is_json = |file: &&PathBuf| file.extension() == Some("json".as_ref());
        for file in paths.iter().filter(is_json) {
            let rule = ignore_rules(std::slice::from_ref(file));
            for ending in [".lock\n", ".[0-9]*.????????.tmp\n"] {
                text.extend([rule.trim_ascii_end(), ending.as_bytes()].concat());
            }
        }
        // Running a check leaves these behind, and no project means to commit them.
        text.extend(b"__pycache__/\n");
        files::write(&self.index.with_extension("exclude"), text)
    }

    /// The new files that the next snapshot would take. A repository among them that is not one of
    /// `submodules` counts as a plain folder from now on: git would store only its commit's id.
    pub fn files_to_add(&self, submodules: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut opened = Vec::new();
        loop {
            let ask = "ls-files -z --others --exclude-standard";
            let listing = self.git_with_excludes().words(ask).bytes()?;
            let nested: Vec<PathBuf> = git::records(&listing)
                .filter_map(|record| record.strip_suffix(b"/").map(git::path))
                .filter(|path| !submodules.contains(path) && !opened.contains(path))
                .collect();
            if nested.is_empty() {
                let files = git::records(&listing).filter(|record| !record.ends_with(b"/"));
                return Ok(files.map(git::path).collect());
            }
            self.treat_as_folders(&nested)?;
            opened.extend(nested);
        }
    }

    /// Git looks into any folder in which the index has an entry, so each gets one. That entry has
    /// no file, and the next snapshot drops it. The repositories themselves are not touched.
    pub fn treat_as_folders(&self, repositories: &[PathBuf]) -> Result<()> {
        if repositories.is_empty() {
            return Ok(());
        }
        let entry = Entry {
            mode: Entry::FILE,
            id: EMPTY_BLOB.parse()?,
        };
        let placeholder = |folder: &PathBuf| (folder.join(".driver-placeholder"), entry);
        self.git()
            .update_index(repositories.iter().map(placeholder))
    }

    /// Whether git stores the file through LFS, which leaves only a pointer in the tree.
    pub fn is_in_lfs(&self, path: &Path) -> Result<bool> {
        let ask = self.git().words("check-attr -z filter --");
        Ok(ask.arg(path).bytes()?.ends_with(b"\0lfs\0"))
    }

    /// Stores the files as `git add -A` sees them. Also gives each path that git refuses, with
    /// its words. Such a path stays as the index has it.
    pub fn snapshot(&self) -> Result<(Oid, Vec<(PathBuf, String)>)> {
        let mut refused = self.follow_case()?;
        if self.add(&["--ignore-errors"], &[])?.is_some() {
            let ask = "ls-files -z --others --modified --exclude-standard";
            self.add_in_halves(&self.git_with_excludes().words(ask).paths()?, &mut refused)?;
        }
        Ok((self.git().arg("write-tree").id()?, refused))
    }

    /// Stores the index as a tree, with these files as the folder has them.
    pub fn with_changes_to(&self, paths: &[PathBuf]) -> Result<Oid> {
        let add = "--literal-pathspecs add -A --force --pathspec-from-file=- --pathspec-file-nul";
        self.git().words(add).input(files::listing(paths)).run()?;
        self.git().arg("write-tree").id()
    }

    /// Finds the paths that git refuses by bisection: on some errors, such as a failing filter, git
    /// stops at once and adds nothing.
    fn add_in_halves(&self, paths: &[PathBuf], refused: &mut Vec<(PathBuf, String)>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let flags = ["--force", "--pathspec-from-file=-", "--pathspec-file-nul"];
        let Some(words) = self.add(&flags, paths)? else {
            return Ok(());
        };
        if paths.len() == 1 || refused.len() >= MOST_REFUSED {
            refused.extend(paths.iter().map(|path| (path.clone(), words.clone())));
            return Ok(());
        }
        let (first, second) = paths.split_at(paths.len() / 2);
        self.add_in_halves(first, refused)?;
        self.add_in_halves(second, refused)
    }

    /// Runs `git add`. Gives its error message if it refuses a file.
    fn add(&self, flags: &[&str], paths: &[PathBuf]) -> Result<Option<String>> {
        let add = "--literal-pathspecs add -A --no-warn-embedded-repo";
        let mut git = self.git_with_excludes().words(add).args(flags);
        if !paths.is_empty() {
            git = git.input(files::listing(paths));
        }
        let added = git.output()?;
        // A git that was killed, or has run out of time, says nothing of the files.
        if added.is_machines_fault() || added.code.is_none() {
            bail!("git add failed: {}", added.stderr);
        }
        Ok((!added.success).then_some(added.stderr))
    }

    /// How many of the index's files are missing, and how many it has. `None` if it is unreadable.
    pub fn count_missing(&self) -> Result<Option<(usize, usize)>> {
        let ask = "ls-files -z -t --cached --deleted";
        let listed = self.git().words(ask).output()?;
        let count = |tag| {
            let records = git::records(&listed.stdout);
            records.filter(|record| record.starts_with(tag)).count()
        };
        Ok((listed.success && self.index.is_file()).then(|| (count(b"R "), count(b"H "))))
    }

    fn users_ignore_file(&self) -> PathBuf {
        let named = self.repo.setting("core.excludesfile");
        match (named, std::env::var_os("XDG_CONFIG_HOME")) {
            (Some(file), _) => self.repo.expand(file),
            (None, Some(config)) => Path::new(&config).join("git/ignore"),
            (None, None) => self.repo.expand("~/.config/git/ignore"),
        }
    }
}
