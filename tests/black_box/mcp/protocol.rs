//! What the server offers, and how it takes bad input on stdio.

use std::fs;

use serde_json::{Value, json};

use super::rig::{Client, DRIVER, JOB, Project, checkpoint, finished, request};

#[test]
fn the_default_tools_are_small_and_fully_described() {
    let listing = Project::new().driver().request("tools/list", json!({}));
    let tools = listing["result"]["tools"].as_array().unwrap();
    let read_only: Vec<_> = tools
        .iter()
        .map(|tool| {
            format!(
                "{} {}",
                tool["name"].as_str().unwrap(),
                tool["annotations"]["readOnlyHint"]
            )
        })
        .collect();
    assert_eq!(
        read_only.join(", "),
        "shiftwork_clock_in false, shiftwork_clock_out false, shiftwork_status true, shiftwork_plan true, \
         work_plan true, validate_json true, driver_status true, build_identity true"
    );
    assert!(
        tools
            .iter()
            .all(|tool| tool["outputSchema"]["type"] == "object")
    );
    let cost = |tool: &Value| json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]});
    let bytes = tools.iter().map(cost).collect::<Value>().to_string().len();
    assert!(bytes < 6000, "{bytes}");
}

#[test]
fn skills_are_resources_and_prompts() {
    let project = Project::new();
    let mut server = project.driver();
    let resources = server.request("resources/list", json!({}))["result"]["resources"].take();
    let prompts = server.request("prompts/list", json!({}))["result"]["prompts"].take();
    for (place, name) in ["shiftwork", "shiftwork-planning"].into_iter().enumerate() {
        let file = fs::read_to_string(
            test_support::project_root().join(format!("assets/skills/{name}/SKILL.md")),
        )
        .unwrap();
        let resource = server.request("resources/read", json!({"uri": resources[place]["uri"]}));
        assert_eq!(resource["result"]["contents"][0]["text"], file);
        let prompt = server.request("prompts/get", json!({"name": prompts[place]["name"]}));
        let text = prompt["result"]["messages"][0]["content"]["text"]
            .as_str()
            .unwrap();
        assert!(text.starts_with("# ") && file.ends_with(text));
    }
    assert!(
        server.request("resources/read", json!({"uri": "driver://skills/../x"}))["error"]
            .is_object()
    );
    assert!(server.request("prompts/get", json!({"name": "x"}))["error"].is_object());
}

#[test]
fn bad_calls_are_tool_errors_that_name_the_fix() {
    let project = Project::new();
    let mut server = project.driver();
    for (tool, arguments, words) in [
        (
            "shiftwork_statu",
            json!({}),
            "this server has shiftwork_clock_in",
        ),
        (
            "shiftwork_status",
            json!({"checkpiont": JOB}),
            "did you mean \"checkpoint\"?",
        ),
        (
            "shiftwork_status",
            json!({}),
            "\"checkpoint\" is a required property",
        ),
        (
            "shiftwork_status",
            json!({"checkpoint": 1}),
            "at 'checkpoint'",
        ),
    ] {
        let reply = server.call(tool, &arguments);
        assert!(
            reply["isError"].as_str().unwrap().contains(words),
            "{reply}"
        );
    }
}

#[test]
fn bad_lines_are_answered_and_the_server_goes_on() {
    let project = Project::with_job(&checkpoint(1));
    let mut server = Client::start(project.command(DRIVER).arg("mcp"));
    server.send("{\"jsonrpc\": \"2.0\", \"id\": 1, \"result\": {}}\n\r");
    let mut server = server.initialized();
    let with = |params: &str| {
        format!(r#"{{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {params}}}"#)
            .into_bytes()
    };
    let huge = format!("{{\"name\": \"{}\"}}", "x".repeat(17 << 20));
    for (line, id, code) in [
        (b"not JSON \xff".to_vec(), json!(null), -32700),
        (b"[]".to_vec(), json!(null), -32600),
        (with("{\"name\": \"\\ud83d\"}"), json!(7), -32700),
        (with(&"[".repeat(10_000)), json!(7), -32700),
        (with(&huge), json!(7), -32600),
        (
            format!(r#"{{"params": {huge}, "id": "last"}}"#).into_bytes(),
            json!("last"),
            -32600,
        ),
    ] {
        server.send(line);
        let response = server.receive();
        assert_eq!(
            (&response["id"], &response["error"]["code"]),
            (&id, &json!(code)),
            "{response}"
        );
    }
    assert_eq!(
        server.request("no/such", json!({}))["error"]["code"],
        -32601
    );
    assert_eq!(project.job(), checkpoint(1));
    assert_eq!(server.clock_out("u0")["result"], "ok");
}

#[test]
fn calls_sent_just_before_a_client_goes_are_finished_in_order() {
    let project = Project::with_job(&checkpoint(10));
    let mut server = project.driver();
    for n in 0..10 {
        let arguments = finished(&format!("u{n}"));
        server.send(request(
            100 + n,
            "tools/call",
            json!({"name": "shiftwork_clock_out", "arguments": arguments}),
        ));
    }
    server.input = None;
    assert!(server.process.wait().unwrap().success());
    assert_eq!(
        (
            project.ledger().len(),
            &project.driver().clock_in(None)["result"]
        ),
        (10, &json!("success"))
    );
}

#[test]
fn a_bad_flag_exits_2() {
    let project = Project::new();
    for (flag, value, words) in [
        ("--tools", "shiftwork,nope", "shiftwork"),
        ("--root", "none", "not a folder"),
        ("--http", "0.0.0.0:0", "loopback only"),
    ] {
        let output = project
            .command(DRIVER)
            .args(["mcp", flag, value])
            .output()
            .unwrap();
        assert!(
            output.status.code() == Some(2)
                && String::from_utf8_lossy(&output.stderr).contains(words),
            "{output:?}"
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_server_names_its_build_and_notices_an_upgrade() {
    let project = Project::new();
    let copy = project.home().join("driver");
    // A child copies it: a descriptor of ours, open for writing, could leak into another test's fork.
    assert!(
        project
            .command("cp")
            .arg(DRIVER)
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    let mut server = Client::start(project.command(&copy).arg("mcp")).initialized();
    let digest = project.command("sha256sum").arg(&copy).output().unwrap();
    let build_id = format!("sha256:{}", String::from_utf8_lossy(&digest.stdout[..64]));
    assert_eq!(
        server.call("build_identity", &json!({}))["build_id"],
        build_id
    );
    let status = server.call("driver_status", &json!({}));
    assert_eq!(
        (&status["healthy"], &status["toolsets"]),
        (&json!(true), &json!(["shiftwork"]))
    );
    fs::remove_file(copy).unwrap();
    let status = server.call("driver_status", &json!({}));
    assert!(
        status["healthy"] == false && status["problems"][0].as_str().unwrap().contains("restart")
    );
}
