//! Making trees and commits with no working tree, and putting work on top of another commit.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;

use super::{Entry, Git, Oid, Repo, oid, path, records, trailers};

/// A straight line of commits, from just after `base` to `head`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub base: Oid,
    pub head: Oid,
}

pub struct Merged {
    /// Holds conflict markers if there are conflicts.
    pub tree: Oid,
    pub conflicts: Vec<PathBuf>,
}

impl Repo {
    pub fn store_blob(&self, content: impl Into<Vec<u8>>) -> Result<Oid> {
        let store = self.git().args(["hash-object", "-w", "--stdin"]);
        store.input(content).id()
    }

    /// An unsigned commit, for the driver's own refs and for work that has yet to land.
    pub fn commit(&self, tree: Oid, parent: Option<Oid>, message: &str) -> Result<Oid> {
        self.pinned(commit_tree(self.committer(), tree, parent, message).id()?)
    }

    /// A commit for the branch: signed if the user signs, and by `author` if given.
    pub fn commit_to_land(
        &self,
        tree: Oid,
        parent: Oid,
        message: &str,
        author: Option<&[String; 3]>,
    ) -> Result<Oid> {
        let author = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"]
            .iter()
            .zip(author.into_iter().flatten());
        let git = author
            .filter(|(_, value)| !value.is_empty())
            .fold(self.committer(), |git, (name, value)| git.env(name, value));
        let git = commit_tree(git, tree, Some(parent), message);
        if !self.signs() {
            return self.pinned(git.id()?);
        }
        let signed = git.arg("-S").output()?;
        if !signed.success {
            let reason = format!("git cannot sign a commit: {}", signed.stderr);
            bail!(Refusal::needs_person(
                reason,
                "unlock the signing key, or run `git config commit.gpgsign false`"
            ));
        }
        self.pinned(oid(&signed.stdout)?)
    }

    /// `tree` with these paths set or removed. `None` is the empty tree.
    pub fn edit_tree<'a>(
        &self,
        tree: Option<Oid>,
        edits: impl IntoIterator<Item = (&'a Path, Option<Entry>)>,
    ) -> Result<Oid> {
        let mut script = Vec::new();
        for (path, entry) in edits {
            let Entry { mode, id } = entry.unwrap_or(Entry {
                mode: 0,
                id: Oid::NONE,
            });
            script.extend(
                format!("{mode:o} {id}\t")
                    .bytes()
                    .chain(path.as_os_str().as_bytes().iter().copied())
                    .chain([0]),
            );
        }
        if let (Some(tree), true) = (tree, script.is_empty()) {
            return self.objects.tree(tree);
        }
        let scratch = tempfile::tempdir()?;
        let git = || self.git().with_index(&scratch.path().join("index"));
        if let Some(tree) = tree {
            git().arg("read-tree").ids([tree]).bytes()?;
        }
        git()
            .args(["update-index", "-z", "--index-info"])
            .input(script)
            .bytes()?;
        self.pinned(git().arg("write-tree").id()?)
    }

    /// `tree` with `paths` as they are in `source`.
    pub fn restore(&self, tree: Oid, paths: &[PathBuf], source: Oid) -> Result<Oid> {
        let differences = self.objects.changes(source, tree)?;
        let to_undo = differences
            .iter()
            .filter(|change| paths.iter().any(|path| change.path.starts_with(path)));
        self.edit_tree(
            Some(tree),
            to_undo.map(|change| (change.path.as_path(), change.old)),
        )
    }

