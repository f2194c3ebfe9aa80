//! Checking, before a run starts, the commits of units that an agent marked done with no lease.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::id::new_id;
use base::{clock, text};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::{Failure, KeptWork, Landing, Outcome, Session};
use checkpoints::usage::Usage;
use job::checks::{self, Verifies};
use job::lease::Leases;
use job::protect::Protection;
use job::{account, permission};
use proof::prove::{self, Candidate};
use repo::git::{self, Oid};
use scheduler::{ClaimFate, ClaimedUnit};
use work::RunContext;

use super::display::Display;
use super::job_store::JobStore;

/// `recorded_head` is where the checkpoint had the branch. It stands in for the beginning of a unit
/// that was clocked in with another server. Gives a session for each claim that is confirmed.
pub async fn judge(
    cx: &RunContext,
    tip: Oid,
    display: &Display,
    job_store: &mut JobStore,
    recorded_head: Option<&String>,
    cancel: &Cancel,
) -> Result<Vec<Session>> {
    let job = Arc::clone(&job_store.latest);
    let mut confirmed = Vec::new();
    let repo = &cx.project.repo;
    let is_claimed = |unit: &&Unit| unit.status == Status::Done && unit.commits.is_empty();
    if !job.units.iter().any(|unit| is_claimed(&unit)) {
        return Ok(confirmed);
    }
    let shifts = account::ledger_sessions(&cx.project.file)?;
    let clocked_in = Leases::read(&cx.paths)?.began_at;
    let verifies = Verifies::of(&job.units, &cx.project.settings);
    for unit in job.units.iter().filter(is_claimed) {
        let mut claim = ClaimedUnit {
            was_clocked_out: shifts
                .iter()
                .any(|it| it.unit == unit.id && it.id.is_empty()),
            began_at: None,
            was_clocked_in: clocked_in.contains_key(&unit.id),
            must_hold: verifies.must_hold_at_the_end(unit),
        };
        if let Some(name) = clocked_in.get(&unit.id).or(recorded_head)
            && name.bytes().all(|byte| byte.is_ascii_hexdigit())
            && let Some(began) = repo.resolve(name)?
        {
            claim.began_at = repo.merge_base(began, tip)?;
        }
        let Some(began) = claim.checked_against(tip) else {
            continue;
        };
        let mut session = session_for(unit, began..tip);
        let failure = check(cx, &job, unit, &mut session, cancel).await?;
        let id = &unit.id;
        match scheduler::judge_claim(failure) {
            ClaimFate::Confirm => {
                session.outcome = Outcome::Landed;
                session.landing = Some(Landing {
                    onto: began,
                    commit: tip,
                    at_ms: clock::now_ms(),
                    ..Landing::default()
                });
                job_store.close(&mut session)?;
                confirmed.push(session);
            }
            ClaimFate::Reopen(Failure { summary, .. }) => {
                let warning = format!("{id} was marked done, but is open again: {summary}");
                display.warn(&warning);
                job_store.set_status(id, Status::Todo, Vec::new());
            }
            ClaimFate::Refuse(Failure { summary, .. }) => bail!(Refusal::needs_person(
                format!(
                    "{id} was clocked out as done, but the commits after {} are refused: {summary}",
                    git::short(began)
                ),
                format!(
                    "revert those changes. If they are right, permit them with the unit's `may_change_tests` or `touches`, or run `driver drop {} {}`",
                    cx.project.shown(),
                    text::shell_word(id)
                ),
            )),
        }
        job_store.flush_or_refuse()?;
        Leases::update(&cx.paths, |leases| Ok(leases.began_at.remove(id)))?;
    }
    Ok(confirmed)
}

/// A session that cost nothing, and whose work is on the branch already.
fn session_for(unit: &Unit, commits: Range<Oid>) -> Session {
    Session {
        id: new_id(),
        unit: unit.id.clone(),
        role: unit.role,
        attempt: 1,
        tip: commits.start,
        started_ms: clock::now_ms(),
        usage: Usage {
            cost_usd: Some(0.0),
            ..Usage::default()
        },
        work: Some(KeptWork {
            base: commits.end,
            committed: commits.end,
            head: commits.end,
            ..KeptWork::default()
        }),
        ..Session::default()
    }
}

/// Holds the session's commits to the rules and the unit's checks. It gets the evidence.
async fn check(
    cx: &RunContext,
    job: &Job,
    unit: &Unit,
    session: &mut Session,
    cancel: &Cancel,
) -> Result<Option<Failure>> {
    let project = &cx.project;
    let tip = session.work.as_ref().map_or(session.tip, |work| work.head);
    let units: Vec<&Unit> = job.units.iter().collect();
    let permitted = with_all_permissions(cx, unit, &units)?;
    let protection = Protection::new(project, &units);
    let mut changes = project.repo.objects.changes(session.tip, tip)?;
    changes.retain(|change| !protection.is_own(&change.path));
    let broken = protection.broken_by(&permitted, false, &changes);
    if !broken.is_empty() {
        let paths = text::list(broken.iter().map(|(path, _)| path.display()));
        let summary = format!("they change the protected {paths}");
        return Ok(Some(work::collect::refused(summary, "")));
    }
    let candidate = Candidate {
        unit: Arc::new(permitted),
        session: session.clone(),
        onto: session.tip,
        commit: tip,
        baseline: Default::default(),
        gate: checks::gate(&job.units, &project.settings),
    };
    let checks = checks::of_unit(unit, &project.settings);
    let result = prove::verify(cx, &candidate, &checks, cancel).await?;
    Ok(result.map_or_else(Some, |verified| {
        let evidence = session.evidence.insert(verified.evidence);
        proof::standing::lack_of_proof(unit, evidence, &project.settings)
    }))
}

/// Nothing tells which of the commits are this unit's, so it gets what any finished unit may do.
fn with_all_permissions(cx: &RunContext, unit: &Unit, units: &[&Unit]) -> Result<Unit> {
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
