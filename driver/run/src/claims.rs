//! Units that an agent marked done by a plain clock-out. Their commits are on the branch already, so
//! the guard judges them before any other work is built on them.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::id::new_id;
use base::{clock, text};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{FailureKind, KeptWork, Landing, Outcome, Session};
use checkpoints::usage::Usage;
use job::checks::{self, Verifies};
use job::lease::Leases;
use job::protect::Protection;
use job::{account, permission};
use repo::git::{self, Oid};
use work::Context;
use work::prove::{self, Candidate};

use super::display::Display;
use super::job_store::{Edit, JobStore};

/// `recorded_head` is where the checkpoint had the branch. It stands in for the beginning of a unit
/// that was clocked in with another server.
pub async fn judge(
    cx: &Context,
    job_store: &mut JobStore,
    recorded_head: Option<String>,
    tip: Oid,
    display: &Display,
    cancel: &Cancel,
) -> Result<()> {
    let job = Arc::clone(&job_store.latest);
    let project = &cx.project;
    let is_claimed = |unit: &&Unit| unit.status == Status::Done && unit.commits.is_empty();
    if !job.units.iter().any(|unit| is_claimed(&unit)) {
        return Ok(());
    }
    let clocked_out = account::ledger_sessions(&project.file)?;
    let clocked_in = Leases::read(&cx.paths)?.began_at;
    let verifies = Verifies::of(&job.units, &project.settings);
    for unit in job.units.iter().filter(is_claimed) {
        let has_shift = clocked_out
            .iter()
            .any(|it| it.unit == unit.id && it.id.is_empty());
        let beginning = clocked_in.get(&unit.id).or(recorded_head.as_ref());
        let is_an_id = |name: &&String| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let Some(beginning) = beginning.filter(is_an_id) else {
            continue;
        };
        let began = project.repo.resolve(beginning)?;
        let began = began
            .map(|began| project.repo.merge_base(began, tip))
            .transpose()?;
        let Some(began) = began.flatten() else {
            continue;
        };
        // A person may have moved the recorded head up to finished work.
        let has_range = began != tip || clocked_in.contains_key(&unit.id);
        if has_shift && has_range && verifies.must_hold_at_the_end(unit) {
            judge_one(cx, job_store, unit, began..tip, display, cancel).await?;
            job_store.flush_or_refuse()?;
            Leases::update(&cx.paths, |leases| Ok(leases.began_at.remove(&unit.id)))?;
        }
    }
    Ok(())
}

async fn judge_one(
    cx: &Context,
    job_store: &mut JobStore,
    unit: &Unit,
    commits: std::ops::Range<Oid>,
    display: &Display,
    cancel: &Cancel,
) -> Result<()> {
    let job = Arc::clone(&job_store.latest);
    let project = &cx.project;
    let units: Vec<&Unit> = job.units.iter().collect();
    let refuse = |why: &str| {
        let id = text::shell_word(&unit.id);
        Refusal::needs_person(
            format!(
                "{} was clocked out as done, but the commits after {} are refused: {why}",
                unit.id,
                git::short(commits.start)
            ),
            format!(
                "revert those changes. If they are right, permit them with the unit's `may_change_tests` or `touches`, or run `driver drop {} {id}`",
                project.shown()
            ),
        )
    };
    let permitted = with_all_permissions(cx, unit, &units)?;
    let protection = Protection::new(project, &units);
    let mut changes = project.repo.objects.changes(commits.start, commits.end)?;
    changes.retain(|change| !protection.is_own(&change.path));
    let broken = protection.broken_by(&permitted, false, &changes);
    if !broken.is_empty() {
        let paths = text::list(broken.iter().map(|(path, _)| path.display()));
        bail!(refuse(&format!("they change the protected {paths}")));
    }
    let tip = commits.end.to_string();
    let mut session = Session {
        id: new_id(),
        unit: unit.id.clone(),
        role: unit.role,
        attempt: 1,
        tip: commits.start.to_string(),
        started_ms: clock::now_ms(),
        usage: Usage {
            cost_usd: Some(0.0),
            ..Usage::default()
        },
        work: Some(KeptWork {
            base: tip.clone(),
            committed: tip.clone(),
            head: tip.clone(),
            ..KeptWork::default()
        }),
        ..Session::default()
    };
    let candidate = Candidate {
        unit: Arc::new(permitted),
        session: session.clone(),
        onto: commits.start,
        commit: commits.end,
        baseline: Default::default(),
        gate: checks::gate(&job.units, &project.settings),
    };
    let checks = checks::of_unit(unit, &project.settings);
    match prove::verify(cx, &candidate, &checks, cancel).await? {
        Ok(verified) => {
            session.outcome = Outcome::Landed;
            session.evidence = Some(verified.evidence);
            session.landing = Some(Landing {
                onto: commits.start.to_string(),
                commit: tip,
                at_ms: clock::now_ms(),
                ..Landing::default()
            });
            job_store.close(&mut session)
        }
        Err(failure) if failure.kind == FailureKind::WeakenedTests => {
            bail!(refuse(&failure.summary))
        }
        Err(failure) => {
            let id = &unit.id;
            let why = &failure.summary;
            display.warn(&format!("{id} was marked done, but is open again: {why}"));
            job_store.note(Edit::Status {
                unit: unit.id.clone(),
                status: Status::Todo,
                commits: Vec::new(),
            });
            Ok(())
        }
    }
}

/// Nothing tells which of the commits are this unit's, so it gets what any finished unit may do.
fn with_all_permissions(cx: &Context, unit: &Unit, units: &[&Unit]) -> Result<Unit> {
    let mut may_change_tests = false;
    let mut touches = Vec::new();
    for other in units.iter().filter(|other| other.status == Status::Done) {
        may_change_tests |=
            permission::may_change_tests(other, &cx.project.settings, Some(&cx.journal))?;
        if other.planned_by.is_none() {
            touches.extend(other.touches.iter().flatten().cloned());
        }
    }
    Ok(Unit {
        may_change_tests: Some(may_change_tests),
        touches: Some(touches),
        planned_by: None,
        protect: Vec::new(),
        ..unit.clone()
    })
}
