//! Making trees and commits with no working tree, and putting work on top of another commit.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;

use super::{Entry, Git, Oid, Repo, oid, path, records, trailers};

/// A straight line of commits, from just after `base` to `head`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CommitRange {
    pub base: Oid,
    pub head: Oid,
}

pub struct Merged {
    /// Holds conflict markers if there are conflicts.
    pub tree: Oid,
    pub conflicts: Vec<PathBuf>,
}

fn by_author<'a>(mut git: Git<'a>, author: Option<&[String; 3]>) -> Git<'a> {
    let names = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"];
    for (name, value) in names.iter().zip(author.into_iter().flatten()) {
        if !value.is_empty() {
            git = git.env(name, value);
        }
    }
    git
}

impl Repo {
    pub fn store_blob(&self, content: impl Into<Vec<u8>>) -> Result<Oid> {
        let store = self.git().words("hash-object -w --stdin");
        store.input(content).id()
    }

    /// An unsigned commit, for the driver's own refs and for work that has yet to land.
    pub fn commit(
        &self,
        tree: Oid,
        parents: impl IntoIterator<Item = Oid>,
        message: &str,
    ) -> Result<Oid> {
        self.pinned(self.commit_tree(tree, parents, message).id()?)
    }

    /// As [`Self::commit`], with no pin: the caller gives it a ref at once.
    pub fn commit_for_ref(&self, tree: Oid, parent: Oid, message: &str) -> Result<Oid> {
        self.commit_tree(tree, [parent], message).id()
    }

    /// A commit with any number of parents. With `to_land`, it is signed if the user signs commits.
    pub fn join(&self, tree: Oid, parents: &[Oid], message: &str, to_land: bool) -> Result<Oid> {
        let git = self.commit_tree(tree, parents.iter().copied(), message);
        self.pinned(git.args((to_land && self.signs()).then_some("-S")).id()?)
    }

