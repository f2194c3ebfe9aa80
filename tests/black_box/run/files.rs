//! Job files in their several shapes, through the binary.

use std::fs;

use serde_json::{Value, json};
use test_support::{bantamkit, installed, shared};

use crate::harness::{HONEST, Repo, unit};

/// Fails unless the real bantamkit takes the file as a valid checkpoint.
const BANTAMKIT_READS: &str = "import sys; from bantamkit import shiftwork; reply = shiftwork.status(sys.argv[1]); assert reply['result'] == 'status', reply";

#[test]
fn all_faults_are_told_at_once_and_nothing_is_changed() {
    let repo = Repo::new();
    let text = r#"{"job": {"id": "j", "goal": "g", "roles": {"implementer": ["small"]}},
 "plan": {"units": [
  {"id": "a", "brief": "x", "verfiy": "true", "depends_on": ["b"]},
  {"id": "b", "brief_path": "missing.md", "verify": "true", "depends_on": ["a", "ghost"]},
  {"id": "c", "brief": "x"}]}}"#;
    repo.write("job.json", text)
        .settings(json!({"roles": {"implementer": {"model": "large"}}}));
    let expected = [
        "job.json:3:",
        "\"verify\"",
        "missing.md",
        "ghost",
        "a -> b -> a",
        "large",
        "job.json:5:",
    ];
    expected
        .iter()
        .fold(repo.run(&[]).exits(2), |output, text| output.says(text));
    assert_eq!(repo.read("job.json"), text);
    assert!(
        !repo.has(".git/driver")
            && !repo.has("job.json.log.jsonl")
            && !repo.beside("state").exists()
    );
}

#[test]
fn a_yaml_job_is_never_rewritten_and_its_edits_are_taken_up() {
    let mut repo = Repo::new();
    repo.job = "job.yaml".into();
    let text = "# Tonight\njob: {id: night, goal: g}\nplan:\n  units:\n    - {id: a, brief: x, verify: test -f a.txt}\n";
    repo.write("job.yaml", text).agent(HONEST).run(&[]).exits(0);
    assert_eq!(repo.read("job.yaml"), text);
    assert!(repo.has("job.checkpoint.json"));
    let under_its_other_name = repo.driver(&["status", "job.checkpoint.json", "--json"]);
    assert_eq!(under_its_other_name.json()["total"], repo.status()["total"]);
    repo.write(
        "job.yaml",
        &format!("{text}    - {{id: b, brief: x, verify: test -f b.txt}}\n"),
    )
    .run(&[])
    .exits(0);
    assert_eq!(repo.sessions(), ["a", "b"]);
}

#[test]
fn the_schemas_are_printed_and_may_be_named_in_the_files() {
    let repo = Repo::new();
    assert!(repo.driver(&["schema"]).exits(0).json()["properties"]["plan"].is_object());
    assert!(repo.driver(&["schema", "settings"]).exits(0).json()["properties"]["gate"].is_object());
    repo.units(json!([unit("a", &[])]))
        .edit_job(|job| job["$schema"] = json!("job.schema.json"));
    repo.agent(HONEST)
        .settings(json!({"$schema": "settings.schema.json"}));
    repo.driver(&["run", "--checkpoint", "job.json"]).exits(0);
    assert_eq!(repo.checkpoint()["$schema"], "job.schema.json");
}

#[test]
fn the_samples_plan_without_their_briefs() {
    let Some(folder) = shared("formats/checkpoints") else {
        return;
    };
    let repo = Repo::new();
    for name in [
        "example-checkpoint",
        "example-codefix-checkpoint",
        "example-experimentation-checkpoint",
        "example-investigation-checkpoint",
        "generated/codefix-after-clock-outs",
    ] {
        repo.write(
            "job.json",
            &fs::read_to_string(folder.join(format!("{name}.json"))).unwrap(),
        );
        assert_eq!(
            repo.driver(&["plan", "job.json", "--json"]).exits(0).json()["result"],
            "plan",
            "{name}"
        );
        assert_eq!(repo.status()["result"], "status", "{name}");
    }
}

