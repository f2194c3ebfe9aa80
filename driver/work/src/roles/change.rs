//! A planner's or a reviewer's change to the plan, and how it is written to the job file.

use std::collections::HashMap;

use checkpoints::job::{Job, RetroEntry, Status, Unit};
use checkpoints::{Editor, Error};
use serde::{Deserialize, Serialize};
use serde_json::json;

const KIND: &str = "plan";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobChange {
    /// The planner or the reviewer.
    pub by: String,
    pub session: String,
    /// Only a planner's units count towards `max_planned_units`.
    pub is_planners: bool,
    pub added: Vec<Unit>,
    #[serde(rename = "recut")]
    pub redefined: Vec<Redefined>,
}

/// All that a planner or a reviewer may change in an existing unit. Its checks cannot change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Redefined {
    pub id: String,
    pub title: Option<String>,
    pub brief: Option<String>,
    /// Added to the unit's present dependencies.
    pub depends_on: Vec<String>,
}

impl Redefined {
    pub fn of(&self, unit: &Unit) -> Unit {
        let mut unit = unit.clone();
        unit.title = self.title.clone().unwrap_or(unit.title);
        if self.brief.is_some() {
            unit.brief.clone_from(&self.brief);
            unit.brief_path = None;
        }
        for id in &self.depends_on {
            if !unit.depends_on.contains(id) {
                unit.depends_on.push(id.clone());
            }
        }
        unit
    }
}

impl JobChange {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.redefined.is_empty()
    }

    pub fn apply_to(&self, units: &mut Vec<Unit>) {
        let by_id: HashMap<&str, &Redefined> =
            self.redefined.iter().map(|it| (&*it.id, it)).collect();
        for unit in units.iter_mut() {
            if let Some(redefined) = by_id.get(&*unit.id) {
                *unit = redefined.of(unit);
            }
        }
        units.extend_from_slice(&self.added);
    }

    pub fn is_in(&self, job: &Job) -> bool {
        records(job).any(|record| record.extra.get("session") == Some(&json!(self.session)))
    }

    /// Safe to repeat. A person may have edited the file meanwhile, and their edit stands.
    pub fn write(&self, job: &Job, editor: &mut Editor) -> Result<(), Error> {
        if self.is_in(job) {
            return Ok(());
        }
        let is_new = |unit: &&Unit| job.unit(&unit.id).is_none();
        for unit in self.added.iter().filter(is_new) {
            editor.add_unit(unit)?;
        }
        for redefined in &self.redefined {
            let Some(unit) = job.unit(&redefined.id) else {
                continue;
            };
            if unit.status == Status::Todo
                && (redefined.title.is_some() || redefined.brief.is_some())
            {
                editor.replace_unit(&redefined.of(unit))?;
            } else {
                let is_known = |id: &&String| {
                    job.unit(id).is_some() || self.added.iter().any(|unit| unit.id == **id)
                };
                (redefined.depends_on.iter().filter(is_known))
                    .try_for_each(|id| editor.add_dependency(&redefined.id, id))?;
            }
        }
        editor.push_retro(&self.record());
        Ok(())
    }

    fn record(&self) -> RetroEntry {
        let added: Vec<_> = self.added.iter().map(|unit| &unit.id).collect();
        let redefined: Vec<_> = self.redefined.iter().map(|it| &it.id).collect();
        let added_key = if self.is_planners { "added" } else { "fixes" };
        let extra = [
            ("driver", json!(KIND)),
            ("session", json!(self.session)),
            (added_key, json!(added)),
            ("recut", json!(redefined)),
        ];
        RetroEntry {
            trigger: self.by.clone(),
            patch_applied_to: "plan.units".into(),
            extra: (extra.into_iter().map(|(key, value)| (key.into(), value))).collect(),
        }
    }
}

fn records(job: &Job) -> impl Iterator<Item = &RetroEntry> {
    let is_record = |entry: &&RetroEntry| entry.extra.get("driver").is_some_and(|it| it == KIND);
    job.retro.iter().filter(is_record)
}

/// How many units planners have added to the job, over all its runs.
pub fn planned_so_far(job: &Job) -> usize {
    let added = records(job).filter_map(|record| record.extra.get("added")?.as_array());
    added.map(Vec::len).sum()
}

/// The ids of the units that were added to mend what this review found.
pub fn fixes_of<'a>(job: &'a Job, reviewer: &str) -> impl Iterator<Item = &'a serde_json::Value> {
    let records = records(job).filter(move |record| record.trigger == reviewer);
    records
        .filter_map(|record| record.extra.get("fixes")?.as_array())
        .flatten()
}
