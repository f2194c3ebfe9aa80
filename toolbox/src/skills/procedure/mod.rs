//! Browser procedures: steps that passed once, kept as a skill and replayed with no model.

mod export;
mod generalise;
mod inputs;
mod replay;
#[cfg(test)]
mod tests;

use std::path::{Component, Path};

use base::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::export::{Export, Passed};
use self::inputs::ProcedureInput;
pub use self::replay::{Reconcile, Replay, Replayed};
use super::{Skill, Skills};
use crate::arguments::Object;
use crate::error::{Result, bail, ensure, err};

const CAPABILITY_FILE: &str = "capability.json";
const BINDING_FILE: &str = "process.json";
const CAPABILITY_FORMAT: &str = "driver-browser-capability/v1";
const BINDING_FORMAT: &str = "browser-process-binding/v1";

/// The content of `capability.json`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Capability {
    schema_version: String,
    capability_id: String,
    site: Site,
    inputs: Vec<ProcedureInput>,
    steps: Vec<Step>,
    provenance: Value,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Site {
    /// A command that serves the app. Its address is allowed too.
    serve: Option<String>,
    allowed_origins: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    action: Value,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Effect {
    ReadOnly,
    Reversible,
    /// Doing it twice may do harm.
    Consequential,
}

/// A capability that is the one its skill was bound to.
pub struct Procedure {
    process_id: String,
    capability: Capability,
}

/// Sorted keys, an indent of two and a final newline: the form that is hashed.
fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    format!("{value:#}\n")
}

impl Skills {
    /// `None` for a skill that is not a browser procedure.
    pub(super) fn procedure(&self, skill: &Skill) -> Result<Option<Procedure>> {
        let name = skill.name();
        let read = |file: &str| -> Option<Value> {
            let text = base::encoding::decode(&skill.bundle.get(file)?.content).ok()?;
            serde_json::from_str(&text).ok()
        };
        let binding = read(BINDING_FILE).unwrap_or_default();
        let capability = read(CAPABILITY_FILE).unwrap_or_default();
        if binding["schema_version"] != BINDING_FORMAT
            && capability["schema_version"] != CAPABILITY_FORMAT
        {
            return Ok(None);
        }
        let sha256 = digest::sha256(canonical(capability.clone()));
        let process_id = binding["process_id"].as_str().unwrap_or_default();
        ensure!(
            binding["capability_sha256"] == sha256 && self.register(process_id, &sha256)?,
            SourceChanged,
            "the procedure of {name} is not the one that was exported; restore {CAPABILITY_FILE} and {BINDING_FILE}, or export it anew from a unit that has passed"
        );
        ensure!(
            capability["schema_version"] == CAPABILITY_FORMAT,
            "the procedure of {name} has the format {}, and this driver runs only {CAPABILITY_FORMAT}",
            capability["schema_version"]
        );
        let capability = Capability::deserialize(capability)
            .map_err(|error| err!("{CAPABILITY_FILE} of {name}: {error}"))?;
        Ok(Some(Procedure {
            process_id: process_id.to_owned(),
            capability,
        }))
    }

    /// Remembers a process's hash outside the skill. False if it is known with another.
    fn register(&self, process_id: &str, sha256: &str) -> Result<bool> {
        let db = self.database()?;
        let row = [process_id, sha256];
        db.execute("INSERT OR IGNORE INTO processes VALUES (?, ?)", row)?;
        let is_same = "SELECT sha256 = ?2 FROM processes WHERE id = ?1";
        Ok(db.query_row(is_same, row, |row| row.get(0))?)
    }
}

impl Procedure {
    pub fn serve(&self) -> Option<&str> {
        self.capability.site.serve.as_deref()
    }

    /// The steps to perform for these inputs.
    pub fn actions(&self, given: &Object) -> Result<Vec<Value>> {
        let values = inputs::values(&self.capability.inputs, given)?;
        let steps = self.capability.steps.iter();
        let actions = steps.map(|step| inputs::filled(&step.action, &values));
        let actions: Vec<Value> = actions.collect::<Result<_>>()?;
        check_actions(&actions, self.serve().is_some())?;
        Ok(actions)
    }
}

fn check_actions(actions: &[Value], served: bool) -> Result<()> {
    if let Some(problem) = browser::validate(actions, served).first() {
        bail!("{problem}");
    }
    for path in actions.iter().flat_map(files_named) {
        let mut parts = Path::new(path).components();
        ensure!(
            parts.all(|it| matches!(it, Component::Normal(_) | Component::CurDir)),
            "a procedure's files must be inside its working folder, and {} is not",
            json!(path)
        );
    }
    Ok(())
}

/// The files that a step reads or writes.
fn files_named(action: &Value) -> impl Iterator<Item = &str> {
    let places = [
        &action["upload"][1],
        &action["download"][1],
        &action["screenshot"],
    ];
    places.into_iter().flat_map(base::json::strings)
}
