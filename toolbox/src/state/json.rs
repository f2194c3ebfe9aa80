//! Canonical JSON, schemas and patches.

use std::io::{self, Write};

use base::json::{exceeds_depth, pointer_steps};
use base::text::clip;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};

use crate::error::{Result, ensure, err};

pub const LIMIT_BYTES: usize = 2_000_000;
const MAX_DEPTH: usize = 48;
const MAX_PATCH_STEPS: usize = 128;
pub const ONLY_PATTERN: &str = "^[a-z0-9-]+$";

/// Compact JSON with sorted keys. A definition is stored under the hash of this form.
pub fn canonical(what: &str, value: &impl Serialize, limit_bytes: usize) -> Result<String> {
    let mut value = json!(value);
    ensure!(
        !exceeds_depth(&value, MAX_DEPTH),
        "JSON may nest {MAX_DEPTH} levels at most"
    );
    value.sort_all_objects();
    let mut bytes = Vec::new();
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, PaddedExponents));
    written.map_err(|error| err!("the {what} is not JSON: {error}"))?;
    ensure!(
        bytes.len() <= limit_bytes,
        BudgetExceeded,
        "the {what} takes {} bytes, over its budget of {limit_bytes}; keep long text in an artifact",
        bytes.len()
    );
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Writes `1e-07`, as skillstate-kit does: each program checks the hash of the other's definitions.
struct PaddedExponents;

impl Formatter for PaddedExponents {
    fn write_f64<W: Write + ?Sized>(&mut self, output: &mut W, number: f64) -> io::Result<()> {
        let text = format!("{number:?}");
        let (digits, power) = text.split_once('e').unwrap_or_default();
        match power.parse::<i32>() {
            Ok(power) => write!(output, "{digits}e{power:+03}"),
            Err(_) => output.write_all(text.as_bytes()),
        }
    }
}

/// Checks `value` against a schema that an agent wrote.
pub fn validate(what: &str, schema: &Value, value: &Value) -> Result<()> {
    const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";
    ensure!(
        schema["type"] == "object" && schema.get("$schema").is_none_or(|draft| draft == DRAFT),
        "a state schema must be of draft 2020-12, with \"type\": \"object\" at its root"
    );
    canonical("schema", schema, 128_000)?;
    refuse_costly_keywords(schema)?;
    let validator = jsonschema::draft202012::options()
        .offline()
        .should_validate_formats(true)
        .build(schema)
        .map_err(|error| err!("the state schema is not valid: {error}"))?;
    validator.validate(value).map_err(|error| {
        let place = error.instance_path().to_string();
        let why = clip(&error.to_string(), 400).into_owned();
        let place = if place.is_empty() { "its root" } else { &place };
        err!("the {what} does not fit its schema at {place}: {why}")
    })
}

/// Refuses references and arbitrary patterns, with which validation might never end.
fn refuse_costly_keywords(schema: &Value) -> Result<()> {
    match schema {
        Value::Array(items) => items.iter().try_for_each(refuse_costly_keywords),
        Value::Object(map) => map.iter().try_for_each(|(key, value)| {
            let refused = match key.as_str() {
                "$ref" | "$dynamicRef" | "patternProperties" => true,
                "pattern" => value != ONLY_PATTERN,
                _ => false,
            };
            ensure!(
                !refused,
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
pub enum PatchOperation {
    Set { path: String, value: Value },
    Delete { path: String },
}

pub fn patched(mut state: Value, patch: &[PatchOperation]) -> Result<Value> {
    ensure!(
        patch.len() <= MAX_PATCH_STEPS,
        "a patch has {MAX_PATCH_STEPS} changes at most"
    );
    for change in patch {
        let (PatchOperation::Set { path, .. } | PatchOperation::Delete { path }) = change;
        let refused = |why: &str| err!("cannot change {:?}: {why}", clip(path, 200));
        let mut escapes = path.split('~').skip(1);
        if !path.starts_with('/') || !escapes.all(|rest| rest.starts_with(['0', '1'])) {
            return Err(refused("a path is a JSON Pointer such as /facts/port"));
        }
        let mut keys = pointer_steps(path);
        let last = keys.pop().unwrap_or_default();
        let parent = (keys.iter())
            .try_fold(&mut state, |node, key| node.as_object_mut()?.get_mut(key))
            .and_then(Value::as_object_mut)
            .ok_or_else(|| {
                refused("its parent is not an object; set that first, and replace arrays whole")
            })?;
        match change {
            PatchOperation::Set { value, .. } => drop(parent.insert(last, value.clone())),
            PatchOperation::Delete { .. } if parent.shift_remove(&last).is_some() => {}
            PatchOperation::Delete { .. } => return Err(refused("it is not set")),
        }
    }
    Ok(state)
}
