//! What a proposal for a definition looks like, and the two that need no model.

use std::path::Path;

use base::text::{clip, unix_line_ends};
use serde_json::{Value, json};

use super::json::ONLY_PATTERN;
use super::sources::Inventory;
use crate::error::{Result, ensure};
use crate::{files, text};

const MAX_TRACKED_STEPS: usize = 32;

/// An object with exactly these properties.
fn closed_object(properties: Value) -> Value {
    let required = properties.as_object().map(|it| Vec::from_iter(it.keys()));
    json!({"type": "object", "additionalProperties": false, "required": required, "properties": properties})
}

pub fn schema() -> Value {
    let step = closed_object(json!({
        "id": {"type": "string", "pattern": ONLY_PATTERN, "maxLength": 64},
        "description": {"type": "string", "minLength": 1, "maxLength": 2000},
        "sources": {"type": "array", "minItems": 1, "maxItems": 32, "items": {"type": "string", "maxLength": 500}},
    }));
    closed_object(json!({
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
    ensure!(
        skills.len() <= 1,
        "{} holds several skills; name one",
        inventory.source
    );
    let file = skills.first().copied().unwrap_or(&inventory.files[0]);
    let path = &file.fingerprint.path;
    let content = unix_line_ends(&file.text);
    let (header, body) = text::front_matter(&content).unwrap_or(("", &content));

    let header: Value = text::yaml(header).unwrap_or_default();
    let folder = Path::new(path).parent().map_or("", files::name_of);
    let title = header["name"].as_str().unwrap_or(folder).to_lowercase();
    let words = title.split(|c: char| !c.is_ascii_alphanumeric());
    let mut name = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
    name.truncate(48);
    let name = match name.trim_end_matches('-') {
        "" => "project",
        name => name,
    };

    let numbered = body.lines().filter_map(numbered_item);
    let mut descriptions = Vec::from_iter(numbered.take(MAX_TRACKED_STEPS));
    if descriptions.is_empty() {
        descriptions.push("Follow the procedure");
    }
    let ids = Vec::from_iter((1..=descriptions.len()).map(|n| format!("step-{n}")));
    let steps: Vec<Value> = (ids.iter().zip(descriptions))
        .map(|(id, what)| json!({"id": id, "description": clip(what, 1999), "sources": [path]}))
        .collect();
    let places = [&ids[..], &["done".to_owned()]].concat();
    let strings = |count: u32, length: u32| json!({"type": "array", "maxItems": count, "items": {"type": "string", "maxLength": length}});
    Ok(json!({
        "name": format!("{name}-state"),
        "instructions": format!(
            "Follow {path}, and keep the state up to date after each step.\n\n{}",
            clip(body.trim(), 30_000)
        ),
        "state_schema": closed_object(json!({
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
