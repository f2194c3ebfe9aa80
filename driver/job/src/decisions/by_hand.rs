//! Finding the reverts that people have made with git. Nothing here writes to the job.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use checkpoints::decision::{Action, Decision, UnitWork};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::Session;
use repo::git::{Change, CommitRange, Oid, Repo};

use super::commits::{ForeignCommit, foreign_commits, paths_between};
use super::{merge, undone};
use crate::{Project, base_branch, rewritten};

/// The head that the job records, and the tip that its branch has now.
pub fn move_since_last_run(project: &Project, job: &Job) -> Result<Option<(Oid, Oid)>> {
    let Some(state) = &job.state.repo else {
        return Ok(None);
    };
    let tip = project
        .repo
        .resolve(&format!("refs/heads/{}", state.branch))?;
    Ok(project.recorded_commit(&state.head_sha)?.zip(tip))
}

/// Those that the job's branch has gained since the head that the job records.
pub fn since_last_run(project: &Project, job: &Job, sessions: &[Session]) -> Result<Vec<Decision>> {
    match move_since_last_run(project, job)? {
        Some((head, tip)) => find(&project.repo, job, sessions, head, tip),
        None => Ok(Vec::new()),
    }
}

/// A decision for each commit that `to` has and `from` lacks, that reverts a done unit, and that the
/// job has no record of. It is known by git's message, or by leaving nothing of the work.
pub fn find(
    repo: &Repo,
    job: &Job,
    sessions: &[Session],
    from: Oid,
    to: Oid,
) -> Result<Vec<Decision>> {
    let Some(fork) = base_branch::fork_point(repo, from, to)? else {
        return Ok(Vec::new());
    };
    let commits = foreign_commits(repo, job, sessions, from, to)?;
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let changed = paths_between(repo, fork, to)?;
    let mut found: BTreeMap<usize, [Vec<UnitWork>; 2]> = BTreeMap::new();
    for unit in job.units.iter().filter(|unit| unit.status == Status::Done) {
        if let Some(work) = rewritten::work_of(repo, job, unit, sessions)
            && !paths_between(repo, work.base, work.head)?.is_disjoint(&changed)
        {
            for (place, is_whole) in reverts_of(repo, &work, &commits, fork, to)? {
                found.entry(place).or_default()[usize::from(is_whole)].push(work.clone());
            }
        }
    }
    let decide = |(place, [in_part, whole]): (usize, [Vec<UnitWork>; 2])| {
        let ForeignCommit { id, author, .. } = &commits[place];
        let commit = *id;
        let is_reverted = |id: &str| whole.iter().any(|work| work.unit == id);
        // These would put the work back.
        let is_moot = |it: &&Unit| it.is_repair || it.redoes().is_some_and(is_reverted);
        let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
        let action = Action::RevertByHand { commit, in_part };
        Ok(Decision {
            id: commit.to_string(),
            dropped: open.filter(is_moot).map(|it| it.id.clone()).collect(),
            taken_out: whole.clone(),
            ..super::new(repo, action, Some(author), commit)?
        })
    };
    found.into_iter().map(decide).collect()
}

/// The places in `commits` of those that revert some of `work`, each with whether none is left then.
fn reverts_of(
    repo: &Repo,
    work: &UnitWork,
    commits: &[ForeignCommit],
    fork: Oid,
    to: Oid,
) -> Result<Vec<(usize, bool)>> {
    let UnitWork { base, head, .. } = *work;
    if rewritten::holds(repo, to, CommitRange { base, head })? {
        return Ok(Vec::new());
    }
    let lacks_it = |commit: Oid| {
        let undone = merge::undo(repo, work, commit)?;
        anyhow::Ok(undone.conflicts.is_empty() && undone.tree == repo.objects.tree(commit)?)
    };
    let changes = repo.objects.changes(base, head)?;
    // Git's merge takes a deleted file for renamed if any later one is like it.
    let is_as_before = |commit: Oid| {
        let is_back = |it: &Change| {
            repo.objects
                .entry(commit, &it.path)
                .is_ok_and(|now| now == it.old)
        };
        changes.iter().all(is_back)
    };
    let has_vanished =
        !is_as_before(fork) && (is_as_before(to) || lacks_it(to)?) && !lacks_it(fork)?;
    let removes_it = |commit: Oid| {
        // A commit that adds a file may only have moved the work there.
        let adds_files = repo
            .objects
            .changes_in(commit)?
            .iter()
            .any(|it| it.old.is_none());
        anyhow::Ok((is_as_before(commit) && !adds_files) || lacks_it(commit)?)
    };
    let paths = paths_between(repo, base, head)?;
    let mut left = repo.commits_between(base, head)?;
    let mut found = Vec::new();
    for (place, commit) in commits.iter().enumerate() {
        if commit.paths.is_disjoint(&paths) {
            continue;
        }
        let before = left.len();
        left.retain(|id| !commit.reverts.contains(id));
        if left.is_empty() || (has_vanished && removes_it(commit.id)?) {
            found.push((place, true));
            break;
        } else if left.len() < before {
            found.push((place, false));
        }
    }
    Ok(found)
}

/// The recorded reverts, and commits that undo one, that change no file but those of the reverted
/// work, and the job's own. Any other holds work that nobody has checked.
pub fn plain_reverts(project: &Project, job: &Job) -> HashSet<Oid> {
    let repo = &project.repo;
    let is_plain = |decision: &Decision, commit: Oid| {
        let in_part = match &decision.action {
            Action::RevertByHand { in_part, .. } => &in_part[..],
            _ => &[],
        };
        let mut allowed = project.own_files(&job.units);
        for work in decision.taken_out.iter().chain(in_part) {
            allowed.extend(paths_between(repo, work.base, work.head)?);
        }
        let changes = repo.objects.changes_in(commit)?;
        anyhow::Ok(changes.iter().all(|it| allowed.contains(&it.path)))
    };
    let mut plain = HashSet::new();
    for decision in super::all(job) {
        let undoing = undone::recorded(job).filter(|(id, _)| *id == decision.id);
        let mut commits = Vec::from_iter(undoing.map(|(_, commit)| commit));
        if let Action::RevertByHand { commit, .. } = decision.action {
            commits.push(commit);
        }
        commits.retain(|commit| is_plain(&decision, *commit).unwrap_or(false));
        plain.extend(commits);
    }
    plain
}