    /// The tree that results from doing `work` on top of `onto`.
    pub fn merge(&self, work: Work, onto: Oid) -> Result<Merged> {
        let [base, ours, theirs] = [work.base, onto, work.head].map(|id| self.objects.tree(id));
        let base = base?;
        let ours = ours?;
        let theirs = theirs?;
        if base == ours || base == theirs {
            return Ok(Merged {
                tree: if base == ours { theirs } else { ours },
                conflicts: Vec::new(),
            });
        }
        // A stand-in whose parent is the base fixes the merge base, whatever became of the branch.
        let stand_in = self.commit(ours, Some(work.base), "tip")?;
        let ask = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
        ];
        let merged = self.git().args(ask).ids([stand_in, work.head]).output()?;
        let mut fields = records(&merged.stdout);
        let (Some(tree), Some(0 | 1)) = (fields.next(), merged.code) else {
            bail!("git merge-tree failed: {}", merged.stderr);
        };
        let mut conflicts: Vec<PathBuf> = fields.map(path).collect();
        if conflicts.is_empty() && !merged.success {
            // A conflict between renamed folders names no file.
            conflicts = self
                .objects
                .changes(ours, oid(tree)?)?
                .into_iter()
                .map(|change| change.path)
                .collect();
        }
        Ok(Merged {
            tree: self.pinned(oid(tree)?)?,
            conflicts,
        })
    }

    /// The work's commits, oldest first, or `None` if they are no straight line.
    pub fn line_of(&self, work: Work) -> Result<Option<Vec<Oid>>> {
        let mut line = Vec::new();
        let mut at = work.head;
        while at != work.base {
            line.push(at);
            let [parent] = self.objects.commit(at)?.parents[..] else {
                return Ok(None);
            };
            at = parent;
        }
        line.reverse();
        Ok(Some(line))
    }

    /// Copies the work's commits on top of `onto`, and gives the last. One that conflicts there,
    /// or changes nothing, is left to the commits after it.
    pub fn replay(&self, work: Work, onto: Oid, to_land: bool) -> Result<Oid> {
        let mut parent = onto;
        for id in self.line_of(work)?.unwrap_or_default() {
            let commit = self.objects.commit(id)?;
            let merged = self.merge(
                Work {
                    base: work.base,
                    head: id,
                },
                onto,
            )?;
            if !merged.conflicts.is_empty() || merged.tree == self.objects.tree(parent)? {
                continue;
            }
            let message = trailers::without(&commit.message);
            let can_stay = commit.parents == [parent]
                && message == commit.message
                && !(to_land && self.signs());
            parent = if can_stay {
                id
            } else {
                self.commit_to_land(merged.tree, parent, &message, Some(&commit.author))?
            };
        }
        Ok(parent)
    }

    /// The commit that would land: the work on top of `onto`, ending in the unit's trailers. It is
    /// `onto` itself if the work changes nothing there. The inner error lists the conflicts.
    pub fn candidate(
        &self,
        work: Work,
        onto: Oid,
        job: &str,
        unit: &str,
    ) -> Result<Result<Oid, Vec<PathBuf>>> {
        let merged = self.merge(work, onto)?;
        if !merged.conflicts.is_empty() {
            return Ok(Err(merged.conflicts));
        }
        if merged.tree == self.objects.tree(onto)? {
            return Ok(Ok(onto));
        }
        let last = self.objects.commit(work.head)?;
        let earlier = Work {
            base: work.base,
            head: last.parents.first().copied().unwrap_or(work.base),
        };
        let parent = self.replay(earlier, onto, true)?;
        let before = self
            .line_of(Work {
                base: onto,
                head: parent,
            })?
            .unwrap_or_default();
        let message = trailers::with(&last.message, job, unit, before.len() + 1);
        Ok(Ok(self.commit_to_land(
            merged.tree,
            parent,
            &message,
            Some(&last.author),
        )?))
    }

    /// A patch from `from` to `to`, for people and agents to read.
    pub fn patch(&self, from: Oid, to: Oid, paths: &[PathBuf]) -> Result<String> {
        let ask = [
            "--literal-pathspecs",
            "diff-tree",
            "-r",
            "-p",
            "-M",
            "--no-color",
            "--no-ext-diff",
            "--no-textconv",
        ];
        self.git()
            .args(ask)
            .ids([from, to])
            .arg("--")
            .args(paths)
            .text()
    }
}

fn commit_tree<'a>(git: Git<'a>, tree: Oid, parent: Option<Oid>, message: &str) -> Git<'a> {
    let parent = parent
        .iter()
        .flat_map(|parent| ["-p".to_owned(), parent.to_string()]);
    git.arg("commit-tree")
        .ids([tree])
        .args(parent)
        .input(message.replace('\0', ""))
}
