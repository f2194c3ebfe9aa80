//! How an agent is asked for its claim, and how a claim is found in what it said.

use checkpoints::job::Role;
use serde_json::{Value, json};

use super::report::Claim;
use super::result_file::{ResultFile, StatedStatus};

/// `how` starts the sentence, and the role's keys follow.
pub(super) fn instructions(how: &str, role: Role) -> String {
    let mut text = format!("{how} these keys:\n");
    for (key, _, meaning) in fields(role, false) {
        text += &format!("- {key}: {meaning}\n");
    }
    text
}

/// A `strict` schema, which OpenAI demands, lists every key as required and allows null instead.
pub(super) fn schema(role: Role, strict: bool) -> Value {
    let properties = fields(role, strict).into_iter();
    let properties = properties.map(|(key, schema, _)| (key, schema));
    object(properties, &["status", "summary"], strict)
}

fn fields(role: Role, strict: bool) -> Vec<(&'static str, Value, &'static str)> {
    let text = || json!({"type": "string"});
    let list = |items: Value| json!({"type": "array", "items": items});
    let (statuses, meaning): (&[&str], _) = match role {
        Role::Implementer => (
            &["done", "blocked", "unneeded", "disputed"],
            r#""done"; "blocked" if you cannot go on without a person; "unneeded" if the work was all there already, with the evidence in the summary; or "disputed" if a test is wrong, with its name and the reason in the question"#,
        ),
        Role::Examiner => (
            &["done", "blocked"],
            r#""done", also if there is nothing to test; or "blocked" if you cannot go on without a person"#,
        ),
        Role::Planner | Role::Reviewer => (
            &["done", "blocked", "unneeded"],
            r#""done"; "blocked" if you cannot go on without a person; or "unneeded" if the work was all there already, with the evidence in the summary"#,
        ),
    };
    let mut fields = vec![
        (
            "status",
            json!({"type": "string", "enum": statuses}),
            meaning,
        ),
        ("summary", text(), "what you did, in one line"),
        (
            "notes",
            text(),
            "what the units that follow need to know, if anything",
        ),
        (
            "do_not",
            list(text()),
            "a list of traps that later sessions should avoid, if any",
        ),
        (
            "question",
            text(),
            "only when blocked, what a person must answer or do",
        ),
    ];
    let unit = [
        ("id", text()),
        ("title", text()),
        ("brief", text()),
        ("verify", text()),
        ("depends_on", list(text())),
        ("touches", list(text())),
        ("may_change_tests", json!({"type": "boolean"})),
    ];
    let verdict = (
        "verdict",
        text(),
        r#"only if you are asked for one, "approve" or "object""#,
    );
    match role {
        Role::Implementer => {}
        Role::Examiner => {
            // No other session is told what an examiner says.
            fields.retain(|(key, ..)| !["notes", "do_not"].contains(key));
            fields.extend([
                (
                    "verify",
                    text(),
                    "the shell command that runs the visible tests",
                ),
                (
                    "hidden",
                    list(text()),
                    "a list of the files of hidden tests",
                ),
                (
                    "hidden_verify",
                    text(),
                    "the shell command that runs the hidden tests",
                ),
                verdict,
            ]);
        }
        Role::Planner => fields.push((
            "units",
            list(object(unit, &["id", "brief", "verify"], strict)),
            "a list of new units, each with an \"id\", a \"brief\" that stands alone, a \"verify\" \
             shell command that fails until the unit is done and, where they apply, the lists \
             \"depends_on\" (ids) and \"touches\" (paths), a short \"title\", and \
             \"may_change_tests\": true",
        )),
        Role::Reviewer => fields.extend([
            (
                "findings",
                list(text()),
                "a list with one sentence or two for each change that you demand; empty to approve",
            ),
            verdict,
        ]),
    }
    fields
}

fn object<'a>(
    properties: impl IntoIterator<Item = (&'a str, Value)>,
    required: &[&str],
    strict: bool,
) -> Value {
    let mut object = json!({"type": "object", "properties": {}, "required": required});
    let mut keys = Vec::new();
    for (key, mut schema) in properties {
        if !required.contains(&key) {
            schema["type"] = json!([schema["type"], "null"]);
        }
        object["properties"][key] = schema;
        keys.push(key);
    }
    if strict {
        object["required"] = keys.into();
        object["additionalProperties"] = false.into();
    }
    object
}

/// A model's JSON as a claim. Models get the benefit of the doubt on single fields, but an object
/// that has nothing of a claim is just something they said.
pub(super) fn in_value(value: &Value) -> Option<Claim> {
    let stated = ResultFile::read(value.as_object()?);
    let is_claim = match value.get("status").filter(|status| !status.is_null()) {
        Some(_) => matches!(stated.status, Some(StatedStatus::Claim(_))),
        None => stated.claim != Claim::default(),
    };
    is_claim.then_some(stated.claim)
}

/// The claim that ends a message, bare or in a code fence, and the text before it.
pub(super) fn ending_message(message: &str) -> Option<(Claim, &str)> {
    const MAX_TRIES: usize = 2000;
    let message = message.trim_end_matches(|c: char| c.is_whitespace() || c == '`');
    if !message.ends_with('}') {
        return None;
    }
    let mut starts = message.rmatch_indices('{').take(MAX_TRIES);
    let (value, start) = starts
        .find_map(|(start, _)| Some((serde_json::from_str(&message[start..]).ok()?, start)))?;
    let before = message[..start].trim_end();
    let before = before.strip_suffix("```json").unwrap_or(before);
    Some((in_value(&value)?, before.trim_end_matches('`')))
}
