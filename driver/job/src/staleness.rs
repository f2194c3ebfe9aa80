//! Whether the repository is where the checkpoint's `state.repo` says. A run refuses to start if
//! it is not, and an MCP clock-in reports it. Nothing here writes.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, RepoState, Unit};
use checkpoints::journal::{Outcome, Session, Stage};
use checkpoints::problem::quoted;
use repo::git::{self, Oid, trailers};
use serde::Serialize;

use crate::refs::HELD;
use crate::rewritten::{self, CommitFate};
use crate::{Project, account, decisions};

/// Which differences a run goes on with.
#[derive(Clone, Default)]
pub struct Tolerance {
    /// All of them, as with `--accept-head`.
    pub any: bool,
    /// Other people's commits on top of the recorded one.
    pub new_commits: bool,
    /// Uncommitted changes that differ from `dirty`.
    pub dirt: bool,
    /// The command that runs the job again with `--accept-head`.
    pub rerun: Option<String>,
}

impl Tolerance {
    fn refusal(&self, difference: String, fix: &str) -> Refusal {
        let rerun = self.rerun.as_deref().unwrap_or("driver run --accept-head");
        Refusal::needs_person(format!("the checkpoint is stale: {difference}"), fix)
            .with_rerun(rerun.into())
    }
}

const ACCEPT: &str = "if the job still fits the repository as it is, run";

/// Open units that have landed after all, each with its commits.
type LandedUnits = Vec<(String, Vec<String>)>;

