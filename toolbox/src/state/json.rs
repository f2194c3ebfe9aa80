//! Canonical JSON, schemas and patches.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::error::{Result, fault, require};
use crate::text::shorten;

pub const LIMIT_BYTES: usize = 2_000_000;
const MAX_DEPTH: usize = 48;
const MAX_PATCH_STEPS: usize = 128;
pub const ONLY_PATTERN: &str = "^[a-z0-9-]+$";

/// Compact JSON with sorted keys, byte for byte as Python writes it, since hashes are taken of it.
pub fn canonical(what: &str, value: &impl Serialize, limit_bytes: usize) -> Result<String> {
    let mut text = String::new();
    write_value(&serde_json::json!(value), 0, &mut text)?;
    require!(
        text.len() <= limit_bytes,
        BudgetExceeded,
        "the {what} takes {} bytes, over its budget of {limit_bytes}; keep long text in an artifact",
        text.len()
    );
    Ok(text)
}

fn write_value(value: &Value, depth: usize, text: &mut String) -> Result<()> {
    require!(
        depth <= MAX_DEPTH,
        ValidationError,
        "JSON may nest {MAX_DEPTH} levels at most"
    );
    match value {
        Value::Array(items) => {
            text.push('[');
            for (at, item) in items.iter().enumerate() {
                text.extend((at > 0).then_some(','));
                write_value(item, depth + 1, text)?;
            }
            text.push(']');
        }
        Value::Object(map) => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            text.push('{');
            for (at, (key, item)) in entries.into_iter().enumerate() {
                text.extend((at > 0).then_some(','));
                let _ = write!(text, "{}:", Value::from(key.as_str()));
                write_value(item, depth + 1, text)?;
            }
            text.push('}');
        }
        Value::Number(number) => text.push_str(&python_number(number)),
        other => text.push_str(&other.to_string()),
    }
    Ok(())
}

/// Rust and Python switch to an exponent at the same sizes, but Python signs and pads it.
fn python_number(number: &Number) -> String {
    let float = match number.as_f64() {
        Some(float) if number.is_f64() => float,
        _ => return number.to_string(),
    };
    let text = format!("{float:?}");
    match text
        .split_once('e')
        .map(|(digits, power)| (digits, power.parse::<i32>()))
    {
        Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
        _ => text,
    }
}

/// Checks `value` against a schema that an agent wrote.
pub fn validate(what: &str, schema: &Value, value: &Value) -> Result<()> {
    const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";
    require!(
        schema["type"] == "object" && schema.get("$schema").is_none_or(|draft| draft == DRAFT),
        ValidationError,
        "a state schema must be of draft 2020-12, with \"type\": \"object\" at its root"
    );
    canonical("schema", schema, 128_000)?;
    refuse_costly_keywords(schema)?;
    let validator = jsonschema::draft202012::options()
        .offline()
        .should_validate_formats(true)
        .build(schema)
        .map_err(|error| fault!(ValidationError, "the state schema is not valid: {error}"))?;
    validator.validate(value).map_err(|error| {
        let place = error.instance_path().to_string();
        let why = error.to_string();
        let place = if place.is_empty() { "its root" } else { &place };
        fault!(
            ValidationError,
            "the {what} does not fit its schema at {place}: {}",
            shorten(&why, 400)
        )
    })
}

/// References and free patterns could make a check take without end.
fn refuse_costly_keywords(schema: &Value) -> Result<()> {
    match schema {
        Value::Array(items) => items.iter().try_for_each(refuse_costly_keywords),
        Value::Object(map) => map.iter().try_for_each(|(key, value)| {
            let refused = match key.as_str() {
                "$ref" | "$dynamicRef" | "patternProperties" => true,
                "pattern" => value != ONLY_PATTERN,
                _ => false,
            };
            require!(
                !refused,
                ValidationError,
                "a state schema may not use `{key}`; write it out in place, with `enum` or the one pattern {ONLY_PATTERN}"
            );
            refuse_costly_keywords(value)
        }),
        _ => Ok(()),
    }
}

/// One change to a run's state, at a JSON Pointer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "op", rename_all = "lowercase", deny_unknown_fields)]
pub enum Change {
    Set { path: String, value: Value },
    Delete { path: String },
}

pub fn patched(mut state: Value, patch: &[Change]) -> Result<Value> {
    require!(
        patch.len() <= MAX_PATCH_STEPS,
        ValidationError,
        "a patch has {MAX_PATCH_STEPS} changes at most"
    );
    for change in patch {
        let (Change::Set { path, .. } | Change::Delete { path }) = change;
        let refused = |why: &str| {
            fault!(
                ValidationError,
                "cannot change {:?}: {why}",
                shorten(path, 200)
            )
        };
        let mut keys =
            keys(path).ok_or_else(|| refused("a path is a JSON Pointer such as /facts/port"))?;
        let last = keys.pop().unwrap_or_default();
        let parent = (keys.iter())
            .try_fold(&mut state, |node, key| node.as_object_mut()?.get_mut(key))
            .and_then(Value::as_object_mut)
            .ok_or_else(|| {
                refused("its parent is not an object; set that first, and replace arrays whole")
            })?;
        match change {
            Change::Set { value, .. } => drop(parent.insert(last, value.clone())),
            Change::Delete { .. } => drop(
                parent
                    .shift_remove(&last)
                    .ok_or_else(|| refused("it is not set"))?,
            ),
        }
    }
    Ok(state)
}

fn keys(pointer: &str) -> Option<Vec<String>> {
    let unescaped = |key: &str| {
        let well_formed = key
            .split('~')
            .skip(1)
            .all(|rest| rest.starts_with(['0', '1']));
        well_formed.then(|| key.replace("~1", "/").replace("~0", "~"))
    };
    pointer
        .strip_prefix('/')?
        .split('/')
        .map(unescaped)
        .collect()
}
