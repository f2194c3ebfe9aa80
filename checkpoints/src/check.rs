//! From a document to a typed job, and the faults that a schema cannot see.

use std::collections::HashMap;
use std::path::PathBuf;

use base::json::items;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::globs::{GLOB_FIX, bad_globs};
use crate::graph::{Graph, GraphError};
use crate::job::{Job, RetroEntry, Status, Unit, Work};
use crate::problem::{Kind, RawProblem, closest, in_one_line, quoted};
use crate::read::typed;
use crate::settings::Settings;

/// Only this many unknown ids get a suggestion, since each compares one id with all others.
const MOST_SUGGESTIONS: usize = 20;

/// Reads as much as it can, so that a file with schema faults is still checked for the rest.
/// The cursor is left empty if the document has none.
pub(crate) fn job_of(document: &Value, faults: &mut Vec<RawProblem>) -> Job {
    let units = items(&document["plan"]["units"]);
    let mut units: Vec<Unit> = units.iter().map(|unit| salvage(unit, faults)).collect();
    for unit in units.iter_mut().filter(|unit| unit.title.is_empty()) {
        unit.title.clone_from(&unit.id);
    }
    let retro: Vec<RetroEntry> = salvage(&document["retro"], faults);
    let repairs = Vec::from_iter(retro.iter().filter_map(RetroEntry::repairing_unit));
    let mut exams: HashMap<_, _> = retro.iter().filter_map(RetroEntry::exam_checks).collect();
    let decisions = retro.iter().filter_map(RetroEntry::decision);
    let decisions = decisions.filter_map(|it| Some((it.unit.clone()?, Box::new(it))));
    let mut decisions: HashMap<_, _> = decisions.collect();
    for unit in &mut units {
        unit.fallback = 0;
        unit.decision = decisions.remove(&unit.id);
        unit.is_repair = repairs.contains(&unit.id.as_str());
        // A unit that is open again gets new tests.
        if unit.status == Status::Done {
            unit.exam_checks = exams.remove(unit.id.as_str()).unwrap_or_default();
        }
    }
    let cursor = document["plan"]["cursor"].as_str().unwrap_or_default();
    Job {
        cursor: cursor.to_owned(),
        units,
        state: salvage(&document["state"], faults),
        history: salvage(&document["history"], faults),
        retro,
        handoff: salvage(&document["handoff"], faults),
        ..salvage(&document["job"], faults)
    }
}

impl Unit {
    /// Reads a unit that an agent proposes, by the rules for a unit in a file.
    pub fn from_value(unit: &Value) -> Result<Self, String> {
        let mut document =
            serde_json::json!({"job": {"id": "-", "goal": "-"}, "plan": {"units": [unit]}});
        let mut faults = crate::schema::JOB
            .mend(&mut document, |_| None)
            .unwrap_or_else(|fault| vec![fault]);
        let unit = job_of(&document, &mut faults).units.pop();
        match unit {
            Some(unit) if faults.is_empty() => Ok(unit),
            _ => Err(in_one_line(&faults)),
        }
    }
}

/// Reads a value without its ill-typed keys, which are reported only if the schema reported
/// nothing.
fn salvage<T: DeserializeOwned + Default>(value: &Value, faults: &mut Vec<RawProblem>) -> T {
    if value.is_null() {
        return T::default();
    }
    typed(value, &[]).unwrap_or_else(|fault| {
        if faults.is_empty() {
            faults.push(fault);
        }
        let entries = value.as_object().into_iter().flat_map(Map::clone);
        let fits =
            |entry: &(String, Value)| typed::<T>(&Value::from_iter([entry.clone()]), &[]).is_ok();
        typed(&entries.filter(fits).collect(), &[]).unwrap_or_default()
    })
}

pub(crate) fn graph_faults(job: &Job) -> Vec<RawProblem> {
    let errors = Graph::of_job(job).err().unwrap_or_default();
    let explain = |(number, error): (usize, &GraphError)| match error {
        // The schema has already reported an empty id.
        GraphError::Duplicate { id, .. } | GraphError::Unknown { dependency: id, .. }
            if id.is_empty() =>
        {
            None
        }
        GraphError::Duplicate { node, id } => {
            let message = format!("duplicate unit id {}", quoted(id));
            let fix = "give each unit an id of its own";
            Some(RawProblem::at(Kind::DuplicateId, &["id"], message, fix).in_unit(*node))
        }
        GraphError::Unknown {
            node, dependency, ..
        } => Some(unknown_dependency(job, *node, dependency, number)),
        GraphError::Cycle { node, .. } => {
            let fix = "remove one of these dependencies";
            Some(
                RawProblem::at(Kind::Graph, &["depends_on"], error.to_string(), fix).in_unit(*node),
            )
        }
    };
    errors.iter().enumerate().filter_map(explain).collect()
}

/// `earlier` counts the graph errors before this one.
fn unknown_dependency(job: &Job, index: usize, dependency: &str, earlier: usize) -> RawProblem {
    let unit = &job.units[index];
    let ids = job.units.iter().map(|other| &*other.id);
    let mut fix = "add that unit, or remove the dependency".to_owned();
    if earlier < MOST_SUGGESTIONS
        && let Some(meant) = closest(dependency, ids.filter(|id| *id != unit.id))
    {
        fix = format!("did you mean {}?", quoted(meant));
    }
    let id = quoted(&unit.id);
    let message = format!("unit {id} depends on unknown unit {}", quoted(dependency));
    let mut nearby = unit.depends_on.iter().take(1000);
    let place = nearby.position(|other| other == dependency);
    let place = place.map(|place| place.to_string()).unwrap_or_default();
    RawProblem::at(Kind::Graph, &["depends_on", &place], message, fix).in_unit(index)
}

