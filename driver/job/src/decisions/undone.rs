//! Reverts that people have undone with git, so that the work is on the branch again.

use anyhow::Result;
use base::text;
use checkpoints::decision::{Action, Decision, UnitWork};
use checkpoints::job::{Job, RetroEntry, Status};
use checkpoints::journal::Session;
use repo::git::{CommitRange, Oid, Repo};
use serde_json::Map;

use super::commits::{ForeignCommit, foreign_commits, paths_between};
use super::{merge, reverted};
use crate::rewritten;

/// The kind of the `retro` entry that records one.
pub(crate) const KIND: &str = "undone";

pub struct UndoneRevert {
    pub entry: RetroEntry,
    /// The units that are done again, each with its commits.
    pub done: Vec<(String, Vec<String>)>,
    /// Those that had not landed.
    pub reopened: Vec<String>,
}

/// For each that the job records, the decision's id and the commit that undid it.
pub fn recorded(job: &Job) -> impl Iterator<Item = (&str, Oid)> {
    job.retro.iter().filter_map(|entry| {
        let text = |key: &str| entry.extra.get(key)?.as_str();
        text("driver").filter(|kind| *kind == KIND)?;
        Some((text("decision")?, entry.patch_applied_to.parse().ok()?))
    })
}

pub fn is_undone(job: &Job, decision: &Decision) -> bool {
    recorded(job).any(|(id, _)| id == decision.id)
}

/// The reverts that the commits after `from`, up to `to`, undo. Such a commit is known by git's
/// message, or by bringing all the work back.
pub fn find(
    repo: &Repo,
    job: &Job,
    sessions: &[Session],
    from: Oid,
    to: Oid,
) -> Result<Vec<UndoneRevert>> {
    let mut standing = Vec::from_iter(super::all(job));
    standing.retain(|it| super::is_in_effect(job, it) && !is_undone(job, it));
    let mut found: Vec<UndoneRevert> = Vec::new();
    if standing.is_empty() || !repo.is_ancestor(from, to)? {
        return Ok(found);
    }
    let commits = foreign_commits(repo, job, sessions, from, to)?;
    let mut seen = Vec::new();
    // A unit that was done anew and reverted again goes by its latest revert.
    for decision in standing.iter().rev().filter(|_| !commits.is_empty()) {
        let is_out = |work: &&UnitWork| {
            let is_here = repo.objects.has_commit(work.base) && repo.objects.has_commit(work.head);
            let unit = job.unit(&work.unit).filter(|it| it.merge().is_none());
            is_here
                && !seen.contains(&work.unit)
                && unit.is_some_and(|it| it.status == Status::Dropped)
        };
        let works = Vec::from_iter(decision.taken_out.iter().filter(is_out).cloned());
        seen.extend(works.iter().map(|work| work.unit.clone()));
        let Some(commit) = undoing(repo, job, decision, &works, &commits, to)? else {
            continue;
        };
        let mut done = Vec::new();
        for work in works {
            let mut own = repo.commits_between(work.base, work.head)?;
            own.extend(own.is_empty().then_some(work.head));
            done.push((work.unit, own.iter().map(Oid::to_string).collect()));
        }
        let by = text::one_line(&commit.author, 200);
        found.push(UndoneRevert {
            entry: RetroEntry {
                trigger: format!("{by} has undone the {}", decision.summary()),
                patch_applied_to: commit.id.to_string(),
                extra: Map::from_iter([
                    ("driver".into(), KIND.into()),
                    ("decision".into(), decision.id.as_str().into()),
                ]),
            },
            done,
            reopened: reverted::dropped_for(job, decision),
        });
    }
    Ok(found)
}

/// The one of `commits` that undoes `decision`, unless its `works` are gone again at `to`.
fn undoing<'a>(
    repo: &Repo,
    job: &Job,
    decision: &Decision,
    works: &[UnitWork],
    commits: &'a [ForeignCommit],
    to: Oid,
) -> Result<Option<&'a ForeignCommit>> {
    let revert = match decision.action {
        Action::RevertByHand { commit, .. } => Some(commit),
        Action::Revert { .. } => {
            let unit = decision.unit.as_ref().and_then(|id| job.unit(id));
            unit.and_then(|it| it.commits.last()?.parse().ok())
        }
        _ => None,
    };
    let named = commits
        .iter()
        .find(|it| revert.is_some_and(|id| it.reverts.contains(&id)));
    if works.is_empty() {
        return Ok(named.filter(|_| decision.taken_out.is_empty()));
    }
    let without = merge::undo_all(repo, works, to)?;
    if without.conflicts.is_empty() && without.tree == repo.objects.tree(to)? {
        return Ok(None);
    } else if named.is_some() {
        return Ok(named);
    }
    let mut paths = Vec::new();
    for &UnitWork { base, head, .. } in works {
        if !rewritten::holds(repo, to, CommitRange { base, head })? {
            return Ok(None);
        }
        paths.extend(paths_between(repo, base, head)?);
    }
    Ok(commits
        .iter()
        .rfind(|it| paths.iter().any(|path| it.paths.contains(path))))
}
