//! The user's branches, remote-tracking refs and tags, as they were when a run began. Each clone
//! gets copies, so `git diff origin/main...HEAD` works there and nothing can move the real ones.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::git::{Oid, Repo};

/// What checks compare with, beside the branch that a remote's HEAD names.
const TRUNKS: [&str; 4] = ["main", "master", "develop", "trunk"];
const HEADS: &str = "refs/heads/";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsersRefs {
    /// By full name, without the job's own branch.
    ids: BTreeMap<String, Oid>,
    /// Symbolic refs such as `refs/remotes/origin/HEAD`, each with its target.
    aliases: BTreeMap<String, String>,
    /// The commit that the job's first session started from.
    pub job_start: Option<Oid>,
}

/// `main` for `refs/heads/main` and for `refs/remotes/origin/main`.
fn branch_of(name: &str) -> Option<&str> {
    let remote = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
    name.strip_prefix(HEADS).or_else(remote)
}

impl UsersRefs {
    /// `branch` is the job's.
    pub fn read(repo: &Repo, branch: &str) -> Result<Self> {
        let format = "--format=%(objectname) %(refname) %(symref)";
        let ask = repo.git().args(["for-each-ref", format]);
        let listing = ask.words("refs/heads refs/remotes refs/tags").text()?;
        let mut refs = Self::default();
        for line in listing.lines() {
            match Vec::from_iter(line.split_terminator(' '))[..] {
                [_, name, target] => drop(refs.aliases.insert(name.into(), target.into())),
                [id, name] => drop(refs.ids.insert(name.into(), id.parse()?)),
                _ => {}
            }
        }
        refs.job_start = refs.ids.remove(&format!("{HEADS}{branch}"));
        Ok(refs)
    }

    /// The commits and tags that they point at.
    pub(super) fn targets(&self) -> impl Iterator<Item = Oid> {
        self.ids.values().copied()
    }

    pub(super) fn is_trunk(&self, branch: &str) -> bool {
        let mut defaults = self.aliases.values().filter_map(|it| branch_of(it));
        TRUNKS.contains(&branch) || defaults.any(|default| default == branch)
    }

    /// Only the trunks, and the remotes' copies of the job's `branch`.
    pub fn base_branches(&self, branch: &str) -> Self {
        let is_base =
            |name: &str| branch_of(name).is_some_and(|it| it == branch || self.is_trunk(it));
        let ids = self.ids.iter().filter(|(name, _)| is_base(name));
        Self {
            ids: ids.map(|(name, id)| (name.clone(), *id)).collect(),
            aliases: self.aliases.clone(),
            job_start: self.job_start,
        }
    }

    /// For a sandbox, whose history begins at `oldest`: the base branches, all at that commit.
    pub(super) fn sealed(&self, branch: &str, oldest: Oid) -> Self {
        let mut refs = self.base_branches(branch);
        refs.ids.values_mut().for_each(|id| *id = oldest);
        refs
    }

    /// For a machine that has only the history of `tip`: the base branches, each at the commit
    /// where `tip` forks from it.
    pub fn within(&self, repo: &Repo, branch: &str, tip: Oid) -> Result<Self> {
        let mut refs = self.base_branches(branch);
        for (name, id) in std::mem::take(&mut refs.ids) {
            refs.ids
                .extend(repo.merge_base(id, tip)?.map(|fork| (name, fork)));
        }
        refs.job_start = Some(self.job_start_before(repo, tip)?);
        Ok(refs)
    }

    pub fn add(&mut self, other: Self) {
        self.ids.extend(other.ids);
        self.aliases.extend(other.aliases);
        self.job_start = other.job_start;
    }

    /// Where the job's work begins in the history of `commit`, which may have been rewritten since.
    pub fn job_start_before(&self, repo: &Repo, commit: Oid) -> Result<Oid> {
        let start = self.job_start.unwrap_or(commit);
        Ok(repo.merge_base(start, commit)?.unwrap_or(commit))
    }

    /// The files that store these refs, by their paths in a git folder.
    pub(super) fn files(&self) -> Vec<(String, String)> {
        let packed = self.ids.iter().map(|(name, id)| format!("{id} {name}\n"));
        let mut files = vec![("packed-refs".to_owned(), packed.collect())];
        for (name, target) in &self.aliases {
            if self.ids.contains_key(target) {
                files.push((name.clone(), format!("ref: {target}\n")));
            }
        }
        files
    }
}
