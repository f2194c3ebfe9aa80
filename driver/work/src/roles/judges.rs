//! The prompts of the sessions that judge a unit and do not do it: its examiners and second readers.

use anyhow::Result;
use base::text::clip;
use checkpoints::job::Unit;
use checkpoints::journal::{Session, Step};
use guard::TestRules;
use job::Project;
use job::steps::UnitHistory;
use serde_json::{Value, json};

use crate::template::{fenced, fill};
use crate::{Assignment, RunContext};

const DIFF_BYTES: usize = 96 << 10;
const QUOTE_BYTES: usize = 16 << 10;
const MOST_FILES: usize = 40;

/// `values` are those that every session's prompt is made from.
pub fn prompt(
    cx: &RunContext,
    assignment: &Assignment,
    history: &UnitHistory,
    mut values: Value,
) -> Result<String> {
    let attempt = history.last_attempt();
    if assignment.step == Step::Reading {
        values["work"] = json!(attempt.map(|it| suspect_work(cx, it)).transpose()?);
        return fill(
            include_str!("../../assets/prompts/second-reader.md"),
            &values,
        );
    }
    let disputed = attempt.filter(|_| assignment.step == Step::Ruling);
    values["dispute"] = json!(
        disputed
            .map(|it| dispute(cx, &assignment.unit, it))
            .transpose()?
    );
    values["checks_so_far"] = json!(
        assignment
            .exam
            .as_ref()
            .map(|it| json!(it.checks).to_string())
    );
    fill(include_str!("../../assets/prompts/examiner.md"), &values)
}

fn suspect_work(cx: &RunContext, session: &Session) -> Result<Value> {
    let work = session.work.clone().unwrap_or_default();
    let patch = cx.project.repo.patch(work.base, work.head, &[])?;
    Ok(json!({
        "findings": session.evidence.as_ref().map(|it| &it.suspect),
        "patch": fenced(&clip(&cx.secrets.mask(&patch), DIFF_BYTES)),
        "is_cut": patch.len() > DIFF_BYTES,
    }))
}

/// What an implementer says of a test that it disputes.
pub fn words_of(session: &Session) -> Option<String> {
    let said = [&session.said.question, &session.said.summary];
    let words = Vec::from_iter(said.into_iter().flatten().map(String::as_str));
    (!words.is_empty()).then(|| words.join("\n"))
}

/// The diff of tests that a disputed attempt would land if that were allowed.
pub fn change_to_tests(cx: &RunContext, unit: &Unit, session: &Session) -> Result<String> {
    let Project { repo, settings, .. } = &*cx.project;
    let work = match (&session.failure, &session.work) {
        (Some(failure), _) => return Ok(failure.output.clone()),
        (None, Some(work)) if repo.objects.has_commit(work.head) => work,
        _ => return Ok(String::new()),
    };
    let rules = TestRules {
        tests: settings.tests.as_deref(),
        workdirs: &[settings.workdir_for(Some(unit))],
        ..TestRules::default()
    };
    let mut changes = repo.objects.changes(work.base, work.head)?;
    changes.retain(|it| it.old.is_some() && rules.is_test(&it.path.to_string_lossy()));
    let paths = Vec::from_iter(changes.into_iter().map(|it| it.path));
    if paths.is_empty() {
        return Ok(String::new());
    }
    Ok(cx.secrets.mask(&repo.patch(work.base, work.head, &paths)?))
}

fn dispute(cx: &RunContext, unit: &Unit, session: &Session) -> Result<Value> {
    let quote = |text: &str| (!text.is_empty()).then(|| fenced(&clip(text, QUOTE_BYTES)));
    let failure = session.failure.as_ref();
    // Only the journal has what a check printed with the hidden tests in place.
    let mut runs = cx.journal.checks()?.into_iter();
    let failed = runs.rfind(|run| !run.passed && run.session.as_ref() == Some(&session.id));
    Ok(json!({
        "words": words_of(session).as_deref().filter(|_| failure.is_none()).and_then(quote),
        "finding": failure.map(|it| &it.summary),
        "change": quote(&change_to_tests(cx, unit, session)?),
        "output": failed.and_then(|run| quote(&format!("$ {}\n{}", run.command, run.output))),
    }))
}

/// What an implementer is told of its exam, and of a ruling on its last work.
pub fn for_implementer(
    cx: &RunContext,
    assignment: &Assignment,
    history: &UnitHistory,
) -> Result<Value> {
    let changes = assignment
        .exam
        .as_ref()
        .map(|it| it.changes(&cx.project.repo));
    let (visible, hidden) = changes.transpose()?.unwrap_or_default();
    let files = visible.iter().filter(|it| it.new.is_some());
    let files = files.take(MOST_FILES).map(|it| it.path.to_string_lossy());
    Ok(json!({
        "files": Vec::from_iter(files),
        "is_locked": !job::permission::is_granted(&assignment.unit, Some(&cx.journal))?,
        "has_hidden": !hidden.is_empty(),
        "is_ruled": history.judge_of_work(Step::Ruling).is_some(),
    }))
}
