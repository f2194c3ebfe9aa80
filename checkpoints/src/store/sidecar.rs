//! The checkpoint of a file that cannot be rewritten without losing its comments or its form.
//!
//! The sidecar is a whole checkpoint. Its last `retro` entry, which is where v1 allows extra keys,
//! holds the source as it was at that write. Reading is then a three-way merge: whatever a person
//! has changed in the source since wins, and all else is as the driver left it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use base::json::items;
use serde_json::{Map, Value, json};

use super::unit_id;
use crate::job::Job;
use crate::problem::{Kind, Problems, RawProblem, quoted, shown};
use crate::read::{self, Source};
use crate::schema;

const TRIGGER: &str = "driver: this checkpoint follows its source file";
const VERSION: u64 = 1;

#[derive(Debug)]
pub(super) struct Sidecar {
    pub path: PathBuf,
    /// The source's document, as compact JSON.
    written: String,
    /// The merged plan starts with this many units from the source.
    source_units: usize,
}

/// Whether a plain JSON file had a sidecar while it had comments, and so must keep it.
pub(super) fn is_of(stored: &[u8], source: &Path) -> bool {
    let mut stored = serde_json::from_slice(stored).unwrap_or_default();
    take_marker(&mut stored).is_some_and(|marker| other_owner(&marker, source).is_none())
}

/// The name of the file that the sidecar belongs to, if that exists and is not `source`.
fn other_owner<'a>(marker: &'a Value, source: &Path) -> Option<&'a str> {
    let owner = marker["patch_applied_to"].as_str().unwrap_or_default();
    (owner != file_name(source) && source.with_file_name(owner).exists()).then_some(owner)
}

impl Sidecar {
    pub fn new(path: &Path, source: &Value) -> Self {
        Self {
            path: path.to_owned(),
            written: source.to_string(),
            source_units: units(source).len(),
        }
    }

    /// The document to store.
    pub fn marked(&self, document: &Value, source: &Path) -> Value {
        let mut stored = document.clone();
        let mut retro = stored["retro"].as_array().cloned().unwrap_or_default();
        retro.push(json!({
            "trigger": TRIGGER,
            "patch_applied_to": file_name(source),
            "version": VERSION,
            "source": self.written,
        }));
        stored["retro"] = retro.into();
        stored
    }

    /// The job that the `stored` sidecar and the source's `current` document give together.
    pub fn merge(
        &self,
        stored: &[u8],
        current: &Value,
        source: &Source,
    ) -> Result<Value, Problems> {
        let parsed = read::parse(&self.path, stored.to_owned(), &schema::JOB)?;
        parsed.source.locate(parsed.faults).into_result()?;
        let mut ours = parsed.document;
        let refuse = |message: String, fix: &str| {
            let problem = RawProblem::at(Kind::Schema, &[], message, fix);
            Err(parsed.source.locate(vec![problem]))
        };
        let name = shown(&source.path);
        let marker = take_marker(&mut ours).filter(|marker| marker["version"] == VERSION);
        let marker = marker.unwrap_or_default();
        let Ok(base) = serde_json::from_str::<Value>(marker["source"].as_str().unwrap_or(""))
        else {
            let message =
                format!("the checkpoint of {name} belongs here, but this is another file");
            return refuse(message, "rename one of the two");
        };
        if let Some(owner) = other_owner(&marker, &source.path) {
            let message = format!("this is the checkpoint of {}, not of {name}", quoted(owner));
            let fix = "give the two jobs names that differ before the extension";
            return refuse(message, fix);
        }
        if base["job"]["id"] != current["job"]["id"] {
            let id = quoted(base["job"]["id"].as_str().unwrap_or_default());
            let message =
                format!("this is the checkpoint of job {id}, but {name} now has another id");
            let fix = "restore the id, or delete this file and the ledger to start afresh";
            return refuse(message, fix);
        }
        let mut merged = merge(Some(&base), Some(&ours), Some(current), "").unwrap_or_default();
        forget_removed_units(&mut merged, &base, current);
        Ok(merged)
    }

    /// Problems in units that the driver added have their lines in the `stored` sidecar.
    pub fn locate(
        &self,
        faults: Vec<RawProblem>,
        stored: &[u8],
        source: &Source,
        job: &Job,
    ) -> Problems {
        let added_unit = |fault: &RawProblem| match fault.path.as_slice() {
            [_, units, index, ..] if units == "units" => {
                let index = index.parse::<usize>().ok();
                job.units
                    .get(index.filter(|index| *index >= self.source_units)?)
            }
            _ => None,
        };
        let is_added = |fault: &RawProblem| added_unit(fault).is_some();
        let (mut added, own): (Vec<_>, _) = faults.into_iter().partition(is_added);
        let mut problems = source.locate(own);
        if !added.is_empty() {
            let document = serde_json::from_slice(stored).unwrap_or_default();
            let places: HashMap<_, usize> = units(&document).iter().map(unit_id).zip(0..).collect();
            for fault in &mut added {
                if let Some(place) = added_unit(fault).and_then(|unit| places.get(&*unit.id)) {
                    fault.path[2] = place.to_string();
                }
            }
            problems.extend(Source::json(&self.path, stored.to_owned()).locate(added));
        }
        problems
    }
}

