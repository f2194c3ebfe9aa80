//! The branch that a job's own was made from, and is to be merged into. Nothing here fetches.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use checkpoints::job::{Job, RetroEntry};
use repo::git::{self, CommitRange, Oid, Repo};
use serde::Serialize;
use serde_json::Map;

use crate::{Project, remarks, rewritten};

const KIND: &str = "base";
pub const TRUNKS: [&str; 4] = ["main", "master", "develop", "trunk"];
/// So many of the base's commits are tried for the one that squashed the job's branch.
const MOST_TRIED: &str = "--max-count=50";
const MOST_PATHS: usize = 100;

#[derive(Serialize)]
pub struct Base {
    /// Such as `main` or `origin/main`.
    pub name: String,
    pub commit: Oid,
    /// It is the remote's copy of the job's own branch.
    #[serde(skip)]
    pub is_upstream: bool,
}

/// The note that `branch` is being made from the checked-out one, unless that goes without saying.
pub fn note(repo: &Repo, branch: &str) -> Result<Option<RetroEntry>> {
    let usual = usual_name(repo, branch)?;
    let current = repo.current_branch()?;
    let unusual = current.filter(|name| Some(name) != usual.as_ref() && name != branch);
    Ok(unusual.map(|name| RetroEntry {
        trigger: format!("the base of {branch}"),
        patch_applied_to: name,
        extra: Map::from_iter([
            ("driver".into(), KIND.into()),
            ("branch".into(), branch.into()),
        ]),
    }))
}

fn noted_name(job: &Job, branch: &str) -> Option<String> {
    let has =
        |entry: &RetroEntry, key, value: &str| entry.extra.get(key).is_some_and(|it| it == value);
    let mut notes = job.retro.iter().filter(|it| has(it, "driver", KIND));
    let note = notes.rfind(|it| has(it, "branch", branch))?;
    Some(note.patch_applied_to.clone())
}

/// The remote's default branch, else a trunk. A trunk is its own base, by the remote's copy.
fn usual_name(repo: &Repo, branch: &str) -> Result<Option<String>> {
    if TRUNKS.contains(&branch) {
        return Ok(Some(branch.to_owned()));
    }
    if let Some(remote) = repo.remote_for(Some(branch))? {
        let prefix = format!("refs/remotes/{remote}/");
        let ask = repo.git().words("symbolic-ref --quiet");
        let target = ask.arg(format!("{prefix}HEAD")).text().unwrap_or_default();
        if let Some(name) = target.strip_prefix(&prefix) {
            return Ok(Some(name.to_owned()));
        }
    }
    for name in TRUNKS {
        if latest(repo, name, branch)?.is_some() {
            return Ok(Some(name.to_owned()));
        }
    }
    Ok(None)
}

/// The local branch of this name, or the remote's copy if that is ahead of it.
fn latest(repo: &Repo, name: &str, branch: &str) -> Result<Option<Base>> {
    let is_upstream = name == branch;
    let read = |folder: &str, name: String| {
        let commit = repo.resolve(&format!("refs/{folder}/{name}"))?;
        anyhow::Ok(commit.map(|commit| Base {
            name,
            commit,
            is_upstream,
        }))
    };
    let local = read("heads", name.to_owned())?.filter(|_| !is_upstream);
    let remote = match repo.remote_for(Some(name))? {
        Some(remote) => read("remotes", format!("{remote}/{name}"))?,
        None => None,
    };
    Ok(match (local, remote) {
        (Some(local), Some(remote))
            if local.commit != remote.commit
                && repo.is_ancestor(local.commit, remote.commit)? =>
        {
            Some(remote)
        }
        (local, remote) => local.or(remote),
    })
}

/// The base of the job's `branch`, if it has one.
pub fn find(repo: &Repo, job: &Job, branch: &str) -> Result<Option<Base>> {
    if let Some(name) = noted_name(job, branch)
        && let Some(base) = latest(repo, &name, branch)?
    {
        return Ok(Some(base));
    }
    usual_name(repo, branch)?.map_or(Ok(None), |name| latest(repo, &name, branch))
}

