//! A remote: asking what it has, fetching, and pushing. A ref is forced only under a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use base::exit::Refusal;
use base::text;

use super::refs::parse_refs;
use super::{Git, Oid, Repo};

const LIST_LIMIT: Duration = Duration::from_secs(60);
const PUSH_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub repo: &'a Repo,
    pub name: &'a str,
}

/// How much history a fetch into a shallow clone brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Back to what the clone has.
    New,
    Commits(u32),
    All,
}

impl Repo {
    /// The remote that `git push` would use for `branch`, if there is one.
    pub fn remote_for(&self, branch: Option<&str>) -> Result<Option<String>> {
        let listing = self.git().arg("remote").text()?;
        let known: Vec<&str> = listing.lines().collect();
        let of_branch = |key| self.setting(&format!("branch.{}.{key}", branch?));
        let choices = [
            of_branch("pushremote"),
            self.setting("remote.pushdefault"),
            of_branch("remote"),
            Some("origin"),
            (known.len() == 1).then(|| known[0]),
        ];
        let mut choices = choices.into_iter().flatten();
        Ok(choices.find(|name| known.contains(name)).map(String::from))
    }

    pub fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }
}

impl Remote<'_> {
    /// By name. A pattern may end in `*`.
    pub fn refs(self, patterns: &[&str]) -> Result<BTreeMap<String, Oid>> {
        let ask = self.repo.git().within(LIST_LIMIT);
        let listing = self.run(ask.args(["ls-remote", "--", self.name]).args(patterns))?;
        parse_refs(&listing)
    }

    /// Brings the objects of a ref or a commit.
    pub fn fetch(self, source: &str, depth: Depth) -> Result<()> {
        let depth = match depth {
            _ if !self.repo.is_shallow() => None,
            Depth::Commits(count) => Some(format!("--depth={count}")),
            Depth::All => Some("--unshallow".to_owned()),
            Depth::New => None,
        };
        let fetch = self
            .repo
            .committer()
            .words("fetch --quiet --no-tags --no-write-fetch-head")
            .words("--no-recurse-submodules --no-prune")
            .args(depth)
            .args(["--", self.name, source]);
        self.run(fetch).map(drop)
    }

    /// Fetches the ref unless `commit`, which it held, is here already.
    pub fn obtain(self, name: &str, commit: Oid, depth: Depth) -> Result<()> {
        if self.repo.objects.has_commit(commit) {
            Ok(())
        } else {
            self.fetch(name, depth)
        }
    }

    /// Moves all of these refs forward, or none. The inner error is git's words.
    ///
    /// Hooks are for pushes that hold work: Git LFS uploads its files in one. Where
    /// [a forge's token is withheld](Repo::withhold_forge_tokens), that upload is all that runs.
    pub fn push(self, refs: &[(String, Oid)], with_hooks: bool) -> Result<Result<(), String>> {
        self.push_with_leases(refs, &[], with_hooks)
    }

    /// As [`Self::push`], but a ref in `leases` is forced if the remote still has it at that commit.
    pub fn push_with_leases(
        self,
        refs: &[(String, Oid)],
        leases: &[(String, Oid)],
        with_hooks: bool,
    ) -> Result<Result<(), String>> {
        let git = self.repo.committer().within(PUSH_LIMIT);
        let runs_hooks = with_hooks && git.forge_tokens.is_empty();
        if with_hooks && !runs_hooks && self.has_lfs_files() {
            let upload = self.repo.committer().within(PUSH_LIMIT);
            let upload = upload.args(["lfs", "push", self.name]);
            let uploaded = upload.ids(refs.iter().map(|it| it.1)).output()?;
            if !uploaded.success {
                return Ok(Err(uploaded.stderr));
            }
        }
        let pushed = if runs_hooks { git.with_hooks() } else { git }
            .set(&format!("remote.{}.mirror", self.name), "false")
            .set("advice.pushUpdateRejected", "false")
            .words("push --quiet --atomic --no-follow-tags")
            .args(
                leases
                    .iter()
                    .map(|(name, id)| format!("--force-with-lease={name}:{id}")),
            )
            .args(["--recurse-submodules=no", "--", self.name])
            .args(refs.iter().map(|(name, id)| format!("{id}:{name}")))
            .output()?;
        Ok(pushed.success.then_some(()).ok_or(pushed.stderr))
    }

    fn has_lfs_files(self) -> bool {
        let stored = std::fs::read_dir(self.repo.lfs_storage().join("objects"));
        self.repo.has_hook("pre-push") && stored.is_ok_and(|mut it| it.next().is_some())
    }

    fn run(self, git: Git) -> Result<String> {
        let output = git.output()?;
        anyhow::ensure!(output.success, self.refusal("read", &output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn refusal(self, verb: &str, words: &str) -> Refusal {
        let usual = "check the network, and that this clone's credentials may fetch and push";
        Refusal::needs_person(
            format!("cannot {verb} {}:\n{}", self.name, text::indent(words)),
            Self::fix_for(words).unwrap_or(usual),
        )
    }

    /// What to do about a refusal that the forges' own words explain.
    pub fn fix_for(words: &str) -> Option<&'static str> {
        let words = words.to_lowercase();
        let says = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
        if says(&["to create or update workflow"]) {
            Some(
                "the work changes .github/workflows, so push with a token that has the scope workflow, or the permission workflows. GITHUB_TOKEN never has",
            )
        } else if says(&[
            "protected branch",
            "is protected from",
            "repository rule violations",
        ]) {
            Some(
                "the branch is protected: let this token push to it, or name another with --branch",
            )
        } else if says(&["(stale info)", "(fetch first)"]) {
            Some("someone has just pushed there; give the same command again")
        } else {
            None
        }
    }
}