/// What would stop a run of a job that is well formed.
pub(crate) fn run_faults(
    job: &Job,
    document: &Value,
    settings: &Settings,
    find: impl Fn(&str) -> Option<PathBuf>,
) -> Vec<RawProblem> {
    let mut faults = model_faults(job, settings);
    let by_id: HashMap<_, _> = job.units.iter().map(|unit| (&*unit.id, unit)).collect();
    for (index, unit) in job.units.iter().enumerate() {
        let mut report = |path: &[&str], complaint: String, fix: &str| {
            let message = format!("unit {} {complaint}", quoted(&unit.id));
            faults.push(RawProblem::at(Kind::Run, path, message, fix).in_unit(index));
        };
        for (place, id) in unit.reviews.iter().enumerate() {
            let (why, fix) = match by_id.get(&**id) {
                None => ("is not in the plan", "correct the id"),
                Some(_) if !unit.depends_on.contains(id) => {
                    ("it does not depend on", "add it to \"depends_on\"")
                }
                Some(reviewed) if reviewed.role == unit.role => (
                    "has the same role",
                    "give the review \"role\": \"reviewer\"",
                ),
                Some(_) => continue,
            };
            let complaint = format!("reviews {}, which {why}", quoted(id));
            report(&["reviews", &place.to_string()], complaint, fix);
        }
        if unit.status.is_terminal() {
            continue;
        }
        let written = &document["plan"]["units"][index];
        let is_mistyped = written.get("verify_browser").is_some()
            || written.get("hidden_tests").is_some()
            || (written.get("verify"))
                .is_some_and(|verify| verify.as_str().is_none_or(str::is_empty));
        if settings.verify_for(unit).is_none() && written.is_object() && !is_mistyped {
            let fix = "give it a \"verify\" command, or set a default \"verify\" in driver.json";
            report(&["verify"], "has no check".into(), fix);
        }
        if let (Work::Agent, None, Some(path)) = (unit.work(), &unit.brief, &unit.brief_path)
            && !path.is_empty()
            && !find(path).is_some_and(|path| path.is_file())
        {
            let fix = "write that file, from the repository's root or the job's folder, or correct the path";
            let complaint = format!("has a missing brief: {}", quoted(path));
            report(&["brief_path"], complaint, fix);
        }
        for (key, globs) in [
            ("touches", unit.touches.as_deref().unwrap_or_default()),
            ("protect", &unit.protect),
            ("tests_report", unit.tests_report.as_slice()),
        ] {
            for (place, why) in bad_globs(globs) {
                report(&[key, &place.to_string()], format!("has {why}"), GLOB_FIX);
            }
        }
    }
    faults
}

fn model_faults(job: &Job, settings: &Settings) -> Vec<RawProblem> {
    let mut faults = Vec::new();
    for (&role, allowed) in job.roles.iter().filter(|(_, allowed)| !allowed.is_empty()) {
        let models = settings.role(role).model.iter();
        faults.extend(models.filter(|model| !allowed.contains(model)).map(|model| {
            let model = quoted(model);
            let message = format!("job.roles does not allow the model {model} that the settings give the {role}");
            let allowed = allowed.iter().map(|model| quoted(model)).collect::<Vec<_>>().join(", ");
            let fix = format!("add {model} here, or set roles.{role}.model to one of {allowed}");
            RawProblem::at(Kind::Run, &["job", "roles", role.as_str()], message, fix)
        }));
        for agent in settings.agents_for(role).iter().skip(1) {
            let model = settings.fallback_model(agent);
            if !allowed.iter().any(|it| Some(it.as_str()) == model) {
                let message = format!(
                    "job.roles limits the models of the {role}, and {agent} would stand in with another"
                );
                let fix = format!("set agents.{agent}.fallback_model to one that is listed here");
                faults.push(RawProblem::at(
                    Kind::Run,
                    &["job", "roles", role.as_str()],
                    message,
                    fix,
                ));
            }
        }
    }
    faults
}

/// Keys of bantamkit's newer format, which are kept and ignored.
const KEPT_IN_JOB: &str =
    "kind question hypotheses single_hypothesis_rationale conclusion experiment";
const KEPT_IN_UNIT: &str = "attempts tests procedure replay_of concludes candidate prove";

pub(crate) fn unenforced_fields(document: &Value) -> Vec<String> {
    let questions = items(&document["handoff"]["open_questions"]);
    let mut fields = Vec::new();
    for (prefix, objects, keys) in [
        ("job", std::slice::from_ref(&document["job"]), KEPT_IN_JOB),
        (
            "plan.units[]",
            items(&document["plan"]["units"]),
            KEPT_IN_UNIT,
        ),
        ("handoff.open_questions[]", questions, "probe"),
    ] {
        let is_used = |key: &&str| objects.iter().any(|object| object.get(key).is_some());
        let used = keys.split(' ').filter(is_used);
        fields.extend(used.map(|key| format!("{prefix}.{key}")));
    }
    fields
}
