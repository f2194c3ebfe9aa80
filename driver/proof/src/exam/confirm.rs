//! Confirming that an examiner's tests run, and fail without the work.

use std::path::Path;

use anyhow::{Context as _, Result};
use base::cancel::Cancel;
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Failure, FailureKind, Purpose, Session};
use guard::expected_failure;
use job::checks::{self, Check};
use repo::git::Oid;
use work::check::{self, CheckTarget, Try};
use work::exam::Exam;
use work::{WorkContext, blocking, test_results};

use crate::candidate::Proof;

/// `session` is the examiner's, and is sealed. One with no exam has nothing to confirm.
pub async fn confirm(cx: &WorkContext, unit: &Unit, session: &Session, cancel: &Cancel) -> Proof {
    let repo = &cx.project.repo;
    let Some(exam) = blocking(|| Exam::read(repo, session.exam))? else {
        return Ok(Ok(()));
    };
    let on_tip = blocking(|| exam.on(&cx.project, exam.commits.base))?;
    let visible = on_tip.ok().context("an exam conflicts with its own base")?;
    let sets = [
        ("verify", &exam.checks.verify, visible.visible),
        (
            "hidden_verify",
            &exam.checks.hidden_verify,
            exam.commits.head,
        ),
    ];
    for (key, command, commit) in sets {
        let Some(command) = command else {
            continue;
        };
        let check = checks::of_command(command, unit, &cx.project.settings);
        let run = run_without_work(cx, unit, &exam, &check, commit, cancel).await?;
        if let Some(why) = blocking(|| why_useless(cx, &check, &run, commit)) {
            return Ok(Err(Failure {
                kind: FailureKind::Check,
                summary: format!("its `{key}` {why}"),
                output: format!("$ {}\n{}", run.command, run.output),
            }));
        }
    }
    Ok(Ok(()))
}

/// `commit` is one of the exam's. An earlier run there is reused.
pub(super) async fn run_without_work(
    cx: &WorkContext,
    unit: &Unit,
    exam: &Exam,
    check: &Check,
    commit: Oid,
    cancel: &Cancel,
) -> Result<CheckRun> {
    let target = CheckTarget {
        unit: Some(unit.id.clone()),
        holds_hidden_tests: commit == exam.commits.head,
        ..blocking(|| CheckTarget::of(cx, commit, Purpose::Baseline))?
    };
    let run = check::reuse_or_run(cx, check, &target, Try::Baseline, cancel).await?;
    Ok(run.map_err(|failed| failed.refusal())?)
}

/// Why this run on the tip does not show tests that wait for the work.
fn why_useless(cx: &WorkContext, check: &Check, run: &CheckRun, commit: Oid) -> Option<String> {
    if run.passed {
        return Some("passes without the work".into());
    } else if run.timed_out || check::could_not_start(run) {
        return Some(format!("does not run: {}", run.how));
    }
    let results = test_results::load(cx, run).unwrap_or_default().results;
    let has_file = |path: &Path| matches!(cx.project.repo.objects.entry(commit, path), Ok(Some(_)));
    let expecting_failure = format!("! (\n{}\n)", check.describe());
    let violation = expected_failure::violation(
        &expecting_failure,
        &check.workdir,
        &results,
        &run.output,
        has_file,
    );
    let what = "fails, but not because a test does: a file is missing or broken, or no test ran";
    violation.map(|_| what.into())
}
