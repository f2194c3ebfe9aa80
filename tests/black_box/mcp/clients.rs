//! The official Python clients and the real Claude Code.

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};

use super::rig::{DRIVER, JOB, Project, checkpoint, finished};

fn work_a_shift(environment: &str, mode: &str, version: &str) {
    let Some(python) = test_support::installed(&format!("{environment}/bin/python")) else {
        return;
    };
    for over_http in [false, true] {
        let project = Project::with_job(&checkpoint(1));
        let server = over_http.then(|| project.http(Some("secret")));
        let target = match &server {
            Some((_, announced)) => vec![announced["url"].as_str().unwrap(), "secret"],
            None => vec![DRIVER],
        };
        let output = project
            .command(&python)
            .args(["-c", include_str!("client.py"), mode])
            .args(target)
            .output()
            .unwrap();
        let seen: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        let results = json!(["plan", "brief", "ok", "status", "success", "error", "plan", {"valid": true, "feedback": null}]);
        assert_eq!(
            seen,
            json!({"version": version, "has_tools": true, "results": results, "has_skill": true})
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_1_x_client_works_on_both_transports() {
    work_a_shift("mcp1", "legacy", "2025-11-25");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_2_x_client_works_on_both_transports_without_initialize() {
    work_a_shift("bantamkit", "auto", "2026-07-28");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_2_x_client_works_in_its_other_modes() {
    work_a_shift("bantamkit", "legacy", "2025-11-25");
    work_a_shift("bantamkit", "2026-07-28", "2026-07-28");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_clocks_in_and_out_on_both_transports() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    for over_http in [false, true] {
        let model = ModelServer::start(|request| match request.turn() {
            0 => Reply::tool(
                "mcp__driver__shiftwork_clock_in",
                json!({"checkpoint": JOB}),
            ),
            1 => Reply::tool("mcp__driver__shiftwork_clock_out", finished("u0")),
            _ => Reply::text("Finished."),
        });
        let project = Project::with_job(&checkpoint(1));
        let server = over_http.then(|| project.http(Some("secret")));
        let entry = match &server {
            Some((_, announced)) => {
                json!({"type": "http", "url": announced["url"], "headers": {"Authorization": "Bearer secret"}})
            }
            None => json!({"command": DRIVER, "args": ["mcp"]}),
        };
        let config = json!({"mcpServers": {"driver": entry}}).to_string();
        let output = (project.command(&claude).envs(model.claude_env()))
            .args([
                "-p",
                "Work a shift.",
                "--strict-mcp-config",
                "--allowedTools",
                "mcp__driver",
                "--mcp-config",
                &config,
            ])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let told = model
            .requests()
            .iter()
            .flat_map(|request| request.tool_results())
            .collect::<String>();
        assert!(told.contains("Keep it small"), "{told}");
        assert_eq!(
            (
                &project.job()["plan"]["units"][0]["status"],
                &project.ledger()[1]["briefed"]
            ),
            (&json!("done"), &json!(true))
        );
    }
}
