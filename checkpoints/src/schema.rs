//! The JSON Schemas that are printed and enforced, and their faults in a user's words.

use std::collections::HashSet;
use std::sync::{LazyLock, OnceLock};

use base::json::{items, pointer_steps, strings};
use jsonschema::error::ValidationErrorKind as Broken;
use jsonschema::{ValidationError, Validator};
use serde_json::{Map, Value};

use crate::problem::{Kind, RawProblem, closest, fold, quoted, shortened};

pub(crate) const MAX_UNITS: usize = 100_000;

pub static JOB: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../schemas/job.schema.json").into()));

/// Keys that other formats use for ours, and that spelling alone would not suggest.
const SYNONYMS: [(&str, &str); 16] = [
    ("deps", "depends_on"),
    ("depends", "depends_on"),
    ("dependencies", "depends_on"),
    ("needs", "depends_on"),
    ("after", "depends_on"),
    ("check", "verify"),
    ("test", "verify"),
    ("prompt", "brief"),
    ("description", "brief"),
    ("command", "run"),
    ("cmd", "run"),
    ("name", "id"),
    ("name", "title"),
    ("tasks", "units"),
    ("steps", "units"),
    ("timeout", "session_timeout_seconds"),
];

/// A schema that is compiled when it is first used.
pub struct Schema {
    text: String,
    compiled: OnceLock<(Value, Validator)>,
}

/// A change that turns a document into what its writer meant.
enum Repair {
    Set(Value),
    Remove,
    /// Unknown keys, each with the key that was probably meant.
    Rename(Vec<(String, Option<String>)>),
}

impl Schema {
    fn new(text: String) -> Self {
        let compiled = OnceLock::new();
        Self { text, compiled }
    }

