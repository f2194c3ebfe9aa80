//! Sessions whose answers cannot come at once. None is paid for twice.

use std::fs;

use serde_json::json;

use super::rig::Fleet;
use crate::harness::{HONEST, unit};

const COSTS: &str = r#"say '{"usage": {"cost_usd": 1}}'"#;

/// The remote takes orders, and refuses the agent's work for its size.
fn with_work_that_is_too_large() -> Option<Fleet> {
    let fleet = Fleet::new()?;
    fleet.remote_git(&["config", "receive.maxInputSize", "200000"]);
    let large = "[ -e \"$OUT/small\" ] || head -c 500000 /dev/urandom > large";
    (fleet.repo.units(json!([unit("a", &[])]))).agent(&format!("{large}; {HONEST}; {COSTS}"));
    Some(fleet)
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_that_the_remote_refuses_waits_on_its_worker_even_over_a_restart() {
    let Some(fleet) = with_work_that_is_too_large() else {
        return;
    };
    let (repo, worker) = (&fleet.repo, fleet.worker("w", &[]));
    let output = repo.run(&[]).exits(10).never_says("was lost");
    output
        .says("the worker w holds the session of a")
        .says("maximum allowed size");
    let status = repo.driver(&["status", "job.json"]);
    status.says("a: session held by w").never_says("was killed");
    worker.kill();
    let _worker = fleet.worker("w", &[]);
    repo.run(&[]).exits(10).says("holds the session of a");

    fleet.remote_git(&["config", "--unset", "receive.maxInputSize"]);
    fleet.await_answer("a");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
    assert_eq!(fleet.ledger_of("a", "cost_usd"), json!([1.0]));
    fleet.assert_finished(&["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_held_session_that_is_given_up_is_counted() {
    let Some(fleet) = with_work_that_is_too_large() else {
        return;
    };
    let (repo, worker) = (&fleet.repo, fleet.worker("w", &[]));
    let said = repo.run(&[]).exits(10).all();
    let command = said
        .lines()
        .find_map(|line| line.split_once("give the session up: "));
    repo.sh(command.unwrap().1);
    repo.release("small");
    repo.run(&[]).exits(0);
    assert_eq!(fleet.ledger_of("a", "cost_usd"), json!([1.0, 1.0]));
    fleet.assert_finished(&["a"]);
    worker.await_text("its order was withdrawn");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_that_cannot_pick_its_session_up_ends_it_and_keeps_its_work() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.write(".gitignore", ".env\n").commit("Ignore");
    repo.write(".env", "A=1")
        .settings(json!({"copy": [".env"]}));
    // Without `exec`, a stop may end `await` first, and the shell would go on to move the file.
    repo.units(json!([unit("a", &[])])).agent(
        r#"[ -e half ] || { touch half; echo $$ > "$OUT/begun"; exec await never; }; mv half a.txt"#,
    );
    let copies = repo.beside("copies");
    fs::create_dir(&copies).unwrap();
    fs::write(copies.join(".env"), "A=2").unwrap();
    let with_copies = ["--copy-from", copies.to_str().unwrap()];

    let (worker, run) = (fleet.worker("w", &with_copies), repo.spawn(&[]));
    repo.await_mark("begun");
    fleet.await_session("a");
    worker.kill();
    let worker = fleet.worker("w", &[]);
    run.wait()
        .exits(10)
        .says("holds the session of a")
        .says("--copy-from");
    repo.sh(r#"! kill -0 "$(cat "$OUT/begun")""#);
    worker.kill();
    let _worker = fleet.worker("w", &with_copies);
    fleet.await_answer("a");
    repo.run(&[]).exits(0);
    assert_eq!(
        fleet.ledger_of("a", "outcome"),
        json!(["interrupted", "landed"])
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_late_answer_is_used_if_its_unit_has_had_no_session_since() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])]));
    repo.agent(&format!(
        "touch \"$OUT/begun\"; await go; {HONEST}; {COSTS}"
    ));
    let (worker, run) = (fleet.worker("w", &[]), repo.spawn(&[]));
    repo.await_mark("begun");
    fleet.await_session("a");
    worker.kill();
    repo.release("go");
    // A workflow needs some worker to notice a loss, and this one must take no session.
    let witness = fleet.worker("witness", &[]);
    run.kill();
    test_support::wait_until("the loss", || {
        let open = fleet.ask(&[
            "workflow",
            "count",
            "--query",
            "ExecutionStatus='Running' AND TaskQueue='driver'",
        ]);
        open.is_some_and(|count| count.trim().ends_with(" 0"))
    });
    witness.kill();
    let run = repo.spawn(&[]);
    run.await_text("w was lost");
    fleet.await_task(|task| task["kind"] == "session" && task["waiting"].is_string());
    repo.driver(&["stop", "job.json"]).exits(0);
    run.wait().exits(143).never_says("a; its work is kept");

    let _worker = fleet.worker("w", &[]);
    fleet.await_answer("a");
    repo.run(&[]).exits(0).says("no new session is needed");
    assert_eq!(repo.sessions(), ["a"]);
    let costs = repo
        .ledger()
        .into_iter()
        .filter_map(|line| line["cost_usd"].as_f64());
    assert_eq!(costs.sum::<f64>(), 1.0);
    fleet.assert_finished(&["a"]);
}