fn codefix_unit(id: &str, role: &str, after: &[&str], verify: &str) -> Value {
    json!({"id": id, "title": id, "brief_path": format!(".shiftwork/briefs/{id}.md"), "status": "todo", "role": role, "depends_on": after, "verify": verify})
}

fn keys(value: &Value) -> Vec<&str> {
    value
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_bug_is_reproduced_located_fixed_and_reviewed() {
    let (Some(pytest), Some((python, bantamkit_reads))) =
        (installed("python/bin/pytest"), bantamkit(BANTAMKIT_READS))
    else {
        return;
    };
    let mut repo = Repo::new();
    repo.job = ".shiftwork/checkpoint.json".into();
    repo.program(
        "pytest",
        &format!("#!/bin/sh\nexec '{}' \"$@\"\n", pytest.display()),
    );
    repo.write(".gitignore", ".shiftwork/\n")
        .write("conftest.py", "")
        .write("leap.py", "def is_leap(year):\n    return year % 4 == 0\n");
    repo.write(
        "tests/test_leap.py",
        "from leap import is_leap\n\n\ndef test_usual():\n    assert is_leap(2024)\n",
    )
    .commit("A calendar");
    let units = [
        codefix_unit(
            "CF1",
            "implementer",
            &[],
            "pytest tests/test_regression.py -q; test $? -ne 0",
        ),
        codefix_unit(
            "CF2",
            "implementer",
            &["CF1"],
            "test -f .shiftwork/notes/CF2-root-cause.md",
        ),
        codefix_unit(
            "CF3",
            "implementer",
            &["CF2"],
            "pytest tests/test_regression.py -q",
        ),
        codefix_unit("CF4", "reviewer", &["CF3"], "pytest -q"),
    ];
    for n in 1..=4 {
        repo.write(
            &format!(".shiftwork/briefs/CF{n}.md"),
            "1900 is no leap year.\n",
        );
    }
    let before = json!({
        "version": 1,
        "job": {"id": "leap", "goal": "Fix leap years", "done_definition": "Green", "constraints": []},
        "plan": {"cursor": "CF1", "units": units},
        "state": {"repo": {"branch": "main", "head_sha": repo.head(), "dirty": false}, "artifacts": [], "external": []},
        "history": [], "retro": [],
        "handoff": {"next_action": "Reproduce it first", "open_questions": [], "do_not": []},
    });
    repo.write_job(&before)
        .settings(json!({"gate": "pytest -q", "max_retries": 1}));
    repo.agent(
        r#"case $DRIVER_UNIT in
        CF1) printf 'from leap import is_leap\n\n\ndef test_century():\n    assert not is_leap(1900)\n' > tests/test_regression.py;;
        CF2) mkdir -p .shiftwork/notes; echo 'leap.py:2' > .shiftwork/notes/CF2-root-cause.md;;
        CF3) grep leap.py .shiftwork/notes/* && sed -i 's/== 0/== 0 and (year % 100 != 0 or year % 400 == 0)/' leap.py;;
        esac"#,
    );
    repo.run(&[]).exits(0);

    assert_eq!(repo.landed("main"), ["CF1", "CF3"]);
    assert_eq!(
        repo.sh("python3 -c 'from leap import *; print(is_leap(1900), is_leap(2000))'"),
        "False True"
    );
    assert!(repo.prompt("CF1", 1).contains("Reproduce it first"));
    let after = repo.checkpoint();
    for part in ["", "/job", "/plan", "/state", "/handoff"] {
        assert_eq!(
            keys(after.pointer(part).unwrap()),
            keys(before.pointer(part).unwrap())
        );
    }
    assert_eq!(
        keys(&repo.unit("CF3")),
        [keys(&before["plan"]["units"][0]), vec!["commits"]].concat()
    );
    repo.start(repo.command(python).args(bantamkit_reads).arg(&repo.job))
        .wait()
        .exits(0);
}
