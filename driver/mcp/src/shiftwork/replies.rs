//! What a clock-in answers, with or without a lease.

use checkpoints::Snapshot;
use checkpoints::job::Unit;
use serde_json::{Value, json};

pub(super) fn success() -> Value {
    json!({"result": "success", "reason": "every unit is done or dropped"})
}

pub fn brief(snapshot: &Snapshot, unit: &Unit) -> Value {
    let job = snapshot.job();
    let document = snapshot.document();
    let place = job.units.iter().position(|known| known.id == unit.id);
    let stored_unit = &document["plan"]["units"][place.unwrap_or(usize::MAX)];
    let stored_handoff = &document["handoff"];
    let unit_defaults = json!({"id": unit.id, "title": unit.title, "status": unit.status, "role": unit.role, "depends_on": []});
    let mut reply = json!({
        "result": "brief",
        "unit": with_defaults(stored_unit, unit_defaults),
        "role": unit.role,
        "invariants": job.constraints,
        "handoff": with_defaults(stored_handoff, json!({"open_questions": [], "do_not": []})),
        "do_not": job.handoff.do_not,
        "files": job.state.artifacts,
    });
    if let Some(unit) = reply["unit"].as_object_mut() {
        unit.shift_remove("hidden_tests");
    }
    if !job.agreements.is_empty() {
        reply["agreements"] = json!(job.agreements);
    }
    reply
}

/// The object as it is stored, with the keys that the short form may leave out.
fn with_defaults(stored: &Value, defaults: Value) -> Value {
    let mut object = stored.as_object().cloned().unwrap_or_default();
    for (key, value) in defaults.as_object().into_iter().flatten() {
        object.entry(key).or_insert_with(|| value.clone());
    }
    object.into()
}

/// `reply` with the keys of `more` that are not null.
pub fn with(mut reply: Value, more: Value) -> Value {
    let entries = more.as_object().into_iter().flatten();
    entries
        .filter(|(_, value)| !value.is_null())
        .for_each(|(key, value)| reply[key] = value.clone());
    reply
}
