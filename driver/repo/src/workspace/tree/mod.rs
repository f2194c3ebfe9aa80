//! A folder of files under an index that only the driver uses.
//!
//! These commands run against the user's repository, never against the `.git` in the folder. So
//! nothing that an agent does to that `.git` (settings, hooks, stashes, `skip-worktree`) affects
//! them.

mod adding;
mod letter_case;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;

use super::Scrubbed;
use crate::git::{self, Git, Oid, Repo};

/// Exits with 1 if the files differ from the index, submodules aside.
pub(super) const DIFF_QUIETLY: &str = "diff --quiet --no-ext-diff --ignore-submodules=all";

pub struct Tree<'a> {
    pub repo: &'a Repo,
    pub folder: PathBuf,
    pub index: PathBuf,
}

impl Tree<'_> {
    /// Removes the index's lock. Only the driver uses this index, so any lock was left by a killed
    /// git.
    pub fn unlock_index(&self) -> Result<()> {
        files::remove(&self.index.with_extension("lock"))
    }

    /// Stores the index as a tree.
    pub fn staged(&self) -> Result<Oid> {
        let git = self.repo.git().with_index(&self.index);
        git.arg("write-tree").id()
    }

    pub(super) fn is_users_checkout(&self) -> bool {
        self.folder == self.repo.root
    }

    pub(super) fn git(&self) -> Git<'_> {
        let mut git = self.repo.git().in_folder(&self.folder);
        if !self.is_users_checkout() {
            git = git.set("core.ignoreCase", self.ignores_case().to_string());
        }
        git.with_index(&self.index)
            .env("GIT_DIR", &self.repo.git_dir)
            .env("GIT_WORK_TREE", &self.folder)
    }

    /// Makes the tracked files those of `target`, a commit or a tree.
    pub fn check_out(&self, target: Oid) -> Result<()> {
        files::make_folder(&self.folder)?;
        self.git().words("read-tree --reset -u").ids([target]).run()
    }

    /// Goes from `known`, which the folder holds exactly, to `target`, by writing only the files
    /// that differ. False if a full checkout is needed: `.gitignore` or a submodule changes, or a
    /// cache could outlast the folder that it lies in.
    pub fn update_changed(&self, known: &Scrubbed, target: Oid) -> Result<bool> {
        let changes = self.repo.objects.changes(known.files, target)?;
        let affects_other_files = |change: &git::Change| {
            let name = change.path.file_name().unwrap_or_default();
            let mut sides = change.old.iter().chain(&change.new);
            name.as_bytes().starts_with(b".git")
                || sides.any(|entry| entry.is_submodule())
                || (known.has_kept && change.new.is_none())
        };
        if changes.iter().any(affects_other_files) || !files::is_real_folder(&self.folder) {
            return Ok(false);
        }
        let update = self.git().words("read-tree -m -u");
        Ok(changes.is_empty() || update.ids([known.files, target]).succeeds()?)
    }

    /// Makes the index that of `target`, and leaves the files alone.
    pub fn track(&self, target: Oid) -> Result<()> {
        self.git().words("read-tree --reset").ids([target]).run()
    }

    /// Git trusts an entry only if it is older than the index, so the copy keeps its age.
    pub fn copy_index(&self, to: &Path) -> Result<()> {
        files::copy(&self.index, to)?;
        let copy = fs::File::options().write(true).open(to)?;
        Ok(copy.set_modified(fs::metadata(&self.index)?.modified()?)?)
    }

    /// Whether the files that `target` tracks have been changed, submodules aside.
    pub fn differs_from(&self, target: Oid) -> Result<bool> {
        self.unlock_index()?;
        self.track(target)?;
        Ok(self.git().words(DIFF_QUIETLY).output()?.code == Some(1))
    }

    /// Each untracked file that git does not ignore, but for other repositories.
    pub fn new_files(&self) -> Result<Vec<PathBuf>> {
        let ask = "ls-files -z --others --exclude-standard";
        let listing = self.git().words(ask).bytes()?;
        let files = git::records(&listing).filter(|record| !record.ends_with(b"/"));
        Ok(files.map(git::path).collect())
    }

    /// Untracked files and folders, ignored or not. A folder stands for all that it holds.
    pub fn untracked(&self) -> Result<Vec<PathBuf>> {
        let paths = self
            .git()
            .words("ls-files -z --others --directory")
            .paths()?;
        // Without the slash that git puts after a folder.
        Ok(paths.iter().map(|path| path.iter().collect()).collect())
    }

    /// Whether `files`, a commit or a tree, has every path of the folder, apart from the `.git` at
    /// its top. That is quicker to see than to ask git for the others. False if it has a submodule.
    pub fn has_only_paths_of(&self, files: Oid) -> bool {
        let objects = &self.repo.objects;
        let look = || {
            let mut pending = vec![(self.folder.clone(), objects.tree(files)?)];
            while let Some((folder, tree)) = pending.pop() {
                let known = objects.entries(tree)?;
                for found in fs::read_dir(&folder)? {
                    let found = found?;
                    let name = found.file_name();
                    match (known.get(&name), found.file_type()?.is_dir()) {
                        (Some(it), true) if it.is_folder() => pending.push((found.path(), it.id)),
                        (Some(it), false) if !it.is_folder() && !it.is_submodule() => {}
                        (None, _) if name == ".git" && folder == self.folder => {}
                        _ => return Ok(false),
                    }
                }
            }
            anyhow::Ok(true)
        };
        look().unwrap_or(false)
    }

    /// Git lists no `.git` as untracked, so one in a folder of `files` would reach the next unit.
    pub fn remove_inner_git_folders(&self, files: Oid) -> Result<()> {
        for folder in self.repo.objects.folders(files)? {
            let stray = self.folder.join(&folder).join(".git");
            if stray.symlink_metadata().is_ok() && files::is_real_folder_in(&self.folder, &folder) {
                files::remove(&stray)?;
            }
        }
        Ok(())
    }

    /// Untracked files and folders that git ignores.
    pub fn ignored(&self) -> Result<Vec<PathBuf>> {
        let ask = "ls-files -z --others --ignored --exclude-standard --directory";
        let paths = self.git().words(ask).paths()?;
        Ok(paths.iter().map(|path| path.iter().collect()).collect())
    }

    pub fn ignored_among<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let ignored = self.ignoring_rules(paths)?.into_iter();
        Ok(ignored.map(|(path, _)| path).collect())
    }

    /// Those of `paths` that git ignores, each with the pattern that matches it.
    pub fn ignoring_rules<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<Vec<(PathBuf, String)>> {
        // The `./` keeps git from reading a name that starts with `:` as pathspec magic.
        let paths = Vec::from_iter(paths.into_iter().map(|path| Path::new(".").join(path)));
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let ask = self.git().words("check-ignore -z --stdin --verbose");
        let listing = ask.input(files::listing(&paths)).output()?.stdout;
        let fields = Vec::from_iter(git::records(&listing));
        let ignored = fields.chunks(4).filter_map(|found| match found {
            [_file, _line, rule, path] if !rule.starts_with(b"!") => Some((
                git::path(path.get(2..)?),
                String::from_utf8_lossy(rule).into(),
            )),
            _ => None,
        });
        Ok(ignored.collect())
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    /// Runs `test` on a folder that holds the file `src/a`, with its tree and the empty one.
    fn with_tree(test: impl FnOnce(&Tree, Oid, Oid) -> Result<()>) -> Result<()> {
        let top = tempfile::tempdir()?;
        Git::new(top.path()).words("init -q").run()?;
        let tree = Tree {
            repo: &Repo::discover(top.path())?,
            folder: top.path().join("workspace"),
            index: top.path().join("index"),
        };
        let empty = tree.staged()?;
        files::write(&files::make_room(&tree.folder, "src/a".as_ref())?, "a")?;
        tree.leave_out(&[])?;
        test(&tree, tree.snapshot()?.0, empty)
    }

    #[test]
    fn any_path_beside_a_trees_own_is_noticed() -> Result<()> {
        for stranger in ["b", "src/b", "src/a/b", "src/.git/HEAD", "src"] {
            with_tree(|tree, files, _| {
                files::make_folder(&tree.folder.join(".git"))?;
                assert!(tree.has_only_paths_of(files));
                files::write(&files::make_room(&tree.folder, stranger.as_ref())?, "")?;
                assert!(!tree.has_only_paths_of(files), "{stranger}");
                Ok(())
            })?;
        }
        Ok(())
    }

    #[test]
    fn a_quick_update_deletes_no_file_where_a_cache_may_lie_beside_it() -> Result<()> {
        with_tree(|tree, files, empty| {
            for has_kept in [true, false] {
                let known = Scrubbed {
                    files,
                    has_kept,
                    at: Instant::now(),
                };
                assert_eq!(tree.update_changed(&known, empty)?, !has_kept);
                assert_eq!(tree.folder.join("src").exists(), has_kept);
            }
            Ok(())
        })
    }
}
