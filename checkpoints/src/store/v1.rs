//! Keeping a complete v1 checkpoint readable for the tools that know nothing else.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::atomic::draft;
use super::folder_of;
use crate::job::Unit;
use crate::name::safe_name;
use crate::problem::{Error, quoted};

const UNIT_KEYS: [&str; 7] = [
    "id",
    "title",
    "brief_path",
    "status",
    "role",
    "depends_on",
    "verify",
];

/// The text of each brief file that a transaction has to write.
pub(super) type Briefs = BTreeMap<PathBuf, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum V1Form {
    /// Something that v1 requires is left out.
    Short,
    /// Complete, but with keys that bantamkit 0.36 refuses.
    Extended,
    Strict,
}

impl V1Form {
    pub fn of(document: &Value) -> Self {
        let objects: [(_, &[_], &[_]); 5] = [
            (
                document,
                &[
                    "version", "job", "plan", "state", "history", "retro", "handoff",
                ],
                &[],
            ),
            (
                &document["job"],
                &["id", "goal", "done_definition", "constraints"],
                &["roles"],
            ),
            (&document["plan"], &["cursor", "units"], &[]),
            (&document["state"], &["repo", "artifacts", "external"], &[]),
            (
                &document["handoff"],
                &["next_action", "open_questions", "do_not"],
                &["notes"],
            ),
        ];
        let items = |pointer| {
            document
                .pointer(pointer)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
        };
        let units = items("/plan/units").map(|unit| (unit, &UNIT_KEYS[..], &["commits"][..]));
        let mut form = if items("/handoff/open_questions").all(Value::is_string) {
            Self::Strict
        } else {
            Self::Extended
        };
        for (object, required, optional) in objects.into_iter().chain(units) {
            let present =
                |keys: &[&str]| keys.iter().filter(|key| object.get(key).is_some()).count();
            if present(required) < required.len() {
                return Self::Short;
            }
            if object.as_object().map_or(0, Map::len) > required.len() + present(optional) {
                form = Self::Extended;
            }
        }
        form
    }
}

/// A unit as it is written to a file of the given form.
pub(super) fn stored_unit(
    unit: &Unit,
    form: V1Form,
    folder: &Path,
    briefs: &mut Briefs,
) -> Result<Value, Error> {
    let mut unit = unit.clone();
    unit.is_repair = false;
    if unit.title.is_empty() {
        unit.title.clone_from(&unit.id);
    }
    if form == V1Form::Strict {
        (unit.touches, unit.reviews, unit.planned_by) = (None, Vec::new(), None);
    }
    if form != V1Form::Short
        && let Some(text) = unit.brief.take()
    {
        unit.brief_path = Some(plan_brief(&unit.id, text, folder, briefs)?);
    }
    let mut stored = json!(unit);
    let blank = json!(Unit {
        title: unit.id.clone(),
        ..Unit::default()
    });
    if let Some(keys) = stored.as_object_mut() {
        keys.retain(|key, value| {
            *value != blank[key] || (form != V1Form::Short && UNIT_KEYS.contains(&&**key))
        });
        drop_nulls(keys);
        let extra = keys
            .keys()
            .find(|key| *key != "commits" && !UNIT_KEYS.contains(&key.as_str()));
        let missing = UNIT_KEYS.iter().find(|key| !keys.contains_key(**key));
        let fault = (extra.map(|key| format!("cannot have \"{key}\"")))
            .or(missing.map(|key| format!("needs \"{}\"", key.trim_end_matches("_path"))));
        if let (V1Form::Strict, Some(fault)) = (form, fault) {
            let id = quoted(&unit.id);
            return Err(Error::Refused(format!(
                "unit {id} {fault}, since the job file is a plain v1 checkpoint"
            )));
        }
    }
    Ok(stored)
}

/// An unset option is left out. A skill's `args` and a browser's actions are the user's own data.
fn drop_nulls(object: &mut Map<String, Value>) {
    object.retain(|_, value| !value.is_null());
    let ours = object.iter_mut().filter(|(key, _)| *key != "args");
    ours.filter_map(|(_, value)| value.as_object_mut())
        .for_each(drop_nulls);
}

/// Picks a file that holds no other text, and returns its path from the repository's root.
fn plan_brief(id: &str, text: String, folder: &Path, briefs: &mut Briefs) -> Result<String, Error> {
    let folder = fs::canonicalize(folder).map_err(Error::writing(folder))?;
    let root = crate::checkout::around(&folder).unwrap_or(&folder);
    let stem = safe_name(id);
    let mut path = folder.join(format!("briefs/{stem}.md"));
    for copy in 2.. {
        let is_free = !briefs.contains_key(&path) && path.symlink_metadata().is_err();
        if is_free || fs::read(&path).is_ok_and(|stored| stored == text.as_bytes()) {
            break;
        }
        path.set_file_name(format!("{stem}.{copy}.md"));
    }
    let relative = path
        .strip_prefix(root)
        .unwrap_or(&path)
        .to_string_lossy()
        .into_owned();
    briefs.insert(path, text);
    Ok(relative)
}

/// Files and folders that are removed again, unless the checkpoint that names them is written.
pub(super) struct PendingFiles(Vec<PathBuf>);

impl PendingFiles {
    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for PendingFiles {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        }
    }
}

pub(super) fn write_briefs(briefs: &Briefs, like: &Path) -> Result<PendingFiles, Error> {
    let mut written = PendingFiles(Vec::new());
    for (path, text) in briefs.iter().filter(|(path, _)| !path.exists()) {
        let folder = folder_of(path);
        if !folder.is_dir() {
            fs::create_dir(folder).map_err(Error::writing(folder))?;
            written.0.push(folder.to_owned());
        }
        draft(path, text.as_bytes(), like)?
            .replace()
            .map_err(Error::writing(path))?;
        written.0.push(path.clone());
    }
    Ok(written)
}
