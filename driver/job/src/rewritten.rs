//! A proof belongs to a commit. After a reset, a rebase, an amend or a squash, this finds each
//! unit's work on the branch again, or finds that it is gone.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use checkpoints::decision::UnitWork;
use checkpoints::job::{Job, Role, Status, Unit};
use checkpoints::journal::{Outcome, Session};
use repo::git::{self, CommitRange, Oid, Repo, trailers};

use super::remarks;
use crate::lease;

/// What became of a unit whose recorded commits are not on the branch.
#[derive(Debug, PartialEq, Eq)]
pub enum CommitFate {
    /// Its work is in these commits now.
    Moved(Vec<String>),
    Gone,
}

/// Whether the job was finished at a commit that is on no branch any more: not on its own, or, if
/// that was deleted, not on any that could have merged it.
pub fn has_lost_its_end(repo: &Repo, job: &Job) -> bool {
    let Some(end) = remarks::finished_at(job) else {
        return false;
    };
    let is_lost = || {
        let Some(end) = repo.resolve(end)? else {
            return Ok(!repo.is_shallow());
        };
        if let Some(state) = &job.state.repo
            && let Some(tip) = repo.resolve(&format!("refs/heads/{}", state.branch))?
        {
            return Ok(!repo.is_ancestor(end, tip)?);
        }
        let holders = "for-each-ref --count=1 refs/heads refs/remotes --contains".split(' ');
        let has_holder = !repo.git().args(holders).ids([end]).bytes()?.is_empty();
        let head = repo.resolve("HEAD")?;
        anyhow::Ok(!has_holder && !head.map_or(Ok(false), |head| repo.is_ancestor(end, head))?)
    };
    is_lost().unwrap_or(false)
}

/// The done units whose record `tips` no longer bear out. The first of `tips` is the branch's.
pub fn fates<'a>(
    repo: &Repo,
    job: &'a Job,
    sessions: &[Session],
    tips: &[Oid],
) -> Result<Vec<(&'a Unit, CommitFate)>> {
    let tip = tips[0];
    let displaced = displaced(repo, job, tips)?;
    if displaced.is_empty() {
        return Ok(Vec::new());
    }
    let mut fork = None;
    let mut is_all_kept = false;
    if let Some(state) = &job.state.repo
        && let Some(head) = repo.resolve(&state.head_sha)?
        && let Some(base) = repo.merge_base(head, tip)?
    {
        fork = Some(base);
        is_all_kept = holds(repo, tip, CommitRange { base, head })?;
    }
    let mut landings = by_trailer(repo, &job.id, fork, tip)?;
    let at_tip = || CommitFate::Moved(vec![tip.to_string()]);
    let mut fates = Vec::new();
    for unit in displaced {
        let change = change_of(repo, job, unit, sessions);
        let fate = match (landings.remove(&unit.id), change) {
            (Some(commits), _) => CommitFate::Moved(commits),
            _ if is_all_kept => at_tip(),
            // The final recheck tells whether its check still holds.
            (None, UnitChange::None) => at_tip(),
            (None, UnitChange::Known(work)) if holds(repo, tip, work)? => at_tip(),
            _ => CommitFate::Gone,
        };
        fates.push((unit, fate));
    }
    let gone = fates.iter().filter(|(_, fate)| *fate == CommitFate::Gone);
    let gone: HashSet<&String> = gone.map(|(unit, _)| &unit.id).collect();
    for (unit, fate) in &mut fates {
        // A unit's review is reopened with it, since the new work has not been reviewed.
        if unit.role == Role::Reviewer && unit.depends_on.iter().any(|id| gone.contains(id)) {
            *fate = CommitFate::Gone;
        }
    }
    Ok(fates)
}

/// The done units whose last commit none of `tips` has. A shallow clone cannot tell of one that it lacks.
fn displaced<'a>(repo: &Repo, job: &'a Job, tips: &[Oid]) -> Result<Vec<&'a Unit>> {
    let done = job.units.iter().filter(|unit| unit.status == Status::Done);
    let recorded: Vec<(&Unit, Oid)> = done
        .filter_map(|unit| Some((unit, git::oid(unit.commits.last()?.as_bytes()).ok()?)))
        .collect();
    let present = recorded
        .iter()
        .filter(|(_, id)| repo.objects.has_commit(*id));
    let mut range: String = present.map(|(_, id)| format!("{id}\n")).collect();
    let mut off_branch = String::new();
    if !range.is_empty() {
        range.extend(tips.iter().map(|tip| format!("^{tip}\n")));
        off_branch = repo
            .git()
            .args(["rev-list", "--stdin"])
            .input(range)
            .text()?;
    }
    let off_branch: HashSet<&str> = off_branch.lines().collect();
    let is_displaced = |id: Oid| {
        off_branch.contains(&*id.to_string()) || !(repo.objects.has_commit(id) || repo.is_shallow())
    };
    let displaced = recorded.into_iter().filter(|(_, id)| is_displaced(*id));
    Ok(displaced.map(|(unit, _)| unit).collect())
}

