use std::fs;

use serde_json::{Value, json};
use shiftwork_checkpoints::job::Role;
use shiftwork_checkpoints::settings::{RoleSettings, Settings};
use shiftwork_checkpoints::{JobFile, Problems};

use crate::{Scratch, complete, short};

/// One `LINE:COLUMN message | fix` for each problem.
pub fn lines(problems: Problems) -> Vec<String> {
    let line = |problem: shiftwork_checkpoints::Problem| {
        let place = problem
            .position
            .map(|at| format!("{}:{} ", at.line, at.column));
        format!(
            "{}{} | {}",
            place.unwrap_or_default(),
            problem.message,
            problem.fix
        )
    };
    problems.list.into_iter().map(line).collect()
}

fn problems(name: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    lines(Scratch::new(name, content).file.load().unwrap_err())
}

#[track_caller]
fn assert_one(name: &str, content: impl AsRef<[u8]>, expected: &str) {
    let found = problems(name, content);
    assert!(
        found.len() == 1 && found[0].contains(expected),
        "{found:#?}"
    );
}

#[test]
fn all_problems_come_at_once_with_their_lines() {
    let scratch = Scratch::new(
        "job.json",
        r#"{"job": {"id": "j", "goal": "é", "goal": "h",
 "roles": {"implementer": ["small"]}},
"plan": {"units": [
{"id": "build", "breif": "x", "verfy": "true"},
{"id": "build", "run": "x", "verify": " ", "status": "finished"},
{"id": "c", "brief_path": "c.md", "verify": "true", "depends_on": ["d", "biuld"]},
{"id": "d", "run": "x", "skill": {"name": "s"}, "verify": "true", "dependsOn": ["c"]},
{"id": "e", "verify": 1, "protect": ["a["], "reviews": ["c"]}
]}}"#,
    );
    let large = RoleSettings {
        model: vec!["large".into()],
        ..RoleSettings::default()
    };
    let settings = Settings {
        roles: [(Role::Implementer, large)].into(),
        ..Settings::default()
    };
    let found = lines(
        scratch
            .file
            .load_for_run(&settings, scratch.folder.path())
            .unwrap_err(),
    );
    let expected = [
        r#"1:34 duplicate key "goal""#,
        r#"2:12 job.roles does not allow the model "large""#,
        r#"4:17 unknown key "breif" in unit "build" | did you mean "brief"?"#,
        r#"4:31 unknown key "verfy" in unit "build" | did you mean "verify"?"#,
        r#"5:2 duplicate unit id "build""#,
        r#"5:29 unit "build" has no check"#,
        r#"5:44 "status" of unit "build" cannot be "finished" | use one of todo, in_progress, done"#,
        r#"6:13 unit "c" has a missing brief: "c.md""#,
        r#"6:53 the plan has a cycle: c -> d -> c"#,
        r#"6:73 unit "c" depends on unknown unit "biuld" | did you mean "build"?"#,
        r#"7:1 unit "d" has more than one of"#,
        r#"7:67 unknown key "dependsOn" in unit "d" | did you mean "depends_on"?"#,
        r#"8:1 unit "e" does not say what to do"#,
        r#"8:13 "verify" of unit "e" cannot be 1 | write text in quotes"#,
        r#"8:38 unit "e" has a bad glob "a[""#,
        r#"8:57 unit "e" reviews "c", which it does not depend on"#,
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}\n{expected}");
    }
}

#[test]
fn yaml_problems_have_lines_too() {
    let job = "job: {id: é, goal: g}\nplan:\n  units:\n    - id: a\n      run: x\n";
    assert_one(
        "j.yaml",
        format!("{job}      rol: planner\n"),
        r#"6:7 unknown key "rol""#,
    );
    assert_one(
        "j.yaml",
        format!("{job}      run: y\n"),
        r#"6:7 duplicate key "run""#,
    );
    assert_one(
        "j.yaml",
        format!("{job}      verify: ! make test\n"),
        "6:15 YAML reads a leading \"!\"",
    );
    assert_one(
        "j.yaml",
        format!("{job}      verify: a: b\n"),
        "not valid YAML",
    );
    assert_one("j.yaml", format!("{job}---\n{job}"), "second YAML document");
}

#[test]
fn a_file_cut_off_anywhere_is_called_so() {
    let text = format!("{:#}", complete());
    for end in (1..text.len()).step_by(3) {
        assert_one("job.json", &text[..end], "cut off");
    }
    for empty in ["", " \n", "\u{feff}", "// nothing\n"] {
        assert_one("job.json", empty, "1:1 the file is empty");
    }
    assert_one("job.yaml", "# nothing\n", "1:1 the file is empty");
}

#[test]
fn other_mistakes_are_named() {
    assert_one(
        "j.json",
        r#"{"version": 2, "tasks": 1}"#,
        r#"1:2 "version" (2) is not a version"#,
    );
    assert_one("j.json", "{\"a\": 1\n\"b\": 2}", "add a comma");
    assert_one(
        "j.json",
        "{\n<<<<<<< HEAD\n}",
        "2:1 this is a merge conflict",
    );
    assert_one("j.json", b"{\n\"a\": \"\xe9\"}", "2:7 this is not UTF-8");
    assert_one("j.json", "```json\n{}\n```", "Markdown fence");
    assert_one("j.json", "[]", "the top level cannot be a list");
    let with =
        |key: &str, value: Value| short(json!([{"id": "a", "run": "x", key: value}])).to_string();
    assert_one("j.json", with("sandbox", json!(true)), "names no image");
    assert_one(
        "j.json",
        with("sandbox", json!({"image": "i", "memory": "lots"})),
        "is not a size",
    );
    assert_one(
        "j.json",
        with("sandbox", json!({"imgae": "i"})),
        "did you mean \"image\"?",
    );
    assert_one(
        "j.json",
        with("needs", json!([])),
        "did you mean \"depends_on\"?",
    );
    assert_one("j.json", with("title", Value::Null), "or remove it");
    assert_one("j.json", with("depends_on", json!(["a"])), "cycle: a -> a");
}