/// Where work will land, and what was found on the way.
pub struct BranchState {
    pub branch: String,
    pub tip: Oid,
    /// False for a branch that is yet to be made, at `tip`.
    pub exists: bool,
    /// Tracked files with uncommitted changes, but for the job's own.
    pub dirty: Vec<PathBuf>,
    pub recovered: LandedUnits,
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

/// The job's branch, its tip, and whether it exists yet.
pub fn branch(project: &Project, job: &Job, tolerance: &Tolerance) -> Result<(String, Oid, bool)> {
    let repo = &project.repo;
    let head = || {
        let reason = format!("{} has no commit to work on", repo.root.display());
        let no_commit = Refusal::bad_input(reason, "make a first commit");
        anyhow::Ok(repo.resolve("HEAD")?.ok_or(no_commit)?)
    };
    let chosen = project.settings.branch.as_ref();
    let named = chosen.or(job.state.repo.as_ref().map(|state| &state.branch));
    match named {
        Some(name) if repo.is_branch_name(name)? => {
            if let Some(other) = repo.branch_in_other_case(name)? {
                let reason = format!(
                    "{name} differs from the branch {other} only in case, which this disk ignores"
                );
                bail!(Refusal::bad_input(
                    reason,
                    format!("use --branch {other}, or another name")
                ));
            }
            if let Some(tip) = repo.resolve(&format!("refs/heads/{name}"))? {
                return Ok((name.clone(), tip, true));
            } else if chosen.is_some() {
                if let Some(why) = repo.obstacle_to_branch(name)? {
                    let reason = format!("the branch {name} cannot be made: {why}");
                    bail!(Refusal::bad_input(reason, "choose another name"));
                }
                return Ok((name.clone(), head()?, false));
            }
        }
        Some(name) if chosen.is_some() => {
            let reason = format!("{name:?} cannot be a branch's name");
            bail!(Refusal::bad_input(reason, "choose another"));
        }
        _ => {}
    }
    let head = head()?;
    match (named, repo.current_branch()?) {
        (Some(named), current) if !tolerance.any => {
            let mut difference = format!("it names the branch {named}, which does not exist");
            difference.extend(current.map(|current| format!("; {current} is checked out")));
            bail!(tolerance.refusal(difference, ACCEPT))
        }
        (_, Some(current)) => Ok((current, head, true)),
        (_, None) => {
            let fix = "check one out, or name one with --branch";
            bail!(Refusal::bad_input("no branch is checked out", fix))
        }
    }
}

/// Refuses a run on a stale checkpoint. `sessions` are all that the job has had.
pub fn examine(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    tolerance: &Tolerance,
) -> Result<BranchState> {
    let (branch, tip, exists) = self::branch(project, job, tolerance)?;
    let held = project.repo.resolve(&project.reference(HELD))?;
    let tips = Vec::from_iter([tip].into_iter().chain(held));
    let fates = rewritten::fates(&project.repo, job, sessions, &tips)?.into_iter();
    let displaced: Vec<_> = fates.map(|(unit, fate)| (unit.clone(), fate)).collect();
    let gone = displaced.iter().filter(|(_, it)| *it == CommitFate::Gone);
    let gone = text::list(gone.map(|(unit, _)| &unit.id));
    if !gone.is_empty() && !tolerance.any {
        let fix = "put it back with git, or, to have it done again, run";
        bail!(tolerance.refusal(format!("{branch} no longer has the work of {gone}"), fix));
    }
    let dirty = project.dirty_paths(job)?;
    let mut recovered = None;
    if let Some(state) = &job.state.repo {
        let drift = Drift::of(project, job, sessions, tip, &branch)?;
        let is_tolerated = tolerance.new_commits && drift.recovered.is_some();
        let difference = match drift.difference {
            Some(difference) if !is_tolerated => Some(difference),
            _ if tolerance.dirt => None,
            _ => dirty_difference(state, &dirty),
        };
        if !tolerance.any
            && let Some(difference) = difference
        {
            bail!(tolerance.refusal(difference, ACCEPT));
        }
        recovered = drift.recovered;
    }
    Ok(BranchState {
        recovered: recovered.map_or_else(|| landed_by_record(project, job, sessions, tip), Ok)?,
        branch,
        tip,
        exists,
        dirty,
        displaced,
    })
}

/// The `stale` of a clock-in's reply.
#[derive(Serialize)]
pub struct Stale {
    differences: Vec<String>,
    expected: RepoState,
    actual: RepoState,
}

/// The branch, HEAD and uncommitted changes of the user's checkout. `head_sha` is empty before the
/// first commit. A clean checkout costs one git command, since every clock-in asks.
pub fn checkout_state(project: &Project, job: &Job) -> Result<(RepoState, Vec<PathBuf>)> {
    let ask = "status --porcelain=v2 --branch --no-ahead-behind --untracked-files=no";
    let status = project.repo.git().args(ask.split(' ')).text()?;
    let header = |key| status.lines().find_map(|line| line.strip_prefix(key));
    let mut dirty = Vec::new();
    if status.lines().any(|line| !line.starts_with('#')) {
        dirty = project.dirty_paths(job)?;
    }
    let branch = header("# branch.head ").filter(|name| *name != "(detached)");
    let head = header("# branch.oid ").filter(|id| *id != "(initial)");
    let state = RepoState {
        branch: branch.unwrap_or("HEAD").into(),
        head_sha: head.unwrap_or_default().into(),
        dirty: !dirty.is_empty(),
    };
    Ok((state, dirty))
}

/// How that state differs from `state.repo`, if it does.
pub fn compare(
    project: &Project,
    job: &Job,
    actual: RepoState,
    dirty: &[PathBuf],
) -> Result<Option<Stale>> {
    let Some(expected) = job.state.repo.clone() else {
        return Ok(None);
    };
    let mut differences = Vec::new();
    if actual.branch != expected.branch {
        let [found, named] = [&actual.branch, &expected.branch].map(|name| quoted(name));
        differences.push(format!("the branch is {found}, not {named}"));
    }
    differences.extend(match project.recorded_commit(&actual.head_sha)? {
        Some(head) => Drift::of(project, job, &[], head, &expected.branch)?.difference,
        None => Some("the branch has no commit yet".into()),
    });
    differences.extend(dirty_difference(&expected, dirty));
    Ok((!differences.is_empty()).then_some(Stale {
        differences,
        expected,
        actual,
    }))
}

/// How a branch has moved from the commit that `state.repo` records.
struct Drift {
    /// `None` if it has gained only the job's own commits.
    difference: Option<String>,
    /// `None` if the recorded commit is not on the branch.
    recovered: Option<LandedUnits>,
}

impl Drift {
    fn of(
        project: &Project,
        job: &Job,
        sessions: &[Session],
        tip: Oid,
        branch: &str,
    ) -> Result<Self> {
        let repo = &project.repo;
        let named = job.state.repo.as_ref().map_or("", |state| &state.head_sha);
        let recorded = project.recorded_commit(named)?;
        let (how, recovered) = match recorded {
            Some(recorded) if repo.is_ancestor(recorded, tip)? => {
                let commits = repo.commits_between(recorded, tip)?;
                let (recovered, foreign) = sort_commits(project, job, sessions, &commits)?;
                let count = text::count(foreign.len(), "commit");
                let listed = foreign.iter().rev().take(10);
                let listed: String = listed
                    .map(|(id, subject)| format!("\n    {} {subject}", git::short(*id)))
                    .collect();
                let how = (!foreign.is_empty()).then(|| format!("it has gained {count}:{listed}"));
                (how, Some(recovered))
            }
            Some(_) => (Some("that commit is no longer on it".into()), None),
            None => (Some("this repository has no such commit".into()), None),
        };
        let expected = recorded.map_or(named.into(), git::short);
        let tip = git::short(tip);
        let difference = how.map(|how| {
            format!("it has {branch} at {expected}, but the branch is at {tip}, and {how}")
        });
        Ok(Self {
            difference,
            recovered,
        })
    }
}

/// Open units whose last session landed, and whose trailer the branch has. The trailer alone will
/// not do, since another job may have had the same ids.
fn landed_by_record(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    tip: Oid,
) -> Result<LandedUnits> {
    let by_unit = account::by_unit(sessions);
    let reverted = Vec::from_iter(decisions::all(job).flat_map(|it| it.taken_out));
    let is_kept = |it: &&&Session| {
        let commit = it.landing.as_ref().map(|landing| landing.commit);
        reverted.iter().all(|work| Some(work.head) != commit)
    };
    let has_landed = |unit: &&Unit| {
        let last = by_unit.get(&*unit.id).and_then(|all| all.last());
        let last = last.filter(is_kept);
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

fn dirty_difference(state: &RepoState, dirty: &[PathBuf]) -> Option<String> {
    match (state.dirty, dirty.is_empty()) {
        (true, true) => Some("it expects uncommitted changes, and there are none".into()),
        (false, false) => Some(format!(
            "it expects a clean checkout, but these have uncommitted changes: {}",
            text::list(dirty.iter().map(|path| path.display()))
        )),
        _ => None,
    }
}

/// Sorts `commits` into the job's own landings, and those, each with its subject, that are neither
/// that, a recorded revert, nor a change to the job's own files.
fn sort_commits(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    commits: &[Oid],
) -> Result<(LandedUnits, Vec<(Oid, String)>)> {
    if commits.is_empty() {
        return Ok(Default::default());
    }
    let objects = &project.repo.objects;
    let own = project.own_files(&job.units);
    let units: HashMap<&str, _> = job.units.iter().map(|unit| (&*unit.id, unit)).collect();
    let mut recovered = Vec::new();
    let was_unwatched = sessions
        .iter()
        .any(|session| session.workspace.is_some() && session.stage < Stage::Closed);
    let sessions = account::by_unit(sessions);
    let mut foreign: Vec<(Oid, String)> = Vec::new();
    let reverts = decisions::by_hand::plain_reverts(project, job);
    for (place, &id) in commits.iter().enumerate() {
        let commit = objects.commit(id)?;
        // An agent on this machine could have forged the trailer, so then a session's record must
        // name the commit too.
        let is_genuine = |unit: &str| {
            let of_unit = || sessions.get(unit).into_iter().flatten();
            let mut landings = of_unit().filter_map(|session| session.landing.as_ref());
            landings.any(|landing| landing.commit == id)
                || !(was_unwatched || of_unit().any(|session| session.workspace.is_some()))
        };
        let unit =
            trailers::unit_of(&commit.message, &job.id).and_then(|unit| units.get(unit.as_str()));
        if let Some(unit) = unit.filter(|unit| is_genuine(&unit.id)) {
            let landed = &commits
                [(place + 1).saturating_sub(trailers::commit_count(&commit.message))..=place];
            foreign.retain(|(id, _)| !landed.contains(id));
            if let [onto, base] = commit.parents[..] {
                let synced = project.repo.commits_between(onto, base)?;
                foreign.retain(|(id, _)| !synced.contains(id));
            }
            if !unit.status.is_terminal() {
                recovered.push((unit.id.clone(), landed.iter().map(Oid::to_string).collect()));
            }
            continue;
        }
        // Any parent will do: a merge that adds nothing to one of them is no change of its own.
        let is_bookkeeping = |parent: &Oid| {
            objects
                .changes(*parent, id)
                .is_ok_and(|changes| changes.iter().all(|change| own.contains(&change.path)))
        };
        if !commit.parents.iter().any(is_bookkeeping) && !reverts.contains(&id) {
            let subject = commit.message.lines().next().unwrap_or_default();
            foreign.push((id, text::one_line(subject, 72)));
        }
    }
    Ok((recovered, foreign))
}