    /// The schema of the settings, with `agents` wherever its file has the placeholder `AGENT`.
    pub fn settings(agents: &[&str]) -> Self {
        const PROPERTY: &str = r##""AGENT": {"$ref": "#/$defs/program"}"##;
        let for_each = |template: &str, separator: &str| {
            let filled = agents.iter().map(|name| template.replace("AGENT", name));
            filled.collect::<Vec<_>>().join(separator)
        };
        let text = include_str!("../schemas/settings.schema.json")
            .replace(PROPERTY, &for_each(PROPERTY, ",\n        "))
            .replace(r#""AGENT""#, &for_each(r#""AGENT""#, ", "));
        Self::new(text)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn compiled(&self) -> &(Value, Validator) {
        self.compiled.get_or_init(|| {
            let schema = serde_json::from_str(&self.text).expect("a built-in schema is JSON");
            let validator = jsonschema::options().offline().build(&schema);
            (schema, validator.expect("a built-in schema is valid"))
        })
    }

    /// The faults of a document that a program made, and that is therefore not mended.
    pub(crate) fn check(&self, document: &Value) -> Vec<RawProblem> {
        let validator = &self.compiled().1;
        if validator.is_valid(document) {
            return Vec::new();
        }
        let errors = validator.iter_errors(document);
        errors
            .flat_map(|error| self.explain(&error, document))
            .collect()
    }

    /// Mends what has only one reading, such as an enum in capitals, and returns the other faults.
    ///
    /// A misspelt key is a fault, but is renamed too, so that it causes no second fault.
    /// `unquoted` gives the text of a YAML scalar whose type was guessed.
    pub(crate) fn mend<'t>(
        &self,
        document: &mut Value,
        unquoted: impl Fn(&[String]) -> Option<&'t str>,
    ) -> Result<Vec<RawProblem>, RawProblem> {
        let count = items(&document["plan"]["units"]).len();
        if count > MAX_UNITS {
            let message = format!("the plan has {count} units, and the limit is {MAX_UNITS}");
            let fault = RawProblem::at(Kind::Schema, &["plan", "units"], message, "split the job");
            return Err(fault);
        }
        let validator = &self.compiled().1;
        let mut faults = Vec::new();
        while !validator.is_valid(document) {
            let mut repairs = Vec::new();
            for error in validator.iter_errors(document) {
                if let Some(repair) = self.repair(&error, &unquoted) {
                    if matches!(repair, Repair::Rename(_)) {
                        faults.extend(self.explain(&error, document));
                    }
                    repairs.push((error.instance_path().as_str().to_owned(), repair));
                }
            }
            let applied = repairs
                .into_iter()
                .filter_map(|(at, repair)| apply(document, &at, repair));
            if applied.count() == 0 {
                faults.extend(self.check(document));
                break;
            }
        }
        // A file of another version has other keys, so only the version is reported.
        match faults.iter().position(|fault| fault.path == ["version"]) {
            Some(version) if document["version"].is_number() => Err(faults.swap_remove(version)),
            _ => Ok(faults),
        }
    }

    fn repair<'t>(
        &self,
        error: &ValidationError<'_>,
        unquoted: impl Fn(&[String]) -> Option<&'t str>,
    ) -> Option<Repair> {
        let found = error.instance().as_ref();
        match error.kind() {
            Broken::AdditionalProperties { unexpected } => {
                let meant = |key: &String| (key.clone(), self.meant(key, error).map(String::from));
                Some(Repair::Rename(unexpected.iter().map(meant).collect()))
            }
            Broken::Enum { options } => {
                let word = fold(found.as_str()?);
                strings(options)
                    .find(|option| fold(option) == word)
                    .map(|word| Repair::Set(word.into()))
            }
            Broken::Type { .. } => {
                let text = unquoted(&pointer_steps(error.instance_path().as_str()))?;
                let wants = |name| strings(&self.rule(error)["type"]).any(|wanted| wanted == name);
                match text.to_ascii_lowercase().as_str() {
                    _ if found.is_null() => Some(Repair::Remove),
                    _ if wants("string") => Some(Repair::Set(text.into())),
                    "yes" | "on" if wants("boolean") => Some(Repair::Set(true.into())),
                    "no" | "off" if wants("boolean") => Some(Repair::Set(false.into())),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The part of the schema that holds the broken keyword.
    fn rule(&self, error: &ValidationError<'_>) -> &Value {
        let keyword = error.schema_path().as_str();
        let (parent, _) = keyword.rsplit_once('/').unwrap_or_default();
        self.compiled().0.pointer(parent).unwrap_or(&Value::Null)
    }

    fn known_keys(&self, error: &ValidationError<'_>) -> impl Iterator<Item = &str> + use<'_> {
        let properties = self.rule(error)["properties"].as_object();
        properties
            .into_iter()
            .flat_map(Map::keys)
            .map(String::as_str)
    }

    fn meant(&self, key: &str, error: &ValidationError<'_>) -> Option<&str> {
        let absent = || {
            self.known_keys(error)
                .filter(|known| error.instance().get(known).is_none())
        };
        let synonyms = SYNONYMS
            .iter()
            .filter(|(other, _)| key.eq_ignore_ascii_case(other));
        (synonyms
            .filter_map(|(_, ours)| absent().find(|known| known == ours))
            .next())
        .or_else(|| closest(key, self.known_keys(error)))
        .or_else(|| absent().find(|known| key.len() > 4 && known.starts_with(key)))
    }

    fn explain(&self, error: &ValidationError<'_>, document: &Value) -> Vec<RawProblem> {
        let path = pointer_steps(error.instance_path().as_str());
        let subject = subject(&path, document);
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        if let Broken::AdditionalProperties { unexpected } = error.kind() {
            let unknown = |key: &String| {
                let known = || listed(self.known_keys(error));
                let fix = match self.meant(key, error) {
                    Some(meant) => format!("did you mean \"{meant}\"?"),
                    None => format!("remove it; the keys here are {}", known()),
                };
                let message = format!("unknown key {} in {subject}", quoted(key));
                let path = [&path[..], &[key.as_str()]].concat();
                RawProblem::at(Kind::Schema, &path, message, fix)
            };
            return unexpected.iter().map(unknown).collect();
        }
        let (complaint, fix) = complaint(error, self.rule(error));
        let message = format!("{subject} {complaint}");
        vec![RawProblem::at(Kind::Schema, &path, message, fix)]
    }
}

/// What is wrong with a value, as the rest of a sentence, and the fix.
fn complaint(error: &ValidationError<'_>, rule: &Value) -> (String, String) {
    let found = error.instance().as_ref();
    let value = described(found);
    let own_wording = rule["errorMessage"].as_str().unwrap_or_default();
    match own_wording.split_once("; ") {
        Some((what, fix)) if found.is_object() => return (what.into(), fix.into()),
        Some((what, fix)) => return (format!("({value}) {what}"), fix.into()),
        None => {}
    }
    let fix = match error.kind() {
        Broken::Required { property } => {
            return (format!("lacks {property}"), format!("add {property}"));
        }
        Broken::MinLength { .. } | Broken::MinItems { .. } | Broken::MinProperties { .. } => {
            return ("is empty".into(), "fill it in, or remove it".into());
        }
        Broken::MaxItems { limit } => {
            let complaint = format!("has {} entries", items(found).len());
            return (complaint, format!("keep at most {limit}"));
        }
        Broken::Enum { options } => {
            let words = base::json::items(options).iter();
            let words: Vec<_> = words
                .map(|it| it.as_str().map_or(it.to_string(), String::from))
                .collect();
            let all = listed(words.iter().map(String::as_str));
            match found
                .as_str()
                .and_then(|word| closest(word, strings(options)))
            {
                Some(meant) => format!("did you mean \"{meant}\"? The choices are {all}"),
                None => format!("use one of {all}"),
            }
        }
        Broken::Type { .. } => {
            let wanted = strings(&rule["type"]).map(|name| match name {
                "string" => "text in quotes",
                "array" => "a list in [ ]",
                "object" => "an object in { }",
                "boolean" => "true or false",
                "integer" => "a whole number",
                _ => "a number",
            });
            let mut fix = format!("write {}", wanted.collect::<Vec<_>>().join(" or "));
            fix.extend(found.is_null().then_some(", or remove it"));
            fix
        }
        Broken::Minimum { limit } => format!("use at least {limit}"),
        Broken::ExclusiveMinimum { limit } => format!("use more than {limit}"),
        Broken::Maximum { limit } => format!("use at most {limit}"),
        _ => format!("correct it: {}", error.masked()),
    };
    (format!("cannot be {value}"), fix)
}

/// `None` if the repair could not be made.
fn apply(document: &mut Value, pointer: &str, repair: Repair) -> Option<()> {
    match repair {
        Repair::Set(value) => {
            let place = document
                .pointer_mut(pointer)
                .filter(|place| **place != value)?;
            *place = value;
        }
        Repair::Remove => {
            let (parent, _) = pointer.rsplit_once('/')?;
            let object = document.pointer_mut(parent)?.as_object_mut()?;
            object.shift_remove(&pointer_steps(pointer).pop()?)?;
        }
        Repair::Rename(keys) => {
            let object = document.pointer_mut(pointer)?.as_object_mut()?;
            for (key, meant) in &keys {
                if let (Some(meant), Some(value)) = (meant, object.get_mut(key).map(Value::take)) {
                    object.entry(meant).or_insert(value);
                }
            }
            let unknown: HashSet<_> = keys.iter().map(|(key, _)| key).collect();
            object.retain(|key, _| !unknown.contains(key));
        }
    }
    Some(())
}

/// Names a place as a person would: `"role" of unit "a"`, `"job.goal"`.
fn subject(path: &[String], document: &Value) -> String {
    let dotted = |steps: &[String]| {
        let parts = steps.iter().map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{step}"),
        });
        quoted(parts.collect::<String>().trim_start_matches('.'))
    };
    match path {
        [] => "the top level".into(),
        [plan, units, index, rest @ ..] if plan == "plan" && units == "units" => {
            let index = index.parse::<usize>().unwrap_or_default();
            let unit = match document["plan"]["units"][index]["id"].as_str() {
                Some(id) => format!("unit {}", quoted(id)),
                None => format!("unit number {}", index + 1),
            };
            if rest.is_empty() {
                unit
            } else {
                format!("{} of {unit}", dotted(rest))
            }
        }
        _ => dotted(path),
    }
}

fn described(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        scalar => shortened(&scalar.to_string()),
    }
}

fn listed<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join(", ")
}
