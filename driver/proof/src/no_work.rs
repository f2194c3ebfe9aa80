//! An agent that changed nothing, under a check that passed all along, has not done its unit.

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::{Failure, FailureKind, Purpose};
use guard::collision;
use job::checks::Check;
use job::{account, lease};
use repo::git::Oid;
use work::check::{self, CheckTarget, Try};
use work::{WorkContext, base_commit, blocking};

use super::candidate::Candidate;

pub fn failure() -> Failure {
    Failure {
        kind: FailureKind::Check,
        summary: "it changed nothing, and its check passed before the job began. \
                  If the work is there already, it should report the status \"unneeded\""
            .into(),
        output: String::new(),
    }
}

/// Whether a candidate whose checks have passed changes nothing, and they passed before the job
/// too.
pub async fn applies(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    cancel: &Cancel,
) -> Result<bool> {
    let unit = &candidate.unit;
    // Commands, plans, reviews and irreversible effects need not show in the files.
    let owes_a_change = unit.is_agents_task()
        && unit.irreversible.is_none()
        && !unit.is_repair
        && unit.merge().is_none();
    // Without a clock-in the session's start is unknown, so any commit on the branch may be its
    // work.
    let session = &candidate.session;
    let start_is_unknown =
        lease::judged_against(session).is_some() && session.first_head == Oid::NONE;
    if !owes_a_change || start_is_unknown || blocking(|| has_changes(cx, candidate))? {
        return Ok(false);
    }
    // The checks of a redo, or of a unit for a review, pass from its start.
    if unit.decision.is_some() {
        return Ok(true);
    }
    let sessions = blocking(|| account::sessions(&cx.project.file, cx.history.journal()))?;
    let start = base_commit::job_start(&cx.project.repo, &sessions).unwrap_or(candidate.onto);
    let target = CheckTarget {
        is_apart: true,
        ..blocking(|| CheckTarget::of(cx, start, Purpose::Baseline))?
    };
    let stored = cx.history.checks()?;
    for check in checks {
        // The earliest run, since a later one may have seen effects of the work outside the files.
        let inputs = check::inputs(cx, check, &target)?;
        let mut runs = stored.iter().filter(|run| run.inputs == inputs);
        let passed = match runs.find(|run| run.passed || !collision::is_suggested_by(&run.output)) {
            Some(first) => first.passed,
            None => check::reuse_or_run(cx, check, &target, Try::First, cancel)
                .await?
                .is_ok_and(|run| run.passed),
        };
        if !passed {
            return Ok(false);
        }
    }
    Ok(true)
}

fn has_changes(cx: &WorkContext, candidate: &Candidate) -> Result<bool> {
    let objects = &cx.project.repo.objects;
    let Some(kept) = &candidate.session.work else {
        return Ok(false);
    };
    // Work that another unit has landed too leaves the candidate empty, and commits that were made
    // on the branch itself leave the kept work empty.
    let mut changes = objects.changes(kept.base, kept.head)?;
    changes.extend(objects.changes(candidate.onto, candidate.commit)?);
    let own = cx.project.own_files([&*candidate.unit]);
    Ok(kept.notes.is_some() || changes.iter().any(|change| !own.contains(&change.path)))
}