    fn commit_tree(
        &self,
        tree: Oid,
        parents: impl IntoIterator<Item = Oid>,
        message: &str,
    ) -> Git<'_> {
        let mut git = self.committer().arg("commit-tree").ids([tree]);
        for parent in parents {
            git = git.arg("-p").ids([parent]);
        }
        git.input(message.replace('\0', ""))
    }

    /// A commit for the branch: signed if the user signs, and by `author` if given.
    pub fn commit_to_land(
        &self,
        tree: Oid,
        parent: Oid,
        message: &str,
        author: Option<&[String; 3]>,
    ) -> Result<Oid> {
        let git = by_author(self.commit_tree(tree, [parent], message), author);
        if !self.signs() {
            return self.pinned(git.id()?);
        }
        let signed = git.arg("-S").output()?;
        if !signed.success {
            let reason = format!("git cannot sign a commit: {}", signed.stderr);
            let fix = "unlock the signing key, or run `git config commit.gpgsign false`";
            bail!(Refusal::needs_person(reason, fix));
        }
        self.pinned(oid(&signed.stdout)?)
    }

    /// `tree` with these paths set or removed. `None` is the empty tree.
    pub fn edit_tree<'a>(
        &self,
        tree: Option<Oid>,
        edits: impl IntoIterator<Item = (&'a Path, Option<Entry>)>,
    ) -> Result<Oid> {
        let edits = edits.into_iter();
        let edits = Vec::from_iter(edits.map(|(path, entry)| (path, entry.unwrap_or(Entry::NONE))));
        if let Some(tree) = tree
            && edits.is_empty()
        {
            return self.objects.tree(tree);
        }
        let scratch = tempfile::tempdir()?;
        let git = || self.git().with_index(&scratch.path().join("index"));
        if let Some(tree) = tree {
            git().arg("read-tree").ids([tree]).bytes()?;
        }
        git().update_index(edits)?;
        self.pinned(git().arg("write-tree").id()?)
    }

    /// `tree` with `paths` as they are in `source`.
    pub fn restore(&self, tree: Oid, paths: &[PathBuf], source: Oid) -> Result<Oid> {
        let mut to_undo = self.objects.changes(source, tree)?;
        to_undo.retain(|change| paths.iter().any(|path| change.path.starts_with(path)));
        self.edit_tree(Some(tree), to_undo.iter().map(|it| (&*it.path, it.old)))
    }

    /// The tree that results from doing `work` on top of `onto`.
    pub fn merge(&self, work: CommitRange, onto: Oid) -> Result<Merged> {
        let base = self.objects.tree(work.base)?;
        let ours = self.objects.tree(onto)?;
        let theirs = self.objects.tree(work.head)?;
        if base == ours || base == theirs {
            return Ok(Merged {
                tree: if base == ours { theirs } else { ours },
                conflicts: Vec::new(),
            });
        }
        // Git finds the merge base by history, so `ours` is committed right on top of the base.
        let stand_in = self.commit(ours, Some(work.base), "tip")?;
        let ask = "merge-tree --write-tree --name-only --no-messages -z";
        let merged = self.git().words(ask).ids([stand_in, work.head]).output()?;
        let mut fields = records(&merged.stdout);
        let (Some(tree), Some(0 | 1)) = (fields.next(), merged.code) else {
            bail!("git merge-tree failed: {}", merged.stderr);
        };
        let mut conflicts: Vec<PathBuf> = fields.map(path).collect();
        if conflicts.is_empty() && !merged.success {
            // A conflict between renamed folders names no file.
            let changes = self.objects.changes(ours, oid(tree)?)?;
            conflicts.extend(changes.into_iter().map(|change| change.path));
        }
        Ok(Merged {
            tree: self.pinned(oid(tree)?)?,
            conflicts,
        })
    }

    /// The work's commits, oldest first, or `None` if they are no straight line.
    pub fn line_of(&self, work: CommitRange) -> Result<Option<Vec<Oid>>> {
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

    /// Gives a line of commits on `base`, oldest first, these messages. The result is the last.
    pub fn reword(&self, base: Oid, line: impl IntoIterator<Item = (Oid, String)>) -> Result<Oid> {
        let mut parent = base;
        for (id, message) in line {
            let commit = self.objects.commit(id)?;
            parent = if commit.parents == [parent] && commit.message == message {
                id
            } else {
                let git = self.commit_tree(self.objects.tree(id)?, [parent], &message);
                self.pinned(by_author(git, Some(&commit.author)).id()?)?
            };
        }
        Ok(parent)
    }

    /// Copies the work's commits on top of `onto`, and gives the last. A commit that conflicts
    /// there, or changes nothing, is folded into the commits after it.
    pub fn replay(&self, work: CommitRange, onto: Oid, to_land: bool) -> Result<Oid> {
        let mut parent = onto;
        for id in self.line_of(work)?.unwrap_or_default() {
            let commit = self.objects.commit(id)?;
            let merged = self.merge(CommitRange { head: id, ..work }, onto)?;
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

    /// The commit that would land: the work's commits on top of `onto`, the last with the files of
    /// `tree` and the unit's trailers. It is `onto` itself if `tree` changes nothing there.
    pub fn candidate(
        &self,
        work: CommitRange,
        (onto, tree): (Oid, Oid),
        job: &str,
        unit: &str,
    ) -> Result<Oid> {
        if tree == self.objects.tree(onto)? {
            return Ok(onto);
        }
        let last = self.objects.commit(work.head)?;
        let parent = last.parents.first().filter(|_| work.head != work.base);
        let head = parent.copied().unwrap_or(work.base);
        let head = self.replay(CommitRange { head, ..work }, onto, true)?;
        let earlier = self
            .line_of(CommitRange { base: onto, head })?
            .unwrap_or_default();
        let message = trailers::with(&last.message, job, unit, earlier.len() + 1);
        self.commit_to_land(tree, head, &message, Some(&last.author))
    }

    /// A patch from `from` to `to`, for people and agents to read.
    pub fn patch(&self, from: Oid, to: Oid, paths: &[PathBuf]) -> Result<String> {
        let git = self.git().words("--literal-pathspecs diff-tree -r -p -M");
        let git = git.words("--no-color --no-ext-diff --no-textconv");
        git.ids([from, to]).arg("--").args(paths).text()
    }
}
