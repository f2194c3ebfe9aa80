//! A job's decisions: reverts, redos, syncs and new rounds.

pub mod by_hand;
mod commits;
pub mod merge;
pub mod reverted;
pub mod undone;

use std::collections::HashSet;

use anyhow::Result;
use base::exit::Refusal;
use base::id::new_id;
use base::{clock, text};
use checkpoints::decision::{Action, Decision};
use checkpoints::job::{Job, RetroEntry, Role, Status, Unit};
use repo::git::{Oid, Repo};

use crate::Project;
use crate::refs::HELD;

/// Oldest first.
pub fn all(job: &Job) -> impl DoubleEndedIterator<Item = Decision> {
    job.retro.iter().filter_map(RetroEntry::decision)
}

/// A decision made just now, by git's user unless `by` names someone.
pub fn new(repo: &Repo, action: Action, by: Option<&str>, tip: Oid) -> Result<Decision> {
    let by = by.filter(|name| !name.trim().is_empty());
    let by = by.map_or_else(|| repo.committer_name(), |name| Ok(name.to_owned()))?;
    Ok(Decision {
        id: new_id(),
        action,
        by: text::one_line(&by, 200),
        at_ms: clock::now_ms(),
        tip,
        unit: None,
        taken_out: Vec::new(),
        dropped: Vec::new(),
    })
}

/// The job's branch, and the commit that its next work lands on.
pub fn branch(project: &Project) -> Result<(&str, Oid)> {
    let repo = &project.repo;
    let run = format!("driver run {}", project.shown());
    let state = project.job.state.repo.as_ref();
    let state = state.ok_or_else(|| Refusal::bad_input("the job has not run yet", &run))?;
    let tip = repo.resolve(&format!("refs/heads/{}", state.branch))?;
    let tip = tip.ok_or_else(|| {
        Refusal::needs_person(
            format!("the job's branch {} is not here", state.branch),
            format!("check it out, or go on with `{run} --branch NAME`"),
        )
    })?;
    match repo.resolve(&project.reference(HELD))? {
        Some(held) if !repo.is_ancestor(held, tip)? => Ok((&state.branch, held)),
        _ => Ok((&state.branch, tip)),
    }
}

/// Whether it needs no unit, or its unit has landed.
pub fn is_in_effect(job: &Job, decision: &Decision) -> bool {
    let is_done = |id| job.unit(id).is_some_and(|it| it.status == Status::Done);
    decision.unit.as_deref().is_none_or(is_done)
}

/// The unit that is yet to do just what `decision` asks for.
pub fn same_as<'a>(job: &'a Job, decision: &Decision) -> Option<&'a Unit> {
    let is_same =
        |it: &Decision| (&it.action, &it.taken_out) == (&decision.action, &decision.taken_out);
    let mut open = job.units.iter().filter(|unit| !unit.status.is_terminal());
    open.find(|unit| unit.decision.as_deref().is_some_and(is_same))
}

/// The units whose work is about to be taken out, so that their checks no longer bind.
pub fn leaving<'a>(units: &[&'a Unit], status: impl Fn(&Unit) -> Status) -> HashSet<&'a str> {
    let merges = units.iter().filter_map(|it| Some((*it, it.merge()?)));
    let open = merges.filter(|(unit, _)| !status(unit).is_terminal());
    let works = open.flat_map(|(_, decision)| &decision.taken_out);
    works.map(|work| work.unit.as_str()).collect()
}

/// What follows a landed unit's id in the reason why it cannot be redone, if there is one.
pub fn obstacle_to_redo(job: &Job, unit: &Unit) -> Option<&'static str> {
    if unit.role != Role::Implementer {
        Some("is a plan or a review")
    } else if unit.merge().is_some() {
        Some("is a revert or a sync")
    } else if unit.irreversible.is_some() {
        Some("is irreversible")
    } else if leaving(&Vec::from_iter(&job.units), |it| it.status).contains(&*unit.id) {
        Some("is about to be reverted")
    } else {
        None
    }
}

/// The commit from which the job went on after a merge, or started anew.
pub fn latest_start(job: &Job) -> Option<Oid> {
    let start = all(job).rfind(|it| matches!(it.action, Action::Merged | Action::Round { .. }));
    start.map(|decision| decision.tip)
}

/// `stem`, with a number if the job has had a unit of that id.
pub fn free_id(job: &Job, stem: &str) -> String {
    let used = Vec::from_iter(all(job).filter_map(|decision| decision.unit));
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut ids = std::iter::once(stem.to_owned()).chain(numbered);
    ids.find(|id| job.unit(id).is_none() && !used.contains(id))
        .unwrap_or_default()
}
