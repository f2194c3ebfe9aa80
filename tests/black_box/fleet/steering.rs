//! Queues, `status`, budgets, `stop`, and workers that come and go.

use rustix::process::Signal;
use serde_json::json;

use super::rig::Fleet;
use crate::harness::{HONEST, unit};

/// The first session leaves half the work, and waits. A later one finishes it.
const IN_TWO_HALVES: &str = r#"
    [ -e half.txt ] || { echo "$WORKER" > half.txt; touch "$OUT/half"; exec await never; }
    cp half.txt a.txt"#;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_goes_to_its_queue_and_status_says_where_it_is() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    let on = |id: &str, worker: &str| json!({"id": id, "brief": "Do.", "verify": format!("test $WORKER = {worker} -a -f {id}.txt")});
    let (mut named, mut by_role) = (on("named", "large"), on("by-role", "large"));
    (named["queue"], by_role["role"]) = ("big".into(), "planner".into());
    repo.units(json!([on("plain", "small"), named, by_role]))
        .agent(&format!("await go; {HONEST}"))
        .settings(json!({"roles": {"planner": {"queue": "big"}}}));
    let _small = fleet.worker("small", &[]);
    let run = repo.spawn(&[]);
    assert_eq!(fleet.await_session("plain"), "small");
    fleet.await_task(|it| it["unit"] == "named" && it["waiting"] == "no_worker");
    repo.driver(&["status", "job.json"])
        .says("plain: session on small")
        .says("named: session waiting for a worker of the queue big")
        .says("No worker is listening on the queue big. Start one: driver worker --queue big");

    // What no worker has taken can be stopped without one, and leaves no trace.
    repo.driver(&["stop", "job.json"]).exits(0);
    run.wait()
        .exits(143)
        .says("no worker is listening on the queue big");
    assert_eq!(fleet.ledger_of("named", "outcome"), json!([]));
    let _large = fleet.worker("large", &["--queue", "big"]);
    repo.release("go");
    repo.run(&[]).exits(0);
    for unit in ["named", "by-role"] {
        assert_eq!(fleet.ledger_of(unit, "worker"), json!(["large"]));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_budget_ends_a_session_from_its_heartbeats() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    let event = json!({"type": "assistant", "message": {
        "id": "m1", "model": "m", "content": [], "usage": {"input_tokens": 5000},
    }});
    repo.write_script(
        "tools/claude",
        &format!("[ $1 = --version ] && exit; echo '{event}'; await never"),
    )
    .units(json!([unit("a", &[])]))
    .settings(json!({"agent": "claude", "agents": {"claude": {"program": "tools/claude"}}}));
    let _worker = fleet.worker("w", &[]);
    repo.run(&["--max-tokens", "1000"]).exits(20);
    assert_eq!(fleet.ledger_of("a", "outcome"), json!(["interrupted"]));
    assert_eq!(fleet.tokens(), 5000);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn stop_reaches_a_session_with_or_without_its_driver_and_the_work_is_kept() {
    for is_killed in [false, true] {
        let Some(fleet) = Fleet::new() else { return };
        let repo = &fleet.repo;
        repo.units(json!([unit("a", &[])])).agent(IN_TWO_HALVES);
        let worker = fleet.worker("w", &[]);
        let run = repo.spawn(&[]);
        repo.await_mark("half");
        if is_killed {
            run.signal(Signal::KILL);
            run.wait();
            repo.driver(&["stop", "job.json"])
                .exits(0)
                .says("Ended 1 session");
        } else {
            repo.driver(&["stop", "job.json"]).exits(0);
            run.wait().exits(143);
        }
        worker.await_text("ended as interrupted");
        repo.run(&["--local"]).exits(0);
        assert_eq!(repo.read("a.txt"), "w\n");
        assert_eq!(fleet.ledger_of("a", "attempt"), json!([1, 1]));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_that_is_told_to_end_hands_its_work_to_another() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])])).agent(IN_TWO_HALVES);
    let first = fleet.worker("first", &[]);
    let run = repo.spawn(&[]);
    repo.await_mark("half");
    first.signal(Signal::TERM);
    first.wait().exits(0);
    let _second = fleet.worker("second", &[]);
    run.wait().exits(0);
    assert_eq!(repo.read("a.txt"), "first\n");
    assert_eq!(fleet.ledger_of("a", "worker"), json!(["first", "second"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_outlives_its_workers_process() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])]))
        .agent(&format!("touch \"$OUT/begun\"; await go; {HONEST}"));
    let worker = fleet.worker("w", &[]);
    let run = repo.spawn(&[]);
    repo.await_mark("begun");
    fleet.await_session("a");
    worker.kill();
    let worker = fleet.worker("w", &[]);
    worker.await_text("picked up");
    repo.release("go");
    run.wait().exits(0);
    assert_eq!(repo.sessions(), ["a"]);
    fleet.assert_finished(&["a"]);
}
