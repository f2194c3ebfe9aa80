//! What a proposal for a definition looks like, and the two that need no model.

use std::path::Path;

use serde_json::{Value, json};

use super::json::ONLY_PATTERN;
use super::sources::Inventory;
use crate::error::{Result, require};
use crate::{files, text};

const MAX_TRACKED_STEPS: usize = 32;

/// An object with exactly these properties.
fn record(properties: Value) -> Value {
    let required: Vec<&String> = properties
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys())
        .collect();
    json!({"type": "object", "additionalProperties": false, "required": required, "properties": properties})
}

pub fn schema() -> Value {
    let step = record(json!({
        "id": {"type": "string", "pattern": ONLY_PATTERN, "maxLength": 64},
        "description": {"type": "string", "minLength": 1, "maxLength": 2000},
        "sources": {"type": "array", "minItems": 1, "maxItems": 32, "items": {"type": "string", "maxLength": 500}},
    }));
    record(json!({
        "name": {"type": "string", "maxLength": 64},
        "instructions": {"type": "string", "minLength": 1, "maxLength": 32000},
        "state_schema": {"type": "object"},
        "initial_state": {"type": "object"},
        "steps": {"type": "array", "minItems": 1, "maxItems": 64, "items": step},
    }))
}

/// Tracks progress through the numbered steps of the source's `SKILL.md`, or of its first file.
pub fn tracking(inventory: &Inventory) -> Result<Value> {
    let skills: Vec<_> = (inventory.files.iter())
        .filter(|file| files::name_of(Path::new(&file.fingerprint.path)) == "SKILL.md")
        .collect();
    require!(
        skills.len() <= 1,
        ValidationError,
        "{} holds several skills; name one",
        inventory.source
    );
    let file = skills.first().copied().unwrap_or(&inventory.files[0]);
    let path = &file.fingerprint.path;
    let content = text::with_plain_line_ends(&file.text);
    let (header, body) = text::front_matter(&content).unwrap_or(("", &content));

    let header: Value = text::yaml(header).unwrap_or_default();
    let folder = Path::new(path).parent().map_or("", files::name_of);
    let title = header["name"].as_str().unwrap_or(folder).to_lowercase();
    let words = title
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|it| !it.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-");
    name.truncate(48);
    let name = Some(name.trim_end_matches('-'))
        .filter(|it| !it.is_empty())
        .unwrap_or("project");

    let mut descriptions: Vec<&str> = body
        .lines()
        .filter_map(numbered_item)
        .take(MAX_TRACKED_STEPS)
        .collect();
    if descriptions.is_empty() {
        descriptions.push("Follow the procedure");
    }
    let ids: Vec<String> = (1..=descriptions.len())
        .map(|n| format!("step-{n}"))
        .collect();
    let steps: Vec<Value> = (ids.iter().zip(descriptions))
        .map(|(id, what)| json!({"id": id, "description": text::shorten(what, 2000), "sources": [path]}))
        .collect();
    let places = [&ids[..], &["done".to_owned()]].concat();
    let strings = |count: u32, length: u32| json!({"type": "array", "maxItems": count, "items": {"type": "string", "maxLength": length}});
    Ok(json!({
        "name": format!("{name}-state"),
        "instructions": format!(
            "Follow {path}, and keep the state up to date after each step.\n\n{}",
            text::shorten(body.trim(), 30_000)
        ),
        "state_schema": record(json!({
            "goal": {"type": "string", "maxLength": 2000},
            "active_step": {"enum": places},
            "completed_steps": {"type": "array", "uniqueItems": true, "items": {"enum": ids}},
            "facts": {"type": "object", "maxProperties": 32, "additionalProperties": {"type": "string", "maxLength": 1000}},
            "blockers": strings(16, 500),
            "artifacts": strings(32, 200),
        })),
        "initial_state": {
            "goal": "", "active_step": ids[0], "completed_steps": [], "facts": {}, "blockers": [], "artifacts": [],
        },
        "steps": steps,
    }))
}

fn numbered_item(line: &str) -> Option<&str> {
    let line = line.trim().strip_prefix(|c: char| c.is_ascii_digit())?;
    let rest = line
        .trim_start_matches(|c: char| c.is_ascii_digit())
        .strip_prefix(['.', ')'])?;
    Some(rest.strip_prefix(char::is_whitespace)?.trim_start())
}

/// The run that every unit gets: any object will do as its state.
pub fn for_unit() -> Value {
    json!({
        "name": "unit",
        "instructions": "Keep here what a later attempt at this unit must know. Reserve each effect \
            outside the workspace before you cause it, and record its result.",
        "state_schema": {"type": "object"},
        "initial_state": {},
    })
}
