//! The user's repository.
//!
//! The git program writes objects and the user's refs, and does all that touches an index or a
//! working tree, so that filters, merge drivers and signing behave as the user set them up. git2
//! only reads objects.

mod branch;
mod checkout;
mod cleanup;
mod command;
pub mod conventional;
mod hooks;
mod objects;
mod pins;
mod refs;
mod remote;
mod rewrite;
pub mod trailers;
mod union;
mod watch;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use base::exit::Refusal;
pub use base::oid::Oid;
pub use branch::Moved;
use checkpoints::settings::ForgeKind;
pub use command::{Git, REPOSITORY_VARIABLES};
pub use hooks::COMMIT_HOOKS;
pub use objects::{Change, Entry, Objects, hash_file};
use parking_lot::Mutex;
pub use remote::{Depth, Remote};
pub use rewrite::{CommitRange, Merged};
pub use watch::{give_up_if_stopping, stop_waiting_at};

/// `merge-tree --write-tree` came with this version.
const OLDEST_GIT: (u32, u32) = (2, 38);
const CLOSE_GENERATIONS: usize = 8;
const MOST_KNOWN_DESCENDANTS: usize = 4096;

/// `version` is what `git --version` prints.
pub fn is_too_old(version: &str) -> bool {
    let parts = version.split([' ', '.']);
    let mut numbers = parts.filter_map(|part| part.parse::<u32>().ok());
    (numbers.next().zip(numbers.next())).is_some_and(|version| version < OLDEST_GIT)
}

pub fn how_to_upgrade() -> String {
    format!("install git {}.{} or later", OLDEST_GIT.0, OLDEST_GIT.1)
}

pub struct Repo {
    /// The top of the user's checkout.
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// The same as `git_dir`, except in a linked worktree.
    pub common_dir: PathBuf,
    pub objects: Objects,
    /// The prefix of the refs of the job that this was opened for, once the job has one.
    pub job_refs: OnceLock<String>,
    /// The user's settings as git resolves them for this checkout, in order.
    pub(crate) config: Vec<(String, String)>,
    has_identity: OnceLock<bool>,
    is_conventional: OnceLock<bool>,
    untracked_hooks: OnceLock<Vec<PathBuf>>,
    searched: Mutex<HashMap<&'static str, bool>>,
    /// Commits, each with one of its descendants.
    descendants: Mutex<HashSet<(Oid, Oid)>>,
    lock: OnceLock<File>,
    pins: OnceLock<String>,
    withheld: OnceLock<Vec<String>>,
    forge_tokens: OnceLock<Vec<&'static str>>,
    recent_moves: Mutex<Vec<checkout::RecentMove>>,
}

impl Repo {
    /// The repository whose checkout holds `folder`.
    pub fn discover(folder: &Path) -> Result<Self> {
        let found = Git::new(folder)
            .words("rev-parse --path-format=absolute --show-toplevel --git-dir")
            .words("--git-common-dir --show-object-format")
            .output()?;
        let lines: Vec<&[u8]> = found.stdout.split(|byte| *byte == b'\n').collect();
        let ([root, git_dir, common_dir, format, _], true) = (lines.as_slice(), found.success)
        else {
            let folder = folder.display();
            if let Some((_, command)) = found.stderr.split_once("git config --global --add safe.") {
                bail!(Refusal::bad_input(
                    format!("git does not trust the checkout of {folder}, which another user owns"),
                    format!(
                        "run as its owner, or, if you trust it, run `git config --global --add safe.{}`",
                        command.trim()
                    )
                ));
            }
            let reason = format!("{folder} is not in a git checkout ({})", found.stderr);
            let fix = "move the job file into one, or run `git init` and commit";
            bail!(Refusal::bad_input(reason, fix));
        };
        let root = path(root);
        if *format != b"sha1" {
            let root = root.display();
            let reason = format!("{root} uses SHA-256 object ids, which the driver cannot read");
            bail!(Refusal::bad_input(
                reason,
                "run the job in a SHA-1 repository"
            ));
        }
        let listing = Git::new(folder)
            .words("config --list -z --show-scope")
            .bytes()?;
        let fields: Vec<_> = records(&listing).map(String::from_utf8_lossy).collect();
        let config = fields
            .chunks_exact(2)
            .filter(|pair| pair[0] != "command")
            .map(|pair| {
                let (key, value) = pair[1].split_once('\n').unwrap_or((&pair[1], "true"));
                (key.to_owned(), value.to_owned())
            });
        Ok(Self {
            root,
            git_dir: path(git_dir),
            objects: Objects::open(&path(common_dir).join("objects"))?,
            common_dir: path(common_dir),
            config: config.collect(),
            has_identity: OnceLock::new(),
            is_conventional: OnceLock::new(),
            untracked_hooks: OnceLock::new(),
            searched: Mutex::default(),
            descendants: Mutex::default(),
            lock: OnceLock::new(),
            job_refs: OnceLock::new(),
            pins: OnceLock::new(),
            withheld: OnceLock::new(),
            forge_tokens: OnceLock::new(),
            recent_moves: Mutex::default(),
        })
    }

