//! The job as it was accepted. While a session runs, an edit could be an agent's, so one that
//! touches these has no effect until a person accepts it.

use std::collections::BTreeMap;

use checkpoints::job::{Job, Status, Unit};
use checkpoints::settings::Settings;
use serde_json::{Value, json};

/// By name: `job`, `settings`, and a `unit:` and a `status:` for each unit.
pub type Rules = BTreeMap<String, String>;

pub const SETTINGS: &str = "settings";

pub fn status_name(unit: &str) -> String {
    format!("status:{unit}")
}

pub fn status_rule(status: Status, commits: &[String]) -> String {
    match status {
        Status::Todo | Status::InProgress => json!({"status": Status::Todo}),
        Status::Done => json!({"status": status, "commits": commits}),
        _ => json!({"status": status}),
    }
    .to_string()
}

/// Its title and brief are left out: they steer an agent, but prove nothing.
pub fn of_unit(unit: &Unit) -> [(String, String); 2] {
    let definition = Unit {
        title: String::new(),
        brief: None,
        status: Status::Todo,
        commits: Vec::new(),
        ..unit.clone()
    };
    [
        (format!("unit:{}", unit.id), stated(json!(definition))),
        (
            status_name(&unit.id),
            status_rule(unit.status, &unit.commits),
        ),
    ]
}

pub fn of(job: &Job, settings: &Settings) -> Rules {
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
    let shared = [
        ("job".to_owned(), stated(frame)),
        (SETTINGS.to_owned(), stated(json!(settings))),
    ];
    job.units.iter().flat_map(of_unit).chain(shared).collect()
}

/// Only the keys that say something, which keeps the record small.
fn stated(mut value: Value) -> String {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, value| !value.is_null() && *value != json!([]) && *value != "");
    }
    value.to_string()
}

/// A setting that a rule does not name has its default.
fn keys_of(name: &str, rule: &str) -> BTreeMap<String, Value> {
    let parse = |rule: &str| serde_json::from_str::<BTreeMap<_, _>>(rule).unwrap_or_default();
    let mut keys = BTreeMap::new();
    if name == SETTINGS {
        keys = parse(&stated(json!(Settings::default())));
    }
    keys.extend(parse(rule));
    keys
}

/// One line for each accepted rule that `now` has changed. New units are no change.
pub fn changes(accepted: &Rules, now: &Rules) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, before) in accepted
        .iter()
        .filter(|(name, before)| now.get(*name) != Some(before))
    {
        let place = match name.split_once(':') {
            Some((_, unit)) => format!("unit {unit}"),
            None => format!("the {name}"),
        };
        let Some(after) = now.get(name) else {
            lines.extend(
                name.starts_with("unit:")
                    .then(|| format!("{place} was removed")),
            );
            continue;
        };
        let before = keys_of(name, before);
        let after = keys_of(name, after);
        let keys = before
            .keys()
            .chain(after.keys().filter(|key| !before.contains_key(*key)));
        let shown = |value: Option<&Value>| {
            value.map_or("nothing".into(), |value| {
                base::text::one_line(&value.to_string(), 120)
            })
        };
        let changed = keys.filter(|key| before.get(*key) != after.get(*key));
        lines.extend(changed.map(|key| {
            format!(
                "`{key}` of {place}: {} became {}",
                shown(before.get(key)),
                shown(after.get(key))
            )
        }));
    }
    lines
}
