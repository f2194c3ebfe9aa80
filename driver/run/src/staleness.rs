//! The staleness guard: a run starts only where the checkpoint says that the branch is.
//!
//! Nothing here changes anything, so `driver check` can ask the same question.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, RepoState, Unit};
use checkpoints::journal::{Outcome, Session, Stage};
use job::refs::HELD;
use job::rewritten::{self, CommitFate};
use job::{Project, account};
use repo::git::{self, Oid, trailers};

use super::Options;

/// Where work will land, and what was found on the way.
pub struct BranchState {
    pub branch: String,
    pub tip: Oid,
    /// False for a branch that is yet to be made, at `tip`.
    pub exists: bool,
    /// Tracked files with uncommitted changes, but for the job's own.
    pub dirty: Vec<PathBuf>,
    /// Open units that have landed after all, each with its commits.
    pub recovered: Vec<(String, Vec<String>)>,
    /// Done units whose recorded commits are no longer on the branch.
    pub displaced: Vec<(Unit, CommitFate)>,
}

impl BranchState {
    pub fn state(&self) -> RepoState {
        RepoState {
            branch: self.branch.clone(),
            head_sha: self.tip.to_string(),
            dirty: !self.dirty.is_empty(),
        }
    }
}

/// The branch, where it is, and whether it exists. Its faults are the call's.
pub fn branch(project: &Project, job: &Job, options: &Options) -> Result<(String, Oid, bool)> {
    let repo = &project.repo;
    let tip_of = |branch: &str| repo.resolve(&format!("refs/heads/{branch}"));
    let no_commit = || {
        Refusal::bad_input(
            format!("{} has no commit to work on", repo.root.display()),
            "make a first commit",
        )
    };
    if let Some(branch) = &project.settings.branch {
        if !repo.is_branch_name(branch)? {
            bail!(Refusal::bad_input(
                format!("{branch:?} cannot be a branch's name"),
                "choose another"
            ));
        }
        return Ok(match tip_of(branch)? {
            Some(tip) => (branch.clone(), tip, true),
            None => (
                branch.clone(),
                repo.resolve("HEAD")?.ok_or_else(no_commit)?,
                false,
            ),
        });
    }
    let named = job.state.repo.as_ref().map(|state| &state.branch);
    if let Some(branch) = named
        && repo.is_branch_name(branch)?
        && let Some(tip) = tip_of(branch)?
    {
        return Ok((branch.clone(), tip, true));
    }
    let head = repo.resolve("HEAD")?.ok_or_else(no_commit)?;
    let no_branch = || {
        Refusal::bad_input(
            "no branch is checked out",
            "check one out, or name one with --branch",
        )
    };
    match (named, repo.current_branch()?) {
        (Some(named), current) if !options.accept_head => {
            let current = current.map_or(String::new(), |current| {
                format!("; {current} is checked out")
            });
            bail!(stale(
                format!(
                    "the checkpoint is stale: it names the branch {named}, which does not exist{current}"
                ),
                options
            ))
        }
        (_, current) => Ok((current.ok_or_else(no_branch)?, head, true)),
    }
}

fn stale(reason: String, options: &Options) -> Refusal {
    Refusal::needs_person(reason, "if the job still fits the repository as it is, run")
        .with_rerun(options.again(&["--accept-head"]))
}

/// `sessions` are all that the job has had.
pub fn examine(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    has_run: bool,
    options: &Options,
) -> Result<BranchState> {
    let (branch, tip, exists) = self::branch(project, job, options)?;
    let repo = &project.repo;
    let own = project.own_files(&job.units);
    let mut dirty = repo.dirty_paths()?;
    dirty.retain(|path| !own.contains(path));
    let mut branch_state = BranchState {
        branch,
        tip,
        exists,
        dirty,
        recovered: Vec::new(),
        displaced: Vec::new(),
    };
    let held = repo.resolve(&project.reference(HELD))?;
    let tips = Vec::from_iter([tip].into_iter().chain(held));
    let fates = rewritten::fates(repo, job, sessions, &tips)?.into_iter();
    branch_state.displaced = fates.map(|(unit, fate)| (unit.clone(), fate)).collect();
    let gone = branch_state
        .displaced
        .iter()
        .filter(|(_, fate)| *fate == CommitFate::Gone);
    let gone = text::list(gone.map(|(unit, _)| &unit.id));
    if !gone.is_empty() && !options.accept_head {
        let again = options.again(&["--accept-head"]);
        bail!(
            Refusal::needs_person(
                format!(
                    "the checkpoint is stale: {} no longer has the work of {gone}",
                    branch_state.branch
                ),
                "put it back with git, or, to have it done again, run",
            )
            .with_rerun(again)
        );
    }
    let Some(state) = &job.state.repo else {
        branch_state.recovered = landed_by_record(project, job, sessions, tip)?;
        return Ok(branch_state);
    };

    let is_an_id =
        state.head_sha.len() >= 4 && state.head_sha.chars().all(|c| c.is_ascii_hexdigit());
    let recorded = if is_an_id {
        repo.resolve(&state.head_sha)?
    } else {
        None
    };
    let difference = match recorded {
        Some(recorded) if repo.is_ancestor(recorded, tip)? => {
            let foreign = sift(project, job, sessions, &own, recorded, &mut branch_state)?;
            let listed = foreign
                .iter()
                .rev()
                .take(10)
                .map(|(id, subject)| format!("\n    {} {subject}", git::short(*id)))
                .collect::<String>();
            (!foreign.is_empty() && !options.ci && !options.hand_ins_only).then(|| {
                format!(
                    "it has gained {}:{listed}",
                    text::count(foreign.len(), "commit")
                )
            })
        }
        Some(_) => Some("that commit is no longer on it".to_owned()),
        None => Some("this repository has no such commit".to_owned()),
    };
    if options.accept_head {
        if !recorded.map_or(Ok(false), |recorded| repo.is_ancestor(recorded, tip))? {
            branch_state.recovered = landed_by_record(project, job, sessions, tip)?;
        }
        return Ok(branch_state);
    }
    if let Some(difference) = difference {
        let expected = recorded.map_or(state.head_sha.clone(), git::short);
        let reason = format!(
            "the checkpoint is stale: it has {} at {expected}, but the branch is at {}, and {difference}",
            branch_state.branch,
            git::short(tip)
        );
        bail!(stale(reason, options));
    }
    let is_first_run = !has_run && !options.hand_ins_only;
    if let Some(difference) = dirty_difference(state, &branch_state.dirty).filter(|_| is_first_run)
    {
        bail!(stale(
            format!("the checkpoint is stale: {difference}"),
            options
        ));
    }
    Ok(branch_state)
}

