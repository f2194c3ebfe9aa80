//! What becomes of sessions whose driver, or supervisor, has been killed.

use std::fs;

use serde_json::json;

use super::rig::{is_the_drivers, job, many, sorted};
use crate::harness::{HONEST, Repo, unit};

const WAITS: &str = r#"touch $OUT/began-$DRIVER_UNIT; await go-$DRIVER_UNIT
echo done > $DRIVER_UNIT.txt; say '{"usage": {"tokens": 5, "cost_usd": 1}}'"#;

/// Its first session does half of the work and hangs. The second needs that half.
const IN_HALVES: &str = r#"
if first a; then
  echo half > half.txt; say '{"usage": {"tokens": 5, "cost_usd": 1}}'
  setsid await never &
  touch $OUT/began; await never
fi
test -f half.txt && echo done > a.txt"#;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_rerun_attaches_to_what_runs_and_collects_what_finished_meanwhile() {
    let repo = job(many(2), WAITS);
    let run = repo.spawn_until("began-u1", &[]);
    repo.await_mark("began-u2");
    run.kill();
    repo.release("go-u1");
    test_support::wait_until("u1's end", || {
        !repo.sh("find .git/driver -name ended.json").is_empty()
    });
    let run = repo.spawn(&[]);
    run.await_text("landed u1");
    repo.release("go-u2");
    run.wait().exits(0).says("resumed u2").says("$2.00");
    assert_eq!(sorted(repo.sessions()), ["u1", "u2"]);
    assert_eq!(repo.column("outcome"), json!(["landed", "landed"]));
}

/// A repository whose one session has committed and finished since its driver was killed.
fn finished_with_no_driver() -> Repo {
    let commits = "echo early > early.txt; git add early.txt; git commit -qm Early";
    let repo = job(many(1), &format!("{commits}\n{WAITS}"));
    repo.spawn_until("began-u1", &[]).kill();
    repo.release("go-u1");
    repo.await_quiet();
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_finished_session_is_collected_after_the_repository_or_the_drivers_home_has_moved() {
    let renamed = |repo: &mut Repo| {
        let root = repo.beside("renamed");
        fs::rename(&repo.root, &root).unwrap();
        repo.root = root;
    };
    let with_another_home = |repo: &mut Repo| {
        let home = repo.beside("other state").display().to_string();
        repo.env.push(("DRIVER_HOME".into(), home));
    };
    for change in [renamed, with_another_home] {
        let mut repo = finished_with_no_driver();
        change(&mut repo);
        repo.run(&[]).exits(0);
        assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
        assert_eq!(repo.git(&["log", "--format=%s", "early.txt"]), "Early");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_copy_of_the_repository_leaves_the_originals_session_alone() {
    let mut repo = finished_with_no_driver();
    repo.sh("cp -a . ../copy");
    for root in [repo.beside("copy"), repo.root.clone()] {
        repo.root = root;
        repo.run(&[]).exits(0);
        assert_eq!(repo.sessions().len(), 2, "only the copy needs a new one");
    }
}

#[test]
fn work_that_awaited_a_slow_check_at_the_kill_lands_once_with_no_new_session() {
    let verify = "touch $OUT/checking; await go; test -f a.txt";
    let repo = job(
        json!([{"id": "a", "brief": "Do.", "verify": verify}]),
        HONEST,
    );
    repo.spawn_until("checking", &[]).kill();
    // A check is free to repeat, so it does not outlive its driver.
    repo.await_quiet();
    assert_ne!(repo.statuses(), ["done"]);
    repo.release("go");
    repo.run(&[]).exits(0);
    assert_eq!([repo.sessions(), repo.landed("main")], [["a"], ["a"]]);
    assert_eq!(repo.unit("a")["commits"], json!([repo.head()]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_dead_supervisors_processes_are_ended_and_the_retry_has_its_work() {
    for flags in [&[][..], &["--in-place"]] {
        let repo = job(json!([unit("a", &[])]), IN_HALVES);
        repo.settings(json!({"max_retries": 1}));
        let _run = repo.spawn_until("began", flags);
        repo.kill_all(is_the_drivers);
        assert!(!repo.processes().is_empty());
        repo.run(flags).exits(0);
        repo.assert_nothing_runs();
        assert_eq!(repo.column("outcome"), json!(["interrupted", "landed"]));
        assert_eq!(repo.total_of("cost_usd"), 1.0);
        assert_eq!(repo.git(&["show", "main:half.txt"]), "half");
    }
}

#[test]
fn a_supervisor_that_dies_under_a_live_driver_costs_no_attempt() {
    let repo = job(
        json!([unit("a", &[])]),
        r#"supervisor=$PPID
        [ "$(ps -o comm= -p $PPID)" = bwrap ] && supervisor=$(ps -o ppid= -p $PPID)
        if first a; then touch half; kill -9 $supervisor; exec await never; fi; mv half a.txt"#,
    );
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(0);
    repo.assert_nothing_runs();
    assert_eq!(repo.column("outcome"), json!(["interrupted", "landed"]));
}

#[test]
fn uncommitted_edits_of_a_killed_agent_survive_a_move_of_the_branch() {
    let repo = job(json!([unit("a", &[])]), IN_HALVES);
    let _run = repo.spawn_until("began", &[]);
    repo.kill_all(|_| true);
    repo.sh("echo mine > mine.txt; git add mine.txt; git commit -qm Mine");
    repo.run(&["--accept-head"]).exits(0);
    assert!(repo.has("half.txt") && repo.has("mine.txt"));
}

#[test]
fn a_session_in_place_is_attached_to_and_only_with_that_flag() {
    let repo = job(many(1), WAITS);
    repo.spawn_until("began-u1", &["--in-place"]).kill();
    repo.run(&[]).exits(10).says("--in-place");
    repo.release("go-u1");
    repo.run(&["--in-place"]).exits(0);
    assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
}

#[test]
fn a_session_with_no_driver_keeps_its_time_limit() {
    let repo = job(many(1), "await never");
    repo.settings(json!({"session_timeout_seconds": 0.5, "max_retries": 1}));
    repo.run_until_crash("after-spawn", &[]).exits(-9);
    repo.await_quiet();
    repo.run(&[]).exits(30).says("session_timeout_seconds");
    assert_eq!(repo.ledger().len(), 1);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_job_stopped_after_four_of_sixteen_units_needs_exactly_twelve_more_sessions() {
    let repo = job(many(16), HONEST);
    repo.run(&["--max-sessions", "4"]).exits(20);
    assert_eq!(repo.landed("main").len(), 4);
    repo.run(&[]).exits(0);
    assert_eq!((repo.sessions().len(), repo.landed("main").len()), (16, 16));
}
