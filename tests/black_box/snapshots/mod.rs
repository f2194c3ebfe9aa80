//! What a user reads, held whole against the text files in this folder.
//!
//! `DRIVER_UPDATE_SNAPSHOTS=1 tests/run snapshots` rewrites the files.

use std::path::Path;
use std::{env, fs};

use regex::Regex;
use serde_json::json;

use crate::harness::{Repo, unit};
use crate::mcp::rig::{Client, DRIVER, Project};

const UPDATE: &str = "DRIVER_UPDATE_SNAPSHOTS";

/// What differs from one run to the next, and what stands in its place.
const MASKS: [(&str, &str); 8] = [
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", "[date]"),
    (r"\b(\d+m )?\d+(\.\d)?s\b", "[time]"),
    (r#"_ms": \d+"#, r#"_ms": [number]"#),
    (r#""session": "[^"]+""#, r#""session": "[id]""#),
    (r"\b[0-9a-f]{40}\b", "[commit]"),
    (r"\b[0-9a-f]{7}\b", "[short]"),
    // These two follow from the times: the slowest chain of units, and the width of a column.
    (r"(?m)^Critical path: .*", "Critical path: [units]"),
    (r"([^\s|]) {2,}", "$1  "),
];

/// Each command with what it printed, stderr first, and its exit code.
fn transcript(repo: &Repo, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let arguments: Vec<_> = command.split(' ').collect();
        let mut output = repo.driver(&arguments);
        if arguments.contains(&"--json") {
            output.stdout = format!("{:#}\n", output.json());
        }
        text += &format!(
            "$ driver {command}\n{}[exit {}]\n\n",
            output.all(),
            output.code
        );
    }
    text = text.replace(repo.root.to_str().unwrap(), "[root]");
    for (pattern, mask) in MASKS {
        text = Regex::new(pattern).unwrap().replace_all(&text, mask).into();
    }
    text
}

#[track_caller]
fn assert_snapshot(name: &str, actual: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/black_box/snapshots")
        .join(name);
    if env::var_os(UPDATE).is_some() {
        fs::write(&file, actual).unwrap();
    }
    let expected = fs::read_to_string(&file).unwrap();
    let same_lines = (expected.lines().zip(actual.lines()))
        .take_while(|(expected, actual)| expected == actual)
        .count();
    assert!(
        expected == actual,
        "{name} differs at line {}. If that is meant, run again with {UPDATE}=1. It is now:\n{actual}",
        same_lines + 1
    );
}

/// A job whose units end as done, weakly proven, asking and out of attempts.
fn night() -> Repo {
    let repo = Repo::new();
    repo.units(json!([
        unit("done", &[]),
        {"id": "weak", "brief": "Tidy up.", "verify": "true", "depends_on": ["done"]},
        unit("asks", &["weak"]),
        {"id": "fails", "brief": "Try.", "verify": "echo no; false", "depends_on": ["weak"]},
    ]));
    repo.settings(json!({"jobs": 1, "max_retries": 2})).agent(
        r#"if [ "$DRIVER_UNIT" = asks ] && [ ! -e "$OUT/asked" ]; then
            touch "$OUT/asked"
            say '{"status": "blocked", "question": "Which colour?"}'
        else
            echo "$DRIVER_ATTEMPT" > "$DRIVER_UNIT.txt"
            say '{"summary": "Wrote it.", "usage": {"tokens": 1000, "cost_usd": 0.5, "model": "small"}}'
        fi"#,
    );
    repo
}

#[test]
fn errors_in_a_job_and_its_settings() {
    let repo = night();
    let job = |units| {
        format!(
            "{:#}\n",
            json!({"job": {"id": "night", "goal": "Finish"}, "plan": {"units": units}})
        )
    };
    repo.write("syntax.json", "{\n  \"job\": {\"id\": \"night\"\n")
        .write(
            "cycle.json",
            &job(json!([unit("a", &["b"]), unit("b", &["a"])])),
        )
        .write(
            "unknown.json",
            &job(json!([unit("parse", &[]), unit("print", &["prase"])])),
        )
        .write("twice.json", &job(json!([unit("a", &[]), unit("a", &[])])))
        .write(
            "type.json",
            &job(json!([{"id": "a", "brief": "Try.", "verify": 1}])),
        )
        .write("settings.json", "{\"max_retires\": 2}\n");
    let commands = [
        "check missing.json",
        "check syntax.json",
        "check cycle.json",
        "check unknown.json",
        "check twice.json",
        "check type.json",
        "check job.json --config settings.json",
        "retry job.json nobody",
        "answer job.json Blue",
    ];
    assert_snapshot("errors.txt", &transcript(&repo, &commands));
}

#[test]
fn before_a_run() {
    let commands = [
        "check",
        "plan",
        "plan --json",
        "plan --format mermaid",
        "run --dry-run",
        "status",
    ];
    assert_snapshot("before.txt", &transcript(&night(), &commands));
}

#[test]
fn a_night_and_the_morning_after() {
    let commands = [
        "run",
        "status",
        "status --json",
        "report --format md",
        "logs job.json fails",
        "answer job.json Blue",
        "retry job.json fails --hint Again",
        "drop job.json fails",
        "run",
        "audit",
    ];
    assert_snapshot("night.txt", &transcript(&night(), &commands));
}

#[test]
fn the_mcp_tools() {
    let project = Project::new();
    let mut command = project.command(DRIVER);
    let toolsets = "shiftwork,executors,state,skills,memory,documents";
    command.args(["mcp", "--tools", toolsets]);
    let mut server = Client::start(&mut command).initialized();
    let listing = server.request("tools/list", json!({}));
    assert_snapshot("mcp-tools.json", &format!("{:#}\n", listing["result"]));
}