#[test]
fn what_is_not_a_file_is_refused() {
    let scratch = Scratch::new("job.json", "");
    let problem = |name: &str| {
        lines(
            JobFile::new(scratch.folder.path().join(name))
                .load()
                .unwrap_err(),
        )
    };
    assert_eq!(problem("none.json"), ["no such file | check the path"]);
    assert!(problem(".")[0].starts_with("is a folder"));
    std::process::Command::new("mkfifo")
        .arg(scratch.folder.path().join("pipe"))
        .status()
        .unwrap();
    assert!(problem("pipe")[0].starts_with("is not a regular file"));
    fs::File::create(scratch.file.source_path())
        .unwrap()
        .set_len((64 << 20) + 1)
        .unwrap();
    assert!(problem("job.json")[0].contains("64 MiB"));
}

#[test]
fn nesting_stops_at_64() {
    let nested = |depth: usize| {
        let entry = format!(
            r#"{{"unit": "a", "outcome": "o", "x": {}{}}}"#,
            "[".repeat(depth - 3),
            "]".repeat(depth - 3)
        );
        format!(
            r#"{{"job": {{"id": "j", "goal": "g"}}, "plan": {{"units": []}}, "history": [{entry}]}}"#
        )
    };
    for name in ["j.json", "j.yaml"] {
        Scratch::new(name, nested(64)).file.load().unwrap();
        assert_one(name, nested(65), "nested more than 64 deep");
    }
    assert_one("j.json", "[".repeat(100_000), "nested more than 64 deep");
}

#[test]
fn aliases_cannot_expand_without_limit() {
    let mut text = format!("a0: &a0 {}\n", "x".repeat(100_000));
    for level in 1..10 {
        text += &format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(9)
        );
    }
    assert_one("j.yaml", text, "holds more than");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_chain_of_100_000_units_loads_and_one_more_does_not() {
    let link = |n: usize| json!({"id": format!("u{n}"), "run": "x", "touches": ["f"], "depends_on": [format!("u{}", n + 1)]});
    let mut units: Vec<_> = (1..100_000)
        .map(link)
        .chain([json!({"id": "u100000", "run": "x"})])
        .collect();
    let snapshot = Scratch::json(&short(json!(units))).reload();
    let graph = shiftwork_checkpoints::graph::Graph::of_job(snapshot.job()).unwrap();
    assert_eq!(
        (graph.plan().batches.len(), graph.critical_path().len()),
        (100_000, 100_000)
    );
    units[99_999]["depends_on"] = json!(["u1"]);
    assert_one(
        "j.json",
        short(json!(units)).to_string(),
        "u40 -> (99951 more) -> u99992",
    );
    units.push(link(0));
    assert_one(
        "j.json",
        short(json!(units)).to_string(),
        "the limit is 100000",
    );
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let units: Vec<_> = (0..250)
        .map(|n| json!({"id": n.to_string(), "run": "x", "what": 1}))
        .collect();
    let problems = Scratch::json(&short(json!(units))).file.load().unwrap_err();
    assert!(problems.to_string().ends_with("and 150 more problems"));
}

#[test]
fn ids_cannot_drive_a_terminal() {
    let id = "a\u{1b}[2J\n\u{202e}\u{9b}";
    let scratch = Scratch::json(&short(
        json!([{"id": id, "run": "x", "depends_on": [id], id: 1}]),
    ));
    let shown = scratch.file.load().unwrap_err().to_string();
    assert!(
        shown.contains(r"cycle: a\u{1b}[2J\n\u{202e}\u{9b} -> "),
        "{shown}"
    );
    assert!(!shown.contains(['\u{1b}', '\u{202e}', '\u{9b}']) && shown.lines().count() == 4);
}

#[test]
fn briefs_are_looked_up_from_the_root_then_beside_the_job() {
    let mut job = complete();
    job["plan"]["units"][0]["status"] = "done".into();
    let scratch = Scratch::new("jobs/job.json", job.to_string());
    let root = scratch.folder.path();
    let brief = || {
        let snapshot = scratch.file.load_for_run(&Settings::default(), root)?;
        scratch.file.brief(root, &snapshot.job().units[1])
    };
    assert_eq!(
        brief().unwrap_err().list.len(),
        1,
        "a finished unit needs no brief"
    );
    fs::write(root.join("jobs/b.md"), "beside").unwrap();
    assert_eq!(brief().unwrap().unwrap(), "beside");
    fs::write(root.join("b.md"), "\u{feff}root").unwrap();
    assert_eq!(brief().unwrap().unwrap(), "root");
    for bytes in [&b"one\nZo\xeb"[..], b"one\nZo\0"] {
        fs::write(root.join("b.md"), bytes).unwrap();
        let problem = brief().unwrap_err().to_string();
        assert!(
            problem.contains("b.md:2:3: this is not UTF-8 text"),
            "{problem}"
        );
    }
}
