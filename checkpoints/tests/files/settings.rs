use std::fs;
use std::time::Duration;

use serde_json::json;
use shiftwork_checkpoints::Problems;
use shiftwork_checkpoints::job::{Job, Role, Unit};
use shiftwork_checkpoints::settings::{Agent, Settings, SettingsFile};
use shiftwork_checkpoints::usage::Usage;

use crate::problems::lines;
use crate::{Scratch, unit};

fn load(text: &str) -> Result<Settings, Problems> {
    SettingsFile::load(
        Scratch::new("driver.json", text).file.source_path(),
        &crate::settings_schema(),
    )
    .map(|file| file.settings)
}

#[test]
fn each_form_of_a_value_is_read() {
    let settings = load(
        r#"{"$schema": "s", "_note": 1, "agent": "Codex", "jobs": 2.0, "gate": " ", // a comment
            "notify_cmd": " say  done", "session_timeout_seconds": 0.25, "sandbox": {"image": "base"},
            "prices": {"_note": "n", "m": {"input": 2, "output": 10, "cache_read": 0.5}},
            "roles": {"_note": "n", "planner": {"model": "a", "sandbox": false, "_note": 1},
                      "reviewer": {"model": ["a", "b"], "agent": {"command": "./agent"}}}}"#,
    )
    .unwrap();
    assert_eq!((settings.jobs, &settings.gate), (2, &None));
    assert_eq!(settings.notify_cmd, ["say", "done"]);
    assert_eq!(
        settings.session_timeout_seconds.duration(),
        Duration::from_millis(250)
    );
    assert_eq!(
        settings.agents_for(Role::Planner),
        [Agent::Cli("codex".into())]
    );
    assert_eq!(
        settings.agents_for(Role::Reviewer),
        [Agent::Command("./agent".into())]
    );
    assert!(settings.sandbox_for(&unit("a")).is_some());
    assert!(
        settings
            .sandbox_for(&Unit {
                role: Role::Planner,
                ..unit("a")
            })
            .is_none()
    );
    let job = Job {
        roles: [(Role::Implementer, vec!["x".into(), "y".into()])].into(),
        ..Job::default()
    };
    assert_eq!(settings.models_for(&job, Role::Implementer), ["x"]);
    assert_eq!(settings.models_for(&job, Role::Reviewer), ["a", "b"]);
    let usage = Usage {
        input_tokens: 500_000,
        output_tokens: 100_000,
        cache_write_tokens: 500_000,
        cache_read_tokens: 2_000_000,
        cost_usd: None,
    };
    assert_eq!(settings.prices["m"].cost_usd(&usage), 4.0);
}

#[test]
fn problems_have_lines_and_fixes() {
    let text = "{\"max_session\": 1,\n\"jobs\": 0,\n\"agent\": \"cluade\",\n\"roles\": {\"reveiwer\": {}}}";
    assert_eq!(
        lines(load(text).unwrap_err()),
        [
            r#"1:2 unknown key "max_session" in the top level | did you mean "max_sessions"?"#,
            r#"2:1 "jobs" cannot be 0 | use at least 1"#,
            r#"3:1 "agent" cannot be "cluade" | did you mean "claude"? The choices are claude, codex, gemini, opencode"#,
            r#"4:11 unknown key "reveiwer" in "roles" | did you mean "reviewer"?"#,
        ]
    );
    let bad_glob = lines(load(&json!({"protect": ["ok", "{a"]}).to_string()).unwrap_err());
    assert!(
        bad_glob[0].starts_with(r#"1:18 "protect" has a bad glob "{a""#),
        "{bad_glob:?}"
    );
}

#[test]
fn the_nearest_file_wins() {
    let scratch = Scratch::new("jobs/job.json", "");
    let root = scratch.folder.path();
    let jobs = |explicit| {
        SettingsFile::discover(
            explicit,
            scratch.file.source_path(),
            Some(root),
            &crate::settings_schema(),
        )
        .map(|file| file.settings.jobs)
    };
    assert_eq!(jobs(None), Ok(4));
    fs::write(root.join("driver.json"), r#"{"jobs": 5}"#).unwrap();
    assert_eq!(jobs(None), Ok(5));
    fs::write(root.join("jobs/driver.json"), r#"{"jobs": 6}"#).unwrap();
    assert_eq!(jobs(None), Ok(6));
    let explicit = root.join("other.yaml");
    assert!(jobs(Some(&explicit)).is_err());
    fs::write(&explicit, "jobs: 7").unwrap();
    assert_eq!(jobs(Some(&explicit)), Ok(7));
}