/// Open units whose last session landed, and whose trailer the branch has. The trailer alone will
/// not do, since another job may have had the same ids.
fn landed_by_record(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    tip: Oid,
) -> Result<Vec<(String, Vec<String>)>> {
    let by_unit = account::by_unit(sessions);
    let has_landed = |unit: &&Unit| {
        let last = by_unit.get(&*unit.id).and_then(|all| all.last());
        !unit.status.is_terminal() && last.is_some_and(|last| last.outcome == Outcome::Landed)
    };
    let landed: Vec<&Unit> = job.units.iter().filter(has_landed).collect();
    if landed.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = rewritten::by_trailer(&project.repo, &job.id, None, tip)?;
    Ok(landed
        .iter()
        .filter_map(|unit| found.remove_entry(&unit.id))
        .collect())
}

/// `dirty` are the tracked files with uncommitted changes, but for the job's own.
pub fn dirty_difference(state: &RepoState, dirty: &[PathBuf]) -> Option<String> {
    match (state.dirty, dirty.is_empty()) {
        (true, true) => Some("it expects uncommitted changes, and there are none".into()),
        (false, false) => Some(format!(
            "it expects a clean checkout, but these have uncommitted changes: {}",
            text::list(dirty.iter().map(|path| path.display()))
        )),
        _ => None,
    }
}

/// Goes through the commits after `recorded`. Recovers the job's own landings, and gives those
/// that are neither that nor bookkeeping, each with its subject.
fn sift(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    own: &BTreeSet<PathBuf>,
    recorded: Oid,
    branch_state: &mut BranchState,
) -> Result<Vec<(Oid, String)>> {
    let repo = &project.repo;
    let objects = &project.repo.objects;
    let commits = repo.commits_between(recorded, branch_state.tip)?;
    let units: HashMap<&str, _> = job
        .units
        .iter()
        .filter(|_| !commits.is_empty())
        .map(|unit| (unit.id.as_str(), unit))
        .collect();
    let was_unwatched = sessions
        .iter()
        .any(|session| session.workspace.is_some() && session.stage < Stage::Closed);
    let sessions = account::by_unit(sessions);
    let mut foreign: Vec<(Oid, String)> = Vec::new();
    for (place, &id) in commits.iter().enumerate() {
        let commit = objects.commit(id)?;
        // Where an agent of this machine could have made the commit, the job store must name it.
        let is_genuine = |unit: &str| {
            let of_unit = || sessions.get(unit).into_iter().flatten();
            let mut landings = of_unit().filter_map(|session| session.landing.as_ref());
            landings.any(|landing| landing.commit == id.to_string())
                || !(was_unwatched || of_unit().any(|session| session.workspace.is_some()))
        };
        let unit =
            trailers::unit_of(&commit.message, &job.id).and_then(|unit| units.get(unit.as_str()));
        if let Some(unit) = unit.filter(|unit| is_genuine(&unit.id)) {
            let landed = &commits
                [(place + 1).saturating_sub(trailers::commit_count(&commit.message))..=place];
            foreign.retain(|(id, _)| !landed.contains(id));
            if !unit.status.is_terminal() {
                branch_state
                    .recovered
                    .push((unit.id.clone(), landed.iter().map(Oid::to_string).collect()));
            }
            continue;
        }
        // A merge that brings in only commits that count for nothing counts for nothing itself.
        let is_bookkeeping = |parent: &Oid| {
            objects
                .changes(*parent, id)
                .is_ok_and(|changes| changes.iter().all(|change| own.contains(&change.path)))
        };
        if !commit.parents.iter().any(is_bookkeeping) {
            foreign.push((
                id,
                text::one_line(commit.message.lines().next().unwrap_or_default(), 72),
            ));
        }
    }
    Ok(foreign)
}
