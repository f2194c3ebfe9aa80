//! The checkpoint of a file that cannot be rewritten without losing its comments or its form.
//!
//! The sidecar is a whole checkpoint. Its last `retro` entry, which is where v1 allows extra keys,
//! holds the source as it was at that write. Reading is then a three-way merge: whatever a person
//! has changed in the source since wins, and all else is as the driver left it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::job::Job;
use crate::problem::{Kind, Problems, RawProblem, quoted, shown};
use crate::read::{self, Parsed, Source, Syntax};
use crate::schema;

const TRIGGER: &str = "driver: this checkpoint follows its source file";
const VERSION: u64 = 1;

#[derive(Debug)]
pub(super) struct Sidecar {
    pub path: PathBuf,
    /// `None` until the first write.
    pub bytes: Option<Vec<u8>>,
    /// The source's document, as compact JSON.
    written: Arc<str>,
    /// The merged plan starts with this many units from the source.
    source_units: usize,
}

/// Whether a plain JSON file had a sidecar while it had comments, and so must keep it.
pub(super) fn is_of(stored: &[u8], source: &Path) -> bool {
    let marker = serde_json::from_slice(stored)
        .ok()
        .and_then(|mut stored| take_marker(&mut stored));
    marker.is_some_and(|marker| {
        let owner = marker["patch_applied_to"].as_str().unwrap_or_default();
        owner == file_name(source) || !source.with_file_name(owner).exists()
    })
}

impl Sidecar {
    pub fn new(path: &Path, bytes: Option<Vec<u8>>, source: &Value) -> Self {
        let written = source.to_string().into();
        let source_units = units(source).len();
        Self {
            path: path.to_owned(),
            bytes,
            written,
            source_units,
        }
    }

