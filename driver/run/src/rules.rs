//! The job as it was accepted. While a session runs, an edit could be an agent's, so one that
//! touches these rules has no effect until a person accepts it.

use std::collections::BTreeMap;

use anyhow::Result;
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::Journal;
use checkpoints::settings::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The keys of a JSON object that say something.
type RuleFields = BTreeMap<String, Value>;

/// The journal stores each as JSON, under the name `job`, `settings`, `unit:ID` or `status:ID`.
#[derive(Default, PartialEq)]
pub struct Rules {
    job: Option<RuleFields>,
    pub settings: Option<RuleFields>,
    pub units: BTreeMap<String, RuleFields>,
    pub statuses: BTreeMap<String, StatusRule>,
}

/// A unit's status as the driver last wrote or accepted it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StatusRule {
    pub status: Status,
    #[serde(default)]
    pub commits: Vec<String>,
}

impl StatusRule {
    pub fn new(mut status: Status, commits: &[String]) -> Self {
        if status == Status::InProgress {
            status = Status::Todo;
        }
        let commits = if status == Status::Done { commits } else { &[] }.to_vec();
        Self { status, commits }
    }
}

impl Rules {
    pub fn of(job: &Job, settings: &Settings) -> Self {
        let frame = json!({
            "id": job.id,
            "goal": job.goal,
            "done_definition": job.done_definition,
            "constraints": job.constraints,
            "roles": job.roles,
            "budget": job.budget,
            "agreements": job.agreements,
            "authorized": job.authorized,
        });
        Self {
            job: Some(fields(frame)),
            settings: Some(fields(settings)),
            ..Self::of_units(&job.units)
        }
    }

    pub fn of_units<'a>(units: impl IntoIterator<Item = &'a Unit>) -> Self {
        let mut rules = Self::default();
        for unit in units {
            rules.define(unit);
            let status = StatusRule::new(unit.status, &unit.commits);
            rules.statuses.insert(unit.id.clone(), status);
        }
        rules
    }

    /// Its title and brief are left out: they steer an agent, but prove nothing.
    pub fn define(&mut self, unit: &Unit) {
        let definition = Unit {
            title: String::new(),
            brief: None,
            status: Status::Todo,
            commits: Vec::new(),
            exam_checks: Vec::new(),
            ..unit.clone()
        };
        self.units.insert(unit.id.clone(), fields(definition));
    }

    pub fn definition(&self, unit: &str) -> Option<Unit> {
        serde_json::from_value(json!(self.units.get(unit)?)).ok()
    }

    pub fn read(journal: &Journal) -> Result<Self> {
        let mut rules = Self::default();
        for (name, text) in journal.rules()? {
            let fields: RuleFields = serde_json::from_str(&text)?;
            match name.split_once(':') {
                Some(("unit", id)) => drop(rules.units.insert(id.into(), fields)),
                Some((_, id)) => drop(
                    rules
                        .statuses
                        .insert(id.into(), serde_json::from_str(&text)?),
                ),
                None if name == "job" => rules.job = Some(fields),
                None => rules.settings = Some(fields),
            }
        }
        Ok(rules)
    }

    /// With `only_these`, the journal forgets all others.
    pub fn store(&self, journal: &Journal, only_these: bool) -> Result<()> {
        let job = self.job.iter().map(|it| ("job".into(), json!(it)));
        let settings = self
            .settings
            .iter()
            .map(|it| ("settings".into(), json!(it)));
        let units = self
            .units
            .iter()
            .map(|(id, it)| (format!("unit:{id}"), json!(it)));
        let statuses = self
            .statuses
            .iter()
            .map(|(id, it)| (format!("status:{id}"), json!(it)));
        let all = job.chain(settings).chain(units).chain(statuses);
        let all: BTreeMap<_, _> = all.map(|(name, it)| (name, it.to_string())).collect();
        Ok(journal.set_rules(&all, only_these)?)
    }

    pub fn add_units(&mut self, more: Self) {
        self.units.extend(more.units);
        self.statuses.extend(more.statuses);
    }

    /// One line for each of these rules that `now` has changed. New units are no change.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        if let (Some(before), Some(after)) = (&self.job, &now.job) {
            lines.extend(differences("the job", before, after));
        }
        if let (Some(before), Some(after)) = (&self.settings, &now.settings) {
            // A setting that a rule does not name has its default.
            let [before, after] = [before, after].map(|named| {
                let mut all = fields(Settings::default());
                all.extend(named.clone());
                all
            });
            lines.extend(differences("the settings", &before, &after));
        }
        for (id, before) in &self.statuses {
            if let Some(after) = now.statuses.get(id).filter(|after| *after != before) {
                lines.extend(differences(
                    &format!("unit {id}"),
                    &fields(before),
                    &fields(after),
                ));
            }
        }
        for (id, before) in &self.units {
            match now.units.get(id) {
                Some(after) => lines.extend(differences(&format!("unit {id}"), before, after)),
                None => lines.push(format!("unit {id} was removed")),
            }
        }
        lines
    }
}

fn fields(value: impl Serialize) -> RuleFields {
    let mut fields: RuleFields = serde_json::from_value(json!(value)).unwrap_or_default();
    fields.retain(|_, value| !value.is_null() && *value != json!([]) && *value != "");
    fields
}

fn differences(place: &str, before: &RuleFields, after: &RuleFields) -> Vec<String> {
    let added = after.keys().filter(|key| !before.contains_key(*key));
    let keys = before.keys().chain(added);
    let changed = keys.filter(|key| before.get(*key) != after.get(*key));
    let line = |key: &String| {
        let shown = |value: &Value| base::text::one_line(&value.to_string(), 120);
        let [before, after] = [before, after].map(|it| it.get(key).map_or("nothing".into(), shown));
        format!("`{key}` of {place}: {before} became {after}")
    };
    changed.map(line).collect()
}
