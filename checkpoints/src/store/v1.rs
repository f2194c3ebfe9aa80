//! Keeping a complete v1 checkpoint readable for the tools that know nothing else.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base::files::folder_of;
use base::json::items;
use serde_json::{Map, Value, json};

use super::draft;
use crate::job::Unit;
use crate::name::safe_name;
use crate::problem::{Error, quoted};

/// The keys that v1 requires of an object, and those that it also allows.
type Keys = (&'static str, &'static str);

const TOP: Keys = ("version job plan state history retro handoff", "");
const JOB: Keys = ("id goal done_definition constraints", "roles");
const PLAN: Keys = ("cursor units", "");
const STATE: Keys = ("repo artifacts external", "");
const HANDOFF: Keys = ("next_action open_questions do_not", "notes");
const UNIT: Keys = (
    "id title brief_path status role depends_on verify",
    "commits",
);

fn missing_key(object: &Value, (required, _): Keys) -> Option<&'static str> {
    required.split(' ').find(|key| object.get(key).is_none())
}

fn extra_key(object: &Value, (required, optional): Keys) -> Option<&String> {
    let known = required.split(' ').chain(optional.split(' '));
    object
        .as_object()?
        .keys()
        .find(|key| !known.clone().any(|known| known == *key))
}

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
        let sections = [
            (document, TOP),
            (&document["job"], JOB),
            (&document["plan"], PLAN),
            (&document["state"], STATE),
            (&document["handoff"], HANDOFF),
        ];
        let units = items(&document["plan"]["units"]).iter();
        let objects = Vec::from_iter(sections.into_iter().chain(units.map(|unit| (unit, UNIT))));
        let questions = items(&document["handoff"]["open_questions"]);
        if objects
            .iter()
            .any(|&(it, keys)| missing_key(it, keys).is_some())
        {
            Self::Short
        } else if objects
            .iter()
            .any(|&(it, keys)| extra_key(it, keys).is_some())
            || !questions.iter().all(Value::is_string)
        {
            Self::Extended
        } else {
            Self::Strict
        }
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
    unit.decision = None;
    unit.exam_checks.clear();
    if unit.title.is_empty() {
        unit.title.clone_from(&unit.id);
    }
    if form == V1Form::Strict {
        unit.touches = None;
        unit.reviews.clear();
        unit.planned_by = None;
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
    let is_required = |key: &str| form != V1Form::Short && UNIT.0.split(' ').any(|it| it == key);
    if let Some(keys) = stored.as_object_mut() {
        keys.retain(|key, value| *value != blank[key] || is_required(key));
        drop_nulls(keys);
    }
    let complaint = match (form, extra_key(&stored, UNIT), missing_key(&stored, UNIT)) {
        (V1Form::Strict, Some(key), _) => format!("cannot have \"{key}\""),
        (V1Form::Strict, _, Some(key)) => format!("needs \"{}\"", key.trim_end_matches("_path")),
        _ => return Ok(stored),
    };
    let id = quoted(&unit.id);
    let message = format!("unit {id} {complaint}, since the job file is a plain v1 checkpoint");
    Err(Error::Refused(message))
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
    let relative = path.strip_prefix(root).unwrap_or(&path);
    let relative = relative.to_string_lossy().into_owned();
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
