//! The server that each session of `driver run` gets.

use std::fs;

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};
use test_support::{images, wait_for};

use super::rig::{Client, finished, request};
use crate::harness::{Repo, unit};
use crate::hidden_tests::{MARKER, with_hidden_tests};

/// Leaves the session's work to the test.
const PUPPET: &str = r#"n=$(wc -l < "$OUT/sessions")
    echo "${DRIVER_RESULT%/io/*}"/tree/* > "$OUT/folder-$n"; cp "$DRIVER_MCP_CONFIG" "$OUT/config-$n"; await "end-$n""#;

/// The entry that the `number`th session was given.
fn entry(repo: &Repo, number: usize) -> Value {
    let config: Value = wait_for("a session", || {
        serde_json::from_slice(&fs::read(repo.out(&format!("config-{number}"))).ok()?).ok()
    });
    config["mcpServers"]["driver"].clone()
}

fn connect(repo: &Repo, number: usize) -> Client {
    let entry = entry(repo, number);
    let mut command = repo.command(entry["command"].as_str().unwrap());
    Client::start(command.arg(entry["args"][0].as_str().unwrap())).initialized()
}

fn write_in_workspace(repo: &Repo, number: usize, name: &str, text: &str) {
    let folder = &repo.marks(&format!("folder-{number}"))[0];
    fs::write(format!("{folder}/{name}"), text).unwrap();
}

#[test]
fn a_session_tries_its_check_and_its_claim_survives_a_crash() {
    let mut repo = Repo::new();
    repo.env
        .push(("API_TOKEN".into(), "hush-1234567890".into()));
    repo.write(".gitignore", "ignored\n").commit("Ignore");
    let verify = "cat a.txt ignored 2>&1 | grep -qx good || { echo it is bad; false; }";
    repo.units(json!([{"id": "a", "brief": "Be good.", "verify": verify}, unit("b", &["a"])]))
        .agent(PUPPET)
        .settings(
            json!({"protect": ["LOCKED"], "roles": {"implementer": {"tools": ["shiftwork"]}}}),
        );
    let run = repo.spawn(&["--only", "a"]);
    let mut client = connect(&repo, 1);
    let brief = client.call(
        "shiftwork_clock_in",
        &json!({"checkpoint": "/any/where.json"}),
    );
    assert_eq!(brief["unit"]["id"], "a");
    assert_eq!(brief["brief_text"], repo.prompt("a", 1));
    assert_eq!(client.clock_in(Some("b"))["result"], "error");
    assert_eq!(client.clock_out("b")["result"], "error");
    assert_eq!(
        client.call("shiftwork_plan", &json!({"checkpoint": "x"}))["ready"],
        json!(["a"])
    );

    write_in_workspace(&repo, 1, "ignored", "good\n");
    let tried = client.call("unit_check", &json!({}));
    assert_eq!(tried["result"], "failed", "{tried}");
    assert!(tried["output"].as_str().unwrap().contains("it is bad"));
    write_in_workspace(&repo, 1, "a.txt", "good\n");
    assert_eq!(
        client.call("unit_check", &json!({})),
        json!({"result": "passed"})
    );
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");

    run.kill();
    drop(client);
    let mut client = connect(&repo, 1);
    let note = json!({"note": "The key is hush-1234567890", "do_not": ["Rush"]});
    assert_eq!(client.call("unit_note", &note)["result"], "ok");
    let mut claim = finished("a");
    claim["handoff_patch"] = json!({"notes": "All good", "do_not": ["Guess"]});
    assert_eq!(
        client.call("shiftwork_clock_out", &claim)["proof"],
        "pending"
    );
    assert_ne!(repo.statuses()[0], "done");
    assert_eq!(repo.ledger().len(), 0);
    repo.release("end-1");
    repo.run(&["--only", "a"]).exits(0);

    assert_eq!(repo.landed("main"), ["a"]);
    let (handoff, ledger) = (&repo.checkpoint()["handoff"], repo.ledger());
    let notes = handoff["notes"].as_str().unwrap();
    assert!(
        notes.contains("The key is") && notes.contains("All good") && !notes.contains("hush"),
        "{notes}"
    );
    assert_eq!(handoff["do_not"], json!(["Rush", "Guess"]));
    assert_eq!((ledger.len(), &ledger[0]["tokens"]), (1, &json!(10)));
}

#[test]
fn a_session_can_neither_try_nor_read_hidden_tests() {
    let repo = Repo::new();
    repo.write(
        "private/checks/run.sh",
        r#"touch "$OUT/ran-on-$(cat a.txt)""#,
    )
    .units(json!([with_hidden_tests(unit("a", &[]), "private")]))
    .agent(PUPPET);
    let run = repo.spawn(&[]);
    let mut client = connect(&repo, 1);
    let brief = client.clock_in(None).to_string();
    assert!(brief.contains("Hidden tests must pass too"), "{brief}");
    assert!(!brief.contains(MARKER), "{brief}");
    write_in_workspace(&repo, 1, "a.txt", "work");
    assert_eq!(client.call("unit_check", &json!({}))["result"], "passed");
    assert!(!repo.out("ran-on-work").exists());
    repo.release("end-1");
    run.wait().exits(0);
    assert!(repo.out("ran-on-work").exists());
}

#[test]
fn a_clock_out_is_only_a_claim() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(PUPPET)
        .settings(json!({"protect": ["LOCKED"]}));
    let run = repo.spawn(&[]);
    let mut client = connect(&repo, 1);
    write_in_workspace(&repo, 1, "LOCKED", "");
    let tried = client.call("unit_check", &json!({}));
    assert_eq!(tried["reason"], "it changed the protected LOCKED");
    client.clock_out("a");
    repo.release("end-1");

    let mut unfinished = finished("a");
    unfinished["status"] = "in_progress".into();
    connect(&repo, 2).call("shiftwork_clock_out", &unfinished);
    repo.release("end-2");

    connect(&repo, 3).call("unit_ask", &json!({"question": "Which colour?"}));
    repo.release("end-3");
    run.wait().exits(10).says("Which colour?");
    let outcomes: Vec<_> = repo
        .ledger()
        .iter()
        .map(|line| line["outcome"].clone())
        .collect();
    assert_eq!(outcomes, ["failed", "interrupted", "asked"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_official_clients_work_in_a_session() {
    const CLIENT: &str = include_str!("session_client.py");
    for environment in ["mcp1", "bantamkit"] {
        let Some(python) = test_support::installed(&format!("{environment}/bin/python")) else {
            return;
        };
        let repo = Repo::new();
        fs::write(repo.out("client.py"), CLIENT).unwrap();
        let agent = format!(
            r#"touch a.txt; '{}' "$OUT/client.py" > "$OUT/seen""#,
            python.display()
        );
        repo.units(json!([unit("a", &[])]))
            .agent(&agent)
            .run(&[])
            .exits(0);
        assert_eq!(
            repo.marks("seen"),
            ["brief", "brief", "passed", "ok", "ok", "ok"]
        );
        assert_eq!(repo.checkpoint()["handoff"]["notes"], "[a] From Python");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_sandbox_with_only_a_shell_reaches_its_server_and_nothing_else() {
    let (Some(image), Some(engine)) = (images::only_sh(), images::engine()) else {
        return;
    };
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "sh", "version": "1"}});
    let call = |id, name, arguments| {
        request(
            id,
            "tools/call",
            json!({"name": name, "arguments": arguments}),
        )
    };
    let requests = [
        request(1, "initialize", hello),
        r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#.into(),
        call(2, "unit_check", json!({})),
        call(3, "unit_note", json!({"note": "From inside"})),
        call(4, "runtime", json!({"lang": "sh", "code": "true"})),
    ];
    let agent = format!(
        r#"echo done > a.txt
        {{ printf '%s\n' '{}'; until [ -e "$TMPDIR/end" ]; do :; done; }} | sh "${{DRIVER_MCP_CONFIG%/*}}/mcp.sh" |
        {{ for n in 1 2 3 4; do read -r reply; printf '%s\n' "$reply"; done > replies; : > "$TMPDIR/end"; }}"#,
        requests.join("' '")
    );
    let mut repo = Repo::new();
    repo.env.push(("DOCKER_HOST".into(), engine.into()));
    let verify = "test -f a.txt && ! test -e /etc/os-release";
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": verify, "sandbox": {"image": image}}]))
        .settings(json!({"agent": {"command": agent}, "max_retries": 1, "roles": {"implementer": {"tools": ["executors"]}}}))
        .run(&[])
        .exits(0);
    let replies = repo.read("replies");
    assert!(replies.contains(r#"{"result":"passed"}"#), "{replies}");
    assert!(replies.contains(r#"unknown tool \"runtime\""#), "{replies}");
    assert_eq!(repo.checkpoint()["handoff"]["notes"], "[a] From inside");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_follows_a_brief_written_for_clocking_in_and_out() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    let model = ModelServer::start(|request| match request.turn() {
        0 => Reply::tool(
            "mcp__driver__shiftwork_clock_in",
            json!({"checkpoint": ".shiftwork/checkpoint.json"}),
        ),
        1 => Reply::shell("touch a.txt"),
        2 => Reply::tool("mcp__driver__unit_check", json!({})),
        3 => {
            let mut claim = finished("a");
            claim["handoff_patch"] = json!({"notes": "From Claude"});
            Reply::tool("mcp__driver__shiftwork_clock_out", claim)
        }
        _ => Reply::text("Finished."),
    });
    let mut repo = Repo::new();
    repo.env.extend(
        model
            .claude_env()
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );
    repo.units(json!([unit("a", &[])]))
        .settings(
            json!({"agent": "claude", "agents": {"claude": {"program": claude}}, "max_retries": 1}),
        )
        .run(&[])
        .exits(0);
    let told: String = model
        .requests()
        .iter()
        .flat_map(|request| request.tool_results())
        .collect();
    assert!(
        told.contains("Write a.txt.") && told.contains("passed"),
        "{told}"
    );
    assert_eq!(repo.checkpoint()["handoff"]["notes"], "[a] From Claude");
    let ledger = repo.ledger();
    assert_eq!(
        (ledger.len(), &ledger[0]["tokens"]),
        (1, &json!(model.tokens().without_cache_reads()))
    );
}
