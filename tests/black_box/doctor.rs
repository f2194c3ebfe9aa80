//! `driver doctor`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use test_support::sealed_path;

use crate::hosts::{ALL, DRIVER, Project, output_of};

/// A machine with no Docker and a Chromium that is not one, so that the checks are quick.
fn bare_project() -> Project {
    let project = Project::new(&[]);
    symlink(sealed_path().join("false"), project.path("../bin/chromium")).unwrap();
    project.write("driver.json", r#"{"agent": {"command": "true"}}"#);
    project
}

fn doctor(project: &Project, args: &[&str], code: i32) -> Value {
    let mut command = project.command(DRIVER);
    let socket = project.path("no-docker.sock");
    command.env("DOCKER_HOST", format!("unix://{}", socket.display()));
    let said = output_of(command.args(["doctor", "--json"]).args(args), code);
    let report: Value = serde_json::from_str(&said).unwrap();
    assert_eq!(report["ok"], code == 0);
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .inspect(|check| assert_eq!(check["fix"].is_null(), check["status"] == "ok", "{check}"))
        .map(|check| (check["name"].as_str().unwrap(), check.clone()))
        .collect()
}

#[track_caller]
fn assert_check(check: &Value, status: &str, says: &str) {
    assert!(
        check["status"] == status && check.to_string().contains(says),
        "{check}"
    );
}

#[test]
fn a_missing_part_fails_only_when_the_settings_need_it() {
    let project = bare_project();
    let checks = doctor(&project, &[], 0);
    assert_check(&checks["git"], "ok", "git version");
    assert_eq!((checks.get("claude"), checks.get("codex")), (None, None));
    assert_check(&checks["docker"], "warn", "Docker");
    assert_check(&checks["chromium"], "warn", "hromium");
    assert_check(&checks["mcp"], "warn", "driver install");

    project.write("driver.json", "{}");
    assert_check(
        &doctor(&project, &[], 10)["claude"],
        "fail",
        "@anthropic-ai/claude-code",
    );

    let reviewer = json!({"agent": "codex", "sandbox": false});
    let settings = json!({"roles": {"reviewer": reviewer}, "sandbox": {"image": "x"}});
    project.write("driver.json", &settings.to_string());
    symlink(sealed_path().join("false"), project.path("../bin/git")).unwrap();
    let checks = doctor(&project, &["--host=cursor"], 10);
    for name in ["git", "codex", "docker", "mcp:cursor"] {
        assert_eq!(checks[name]["status"], "fail", "{checks:#}");
    }
    assert_eq!(checks.get("claude"), None, "it is the image's");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_skills_come_and_go_with_their_toolset() {
    let project = bare_project();
    for (tools, has_skills) in [
        ("memory", false),
        ("memory,shiftwork", true),
        ("state", false),
    ] {
        project.driver(
            &["install", "--host=claude-code", "--", "--tools", tools],
            0,
        );
        assert_eq!(
            project.path(".claude/skills").exists(),
            has_skills,
            "{tools}"
        );
        assert_check(
            &doctor(&project, &[], 0)["mcp:claude-code"],
            "ok",
            "answered with",
        );
    }
}

#[test]
fn each_installed_entry_is_started_and_a_broken_one_gets_a_fix() {
    let project = bare_project();
    project.driver(&["install", ALL], 0);
    let checks = doctor(&project, &[], 0);
    for host in ALL.split(['=', ',']).skip(1) {
        assert_check(&checks[format!("mcp:{host}")], "ok", "answered with");
    }

    project.edit(".mcp.json", "\"mcp\"", "\"mcp\", \"--nope\"");
    project.edit(".codex/config.toml", "command = \"", "command = \"/gone");
    project.write(".cursor/mcp.json", "{");
    fs::remove_file(project.path(".vscode/mcp.json")).unwrap();
    fs::remove_file(project.path(".agents/skills/shiftwork/SKILL.md")).unwrap();
    let checks = doctor(&project, &[], 10);
    assert_check(&checks["mcp:claude-code"], "fail", "--nope");
    assert_check(&checks["mcp:codex"], "fail", "is not a program");
    assert_check(&checks["mcp:cursor"], "fail", "line 1");
    assert_check(&checks["mcp:vscode"], "fail", "has no entry");
    assert_check(&checks["mcp:gemini"], "fail", "SKILL.md is missing");
}

#[test]
fn an_entry_for_another_program_is_not_run() {
    let project = bare_project();
    let entry = json!({"mcpServers": {"driver": {"command": "touch", "args": ["ran"]}}});
    project.write(".mcp.json", &entry.to_string());
    assert_check(
        &doctor(&project, &[], 10)["mcp:claude-code"],
        "fail",
        "not tried",
    );
    assert!(!project.path("ran").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_real_programs_are_found_and_a_missing_login_is_noticed() {
    let programs = (
        test_support::claude(),
        test_support::codex(),
        test_support::program("chromium"),
    );
    let (Some(claude), Some(codex), Some(_)) = programs else {
        return;
    };
    let project = Project::new(&[]);
    fs::create_dir(project.path("../home/.codex")).unwrap();
    let settings = json!({"agent": ["claude", "codex"], "agents": {
        "claude": {"program": claude, "env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}},
        "codex": {"program": codex, "env": {"CODEX_API_KEY": "dummy"}},
    }});
    project.write("driver.json", &settings.to_string());
    let checks = doctor(&project, &[], 10);
    assert_check(&checks["claude"], "fail", "claude is not logged in");
    assert_check(&checks["codex"], "ok", "codex-cli");
    assert_check(&checks["chromium"], "ok", "opened a page");
}