    /// A git command in the user's checkout.
    pub fn git(&self) -> Git<'_> {
        let mut git = Git::new(&self.root);
        git.lock = self.lock.get();
        git.configured_hooks = self.configured_hooks().map(|(name, _)| name).collect();
        git.hidden_from_hooks = self.withheld.get().map_or(&[], Vec::as_slice);
        git.forge_tokens = self.forge_tokens.get().map_or(&[], Vec::as_slice);
        git
    }

    /// Keeps these variables from the hooks that git runs, since a hook may run an agent's code.
    pub fn withhold_from_hooks(&self, names: Vec<String>) {
        let _ = self.withheld.set(names);
    }

    /// Keeps every forge's token from hooks too. A push may need one to log in, so it then runs no hook.
    pub fn withhold_forge_tokens(&self) {
        let names = ForgeKind::ALL.iter().flat_map(|it| it.token_variables());
        let _ = self.forge_tokens.set(names.copied().collect());
    }

    /// Has every later git command hold this locked file open, so that the next driver can tell
    /// when the last of them has ended.
    pub fn share_lock_with_git(&self, locked: File) {
        let _ = self.lock.set(locked);
    }

    pub fn require_recent_git(&self) -> Result<()> {
        let text = self.git().arg("--version").text()?;
        if is_too_old(&text) {
            let reason = format!("{text} is too old");
            bail!(Refusal::needs_person(reason, how_to_upgrade()));
        }
        Ok(())
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.config
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    /// The remotes from which a partial clone fetches the objects that it lacks.
    pub(crate) fn promisor_remotes(&self) -> impl Iterator<Item = &str> {
        self.config.iter().filter_map(|(key, value)| match &**key {
            "extensions.partialclone" => Some(&**value),
            _ if value == "true" => key.strip_prefix("remote.")?.strip_suffix(".promisor"),
            _ => None,
        })
    }

    pub fn signs(&self) -> bool {
        self.setting("commit.gpgsign")
            .is_some_and(|value| git2::Config::parse_bool(value).unwrap_or(false))
    }

    /// Settings that stand in for an identity, if the user has none.
    pub(crate) fn fallback_identity(&self) -> Vec<(&'static str, &'static str)> {
        let ask = || {
            ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"]
                .iter()
                .all(|who| self.git().args(["var", who]).text().is_ok())
        };
        let stand_ins = [("user.name", "driver"), ("user.email", "driver@localhost")];
        let is_missing = |key| {
            !*self.has_identity.get_or_init(ask) && self.setting(key).is_none_or(str::is_empty)
        };
        stand_ins
            .into_iter()
            .filter(|(key, _)| is_missing(key))
            .collect()
    }

    /// Such as `Ada <ada@example.com>`.
    pub fn committer_name(&self) -> Result<String> {
        let with_date = self.committer().words("var GIT_COMMITTER_IDENT").text()?;
        Ok(with_date.split_inclusive('>').take(1).collect())
    }

    /// Whether a tracked file of the checkout may hold this text. It is searched only once.
    pub fn has_text(&self, text: &'static str) -> bool {
        let search = || {
            let found = self.git().words("grep -qIF -e").arg(text).output();
            !found.is_ok_and(|it| it.code == Some(1))
        };
        *self.searched.lock().entry(text).or_insert_with(search)
    }

    /// The commit that a ref or an abbreviated id names.
    pub fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let git = self
            .git()
            .words("rev-parse --quiet --verify --end-of-options");
        let found = git.arg(format!("{name}^{{commit}}")).output()?;
        found.success.then(|| oid(&found.stdout)).transpose()
    }

    pub fn current_branch(&self) -> Result<Option<String>> {
        let found = self.git().words("symbolic-ref --quiet HEAD").output()?;
        let name = String::from_utf8_lossy(found.stdout.trim_ascii_end());
        Ok(name.strip_prefix("refs/heads/").map(String::from))
    }

    pub fn is_branch_name(&self, name: &str) -> Result<bool> {
        let git = self.git().arg("check-ref-format");
        let is_valid = git.arg(format!("refs/heads/{name}")).succeeds()?;
        Ok(is_valid && !name.starts_with('-') && name != "HEAD")
    }

    /// Why git could not make a branch of this name, which is valid and free.
    pub fn obstacle_to_branch(&self, name: &str) -> Result<Option<String>> {
        // A file's name has at most 255 bytes, and git adds `.lock`.
        if name.split('/').any(|part| part.len() > 250) {
            return Ok(Some("it is too long".into()));
        }
        let ask = self
            .git()
            .words("for-each-ref --format=%(refname:strip=2) refs/heads");
        let listing = ask.text()?;
        let holds = |outer: &str, inner: &str| Path::new(inner).starts_with(outer);
        let other = listing
            .lines()
            .find(|it| holds(it, name) || holds(name, it));
        Ok(other.map(|other| format!("git cannot have it beside the branch {other}")))
    }

    pub fn merge_base(&self, a: Oid, b: Oid) -> Result<Option<Oid>> {
        let base = if self.is_close_descendant(a, b) {
            Some(a)
        } else {
            let found = self.git().arg("merge-base").ids([a, b]).output()?;
            found.success.then(|| oid(&found.stdout)).transpose()?
        };
        if base == Some(a) {
            let mut known = self.descendants.lock();
            if known.len() >= MOST_KNOWN_DESCENDANTS {
                known.clear();
            }
            known.insert((a, b));
        }
        Ok(base)
    }

    /// Each check asks where the job began, of a commit just above one that was asked about before.
    /// This spares it a git process. A shallow clone may hold parents that git does not follow.
    fn is_close_descendant(&self, ancestor: Oid, commit: Oid) -> bool {
        let parent = |id: &Oid| self.objects.commit(*id).ok()?.parents.first().copied();
        let mut line = std::iter::successors(Some(commit), parent).take(CLOSE_GENERATIONS);
        !self.is_shallow()
            && line.any(|id| id == ancestor || self.descendants.lock().contains(&(ancestor, id)))
    }

    /// A commit counts as its own ancestor.
    pub fn is_ancestor(&self, ancestor: Oid, of: Oid) -> Result<bool> {
        Ok(self.merge_base(ancestor, of)? == Some(ancestor))
    }

    /// The commits of `to` that `from` lacks, oldest first.
    pub fn commits_between(&self, from: Oid, to: Oid) -> Result<Vec<Oid>> {
        if from == to {
            return Ok(Vec::new());
        }
        let git = self.git().words("rev-list --reverse --topo-order");
        let listing = git.arg(format!("{from}..{to}")).arg("--").text()?;
        listing.lines().map(|line| oid(line.as_bytes())).collect()
    }

    /// Tracked files with uncommitted changes.
    pub fn dirty_paths(&self) -> Result<Vec<PathBuf>> {
        let git = self.git().words("status --porcelain -z --no-renames");
        let git = git.words("--untracked-files=no --ignore-submodules=dirty");
        let listing = git.bytes()?;
        let names = records(&listing).filter_map(|record| record.get(3..));
        Ok(names.map(path).collect())
    }

    pub fn tracked_under(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let git = self.git().words("--literal-pathspecs ls-files -z --");
        git.arg(folder).paths()
    }

    /// The paths at which the index of the checkout in `folder` differs from `commit`.
    fn staged_against(&self, folder: &Path, commit: Oid) -> Result<HashSet<PathBuf>> {
        let git = self.git().in_folder(folder);
        let git = git.words("diff-index --cached --name-only -z");
        Ok(git.ids([commit]).arg("--").paths()?.into_iter().collect())
    }

    /// Where Git LFS keeps the files that its pointers stand for.
    pub fn lfs_storage(&self) -> PathBuf {
        let folder = self.setting("lfs.storage").unwrap_or("lfs");
        self.common_dir.join(folder)
    }

    /// The real paths of the repository's other checkouts.
    pub fn other_worktrees(&self) -> Vec<PathBuf> {
        let linked = std::fs::read_dir(self.common_dir.join("worktrees")).into_iter();
        let linked = (linked.flatten().flatten()).filter_map(|entry| {
            let link = std::fs::read(entry.path().join("gitdir")).ok()?;
            Some(entry.path().join(path(link.trim_ascii_end())))
        });
        let links = linked
            .chain([self.common_dir.clone()])
            .filter(|it| it.ends_with(".git"));
        let roots = links.filter_map(|link| link.parent()?.canonicalize().ok());
        roots.filter(|root| *root != self.root).collect()
    }

    /// A path from a git setting.
    pub(crate) fn expand(&self, setting: &str) -> PathBuf {
        match (setting.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.root.join(setting),
        }
    }

    /// A git command that may write a commit or a reflog.
    fn committer(&self) -> Git<'_> {
        self.fallback_identity()
            .into_iter()
            .fold(self.git(), |git, (key, value)| git.set(key, value))
    }
}

/// In the C style that git reads.
pub(crate) fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('\n', "\\n"))
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The records of a listing made with `-z`.
pub fn records(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing
        .split(|byte| *byte == 0)
        .filter(|record| !record.is_empty())
}

/// A full object id in git's output.
pub fn oid(text: &[u8]) -> Result<Oid> {
    String::from_utf8_lossy(text.trim_ascii()).parse()
}

pub fn short(id: Oid) -> String {
    id.to_string()[..7].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_ends_where_a_shallow_clone_says_though_it_holds_the_parent() -> Result<()> {
        let folder = tempfile::tempdir()?;
        Git::new(folder.path()).words("init -q").run()?;
        let repo = Repo::discover(folder.path())?;
        let tree = repo.git().arg("write-tree").id()?;
        let parent = repo.commit(tree, [], "One")?;
        let child = repo.commit(tree, [parent], "Two")?;
        std::fs::write(repo.common_dir.join("shallow"), format!("{child}\n"))?;
        assert!(!repo.is_ancestor(parent, child)?);
        std::fs::remove_file(repo.common_dir.join("shallow"))?;
        assert!(repo.is_ancestor(parent, child)?);
        Ok(())
    }
}
