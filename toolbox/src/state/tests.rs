use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::ErrorKind;

fn call<T: DeserializeOwned>(arguments: Value) -> T {
    serde_json::from_value(arguments).unwrap()
}

fn unit() -> (tempfile::TempDir, RunStates) {
    let folder = tempfile::tempdir().unwrap();
    let mut places = Places::for_test(folder.path());
    places.unit_state = Some(folder.path().join("unit-state"));
    (folder, RunStates::new(&places))
}

fn reserve(state: &RunStates, owner: &str, name: &str) -> Result<Value> {
    let revision = &state.context(call(json!({"run_id": "unit"})))?["revision"];
    let reserved = state.reserve(call(json!({
        "run_id": "unit", "owner": owner, "revision": revision,
        "action": {"name": name, "arguments": {}},
        "patch": [{"op": "set", "path": format!("/{name}"), "value": true}],
    })))?;
    Ok(reserved["operation_id"].clone())
}

fn record(state: &RunStates, owner: &str, id: &Value, reconcile: bool) -> Result<Value> {
    state.record_result(call(json!({
        "operation_id": id, "owner": owner, "success": true, "observation": {}, "reconcile": reconcile,
    })))
}

#[test]
fn the_next_attempt_learns_what_was_done_and_what_is_in_doubt() {
    let (_folder, state) = unit();
    state.take_over("first", 4000).unwrap();
    record(
        &state,
        "first",
        &reserve(&state, "first", "mail").unwrap(),
        false,
    )
    .unwrap();
    let migration = reserve(&state, "first", "migrate").unwrap();

    let briefing = state.take_over("second", 4000).unwrap();
    let lines: Vec<&str> = briefing.lines().collect();
    assert!(
        lines[0].starts_with("- UNKNOWN") && lines[0].contains("migrate"),
        "{briefing}"
    );
    assert!(lines[1].ends_with(r#"state {"mail":true}"#), "{briefing}");
    assert!(
        lines[2].starts_with("- Already done") && lines[2].contains("mail"),
        "{briefing}"
    );
    for refused in [
        record(&state, "first", &migration, true),
        record(&state, "second", &migration, false),
        reserve(&state, "second", "migrate"),
    ] {
        assert_eq!(refused.unwrap_err().kind, ErrorKind::Conflict);
    }
    let run = record(&state, "second", &migration, true).unwrap();
    assert_eq!(run["state"], json!({"mail": true, "migrate": true}));
    assert!(state.take_over("third", 200).unwrap().len() <= 200);
}

#[test]
fn of_many_writers_at_one_revision_one_wins() {
    let (_folder, state) = unit();
    state.take_over("me", 0).unwrap();
    let write = || {
        state.update(call(
            json!({"run_id": "unit", "owner": "me", "revision": 0, "patch": []}),
        ))
    };
    let results = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(write))
            .map(|it| it.join().unwrap())
    });
    let refusals: Vec<_> = results
        .iter()
        .filter_map(|it| Some(it.as_ref().err()?.kind))
        .collect();
    assert_eq!(refusals, [ErrorKind::Conflict; 7]);
}

#[test]
fn a_skill_is_tracked_with_no_proposal_and_a_unit_leaves_its_workspace_alone() {
    let (folder, state) = unit();
    let skill = "---\r\nname: Ship It!\r\n---\r\n1. Build\r\n2) Tag\r\n3.5 is no step\r\n";
    std::fs::write(folder.path().join("SKILL.md"), skill).unwrap();
    assert_eq!(
        state.apply(call(json!({"source": "SKILL.md"}))).unwrap()["name"],
        "ship-it-state"
    );
    let run = state
        .open(call(
            json!({"name": "ship-it-state", "owner": "me", "observation": {}}),
        ))
        .unwrap();
    let steps = &run["skill"]["state_schema"]["properties"]["active_step"]["enum"];
    assert_eq!(steps, &json!(["step-1", "step-2", "done"]));
    let entries = files::sorted_entries(folder.path()).unwrap();
    assert_eq!(
        entries
            .iter()
            .map(|it| files::name_of(it))
            .collect::<Vec<_>>(),
        ["SKILL.md", "unit-state"]
    );
}

#[test]
fn the_hashed_form_is_that_of_skillstate_kit() {
    let value = json!({"é": [1e16, 1e15, 1.5e-7, 0.0001, -0.0, 3], "a": "\u{7f}\n"});
    assert_eq!(
        json::canonical("value", &value, 100).unwrap(),
        "{\"a\":\"\u{7f}\\n\",\"é\":[1e+16,1000000000000000.0,1.5e-07,0.0001,-0.0,3]}"
    );
}