    pub fn holding(&self, bytes: Vec<u8>) -> Self {
        let path = self.path.clone();
        let written = self.written.clone();
        Self {
            path,
            bytes: Some(bytes),
            written,
            source_units: self.source_units,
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
            "source": *self.written,
        }));
        stored["retro"] = retro.into();
        stored
    }

    pub fn merge_into(&self, current: Value, source: &Source) -> Result<Value, Problems> {
        let Some(bytes) = self.bytes.clone() else {
            return Ok(current);
        };
        let Parsed {
            source: file,
            document: mut ours,
            faults,
        } = read::parse(&self.path, bytes, &schema::JOB)?;
        file.locate(faults).into_result()?;
        let refuse = |message: String, fix: &str| {
            file.locate(vec![RawProblem::at(Kind::Schema, &[], message, fix)])
        };
        let marker = take_marker(&mut ours)
            .filter(|marker| marker["version"] == VERSION)
            .unwrap_or_default();
        let base = marker["source"]
            .as_str()
            .and_then(|text| serde_json::from_str::<Value>(text).ok());
        let Some(base) = base else {
            let message = format!(
                "the checkpoint of {} belongs here, but this is another file",
                shown(&source.path)
            );
            return Err(refuse(message, "rename one of the two"));
        };
        let owner = marker["patch_applied_to"].as_str().unwrap_or_default();
        if owner != file_name(&source.path) && source.path.with_file_name(owner).exists() {
            let message = format!(
                "this is the checkpoint of {}, not of {}",
                quoted(owner),
                shown(&source.path)
            );
            return Err(refuse(
                message,
                "give the two jobs names that differ before the extension",
            ));
        }
        if base["job"]["id"] != current["job"]["id"] {
            let id = quoted(base["job"]["id"].as_str().unwrap_or_default());
            let message = format!(
                "this is the checkpoint of job {id}, but {} now has another id",
                shown(&source.path)
            );
            return Err(refuse(
                message,
                "restore the id, or delete this file and the ledger to start afresh",
            ));
        }
        let mut merged = merge(Some(&base), Some(&ours), Some(&current), "").unwrap_or_default();
        forget_removed_units(&mut merged, &base, &current);
        Ok(merged)
    }

    /// Faults in units that the driver added have their lines in the sidecar.
    pub fn locate(&self, faults: Vec<RawProblem>, source: &Source, job: &Job) -> Problems {
        let added_unit = |fault: &RawProblem| match fault.path.as_slice() {
            [_, units, index, ..] if units == "units" => job.units.get(
                index
                    .parse::<usize>()
                    .ok()
                    .filter(|index| *index >= self.source_units)?,
            ),
            _ => None,
        };
        let (mut added, own): (Vec<_>, _) = faults
            .into_iter()
            .partition(|fault| added_unit(fault).is_some());
        let mut problems = source.locate(own);
        if !added.is_empty() {
            let bytes = self.bytes.clone().unwrap_or_default();
            let stored = serde_json::from_slice(&bytes).unwrap_or_default();
            let places: HashMap<_, _> = units(&stored).iter().map(id).zip(0usize..).collect();
            for fault in &mut added {
                if let Some(place) = added_unit(fault).and_then(|unit| places.get(&*unit.id)) {
                    fault.path[2] = place.to_string();
                }
            }
            problems.extend(
                Source {
                    path: self.path.clone(),
                    bytes,
                    syntax: Syntax::Json,
                }
                .locate(added),
            );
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
                Some((
                    key.clone(),
                    merge(base, ours.get(key), theirs.get(key), key)?,
                ))
            });
            Some(entries.collect::<Map<_, _>>().into())
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) if key == "units" => {
            Some(merge_units(items(base), ours, theirs).into())
        }
        // The driver adds to these lists too.
        (Some(Value::Array(ours)), _)
            if matches!(key, "depends_on" | "open_questions" | "do_not" | "retro") =>
        {
            let (base, kept): (HashSet<_>, HashSet<_>) =
                (items(base).iter().collect(), ours.iter().collect());
            let written: HashSet<_> = items(theirs).iter().collect();
            let written_now = items(theirs)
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
    let [base, stored, written] = [base, ours, theirs].map(|units| {
        units
            .iter()
            .map(|unit| (id(unit), unit))
            .collect::<HashMap<_, _>>()
    });
    let from_source = theirs.iter().map(|unit| {
        let base = base.get(id(unit)).copied();
        let stored = stored.get(id(unit)).copied();
        merge(base, stored, Some(unit), "").unwrap_or_else(|| unit.clone())
    });
    let added = ours
        .iter()
        .filter(|unit| !base.contains_key(id(unit)) && !written.contains_key(id(unit)));
    from_source.chain(added.cloned()).collect()
}

/// Drops what the driver wrote about units that a person has since taken out of the source.
fn forget_removed_units(merged: &mut Value, base: &Value, current: &Value) {
    let written: HashMap<_, _> = units(current).iter().map(|unit| (id(unit), unit)).collect();
    let removed: HashSet<_> = units(base)
        .iter()
        .map(id)
        .filter(|id| !written.contains_key(id))
        .collect();
    let is_removed = |id: &Value| id.as_str().is_some_and(|id| removed.contains(id));
    if removed.is_empty() {
        return;
    }
    let Some(plan) = merged.get_mut("plan").and_then(Value::as_object_mut) else {
        return;
    };
    for unit in plan
        .get_mut("units")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let own = items(
            written
                .get(id(unit))
                .and_then(|unit| unit.get("depends_on")),
        );
        if let Some(Value::Array(dependencies)) = unit.get_mut("depends_on") {
            dependencies.retain(|dependency| !is_removed(dependency) || own.contains(dependency));
        }
    }
    if plan.get("cursor").is_some_and(is_removed) {
        plan.shift_remove("cursor");
    }
}

fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn units(document: &Value) -> &[Value] {
    items(document.pointer("/plan/units"))
}

fn id(unit: &Value) -> &str {
    unit["id"].as_str().unwrap_or_default()
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