/// By unit, the commits of its latest landing between `after` and `tip`.
pub fn by_trailer(
    repo: &Repo,
    job: &str,
    after: Option<Oid>,
    tip: Oid,
) -> Result<HashMap<String, Vec<String>>> {
    let search = "rev-list --reverse --topo-order -i --grep=Driver-Unit".split(' ');
    let git = repo.git().args(search).ids([tip]);
    let git = git.args(after.map(|id| format!("^{id}")));
    let mut found = HashMap::new();
    for line in git.arg("--").text()?.lines() {
        let last = git::oid(line.as_bytes())?;
        let message = repo.objects.commit(last)?.message;
        let units = trailers::units_of(&message, job);
        let count = if units.len() == 1 {
            trailers::commit_count(&message)
        } else {
            1
        };
        let below = |id: &Oid| {
            let parent = *repo.objects.commit(*id).ok()?.parents.first()?;
            let message = repo.objects.commit(parent).ok()?.message;
            (Some(parent) != after && trailers::units_of(&message, job).is_empty())
                .then_some(parent)
        };
        let line = std::iter::successors(Some(last), below).take(count);
        let mut commits: Vec<String> = line.map(|id| id.to_string()).collect();
        commits.reverse();
        found.extend(units.into_iter().map(|unit| (unit, commits.clone())));
    }
    Ok(found)
}

enum UnitChange {
    /// It was checked on a commit that it did not make.
    None,
    Known(CommitRange),
    Unknown,
}

/// What a done unit has landed. `None` if this clone cannot tell.
pub fn work_of(repo: &Repo, job: &Job, unit: &Unit, sessions: &[Session]) -> Option<UnitWork> {
    // The unit's `commits` follow a rebase, and its sessions' records do not.
    let change = match change_of(repo, job, unit, &[]) {
        known @ UnitChange::Known(_) => known,
        _ => change_of(repo, job, unit, sessions),
    };
    let CommitRange { base, head } = match change {
        UnitChange::Known(range) => range,
        // Without a landing's record, another tool may have made the commits.
        UnitChange::None
            if sessions
                .iter()
                .any(|it| it.unit == unit.id && it.landing.is_some()) =>
        {
            let head = unit.commits.last()?.parse().ok()?;
            CommitRange { base: head, head }
        }
        _ => return None,
    };
    let is_here = repo.objects.has_commit(base) && repo.objects.has_commit(head);
    let unit = unit.id.clone();
    is_here.then_some(UnitWork { unit, base, head })
}

fn change_of(repo: &Repo, job: &Job, unit: &Unit, sessions: &[Session]) -> UnitChange {
    let known = |id: Oid| repo.objects.has_commit(id).then_some(id);
    let landed = sessions
        .iter()
        .rfind(|it| it.unit == unit.id && it.outcome == Outcome::Landed);
    if let Some((session, landing)) = landed.and_then(|it| Some((it, it.landing.as_ref()?))) {
        // Commits that were made on the branch itself came after the session's tip.
        let base = lease::judged_against(session).unwrap_or(landing.onto);
        return match known(base).zip(known(landing.commit)) {
            _ if base == landing.commit => UnitChange::None,
            Some((base, head)) => UnitChange::Known(CommitRange { base, head }),
            None => UnitChange::Unknown,
        };
    }
    let of_commits = || {
        let head = known(unit.commits.last()?.parse().ok()?)?;
        let message = repo.objects.commit(head).ok()?.message;
        if !trailers::units_of(&message, &job.id).contains(&unit.id) {
            return Some(UnitChange::None);
        }
        let first = repo
            .objects
            .commit(known(unit.commits.first()?.parse().ok()?)?)
            .ok()?;
        Some(UnitChange::Known(CommitRange {
            base: *first.parents.first()?,
            head,
        }))
    };
    of_commits().unwrap_or(UnitChange::Unknown)
}

/// Whether doing `work` on top of `tip` would change nothing.
pub fn holds(repo: &Repo, tip: Oid, work: CommitRange) -> Result<bool> {
    let merged = repo.merge(work, tip)?;
    Ok(merged.conflicts.is_empty() && merged.tree == repo.objects.tree(tip)?)
}
