//! Keeping reverted work from being done again unasked.

use std::collections::{BTreeSet, HashSet};

use base::text;
use checkpoints::Editor;
use checkpoints::decision::{Action, Decision};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::Session;

use crate::remarks;

const WARNING: [&str; 2] = [
    "A person has reverted the unit ",
    ". Do not put its work back as part of another unit.",
];

/// What every later session is told of a reverted unit.
pub fn warning_about(unit: &str) -> String {
    WARNING.join(unit)
}

fn warned_of(warning: &str) -> Option<&str> {
    warning.strip_prefix(WARNING[0])?.strip_suffix(WARNING[1])
}

/// Removes the warnings about the units that are wanted again. Call it before adding to `do_not`.
pub fn remove_warnings(job: &Job, editor: &mut Editor, is_wanted: impl Fn(&Unit) -> bool) {
    let is_outdated = |it: &&String| {
        warned_of(it)
            .and_then(|id| job.unit(id))
            .is_some_and(&is_wanted)
    };
    let (outdated, kept): (Vec<_>, Vec<_>) = job.handoff.do_not.iter().partition(is_outdated);
    if !outdated.is_empty() {
        editor.set_handoff("do_not", kept.into_iter().cloned().collect());
    }
}

/// The reverted units that `unit` depends on, directly or through finished ones, unless a person
/// has said that their dependants stay.
fn needed_by<'a>(job: &'a Job, unit: &'a Unit) -> BTreeSet<&'a str> {
    let decisions = Vec::from_iter(super::all(job).filter(|it| super::is_in_effect(job, it)));
    // The warnings outlast a round, and the decisions do not.
    let warned = Vec::from_iter(job.handoff.do_not.iter().filter_map(|it| warned_of(it)));
    let is_reverted = |id: &str| {
        let takes_it = |it: &&Decision| it.taken_out.iter().any(|work| work.unit == id);
        match decisions.iter().rfind(takes_it) {
            Some(decision) => decision.action != (Action::Revert { may_mend: true }),
            None => warned.contains(&id),
        }
    };
    let mut found = BTreeSet::new();
    if warned.is_empty() && decisions.is_empty() {
        return found;
    }
    let mut seen = HashSet::new();
    let mut pending = Vec::from_iter(&unit.depends_on);
    while let Some(id) = pending.pop() {
        match job.unit(id).filter(|_| seen.insert(id)) {
            Some(it) if it.status == Status::Dropped && is_reverted(id) => {
                found.insert(id.as_str());
            }
            Some(it) if it.status.is_terminal() => pending.extend(&it.depends_on),
            _ => {}
        }
    }
    found
}

fn question(job: &Job, unit: &Unit) -> Option<String> {
    let needed = needed_by(job, unit);
    if needed.is_empty() || unit.merge().is_some() {
        return None;
    }
    let was = if needed.len() == 1 { "was" } else { "were" };
    Some(format!(
        "{} {was} reverted: drop {}, or answer to go on without that work.",
        text::list(needed),
        unit.id
    ))
}

/// What to ask before a session of `unit`, whose agent would otherwise write the reverted work that
/// it needs again. `sessions` gives the unit's own.
pub fn question_for(
    job: &Job,
    unit: &Unit,
    sessions: impl FnOnce() -> anyhow::Result<Vec<Session>>,
) -> anyhow::Result<Option<String>> {
    let Some(question) = question(job, unit) else {
        return Ok(None);
    };
    let is_it = |asked: &Option<String>| asked.as_ref() == Some(&question);
    // Only a person opens a unit that has asked.
    let is_settled = sessions()?.iter().any(|it| is_it(&it.said.question))
        || remarks::all_guidance(job)
            .iter()
            .any(|it| is_it(&it.question));
    Ok((!is_settled).then_some(question))
}

/// The units that only wait to hear whether they go on without `id`.
pub fn asking_about(job: &Job, id: &str) -> Vec<String> {
    let open = job.handoff.open_questions.iter();
    let asks = |unit: &&Unit| {
        let own = open
            .clone()
            .filter_map(|it| it.split_unit(|id| id == unit.id));
        let own = Vec::from_iter(own.map(|(_, text)| text.to_owned()));
        !own.is_empty()
            && needed_by(job, unit).contains(id)
            && own == Vec::from_iter(question(job, unit))
    };
    job.units
        .iter()
        .filter(asks)
        .map(|it| it.id.clone())
        .collect()
}

/// The units that were dropped unlanded for the sake of `decision`, or of a revert that it replaced.
pub fn dropped_for(job: &Job, decision: &Decision) -> Vec<String> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = Vec::from_iter(&decision.dropped);
    while let Some(id) = pending.pop() {
        if let Some(unit) = job
            .unit(id)
            .filter(|it| it.status == Status::Dropped && seen.insert(id))
        {
            match unit.merge() {
                Some(replaced) => pending.extend(&replaced.dropped),
                None => found.push(id.clone()),
            }
        }
    }
    found.reverse();
    found
}

/// The units that are open again once the unit `id` is dropped, and its decision so called off.
pub fn reopened_by_dropping(job: &Job, id: &str) -> Vec<String> {
    let open = job.unit(id).filter(|it| !it.status.is_terminal());
    let decision = open.and_then(Unit::merge);
    decision.map_or_else(Vec::new, |it| dropped_for(job, it))
}
