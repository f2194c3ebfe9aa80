//! The schemas and the types must name the same keys and the same defaults.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use shiftwork_checkpoints::schema;
use shiftwork_checkpoints::settings::{Settings, SettingsFile};

use crate::Scratch;

/// A value with every key that `rule` allows, each in its richest form.
fn fullest(rule: &Value, root: &Value) -> Value {
    let allows = |name: &str| {
        rule["type"] == name
            || rule["type"]
                .as_array()
                .is_some_and(|all| all.contains(&name.into()))
    };
    if let Some(target) = rule["$ref"].as_str() {
        fullest(root.pointer(&target[1..]).unwrap(), root)
    } else if let Some(properties) = rule["properties"].as_object() {
        // Such a key rules the others out.
        let stands_alone = |key: &String| rule["dependentSchemas"].get(key).is_some();
        properties
            .iter()
            .filter(|(key, _)| !stands_alone(key))
            .map(|(key, rule)| (key.clone(), fullest(rule, root)))
            .collect()
    } else if rule["type"].is_null() && rule["else"].is_object() {
        fullest(&rule["else"], root)
    } else if allows("array") {
        json!([fullest(&rule["items"], root)])
    } else if rule["additionalProperties"].is_object() {
        json!({"name": fullest(&rule["additionalProperties"], root)})
    } else if allows("integer") || allows("number") {
        json!(2000)
    } else {
        let fixed = rule["enum"].get(0).or(rule.get("const")).cloned();
        fixed.unwrap_or(match rule["type"].as_str() {
            Some("boolean") => json!(true),
            Some("object") => json!({}),
            _ => json!("text"),
        })
    }
}

fn keys(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        keys(item, &format!("{path}[]"), found);
    }
    for (key, value) in value
        .as_object()
        .into_iter()
        .flat_map(Map::iter)
        .filter(|(key, _)| *key != "$schema")
    {
        let path = format!("{path}.{key}");
        keys(value, &path, found);
        found.insert(path[1..].to_owned());
    }
}

fn keys_of(value: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    keys(value, "", &mut found);
    found
}

#[test]
fn every_key_of_the_job_is_typed_or_listed_as_not_enforced() {
    let schema: Value = serde_json::from_str(schema::JOB.text()).unwrap();
    let mut document = fullest(&schema, &schema);
    let template = document["plan"]["units"][0].take();
    let ways = ["run", "code", "browser", "skill"];
    let units = ways.map(|way| {
        let mut unit = template.clone();
        unit.as_object_mut()
            .unwrap()
            .retain(|key, _| key == way || !ways.contains(&&**key));
        unit["id"] = way.into();
        unit
    });
    document["plan"]["units"] = json!(units);
    let snapshot = Scratch::json(&document).file.read().unwrap();

    let mut job = json!(snapshot.job());
    let mut take = |key| job.as_object_mut().unwrap().remove(key).unwrap();
    let mut typed =
        json!({"version": 1, "plan": {"cursor": take("cursor"), "units": take("units")}});
    for key in ["state", "history", "retro", "handoff"] {
        typed[key] = take(key);
    }
    typed["job"] = job;
    let unenforced = snapshot.unenforced_fields();
    let enforced = |value| {
        let mut keys = keys_of(value);
        keys.retain(|key| {
            !unenforced.iter().any(|kept| {
                key == kept
                    || key.starts_with(&format!("{kept}."))
                    || key.starts_with(&format!("{kept}["))
            })
        });
        keys
    };
    assert_eq!(enforced(&typed), enforced(&document));
    assert_eq!(
        unenforced.len(),
        schema::JOB.text().matches("not enforced").count()
    );
}

#[test]
fn the_settings_have_the_keys_and_defaults_of_their_schema() {
    let schema: Value = serde_json::from_str(crate::settings_schema().text()).unwrap();
    let document = fullest(&schema, &schema);
    let loaded = SettingsFile::load(
        Scratch::json(&document).file.source_path(),
        &crate::settings_schema(),
    )
    .unwrap();
    let mut typed = keys_of(&json!(loaded.settings));
    // An ACP agent shares the CLIs' type, and is started by its own command.
    typed.retain(|key| !["agents.acp.program", "agents.acp.args"].contains(&key.as_str()));
    assert_eq!(typed, keys_of(&document));
    for (key, default) in json!(Settings::default()).as_object().unwrap() {
        let stated = &schema["properties"][key]["default"];
        assert_eq!(
            (stated.as_f64(), stated.as_bool()),
            (default.as_f64(), default.as_bool()),
            "{key}"
        );
    }
}
