use serde_json::{Value, json};

use super::rig::{Project, gist};

/// Text, schema, and whether it is valid; null where the schema is malformed.
fn cases() -> Value {
    let object = json!({"type": "object", "required": ["a"]});
    let draft = |name: &str| format!("http://json-schema.org/{name}/schema#");
    json!([
        ["{\"a\": 1}", object, true],
        ["{}", object, false],
        ["Here:\n```json\n{\"a\": 1}\n```\n```{}```", object, true],
        ["Sure! {\"a\": 1} and more", object, true],
        ["[broken {\"a\": 1}", object, false],
        ["no JSON", {}, false],
        [" 5.0 ", {"type": "integer"}, true],
        ["{\"a\": 1}", object.to_string(), true],
        ["\"x\"", {"format": "email"}, true],
        ["\"x\"", {"$schema": draft("draft-07"), "format": "date", "contentMediaType": "application/json"}, true],
        ["3", {"$schema": draft("draft-04"), "maximum": 3, "exclusiveMaximum": true}, false],
        ["[1]", {"$schema": draft("draft-07"), "items": [{"type": "string"}]}, false],
        ["[1]", {"$schema": "urn:unknown", "prefixItems": [{"type": "string"}]}, false],
        ["1", {"$schema": draft("draft-03")}, false],
        ["1", {"$ref": "other.json"}, false],
        ["1", {"$ref": "#/$defs/none"}, false],
        ["[[]]", {"type": "array", "items": {"$ref": "#"}}, true],
        ["{}", {"const": {}, "examples": [{"$ref": "not-a-schema"}]}, true],
        ["\"ab\"", {"pattern": "^(?=a)(?:[*+a]|\\++)b+?$"}, true],
        [format!("\"{}!\"", "a".repeat(40)), {"pattern": "^(a+)+$"}, false],
        ["1", {"type": "whole"}, null],
        ["\"a\"", {"pattern": "("}, null],
    ])
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn verdicts_are_those_of_bantamkit() {
    let project = Project::new();
    let (mut ours, mut theirs) = (project.driver(), project.bantamkit());
    for case in cases().as_array().unwrap() {
        let arguments = json!({"output": case[0], "schema": case[1]});
        let reply = ours.call("validate_json", &arguments);
        assert_eq!(reply["valid"], case[2], "{case}: {reply}");
        if let Some(theirs) = &mut theirs {
            assert_eq!(
                gist(reply),
                gist(theirs.call("validate_json", &arguments)),
                "{case}"
            );
        }
    }
}

#[test]
fn schemas_that_bantamkit_refuses_are_applied() {
    let project = Project::new();
    let mut server = project.driver();
    let nested_id = json!({"$ref": "#/$defs/a", "$defs": {"a": {"$id": "urn:a", "const": "ab"}}});
    for (schema, good, bad) in [
        (json!({"pattern": "(?<=a)b"}), "ab", "cb"),
        (json!({"pattern": "(a)\\1"}), "aa", "ab"),
        (nested_id, "ab", "cb"),
    ] {
        for text in [good, bad] {
            let arguments = json!({"output": json!(text).to_string(), "schema": schema});
            let reply = server.call("validate_json", &arguments);
            assert_eq!(reply["valid"], text == good, "{arguments}: {reply}");
        }
    }
}

#[test]
fn feedback_names_the_place_and_cuts_a_long_value() {
    let arguments = json!({"output": json!({"a": ["x".repeat(5000)]}).to_string(), "schema": {"properties": {"a": {"items": {"type": "integer"}}}}});
    let reply = Project::new().driver().call("validate_json", &arguments);
    let feedback = reply["feedback"].as_str().unwrap();
    assert!(
        feedback.contains("'a/0'") && feedback.contains("integer") && feedback.len() < 400,
        "{feedback}"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_schema_that_never_ends_leaves_the_server_running() {
    let step = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/d{}", n + 1)});
        (format!("d{n}"), json!({"anyOf": [next, next]}))
    };
    let mut definitions: Value = (0..20_000).map(step).collect();
    definitions["d20000"] = false.into();
    let project = Project::new();
    let mut server = project.driver();
    let reply = server.call(
        "validate_json",
        &json!({"output": "1", "schema": {"$ref": "#/$defs/d0", "$defs": definitions}}),
    );
    assert_eq!(reply["valid"], false);
    assert_eq!(
        server.call("validate_json", &json!({"output": "1", "schema": {}}))["valid"],
        true
    );
}