/// The base, and how many of its commits the job's branch lacks. `None` if they change only the
/// job's own files, or if the job is finished and merged.
pub fn moved(
    project: &Project,
    job: &Job,
    branch: &str,
    tip: Oid,
) -> Result<Option<(Base, usize)>> {
    let repo = &project.repo;
    let Some(base) = find(repo, job, branch)? else {
        return Ok(None);
    };
    let Some(fork) = repo.merge_base(tip, base.commit)? else {
        return Ok(None);
    };
    let own = project.own_files(&job.units);
    let changes = repo.objects.changes(fork, base.commit)?;
    let is_finished = remarks::finished_at(job).is_some();
    if changes.iter().all(|change| own.contains(&change.path))
        || (is_finished && is_merged(repo, tip, base.commit)?)
    {
        return Ok(None);
    }
    let count = repo.commits_between(tip, base.commit)?.len();
    Ok(Some((base, count)))
}

/// Whether `base` has had all of `tip`, by a merge, a squash or a rebase.
pub fn is_merged(repo: &Repo, tip: Oid, base: Oid) -> Result<bool> {
    let Some(fork) = repo.merge_base(tip, base)? else {
        return Ok(false);
    };
    Ok(fork == tip || first_squashed(repo, fork, base, vec![tip])?.is_some())
}

/// Where `tip` and `base` last had the same work: git's merge base, or the later commit of `tip` that
/// `base` took in by a squash or a rebase.
pub fn fork_point(repo: &Repo, tip: Oid, base: Oid) -> Result<Option<Oid>> {
    let Some(fork) = repo.merge_base(tip, base)? else {
        return Ok(None);
    };
    if fork == tip || fork == base {
        return Ok(Some(fork));
    }
    let ask = repo.git().words("rev-list --topo-order --ancestry-path");
    let mut ours = Vec::new();
    for line in ask.arg(format!("{fork}..{tip}")).arg("--").text()?.lines() {
        let commit = git::oid(line.as_bytes())?;
        ours.push((commit, repo.objects.changes(fork, commit)?.len()));
    }
    // The most work first: the base also holds what is left of that after a later revert.
    ours.retain(|(_, files)| *files > 0);
    ours.sort_by_key(|(_, files)| Reverse(*files));
    let ours = ours.into_iter().map(|(commit, _)| commit).collect();
    Ok(first_squashed(repo, fork, base, ours)?.or(Some(fork)))
}

/// The first of `ours` whose work since `fork` some commit of `base` holds.
fn first_squashed(repo: &Repo, fork: Oid, base: Oid, ours: Vec<Oid>) -> Result<Option<Oid>> {
    let changed = |commit: Oid| {
        let changes = repo.objects.changes(fork, commit)?;
        anyhow::Ok(Vec::from_iter(changes.into_iter().map(|it| it.path)))
    };
    let Some(&largest) = ours.first() else {
        return Ok(None);
    };
    let ask = repo
        .git()
        .words("--literal-pathspecs rev-list --first-parent");
    let ask = ask.args([MOST_TRIED, &format!("{fork}..{base}"), "--"]);
    let mut theirs: Vec<(Oid, HashSet<PathBuf>)> = Vec::new();
    for line in ask
        .args(changed(largest)?.iter().take(MOST_PATHS))
        .text()?
        .lines()
    {
        let commit = git::oid(line.as_bytes())?;
        theirs.push((commit, HashSet::from_iter(changed(commit)?)));
    }
    for head in ours {
        let paths = changed(head)?;
        for (commit, its_paths) in &theirs {
            // Comparing the paths first saves nearly all trial merges.
            if paths.iter().all(|path| its_paths.contains(path))
                && rewritten::holds(repo, *commit, CommitRange { base: fork, head })?
            {
                return Ok(Some(head));
            }
        }
    }
    Ok(None)
}

/// Where a branch goes on once it is merged: a commit with the files of `base`, to which `tip` can
/// move forward. `None` if it is not merged, or is there already.
pub fn after_merge(repo: &Repo, tip: Oid, base: Oid) -> Result<Option<Oid>> {
    if repo.is_ancestor(base, tip)? || !is_merged(repo, tip, base)? {
        return Ok(None);
    } else if repo.is_ancestor(tip, base)? {
        return Ok(Some(base));
    }
    let tree = repo.objects.tree(base)?;
    let message = "Merge the branch's own history, whose work is here already\n";
    repo.join(tree, &[base, tip], message, true).map(Some)
}
