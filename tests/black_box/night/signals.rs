//! Signals, the background, and other drivers.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use test_support::{wait_for, wait_until};

use super::rig::{job, many};
use crate::harness::Repo;

const WAITS: &str = "touch $OUT/began; await go; echo done > $DRIVER_UNIT.txt";

/// Its first session leaves a grandchild that writes on and on, in a session of its own.
fn with_grandchild(trap: &str) -> Repo {
    let agent = format!(
        r#"if first a; then
  echo half > half.txt
  (setsid sh -c '{trap} while echo more >> $OUT/began; do sleep 0.1; done' &)
  await never
fi
test -f half.txt && echo done > u1.txt"#
    );
    let repo = job(many(1), &agent);
    repo.settings(json!({"max_retries": 1}));
    repo
}

fn assert_resumes_from_its_work(repo: &Repo) {
    repo.assert_nothing_runs();
    repo.run(&[]).exits(0);
    assert_eq!(repo.column("outcome"), json!(["interrupted", "landed"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn each_signal_ends_every_process_and_keeps_the_work() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        let repo = with_grandchild("");
        let run = repo.spawn_until("began", &[]);
        run.signal(signal);
        run.wait().exits(code).says("Next: driver run job.json");
        assert_eq!(repo.statuses(), ["todo"]);
        assert_resumes_from_its_work(&repo);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_grandchild_that_ignores_sigterm_is_killed() {
    let repo = with_grandchild(r#"trap "" TERM INT HUP;"#);
    let run = repo.spawn_until("began", &[]);
    let began = Instant::now();
    run.signal(Signal::INT);
    run.wait().exits(130);
    // Ten seconds are promised. The rest is for a machine that is busy with other tests.
    assert!(began.elapsed() < Duration::from_secs(30));
    assert_resumes_from_its_work(&repo);
}

#[test]
fn a_signal_ends_setup_a_check_or_a_wait() {
    let hang = "touch $OUT/began; await never";
    for setting in ["setup", "gate", "verify", "until_cmd"] {
        let repo = job(json!([{"id": "a", "brief": "Do."}]), "touch a");
        repo.settings(json!({"verify": "true"}));
        match setting {
            "until_cmd" => repo.edit_job(|job| {
                job["state"] = json!({"external": [{"kind": "ci", "ref": "CI", "status": "running", "until_cmd": hang}]});
            }),
            _ => repo.settings(json!({setting: hang})),
        };
        let run = repo.spawn_until("began", &[]);
        run.signal(Signal::TERM);
        run.wait().exits(143);
        repo.assert_nothing_runs();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn stop_ends_a_run_or_the_sessions_that_a_killed_one_left() {
    let repo = with_grandchild("");
    let run = repo.spawn_until("began", &[]);
    repo.driver(&["stop", "job.json"])
        .exits(0)
        .says("Stopped the run");
    run.wait().exits(143);
    assert_resumes_from_its_work(&repo);
    repo.driver(&["stop", "job.json"])
        .exits(0)
        .says("Nothing is running");

    let repo = with_grandchild("");
    repo.spawn_until("began", &[]).kill();
    repo.driver(&["stop", "job.json"])
        .exits(0)
        .says("Ended 1 session");
    assert_resumes_from_its_work(&repo);
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let repo = job(many(1), WAITS);
    let run = repo.start(
        repo.command("sh")
            .args(["-c", r#"trap '' HUP; exec "$DRIVER" run job.json"#]),
    );
    repo.await_mark("began");
    run.signal(Signal::HUP);
    repo.release("go");
    run.wait().exits(0).never_says("stopping");
}

#[test]
fn a_detached_run_goes_on_and_a_second_driver_is_told_its_process() {
    let repo = job(many(1), WAITS);
    let detached = repo.run(&["--detach", "--json"]).exits(0).json();
    for flags in [&[][..], &["--detach"]] {
        repo.run(flags)
            .exits(40)
            .says(&format!("process {}", detached["pid"]));
    }
    repo.release("go");
    repo.await_quiet();
    assert_eq!([repo.statuses(), repo.sessions()], [["done"], ["u1"]]);
    let log = std::fs::read_to_string(detached["log"].as_str().unwrap()).unwrap();
    assert!(log.contains("1 unit proven"), "{log}");
}

#[test]
fn a_run_that_cannot_start_does_not_vanish_into_the_background() {
    let repo = job(many(1), WAITS);
    repo.settings(json!({"gate": "echo broken; false"}));
    repo.run(&["--detach"]).exits(10).says("broken");
}

#[test]
fn a_broken_pipe_does_not_end_a_run() {
    let repo = job(many(2), WAITS);
    let mut command = repo.driver_command(&["run", "job.json"]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    repo.release("go");
    assert!(wait_for("the run's end", || child.try_wait().unwrap()).success());
    assert_eq!(repo.statuses(), ["done"; 2]);
}

#[test]
fn the_machine_is_kept_awake_for_as_long_as_the_driver_lives() {
    let repo = job(many(1), WAITS);
    let keeper = "#!/bin/sh\necho \"$*\" > $OUT/awake; cat; touch $OUT/may-sleep\n";
    ["systemd-inhibit", "caffeinate"]
        .iter()
        .for_each(|name| repo.program(name, keeper));
    let run = repo.spawn_until("began", &[]);
    wait_until("the keeper", || !repo.marks("awake").is_empty());
    assert!(!repo.out("may-sleep").exists());
    run.kill();
    repo.await_mark("may-sleep");
}
