//! What the driver notes in the checkpoint beyond statuses. It all fits version 1, mostly as
//! `retro` entries, so that it travels with the file and other tools can still read that.

use std::collections::HashSet;

use base::digest;
use checkpoints::job::{Job, RetroEntry};
use serde_json::Map;

const KIND: &str = "driver";
const GUIDANCE: &str = "guidance";
const RECHECK: &str = "recheck";
/// Stands for every unit in `patch_applied_to`.
const WHOLE_JOB: &str = "job";

fn entry(kind: &str, trigger: String, applied_to: &str) -> RetroEntry {
    RetroEntry {
        trigger,
        patch_applied_to: applied_to.to_owned(),
        extra: Map::from_iter([(KIND.into(), kind.into())]),
    }
}

fn text<'a>(entry: &'a RetroEntry, key: &str) -> Option<&'a str> {
    entry.extra.get(key)?.as_str()
}

/// A person's answer to `question`, or their hint if there was none.
pub fn guidance(unit: Option<&str>, question: Option<&str>, words: &str) -> RetroEntry {
    let trigger = question.map_or("hint".into(), |it| format!("question: {it}"));
    let mut entry = entry(GUIDANCE, trigger, unit.unwrap_or(WHOLE_JOB));
    entry.extra.insert("text".into(), words.into());
    entry
        .extra
        .extend(unit.map(|it| ("unit".into(), it.into())));
    entry
}

/// What a person said in answer to a question, or as a hint.
#[derive(serde::Serialize)]
pub struct Guidance {
    /// `None` for the whole job.
    pub unit: Option<String>,
    pub question: Option<String>,
    pub text: String,
}

/// Oldest first.
pub fn all_guidance(job: &Job) -> Vec<Guidance> {
    let all = job.retro.iter().filter(|entry| is_guidance(entry));
    all.filter_map(|entry| {
        let (question, words) = exchange(entry)?;
        Some(Guidance {
            unit: text(entry, "unit").map(String::from),
            question: question.map(String::from),
            text: words.to_owned(),
        })
    })
    .collect()
}

/// Each question, if there was one, and what the person said. Oldest first.
pub fn guidance_for<'a>(job: &'a Job, unit: &str) -> Vec<(Option<&'a str>, &'a str)> {
    let applies = |entry: &&RetroEntry| {
        is_guidance(entry) && text(entry, "unit").is_none_or(|named| named == unit)
    };
    let all = job.retro.iter().filter(applies);
    all.filter_map(exchange).collect()
}

/// Whether a person has retried this very unit with a hint.
pub fn has_hint(job: &Job, unit: &str) -> bool {
    let own = job
        .retro
        .iter()
        .filter(|it| is_guidance(it) && text(it, "unit") == Some(unit));
    own.filter_map(exchange)
        .any(|(question, _)| question.is_none())
}

fn is_guidance(entry: &RetroEntry) -> bool {
    text(entry, KIND) == Some(GUIDANCE)
}

fn exchange(entry: &RetroEntry) -> Option<(Option<&str>, &str)> {
    let question = entry.trigger.strip_prefix("question: ");
    Some((question, text(entry, "text")?))
}

/// Changes when a unit is added or reopened, or gets another check.
fn plan_digest(job: &Job) -> String {
    let checks = job.units.iter().map(|unit| {
        let is_finished = unit.status.is_terminal();
        let own = serde_json::json!([unit.id, is_finished, unit.verify, unit.verify_browser]);
        // Nothing is added for a unit without them, so that stored digests still hold.
        let hidden = unit
            .hidden_tests
            .as_ref()
            .map(|it| serde_json::json!(it).to_string());
        own.to_string() + &hidden.unwrap_or_default()
    });
    let mut checks: Vec<String> = checks.collect();
    checks.sort();
    digest::short(checks)
}

/// `job` is as the driver knows it, with every unit finished.
pub fn recheck_passed(job: &Job, commit: &str) -> RetroEntry {
    let mut entry = entry(RECHECK, "the final recheck passed".into(), commit);
    entry.extra.insert("plan".into(), plan_digest(job).into());
    entry
}

pub fn is_recheck(entry: &RetroEntry) -> bool {
    text(entry, KIND) == Some(RECHECK)
}

/// The commit on which the job was finished, if it still is.
pub fn finished_at(job: &Job) -> Option<&str> {
    let entry = job.retro.iter().rfind(|entry| is_recheck(entry))?;
    (text(entry, "plan") == Some(&plan_digest(job))).then_some(&entry.patch_applied_to)
}

/// `handoff.notes` without the latest unit's notes, which the driver keeps at its end.
pub fn persons_notes(job: &Job) -> &str {
    let notes = job.handoff.notes.as_deref().unwrap_or_default();
    if !notes.contains('[') {
        return notes;
    }
    let ids: HashSet<&str> = job.units.iter().map(|unit| unit.id.as_str()).collect();
    let is_ours = |start: &usize| {
        let rest = notes[*start..].strip_prefix('[').unwrap_or_default();
        rest.match_indices("] ")
            .any(|(end, _)| ids.contains(&rest[..end]))
    };
    let mut paragraphs = [0]
        .into_iter()
        .chain(notes.match_indices("\n\n").map(|(at, _)| at + 2));
    notes[..paragraphs.find(is_ours).unwrap_or(notes.len())].trim_end()
}

pub fn with_units_notes(job: &Job, unit: &str, notes: &str) -> String {
    format!("{}\n\n[{unit}] {notes}", persons_notes(job))
        .trim_start()
        .to_owned()
}

/// Starts a `handoff.next_action` that the driver wrote.
pub const NEXT_ACTION: &str = "driver: ";
