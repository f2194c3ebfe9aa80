//! A session's prompt. What all units share comes first, so that providers can cache it, and
//! every part has a bound, so that its size does not grow with the job.

use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::Result;
use base::exit::Refusal;
use base::text::{self, clip};
use checkpoints::journal::{LeftOut, Outcome, Session};
use checkpoints::settings::Agent;
use executors::agent::claim_instructions;
use job::checks::{self, Probe};
use job::remarks;
use serde_json::{Value, json};

use super::Assignment;
use super::Context;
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

/// `earlier` are the unit's sessions since it last landed.
pub fn write(
    cx: &Context,
    assignment: &Assignment,
    agent: &Agent,
    earlier: &[Session],
    resumed: &Resumed,
) -> Result<String> {
    let Assignment {
        unit,
        latest,
        attempt,
        ..
    } = assignment;
    let project = &cx.project;
    let job = &cx.project.job;
    let brief = project
        .file
        .brief(&project.repo.root, unit)
        .map_err(|problems| Refusal::needs_person(problems.to_string(), ""))?;
    let checks = checks::of_unit(unit, &project.settings)
        .into_iter()
        .map(|check| match check.probe {
            Probe::Shell(command) => fenced(&command),
            Probe::Browser(steps) => format!(
                "These steps must pass in a browser:\n{}",
                fenced(&json!(steps).to_string())
            ),
        });
    let guidance = remarks::guidance_for(latest, &unit.id).into_iter().map(|(question, said)| {
        json!({"question": question.map(|question| clip(question, NOTES_BYTES)), "text": clip(said, LONG_BYTES)})
    });
    let failure = earlier.iter().rev().find_map(|session| session.failure.as_ref()).map(|failure| {
        json!({"summary": failure.summary, "output": Some(&failure.output).filter(|text| !text.is_empty()).map(|text| fenced(text))})
    });
    let is_first = job.cursor == unit.id
        && earlier.is_empty()
        && !job
            .history
            .iter()
            .any(|entry| entry.extra.contains_key("session"));
    let values = json!({
        "goal": job.goal,
        "done_definition": job.done_definition,
        "constraints": job.constraints.iter().chain(&job.agreements).collect::<Vec<_>>(),
        "job_notes": clip(remarks::persons_notes(job), LONG_BYTES),
        "protect": project.settings.protect,
        "gate": project.settings.gate,
        "carried": cx.workspace_config.carried.as_ref().map(|carried| carried.folder.to_string_lossy()),
        "claim_instructions": claim_instructions(agent, unit.role),
        "id": unit.id,
        "title": unit.title,
        "role": unit.role,
        "brief": brief.as_deref().unwrap_or(&unit.title).trim(),
        "next_action": job.handoff.next_action.as_ref().filter(|action| is_first && !action.starts_with(remarks::NEXT_ACTION)),
        "touches": unit.touches,
        "unit_protect": unit.protect,
        "may_change_tests": job::permission::may_change_tests(unit, &project.settings, Some(&cx.journal))?,
        "checks": checks.collect::<Vec<_>>(),
        "files": ends(job.state.artifacts.iter().collect()),
        "do_not": ends(latest.handoff.do_not.iter().map(|mistake| clip(mistake, ITEM_BYTES)).collect()),
        "upstream": upstream(cx, assignment)?,
        "guidance": ends(guidance.collect()),
        "attempt": attempt,
        "failure": failure,
        "earlier_notes": earlier.iter().rev().find_map(notes_of),
        "left_out": ends(resumed.left_out.iter().collect()),
        "resumed": resumed.has_work,
        "conflicts": resumed.conflicts.iter().take(MOST_ITEMS).map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "lost_patch": fenced(&clip(&resumed.lost_patch, LONG_BYTES)),
    });
    let general = fill(include_str!("../assets/prompts/session.md"), &values)?;
    let briefing = super::blocking(|| crate::roles::briefing::write(cx, assignment, earlier))?;
    Ok(cx.secrets.mask_strong(&(general + &briefing)).into_owned())
}

fn notes_of(session: &Session) -> Option<Cow<'_, str>> {
    let said = [&session.said.summary, &session.said.notes]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect::<Vec<_>>();
    (!said.is_empty()).then(|| clip(&said.join("\n"), NOTES_BYTES).into_owned().into())
}

fn upstream(cx: &Context, assignment: &Assignment) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for id in ends(assignment.unit.depends_on.iter().collect()) {
        let sessions = cx.journal.sessions_of(id)?;
        let ours = sessions
            .iter()
            .rfind(|session| session.outcome == Outcome::Landed)
            .and_then(notes_of);
        let in_history = || {
            assignment
                .latest
                .history
                .iter()
                .rev()
                .filter(|entry| entry.unit == *id)
                .find_map(|entry| entry.notes.as_deref())
        };
        found.extend(
            ours.or_else(|| Some(clip(in_history()?, NOTES_BYTES)))
                .map(|notes| json!({"id": text::one_line(id, 100), "notes": notes})),
        );
    }
    Ok(found)
}

/// Of a long list, the first and the latest: the person's, and the nearest.
fn ends<T>(mut items: Vec<T>) -> Vec<T> {
    if items.len() > MOST_ITEMS {
        items.drain(MOST_ITEMS / 2..items.len() - MOST_ITEMS / 2);
    }
    items
}
