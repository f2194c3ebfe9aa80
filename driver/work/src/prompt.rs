//! A session's prompt. What all units share comes first, so that providers can cache it, and
//! every part has a bound, so that its size does not grow with the job.

use std::path::PathBuf;

use anyhow::Result;
use base::exit::Refusal;
use base::text::{self, clip};
use checkpoints::journal::{LeftOut, Outcome, Session, Step};
use checkpoints::settings::Agent;
use executors::agent::claim_instructions;
use job::checks::{self, Probe};
use job::remarks;
use job::steps::UnitHistory;
use repo::git::COMMIT_HOOKS;
use serde_json::{Value, json};

use super::Assignment;
use super::RunContext;
use super::roles::judges;
use super::template::{fenced, fill};

const MOST_ITEMS: usize = 20;
const ITEM_BYTES: usize = 400;
const NOTES_BYTES: usize = 2000;
const LONG_BYTES: usize = 16 << 10;

/// What became of the earlier sessions' work on the way into the workspace.
#[derive(Default)]
pub struct Resumed {
    pub has_work: bool,
    pub conflicts: Vec<PathBuf>,
    /// The earlier change to the files that conflict.
    pub lost_patch: String,
    pub left_out: Vec<LeftOut>,
}

pub fn write(
    cx: &RunContext,
    assignment: &Assignment,
    agent: &Agent,
    history: &UnitHistory,
    resumed: &Resumed,
) -> Result<String> {
    let earlier = &history.known_to(assignment.step)[..];
    let Assignment { unit, latest, .. } = assignment;
    let project = &cx.project;
    let job = &cx.project.job;
    let brief = project
        .file
        .brief(&project.repo.root, unit)
        .map_err(|problems| Refusal::needs_person(problems.to_string(), ""))?;
    let checks = checks::of_unit(unit, &project.settings)
        .into_iter()
        .map(|check| match check.probe {
            _ if check.hidden.is_some() => "Hidden tests must pass too. You cannot see or run them, so do all that the brief asks.".into(),
            Probe::Shell(command) => fenced(&command),
            Probe::Browser(steps) => format!(
                "These steps must pass in a browser:\n{}",
                fenced(&json!(steps).to_string())
            ),
        });
    let guidance = remarks::guidance_for(latest, &unit.id).into_iter();
    let guidance = guidance.map(|(question, said)| {
        let question = question.map(|question| clip(question, NOTES_BYTES));
        json!({"question": question, "text": clip(said, LONG_BYTES)})
    });
    let since_exam = (earlier.iter().rev()).take_while(|it| it.outcome != Outcome::Examined);
    let mut failed = since_exam.filter(|it| it.outcome != Outcome::Reviewed);
    let failure = failed.find_map(|it| Some((it.failure.as_ref()?, it.lost_race.is_some())));
    let failure = failure.map(|(failure, lost_race)| {
        let output = (!failure.output.is_empty()).then(|| fenced(&failure.output));
        json!({"summary": failure.summary, "output": output, "lost_race": lost_race})
    });
    let has_begun = (job.history.iter()).any(|entry| entry.extra.contains_key("session"));
    let is_first = job.cursor == unit.id && earlier.is_empty() && !has_begun;
    let mut values = json!({
        "goal": job.goal,
        "done_definition": job.done_definition,
        "constraints": job.constraints.iter().chain(&job.agreements).collect::<Vec<_>>(),
        "job_notes": clip(remarks::persons_notes(job), LONG_BYTES),
        "protect": project.settings.protect,
        "has_hooks": project.settings.sandbox_for(unit).is_none() && COMMIT_HOOKS.iter().any(|it| project.repo.has_hook(it)),
        "is_conventional": super::blocking(|| project.repo.uses_conventional_commits()),
        "gate": project.settings.gate,
        "gate_workdir": project.settings.workdir_for(None),
        "workdir": project.settings.workdir_for(Some(unit)),
        "carried": cx.workspace_config.job_files.as_ref().map(|job_files| job_files.folder.to_string_lossy()),
        "claim_instructions": claim_instructions(agent, unit.role),
        "id": unit.id,
        "title": unit.title,
        "role": unit.role,
        "brief": brief.as_deref().unwrap_or(&unit.title).trim(),
        "next_action": job.handoff.next_action.as_ref().filter(|action| is_first && !action.starts_with(remarks::NEXT_ACTION)),
        "touches": unit.touches,
        "lifted": job::protect::lifted(unit, project),
        "unit_protect": unit.protect,
        "may_change_tests": job::permission::may_change_tests(unit, &project.settings, Some(&cx.journal))?,
        "checks": checks.collect::<Vec<_>>(),
        "files": first_and_last(job.state.artifacts.iter().collect()),
        "do_not": first_and_last(latest.handoff.do_not.iter().map(|mistake| clip(mistake, ITEM_BYTES)).collect()),
        "upstream": upstream(cx, assignment)?,
        "guidance": first_and_last(guidance.collect()),
        "attempt": assignment.attempt,
        "failure": failure,
        "earlier_notes": earlier.iter().rev().filter(|it| it.step.is_attempt()).find_map(notes_of),
        "left_out": first_and_last(resumed.left_out.iter().collect()),
        "resumed": resumed.has_work,
        "conflicts": resumed.conflicts.iter().take(MOST_ITEMS).map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "lost_patch": fenced(&clip(&resumed.lost_patch, LONG_BYTES)),
    });
    let prompt = super::blocking(|| {
        if assignment.step != Step::Work {
            return judges::prompt(cx, assignment, history, values);
        }
        values["exam"] = judges::for_implementer(cx, assignment, history)?;
        let general = fill(include_str!("../assets/prompts/session.md"), &values)?;
        Ok(general + &crate::roles::briefing::write(cx, assignment, earlier)?)
    })?;
    Ok(cx.secrets.mask_strong(&prompt).into_owned())
}

fn notes_of(session: &Session) -> Option<String> {
    let said = &session.said;
    let parts: Vec<_> = said.summary.iter().chain(&said.notes).cloned().collect();
    (!parts.is_empty()).then(|| clip(&parts.join("\n"), NOTES_BYTES).into())
}

/// The notes of the units that this one depends on.
fn upstream(cx: &RunContext, assignment: &Assignment) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for id in first_and_last(assignment.unit.depends_on.iter().collect()) {
        let sessions = cx.journal.sessions_of(id)?;
        let landed = sessions.iter().rfind(|it| it.outcome == Outcome::Landed);
        let in_history = || {
            let mut history = assignment.latest.history.iter();
            let entry = history.rfind(|it| it.unit == *id && it.notes.is_some())?;
            Some(clip(entry.notes.as_ref()?, NOTES_BYTES).into())
        };
        if let Some(notes) = landed.and_then(notes_of).or_else(in_history) {
            found.push(json!({"id": text::one_line(id, 100), "notes": notes}));
        }
    }
    Ok(found)
}

/// Cuts the middle out of a long list. Its first items are a person's, and its last the latest.
fn first_and_last<T>(mut items: Vec<T>) -> Vec<T> {
    if items.len() > MOST_ITEMS {
        items.drain(MOST_ITEMS / 2..items.len() - MOST_ITEMS / 2);
    }
    items
}
