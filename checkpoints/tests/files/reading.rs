use std::collections::HashSet;

use proptest::prelude::*;
use serde_json::json;
use shiftwork_checkpoints::JobFile;
use shiftwork_checkpoints::graph::Graph;
use shiftwork_checkpoints::job::{Job, Memory, Question, Role, Status, Work};
use shiftwork_checkpoints::name::safe_name;
use shiftwork_checkpoints::settings::SettingsFile;

use crate::{Scratch, seeded, short};

const CLEAN: &str = r#"{
  "job": {"id": "docs", "goal": "Thank Zoë"},
  "plan": {"units": [
    {"id": "1", "brief": "Write.", "verify": "true", "status": "in_progress", "gate": false},
    {"id": "1.10", "run": "fmt", "depends_on": ["1"], "verify": "true", "role": "reviewer"}
  ]}
}"#;

const YAML: &str = "\
# The same job.
job: {id: docs, goal: Thank Zoë}
plan:
  units:
    - <<: &checked {verify: true}
      id: 1
      brief: >-
        Write.
      status: In Progress
      depends_on:
      gate: no
    - id: 1.10
      <<: *checked
      run: !!str fmt
      depends_on: [1]
      role: reviewer
";

fn job(name: &str, content: impl AsRef<[u8]>) -> Job {
    let scratch = Scratch::new(name, content);
    scratch
        .file
        .load()
        .unwrap_or_else(|problems| panic!("{problems}"))
        .job()
        .clone()
}

#[test]
fn the_short_form_gets_its_defaults() {
    let job = job("job.json", CLEAN);
    let (first, second) = (&job.units[0], &job.units[1]);
    assert_eq!((&*job.cursor, &job.state.repo), ("1", &None));
    assert_eq!(
        (&*first.title, first.role, first.work()),
        ("1", Role::Implementer, Work::Agent)
    );
    assert_eq!(
        (second.status, second.work()),
        (Status::Todo, Work::Run("fmt"))
    );
}

#[test]
fn every_way_of_saving_gives_the_same_job() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let forms: [(&str, Vec<u8>); 12] = [
        ("bom.json", format!("\u{feff}{CLEAN}").into()),
        ("crlf.json", CLEAN.replace('\n', "\r\n").into()),
        (
            "le.json",
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        ),
        (
            "be.json",
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        ),
        ("comments.json", format!("// one\n/* two */{CLEAN}").into()),
        ("commas.json", CLEAN.replace("}\n", ",},\n").into()),
        (
            "case.json",
            CLEAN
                .replace("in_progress", "IN-PROGRESS")
                .replace("reviewer", "Reviewer")
                .into(),
        ),
        (
            "keys.json",
            CLEAN
                .replacen('{', r#"{"$schema": "s", "version": 1.0,"#, 1)
                .into(),
        ),
        ("flow.yaml", CLEAN.into()),
        ("job.yml", YAML.into()),
        ("job", YAML.replace('\n', "\r\n").into()),
        (
            "wide.YAML",
            utf16(&format!("\u{feff}---\n{YAML}---\n"), u16::to_le_bytes),
        ),
    ];
    for (name, content) in forms {
        assert_eq!(job(name, content), job("job.json", CLEAN), "{name}");
    }
}

#[test]
fn sizes_and_whole_floats_are_read() {
    let unit = json!({"id": "a", "run": "x", "budget": {"tokens": 5.0}, "sandbox": {"image": "i", "memory": "1.5g"}});
    let unit = &job("job.json", short(json!([unit])).to_string()).units[0];
    assert_eq!(unit.budget.unwrap().tokens, Some(5));
    assert_eq!(
        unit.sandbox.as_ref().unwrap().sandbox().unwrap().memory,
        Some(Memory(3 << 29))
    );
}

#[test]
fn a_question_finds_its_unit() {
    let question = Question::from_unit("a] b", "why [now]?");
    assert_eq!(
        question.split_unit(|id| ["a", "a] b"].contains(&id)),
        Some(("a] b", "why [now]?"))
    );
    assert_eq!(question.split_unit(|id| id == "c"), None);
}

#[test]
fn the_upstream_samples_load_and_plan() {
    let Some(samples) = test_support::shared("formats/checkpoints") else {
        return;
    };
    for (name, batches, unenforced) in [
        ("example-checkpoint.json", json!([["U3"], ["U4"]]), 0),
        (
            "example-codefix-checkpoint.json",
            json!([["CF1"], ["CF2"], ["CF3"], ["CF4"]]),
            0,
        ),
        (
            "example-investigation-checkpoint.json",
            json!([["IV1"], ["IV2"], ["IV3"], ["IV4"]]),
            7,
        ),
        (
            "example-experimentation-checkpoint.json",
            json!([["EX1", "EX2"], ["EV1", "EV2"]]),
            3,
        ),
        (
            "generated/codefix-after-clock-outs.json",
            json!([["CF3"], ["CF4"]]),
            0,
        ),
    ] {
        let snapshot = JobFile::new(samples.join(name)).load().unwrap();
        assert_eq!(
            json!(Graph::of_job(snapshot.job()).unwrap().plan().batches),
            batches
        );
        assert_eq!(snapshot.unenforced_fields().len(), unenforced, "{name}");
    }
    let settings = SettingsFile::load(&samples.join("driver.json"), &crate::settings_schema())
        .unwrap()
        .settings;
    assert_eq!(
        (
            settings.max_sessions,
            settings.role(Role::Implementer).max_turns
        ),
        (Some(20), Some(60))
    );
}

#[test]
fn any_id_has_a_safe_name_of_its_own() {
    let long = "x".repeat(5000);
    let ids = [
        "../x",
        "x",
        "a b",
        "a-b",
        "a/b",
        "Ab",
        "aB",
        "ab",
        "ab--1",
        "",
        ".",
        "日本",
        "-f",
        "x.lock",
        "a..b",
        "@{",
        &long,
        &long[1..],
    ];
    let names: HashSet<_> = ids.iter().map(|id| safe_name(id).to_lowercase()).collect();
    assert_eq!(names.len(), ids.len());
    for name in names {
        assert!(
            name.len() <= 66 && !name.contains('/') && !name.starts_with('-'),
            "{name}"
        );
        let check = std::process::Command::new("git")
            .args(["check-ref-format", &format!("refs/x/{name}")])
            .status();
        assert!(check.unwrap().success(), "{name}");
    }
    assert_eq!(["fix-1.2", "CF1"].map(safe_name), ["fix-1.2", "CF1--3"]);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damage_gives_a_located_problem_or_a_job(
        is_yaml: bool,
        place: prop::sample::Index,
        cut in 0..12usize,
        noise in prop::collection::vec(prop::sample::select(b"{}[]\",:-&*!\n 1a\xff\x1b".as_slice()), 0..4),
    ) {
        let (name, mut bytes) = if is_yaml { ("j.yaml", Vec::from(YAML)) } else { ("j.json", CLEAN.into()) };
        let start = place.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + cut), noise);
        if let Err(problems) = Scratch::new(name, bytes).file.load() {
            prop_assert!(problems.list.iter().all(|problem| problem.position.is_some() && !problem.fix.is_empty()));
            prop_assert!(!problems.to_string().contains('\x1b'));
        }
    }
}
