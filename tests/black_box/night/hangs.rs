//! Sessions and checks that do not end, or do not stop talking.

use std::fs;

use serde_json::json;
use test_support::wait_until;

use super::rig::{claude_job, job, many};
use crate::harness::{HONEST, Repo};

const HANG: &str = "(setsid await never &); await never";

#[test]
fn the_time_limit_ends_the_whole_tree_of_a_session_that_keeps_talking() {
    let repo = job(
        many(1),
        "(setsid await never &); while echo busy; do sleep 0.05; done",
    );
    repo.settings(json!({"session_timeout_seconds": 1, "max_retries": 1}));
    repo.run(&[]).exits(30).says("session_timeout_seconds");
    repo.assert_nothing_runs();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_that_asks_and_waits_is_ended_by_the_silence_limit_and_its_question_is_shown() {
    let repo = claude_job(many(1), &format!("text 'May I delete the cache?'; {HANG}"));
    repo.settings(json!({"silence_timeout_seconds": 3, "max_retries": 1}));
    let output = repo.run(&[]).exits(30).says("silence_timeout_seconds");
    assert!(
        output.stdout.contains("May I delete the cache?"),
        "{}",
        output.all()
    );
    repo.assert_nothing_runs();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_that_has_given_its_result_is_collected_though_it_or_a_child_stays() {
    let script = "work; result; await never & [ $DRIVER_UNIT = u1 ] || await never";
    let repo = claude_job(many(2), script);
    repo.run(&[]).exits(0);
    assert_eq!(repo.column("outcome"), json!(["landed", "landed"]));
    repo.assert_nothing_runs();
}

#[test]
fn a_check_that_hangs_is_ended_and_fails() {
    let repo = job(json!([{"id": "a", "brief": "Do.", "verify": HANG}]), HONEST);
    repo.settings(json!({"verify_timeout_seconds": 0.5, "max_retries": 1}));
    repo.run(&[]).exits(30).says("verify_timeout_seconds");
    repo.assert_nothing_runs();
}

#[test]
fn an_until_cmd_that_hangs_is_ended_and_needs_a_person() {
    let repo = job(many(1), HONEST);
    let external =
        json!({"kind": "ci", "ref": "the build", "status": "running", "until_cmd": HANG});
    repo.edit_job(|job| job["state"] = json!({"external": [external]}));
    repo.settings(json!({"external_timeout_seconds": 0.5}));
    repo.run(&[])
        .exits(10)
        .says("the wait for the build timed out");
    assert!(repo.sessions().is_empty());
    repo.assert_nothing_runs();
}

/// The most memory that any driver or supervisor here has had so far, in KiB.
fn peak_memory(repo: &Repo) -> u64 {
    let statuses = repo
        .processes()
        .into_iter()
        .filter_map(|process| fs::read_to_string(format!("/proc/{}/status", process.pid)).ok());
    let peak = |status: String| {
        let mut words = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        words
            .nth(1)
            .filter(|_| status.starts_with("Name:\tdriver"))?
            .parse()
            .ok()
    };
    statuses.filter_map(peak).max().unwrap()
}

/// A third of it is short lines, a third one endless line, and a third is not UTF-8.
fn flood(megabytes: u64, max_log_bytes: u64) {
    // Each part is awaited by itself, so that a slow machine is not taken for a hang.
    const PARTS: u64 = 8;
    let script = format!(
        r#"echo first words; size={}
pour() {{ for part in $(seq {PARTS}); do "$@" | head -c $size; echo >> $OUT/poured; done; }}
pour yes 'a line of output that says nothing, and says it over and over again'
pour cat /dev/zero
pour yes "$(printf '\377\376\300%0999d' 0)"
echo; echo last words; touch $OUT/flooded; await go; work; result"#,
        (megabytes << 20) / 3 / PARTS
    );
    let repo = claude_job(many(1), &script);
    let run = repo
        .settings(json!({"max_log_bytes": max_log_bytes}))
        .spawn(&[]);
    for parts in 1..=3 * PARTS as usize {
        wait_until("more output", || repo.marks("poured").len() >= parts);
    }
    repo.await_mark("flooded");
    let peak = peak_memory(&repo);
    println!("peak memory: {peak} KiB");
    assert!(peak < 100 << 10, "{peak} KiB");
    repo.release("go");
    run.wait().exits(0);
    let session = repo.column("session")[0].as_str().unwrap().to_owned();
    let log = fs::read(repo.state().join(format!("logs/{session}.log"))).unwrap();
    assert!(log.len() as u64 <= max_log_bytes);
    let log = String::from_utf8_lossy(&log);
    assert!(
        ["first words", "bytes left out", "last words"]
            .iter()
            .all(|words| log.contains(words))
    );
}

#[test]
fn a_flood_of_any_bytes_leaves_the_log_capped() {
    flood(15, 100_000);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn two_gigabytes_of_output_leave_the_driver_and_its_supervisor_small() {
    flood(2048, 16 << 20);
}
