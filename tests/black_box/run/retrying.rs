//! No session is bought for nothing: kept work, failures with one cause, and agents that stand in.

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo, unit};

/// Its check fails until `$OUT/database` exists, with another time, path and id each time.
fn needs_database(id: &str) -> Value {
    let complain = format!(r#"echo "{id}: no database at $TMPDIR after 0.$$s""#);
    let verify = format!(
        r#"test -f {id}.txt && {{ test -f "$OUT/database" || {{ {complain}; false; }}; }}"#
    );
    json!({"id": id, "brief": "Query.", "verify": verify})
}

#[test]
fn units_with_one_error_are_shown_once_and_retried_with_no_session() {
    let repo = Repo::new();
    let silent = json!({"id": "c", "brief": "Fail.", "verify": "test -f never"});
    repo.units(json!([needs_database("a"), needs_database("b"), silent]))
        .settings(json!({"max_retries": 1}))
        .agent(HONEST);
    let ended = repo.run(&[]).exits(30).says("`driver retry job.json a b`");
    assert_eq!(
        ended.stdout.matches("no database at /").count(),
        1,
        "{}",
        ended.stdout
    );
    let report = repo
        .driver(&["report", "job.json", "--format", "markdown"])
        .exits(0);
    assert!(
        report.stdout.contains("driver retry job.json a b\n"),
        "{}",
        report.stdout
    );

    repo.release("database");
    repo.driver(&["retry", "--all"])
        .exits(0)
        .says("a, b, c have");
    repo.run(&[]).exits(30).says("c, its kept work: the check");
    assert_eq!(repo.statuses(), ["done", "done", "blocked"]);
    assert_eq!(
        repo.sessions()[3..],
        ["c"],
        "the free check left c its attempt"
    );

    repo.driver(&["retry", "c", "--hint", "Make the file."])
        .exits(0);
    repo.run(&[]).exits(30).never_says("its kept work:");
    assert!(repo.prompt("c", 3).contains("Make the file."));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_shared_cause_stops_the_run_and_buys_no_session_until_it_is_mended() {
    let repo = Repo::new();
    let ids = ["a", "b", "c", "d", "e"];
    repo.units(json!(ids.map(needs_database)))
        .settings(json!({"max_retries": 1, "jobs": 1}))
        .agent(HONEST);
    repo.run(&[])
        .exits(10)
        .says("a, b, c all failed with the same error");
    repo.run(&[]).exits(10);
    assert_eq!(repo.sessions(), ["a", "b", "c"]);
    repo.release("database");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ids);
    assert_eq!(repo.status()["total"]["attempts"], 5);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_hint_says_that_the_cause_is_the_units_own() {
    let repo = Repo::new();
    repo.units(json!(["a", "b", "c"].map(needs_database)))
        .settings(json!({"max_retries": 1}))
        .agent(HONEST);
    repo.run(&[]).exits(10);
    repo.driver(&["retry", "--all", "--hint", "Start one."])
        .exits(0);
    repo.run(&[])
        .exits(30)
        .says("a, b, c are blocked by one error");
}

#[test]
fn the_lines_of_passing_tests_do_not_push_the_traceback_out_of_the_prompt() {
    let repo = Repo::new();
    let passes = "seq 2000 | sed 's/.*/PASSED t.py::test_many[&]/'";
    let verify =
        format!("test -f mended || {{ {passes}; echo where-it-$((6 * 7)); {passes}; false; }}");
    repo.units(json!([{"id": "a", "brief": "Mend.", "verify": verify}]))
        .agent("touch a; [ $DRIVER_ATTEMPT = 1 ] || touch mended");
    repo.run(&[]).exits(0);
    let prompt = repo.prompt("a", 2);
    assert!(
        prompt.contains("where-it-42") && !prompt.contains("test_many[1"),
        "{prompt}"
    );
}

#[test]
fn the_next_agent_works_while_the_first_is_limited_or_refused() {
    let repo = Repo::new();
    let limited = r#"echo first >> "$OUT/agents"; echo '{"status": "rate_limited", "retry_after_seconds": 3600}' > "$DRIVER_RESULT""#;
    let second = format!(r#"echo "second$DRIVER_MODEL" >> "$OUT/agents"; {HONEST}"#);
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .settings(json!({
            "agent": [{"command": limited}, {"command": second}],
            "roles": {"implementer": {"model": "the-firsts"}},
            "max_retries": 1,
        }));
    repo.run(&[]).exits(0).says("paused");
    assert_eq!(repo.marks("agents"), ["first", "second", "second"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn time_asleep_counts_against_no_limit() {
    let repo = Repo::new();
    let limits = json!({"max_wall_clock_seconds": 20, "session_timeout_seconds": 20, "silence_timeout_seconds": 20,
        "unit_budget": {"seconds": 20}, "max_retries": 1, "confine": false});
    repo.units(json!([unit("a", &[])])).settings(limits);
    let running = repo
        .agent(&format!(
            r#"echo $PPID > "$OUT/supervisor"; touch "$OUT/began"; await woken; {HONEST}"#
        ))
        .spawn(&[]);
    repo.await_mark("began");
    let frozen = format!("{} {}", running.pid(), repo.marks("supervisor")[0]);
    repo.sh(&format!(
        "kill -STOP {frozen}; sleep 21; kill -CONT {frozen}"
    ));
    repo.release("woken");
    running.wait().exits(0);
    assert_eq!(repo.sessions(), ["a"]);
}