fn take_marker(stored: &mut Value) -> Option<Value> {
    let retro = stored.get_mut("retro")?.as_array_mut()?;
    let place = retro
        .iter()
        .rposition(|entry| entry["trigger"] == TRIGGER)?;
    Some(retro.remove(place))
}

/// `base` is the source as it was, `theirs` the source now, and `ours` the sidecar.
fn merge(
    base: Option<&Value>,
    ours: Option<&Value>,
    theirs: Option<&Value>,
    key: &str,
) -> Option<Value> {
    match (ours, theirs) {
        _ if base == theirs => ours.cloned(),
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            let keys = theirs
                .keys()
                .chain(ours.keys().filter(|key| !theirs.contains_key(*key)));
            let entries = keys.filter_map(|key| {
                let base = base.and_then(|base| base.get(key));
                let merged = merge(base, ours.get(key), theirs.get(key), key)?;
                Some((key.clone(), merged))
            });
            Some(entries.collect::<Map<_, _>>().into())
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) if key == "units" => {
            Some(merge_units(list(base), ours, theirs).into())
        }
        // The driver adds to these lists too.
        (Some(Value::Array(ours)), _)
            if matches!(key, "depends_on" | "open_questions" | "do_not" | "retro") =>
        {
            let base: HashSet<_> = list(base).iter().collect();
            let kept: HashSet<_> = ours.iter().collect();
            let written: HashSet<_> = list(theirs).iter().collect();
            let written_now = list(theirs)
                .iter()
                .filter(|item| kept.contains(item) || !base.contains(item));
            let added = ours
                .iter()
                .filter(|item| !base.contains(item) && !written.contains(item));
            Some(written_now.chain(added).cloned().collect())
        }
        (Some(Value::Object(_)), None) if matches!(key, "handoff" | "state") => {
            merge(base, ours, Some(&json!({})), key)
        }
        // Removing the driver's bookkeeping from the source does not reset it.
        (_, None) if matches!(key, "status" | "commits" | "cursor" | "history" | "repo") => {
            ours.cloned()
        }
        _ => theirs.cloned(),
    }
}

fn merge_units(base: &[Value], ours: &[Value], theirs: &[Value]) -> Vec<Value> {
    let [base, stored, written] = [base, ours, theirs].map(by_id);
    let from_source = theirs.iter().map(|unit| {
        let base = base.get(unit_id(unit)).copied();
        let stored = stored.get(unit_id(unit)).copied();
        merge(base, stored, Some(unit), "").unwrap_or_else(|| unit.clone())
    });
    let added = ours
        .iter()
        .filter(|unit| !base.contains_key(unit_id(unit)) && !written.contains_key(unit_id(unit)));
    from_source.chain(added.cloned()).collect()
}

/// Drops what the driver wrote about units that a person has since taken out of the source.
fn forget_removed_units(merged: &mut Value, base: &Value, current: &Value) {
    let written = by_id(units(current));
    let mut removed = by_id(units(base));
    removed.retain(|id, _| !written.contains_key(id));
    let is_removed = |id: &Value| id.as_str().is_some_and(|id| removed.contains_key(id));
    let Some(plan) = merged.get_mut("plan").and_then(Value::as_object_mut) else {
        return;
    };
    let merged_units = plan.get_mut("units").and_then(Value::as_array_mut);
    for unit in merged_units.into_iter().flatten() {
        let own = list(written.get(unit_id(unit)).map(|unit| &unit["depends_on"]));
        if let Some(Value::Array(dependencies)) = unit.get_mut("depends_on") {
            dependencies.retain(|dependency| !is_removed(dependency) || own.contains(dependency));
        }
    }
    if plan.get("cursor").is_some_and(is_removed) {
        plan.shift_remove("cursor");
    }
}

fn list(value: Option<&Value>) -> &[Value] {
    value.map_or(&[], items)
}

fn units(document: &Value) -> &[Value] {
    items(&document["plan"]["units"])
}

fn by_id(units: &[Value]) -> HashMap<&str, &Value> {
    units.iter().map(|unit| (unit_id(unit), unit)).collect()
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
