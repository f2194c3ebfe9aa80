//! Seeing, once a session's work has failed its check, that another session would fail it too.

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::text;
use checkpoints::journal::{CheckRun, Failure, FailureKind, Purpose};
use guard::CheckRunner;
use job::checks::Check;
use proof::guarded::CandidateCheck;
use proof::prove::Candidate;
use work::WorkContext;

use crate::case::{Case, Certainty};
use crate::progress::new_ending;
use crate::survey::Survey;

/// The failure with its cause and its fix, if no further attempt could mend it. That needs an
/// obstacle, and a check that ends as it did before this session's work. Blocks the thread.
pub fn after_work(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    failure: &Failure,
    cancel: &Cancel,
) -> Result<Option<Failure>> {
    if failure.kind != FailureKind::Check || cx.checkout == Checkout::InPlace {
        return Ok(None);
    }
    let Candidate { unit, session, .. } = candidate;
    let mut runs = cx.history.checks()?;
    runs.retain(|run| run.purpose == Purpose::Verify && run.unit.as_ref() == Some(&unit.id));
    let is_of_this = |run: &CheckRun| run.session.as_ref() == Some(&session.id);
    let Some(run) = runs.pop().filter(|run| is_of_this(run) && !run.passed) else {
        return Ok(None);
    };
    let is_its_check = |check: &&Check| cx.secrets.mask(&check.describe()) == run.command;
    let Some(check) = checks.iter().find(is_its_check) else {
        return Ok(None);
    };
    let survey = Survey::new(cx, candidate.onto);
    let case = Case::new(&survey, check, vec![unit]);
    let Some(obstacle) = case.complaint(&run) else {
        return Ok(None);
    };
    let is_as_before = |earlier: &CheckRun| {
        new_ending(&earlier.output, &run.output).is_empty()
            && case
                .complaint(earlier)
                .is_some_and(|it| it.fix == obstacle.fix)
    };
    let last_attempt = runs
        .iter()
        .rfind(|it| !is_of_this(it) && it.command == run.command);
    let mut is_hopeless = obstacle.certainty >= Certainty::Likely
        && session.attempt > 1
        && last_attempt.is_some_and(is_as_before);
    if !is_hopeless && obstacle.certainty == Certainty::Certain {
        let checked = CandidateCheck {
            cx,
            candidate,
            check,
            run: run.clone(),
            cancel,
        };
        is_hopeless = checked.on_tip(false)?.is_some_and(|tip| {
            let output = tip.output.clone();
            !tip.passed
                && is_as_before(&CheckRun {
                    output,
                    ..run.clone()
                })
        });
    }
    Ok(is_hopeless.then(|| Failure {
        summary: format!(
            "the check `{}` cannot work in a workspace: {}. To mend that, {}",
            text::one_line(&run.command, 200),
            obstacle.cause,
            obstacle.fix
        ),
        ..failure.clone()
    }))
}
