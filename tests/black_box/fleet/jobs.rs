//! What a job can do on a fleet, and what travels which way.

use std::fs;

use serde_json::{Value, json};
use test_support::{images, program};

use super::rig::Fleet;
use crate::harness::{HONEST, unit};
use crate::{examiner, hidden_tests};

const SECRETS: [&str; 3] = [
    "drivers-own-env-1234",
    "drivers-key-567890",
    "workers-key-567890",
];

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_keeps_the_rules_and_has_all_that_a_local_session_has() {
    let Some(mut fleet) = Fleet::new() else {
        return;
    };
    fleet.repo.job = ".night/job.json".into();
    let repo = &fleet.repo;
    repo.write(".gitignore", ".env\n").commit("Ignore");
    repo.git(&["tag", "-a", "-m", "First", "v1"]);
    repo.write(".env", &format!("TOKEN={}\n", SECRETS[0]))
        .write(".night/diary.md", SECRETS[0])
        .write(".night/a.md", "Write a.txt in plain words.")
        .write_script(".git/hooks/commit-msg", r#"echo 'Hook: ran' >> "$1""#);
    let verify = "git describe | grep ^v1 && grep -q good a.txt || { echo it is bad; false; }";
    let second = "test -f b.txt && test -f .night/note.md && test -f ready && grep -q worker .env";
    repo.units(json!([
        {"id": "a", "brief_path": "a.md", "verify": verify},
        {"id": "b", "run": "cp .night/note.md b.txt", "depends_on": ["a"], "verify": second},
    ]));
    repo.agent(
        r#"echo "my key is $API_KEY"; echo "$WORKER" >> "$OUT/workers"
        case $DRIVER_ATTEMPT in
        1) echo bad > a.txt; echo kept > first.txt; echo x > LOCKED; echo $API_KEY > leak ;;
        2) echo noted > .night/note.md ;;
        3) echo good > a.txt; say '{"summary": "Wrote it in secret words"}' ;;
        esac"#,
    )
    .settings(json!({
        "protect": ["LOCKED"], "copy": [".env"], "setup": "touch ready", "gate": "test -f README.md",
        "agents": {"claude": {"env": {"ANTHROPIC_API_KEY": SECRETS[1]}}},
    }));
    fs::rename(
        repo.root.join("driver.json"),
        repo.root.join(".night/driver.json"),
    )
    .unwrap();
    let copies = repo.beside("copies");
    fs::create_dir(&copies).unwrap();
    fs::write(copies.join(".env"), "FROM=worker\n").unwrap();

    let mut worker = fleet.worker_command("w", &["--copy-from", copies.to_str().unwrap()]);
    let _worker = fleet.start(worker.env("API_KEY", SECRETS[2]));
    let run = repo.spawn(&[]);
    run.await_text("(attempt 3)");
    run.wait().exits(0);

    fleet.assert_finished(&["a", "b"]);
    assert_eq!(repo.marks("workers"), ["w"; 3]);
    assert!(repo.prompt("a", 1).contains("in plain words"));
    assert!(
        repo.prompt("a", 2)
            .contains("it changed the protected LOCKED")
    );
    assert!(repo.prompt("a", 3).contains("it is bad"));
    let landed = ["first.txt", "b.txt", ".night/note.md"].map(|file| repo.read(file));
    assert_eq!(landed, ["kept\n", "noted\n", "noted\n"]);
    assert!(!repo.has("LOCKED") && !repo.has("leak"));
    let last = repo.git(&["log", "-1", "--format=%an %B"]);
    assert!(
        last.starts_with("Tester") && last.contains("Hook: ran"),
        "{last}"
    );
    let logs = repo.sh("cat .git/driver/*/logs/*.log");
    assert!(
        logs.contains("my key is") && logs.contains("it is bad"),
        "{logs}"
    );

    let objects = fleet.repo.sh(
        "git -C ../remote.git cat-file --batch-all-objects --batch | tr -d '\\0' | tr -c '[:print:]' ' '",
    );
    assert!(objects.contains("in plain words") && objects.contains("my key is"));
    let stored = String::from_utf8_lossy(&fs::read(fleet.database()).unwrap()).into_owned();
    assert!(stored.contains("attempt-3"));
    for words in ["in plain words", "secret words", "my key is", "it is bad"] {
        assert!(!stored.contains(words), "Temporal has {words:?}");
    }
    for secret in SECRETS {
        assert!(
            !objects.contains(secret) && !stored.contains(secret),
            "{secret} has travelled"
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_runs_sandboxes_and_browsers() {
    let (Some(image), Some(_)) = (images::busybox(), program("chromium")) else {
        return;
    };
    let Some(fleet) = Fleet::new() else { return };
    // The recheck serves it from the sandbox, which has `httpd` and none of the worker's variables.
    let steps = json!({
        "serve": "test -n \"$WORKER\" && python3 -m http.server --bind 127.0.0.1 $PORT || exec httpd -f -p 127.0.0.1:$PORT",
        "actions": [{"goto": "/"}, {"expect": ["h1", "boxed"]}],
    });
    // The recheck would serve the page in the sandbox, whose image has no Python.
    fleet.repo.units(json!([
        {"id": "box", "sandbox": {"image": image}, "verify": "test -f /.dockerenv -a -f index.html",
         "run": "test -f /.dockerenv && echo '<h1>boxed</h1>' > index.html"},
        {"id": "page", "depends_on": ["box"], "browser": steps, "verify_browser": steps,
         "recheck": false},
    ]));
    // Only the worker can reach Docker.
    let nowhere = format!("unix://{}", fleet.repo.beside("no-docker").display());
    let mut worker = fleet.worker_command("w", &[]);
    let _worker = fleet.start(worker.env("DOCKER_HOST", images::engine().unwrap()));
    let mut run = fleet.repo.driver_command(&["run", "job.json"]);
    fleet
        .repo
        .start(run.env("DOCKER_HOST", nowhere))
        .wait()
        .exits(0);
    fleet.assert_finished(&["box"]);
    assert_eq!(fleet.ledger_of("page", "worker"), json!(["w"]));
}

/// Calls tools of the session's MCP server, and keeps the replies in `$OUT/replies-UNIT`.
const CALL: &str = r#"#!/usr/bin/env python3
import json, os, subprocess, sys
entry = json.load(open(os.environ["DRIVER_MCP_CONFIG"]))["mcpServers"]["driver"]
server = subprocess.Popen([entry["command"], *entry["args"]], stdin=-1, stdout=-1, text=True)
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
    while "id" in message and "id" not in (reply := json.loads(server.stdout.readline())):
        pass
    return "id" in message and reply
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
send(id=0, method="initialize", params=hello)
send(method="notifications/initialized")
reply = send(id=1, method="tools/call", params={"name": sys.argv[1], "arguments": json.loads(sys.argv[2])})
print(json.dumps(reply), file=open(os.environ["OUT"] + "/replies-" + os.environ["DRIVER_UNIT"], "a"))
server.stdin.close()
"#;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_tries_its_check_and_its_memory_reaches_other_workers() {
    let Some(fleet) = Fleet::new() else { return };
    let (repo, mut second) = (&fleet.repo, unit("b", &["a"]));
    second["queue"] = "other".into();
    second["title"] = "The lighthouse".into();
    repo.program("call", CALL);
    let fact = json!({"type": "project", "name": "lighthouse", "description": "The lighthouse", "body": "Its lamp is green."});
    let roles = json!({
        "implementer": {"tools": ["memory"], "model": ["small", "large"]},
        "reviewer": {"sandbox": {"image": "unused", "memory": "1g", "network": {"allow": ["example.com"]}}},
    });
    repo.units(json!([unit("a", &[]), second]))
        .agent(&format!(
            "call unit_check '{{}}'; {HONEST}; call unit_check '{{}}'
             [ $DRIVER_UNIT = b ] || call memory_save '{fact}'"
        ))
        .settings(json!({"roles": roles}));
    let _workers = [
        fleet.worker("w", &[]),
        fleet.worker("x", &["--queue", "other"]),
    ];
    repo.run(&[]).exits(0);
    let result = |line: &String| {
        let reply: Value = serde_json::from_str(line).unwrap();
        reply["result"]["structuredContent"]["result"].clone()
    };
    let replies = repo.marks("replies-a");
    let tries: Vec<_> = replies.iter().take(2).map(result).collect();
    assert_eq!(tries, ["failed", "passed"], "{replies:?}");
    assert!(repo.prompt("b", 1).contains("lighthouse"), "{replies:?}");
    assert!(
        repo.sh("cat .bantamkit/memory/facts/*")
            .contains("Its lamp is green.")
    );
    assert_eq!(fleet.ledger_of("b", "model"), json!(["small"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_job_moves_between_local_and_fleet_runs_with_its_sessions_running() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[]), unit("b", &["a"]), unit("c", &["b"])]))
        .agent(r#"touch "$OUT/at-$DRIVER_UNIT"; await "go-$DRIVER_UNIT"; echo "${WORKER:-here}" > "$DRIVER_UNIT.txt""#);
    let _worker = fleet.worker("w", &[]);
    let run = repo.spawn(&["--local"]);
    repo.await_mark("at-a");
    run.kill();
    let run = repo.spawn(&[]);
    repo.release("go-a");
    repo.await_mark("at-b");
    run.kill();
    ["go-b", "go-c"].iter().for_each(|name| repo.release(name));
    repo.run(&["--local"]).exits(0);
    assert_eq!(repo.sessions(), ["a", "b", "c"]);
    let places = ["a.txt", "b.txt", "c.txt"].map(|file| repo.read(file));
    assert_eq!(places, ["here\n", "w\n", "here\n"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_driver_killed_around_a_session_pays_for_it_once() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let _worker = fleet.worker("w", &[]);
    for point in ["after-fleet-record", "after-fleet-answer", "before-verify"] {
        let mut run = repo.driver_command(&["run", "job.json"]);
        repo.start(run.env("DRIVER_CRASH_AT", point))
            .wait()
            .exits(-9);
    }
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
    fleet.assert_finished(&["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_local_run_withdraws_a_session_that_no_worker_has_taken() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let run = repo.spawn(&[]);
    fleet.await_task(|task| task["kind"] == "session" && task["waiting"].is_string());
    run.kill();
    repo.run(&["--local"]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_runs_its_own_copy_of_hooks_that_are_named_by_their_full_path() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.write_script(".hooks/pre-commit", r#"readlink -f "$0" >> "$OUT/hooks""#)
        .commit("Hook");
    let hooks = repo.root.canonicalize().unwrap().join(".hooks");
    repo.git(&["config", "core.hooksPath", hooks.to_str().unwrap()]);
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let _worker = fleet.worker("w", &[]);
    repo.run(&[]).exits(0);
    let ran = repo.marks("hooks");
    assert!(
        !ran.is_empty() && ran.iter().all(|it| it.contains("/w/state/")),
        "{ran:?}"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_has_the_base_branches_and_tries_the_hooks_before_a_session() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.sh("git update-ref refs/remotes/origin/main HEAD");
    repo.write_script(".git/hooks/pre-commit", r#"test -e "$OUT/mended""#);
    let verify = "for base in main origin/main $DRIVER_BASE; do git diff --name-only $base...HEAD | grep -x a.txt || exit 1; done";
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": verify}]))
        .agent(HONEST);
    let _worker = fleet.worker("w", &[]);
    repo.run(&[]).exits(10).says("the pre-commit hook refuses");
    assert!(repo.sessions().is_empty());
    repo.release("mended");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_runs_hidden_tests_and_keeps_them_from_its_sessions() {
    let Some(fleet) = Fleet::new() else {
        return;
    };
    hidden_tests::hunted(&fleet.repo, "private", "");
    let _worker = fleet.worker("w", &[]);
    fleet.repo.run(&[]).exits(0);
    hidden_tests::assert_nothing_found(&fleet.repo);
    fleet.assert_finished(&["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn examiners_and_second_readers_work_on_workers() {
    let Some(fleet) = Fleet::new() else {
        return;
    };
    let repo = &fleet.repo;
    examiner::add_project(repo);
    let implementer = format!(
        r#"git cat-file --batch-all-objects --batch | grep -ac '3571)' >> "$OUT/found"
        if [ $N = 1 ]; then {}; else {}; echo 'def f(): raise NotImplementedError' > f.py; fi"#,
        examiner::FITTED,
        examiner::HONEST
    );
    let roles = [
        ("examiner", examiner::EXAMINER),
        ("implementer", &implementer),
        ("reviewer", r#"say '{"verdict": "approve"}'"#),
    ];
    examiner::cast(repo, &roles);
    let _worker = fleet.worker("w", &[]);
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(
        examiner::outcomes(repo),
        "examined failed suspect reviewed landed"
    );
    assert_eq!(repo.marks("found"), ["0", "0"]);
    assert_eq!(repo.ledger()[0]["worker"], "w");
    assert!(repo.has("tests/more.cases"));
}
