//! The prompts of the sessions that judge a unit and do not do it: its examiners and second readers.

use anyhow::Result;
use base::text::clip;
use checkpoints::journal::{Session, Step};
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
    values["dispute"] = json!(disputed.map(|it| dispute(cx, it)).transpose()?);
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

fn dispute(cx: &RunContext, session: &Session) -> Result<Value> {
    let quote = |text: &str| (!text.is_empty()).then(|| fenced(&clip(text, QUOTE_BYTES)));
    let failure = session.failure.as_ref();
    // Only the journal has what a check printed with the hidden tests in place.
    let mut runs = cx.journal.checks()?.into_iter();
    let failed = runs.rfind(|run| !run.passed && run.session.as_ref() == Some(&session.id));
    Ok(json!({
        "words": session.said.question.as_deref().filter(|_| failure.is_none()).and_then(quote),
        "finding": failure.map(|it| &it.summary),
        "change": failure.and_then(|it| quote(&it.output)),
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
