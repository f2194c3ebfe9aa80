//! From a reviewer's findings to a unit that mends them.

use anyhow::Result;
use base::text;
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::Session;
use checkpoints::settings::Settings;
use job::checks::{self, Probe, Verifies};
use serde_json::json;

use super::change::{self, JobChange, Redefined};
use crate::template;

const PROMPT: &str = include_str!("../../assets/prompts/fix.md");
/// The fix's `verify` joins at most so many checks. The final recheck runs them all.
const MOST_CHECKS: usize = 10;
const QUESTION_BYTES: usize = 4000;

/// What a person is asked when no round is left.
pub fn question(findings: &[String], why: &str) -> String {
    let findings: String = findings.iter().map(|it| format!("\n- {it}")).collect();
    format!(
        "{why}. Say what should happen, or drop this unit to go on without its approval. It demands:{}",
        text::clip(&findings, QUESTION_BYTES)
    )
}

/// A fix unit, which the reviewer then waits for. It must pass the checks of the reviewed work.
pub fn send_back(
    settings: &Settings,
    job: &Job,
    units: &[Unit],
    reviewer: &Unit,
    session: &Session,
) -> Result<JobChange> {
    let mut ids = (1..).map(|round| format!("{}-fix-{round}", reviewer.id));
    let id = ids
        .find(|id| units.iter().all(|unit| unit.id != *id))
        .unwrap_or_default();
    let is_reviewed = |unit: &&Unit| {
        unit.status == Status::Done
            && unit.role != reviewer.role
            && reviewer.depends_on.contains(&unit.id)
            && !change::fixes_of(job, &reviewer.id).any(|fix| *fix == *unit.id)
    };
    let reviewed: Vec<&Unit> = units.iter().filter(is_reviewed).collect();
    let brief = json!({
        "reviewer": reviewer.id,
        "reviewed": text::list(reviewed.iter().map(|unit| &unit.id)),
        "findings": session.said.findings,
    });
    let touches: Option<Vec<_>> = reviewed.iter().map(|unit| unit.touches.clone()).collect();
    let distinct = |mut items: Vec<String>| {
        items.sort();
        items.dedup();
        items
    };
    let permissions = reviewed.iter().map(|unit| unit.may_change_tests);
    let mut fix = Unit {
        title: format!("Mend what {} found", reviewer.id),
        brief: Some(template::fill(PROMPT, &brief)?),
        depends_on: reviewed.iter().map(|unit| unit.id.clone()).collect(),
        touches: touches
            .map(|all| distinct(all.concat()))
            .filter(|all| !all.is_empty()),
        protect: distinct(reviewed.iter().flat_map(|it| it.protect.clone()).collect()),
        may_change_tests: permissions.max().flatten(),
        planned_by: reviewed.iter().find_map(|unit| unit.planned_by.clone()),
        id: id.clone(),
        ..Unit::default()
    };
    let verifies = Verifies::of(units, settings);
    let mut checked: Vec<&Unit> = reviewed.clone();
    checked.retain(|unit| {
        verifies.must_hold_at_the_end(unit)
            && checks::of_unit(unit, settings)
                .iter()
                .any(|it| it.hidden.is_none())
    });
    if checked.is_empty() {
        checked.push(reviewer);
    }
    checks::give_exclusive_to(&mut fix, &[&reviewed[..], &checked].concat(), settings);
    give_checks(&mut fix, checked, settings);
    Ok(JobChange {
        by: reviewer.id.clone(),
        session: session.id.clone(),
        is_planners: false,
        added: vec![fix],
        redefined: vec![Redefined {
            id: reviewer.id.clone(),
            depends_on: vec![id],
            ..Redefined::default()
        }],
    })
}

/// Gives `fix` the checks of these units. It has one sandbox, so only checks that share one can be
/// joined, and sandboxed ones are preferred.
fn give_checks(fix: &mut Unit, mut checked: Vec<&Unit>, settings: &Settings) {
    let sandboxed = checked
        .iter()
        .find(|unit| settings.sandbox_for(unit).is_some());
    let Some(&first) = sandboxed.or(checked.first()) else {
        return;
    };
    checked.retain(|unit| settings.sandbox_for(unit) == settings.sandbox_for(first));
    if settings.sandbox_for(fix) != settings.sandbox_for(first) {
        fix.sandbox = settings.sandbox_choice(first).cloned();
    }
    let distinct = checks::distinct(checked.into_iter(), settings);
    let all = distinct.iter().map(|(check, _)| check);
    let (mut joined, steps): (Vec<_>, Vec<_>) =
        all.partition(|it| matches!(it.probe, Probe::Shell(_)));
    joined.truncate(MOST_CHECKS);
    joined.extend(steps);
    checks::give_to(fix, &joined, settings);
}
