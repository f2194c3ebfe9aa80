//! One database for sessions and checks: `-j 1`, `exclusive`, and collisions where neither is set.

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo};

/// `db WHO [COMMAND]` uses the database for a moment, or while the command runs. It notes a clash.
const DB: &str = r#"#!/bin/sh
mkdir "$OUT/db" || { echo "$1" >> "$OUT/clashes"; exit 1; }
trap 'rmdir "$OUT/db"; exit 1' TERM
echo "$1" >> "$OUT/users"
eval "${2:-sleep 0.05}"
rmdir "$OUT/db"
"#;

fn project() -> Repo {
    let repo = Repo::new();
    repo.program("db", DB);
    repo.settings(json!({"max_retries": 1}));
    repo
}

fn unit(id: &str, verify: &str) -> Value {
    json!({"id": id, "brief": "Do it.", "verify": verify})
}

fn user(id: &str) -> Value {
    unit(id, &format!("db check; test -f {id}.txt"))
}

fn strength(repo: &Repo, id: &str) -> Value {
    let line = repo.ledger().into_iter().find(|line| line["unit"] == id);
    line.unwrap()["proof"]["strength"].clone()
}

#[track_caller]
fn assert_no_clash(repo: &Repo) {
    assert_eq!(repo.marks("clashes"), [""; 0], "{:?}", repo.marks("users"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn one_job_or_one_name_keeps_everything_apart() {
    for settings in [
        json!({"jobs": 1, "verify_jobs": 4}),
        json!({"exclusive": ["db"]}),
    ] {
        let repo = project();
        repo.write_script(".git/hooks/pre-commit", "db hook");
        repo.units(json!([user("a"), user("b")]))
            .settings(json!({"setup": "db setup", "gate": "db gate"}))
            .settings(settings);
        repo.agent(&format!("db session; {HONEST}"))
            .run(&[])
            .exits(0);
        assert_no_clash(&repo);
        let mut users = repo.marks("users");
        assert!(users.iter().any(|who| who == "hook"));
        users.retain(|who| who != "setup" && who != "hook");
        assert_eq!(users[..5], ["gate", "check", "session", "check", "gate"]);
        assert_eq!(strength(&repo, "b"), "red_to_green");
    }
}

#[test]
fn a_unit_without_the_name_works_meanwhile_and_its_gate_waits() {
    let repo = project();
    let mut units = json!([
        user("a"),
        user("b"),
        unit("c", r#"test -f c.txt; touch "$OUT/checked""#)
    ]);
    (units[0]["exclusive"], units[1]["exclusive"]) = (json!(["db"]), json!(["port", "db"]));
    repo.units(units).settings(json!({"gate": "db gate"}));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT in
        c) await held ;;
        *) db session 'touch "$OUT/held"; await checked; sleep 0.3' ;;
        esac; {HONEST}"#
    ));
    repo.run(&[]).exits(0);
    assert_no_clash(&repo);
    assert_eq!(repo.landed("main"), ["c", "a", "b"]);
}

#[test]
fn a_session_that_outlived_its_run_keeps_its_turn() {
    let mut repo = project();
    repo.units(json!([user("a"), user("b")]))
        .settings(json!({"exclusive": ["db"], "gate": "db gate"}));
    repo.agent(&format!(
        r#"db session 'touch "$OUT/held"; await go'; {HONEST}"#
    ));
    let first = repo.spawn(&[]);
    repo.await_mark("held");
    first.kill();
    // A new variable outdates the stored results, so the gate must run before any work.
    repo.env.push(("NEW".into(), "1".into()));
    repo.write("README.md", "Edited, so that the run warns as it starts.\n");
    let second = repo.spawn(&[]);
    second.await_text("README.md");
    repo.sh(r#"sleep 0.5; touch "$OUT/go""#);
    second.wait().exits(0);
    assert_no_clash(&repo);
    assert_eq!(repo.sessions(), ["a", "b"]);
}

/// The check passes all along, but its first run meets the session at the database.
fn colliding(noise: &str, work: &str) -> Repo {
    let repo = project();
    let verify = format!("await held; db check {noise}");
    repo.units(json!([unit("a", &verify)])).agent(&format!(
        r#"db session 'touch "$OUT/held"; await clashes'; {work}"#
    ));
    repo
}

#[test]
fn a_collision_on_the_tip_is_no_proof() {
    for noise in ["", "2>/dev/null"] {
        let repo = colliding(noise, HONEST);
        repo.run(&[]).exits(0);
        assert_eq!(strength(&repo, "a"), "weak", "{noise}");
    }
}

#[test]
fn a_collision_on_the_tip_does_not_excuse_doing_nothing() {
    colliding("", "")
        .run(&[])
        .exits(30)
        .says("it changed nothing");
}

#[test]
fn a_failure_that_says_that_something_is_in_use_is_run_alone() {
    collides_twice("");
}

#[test]
fn a_failure_that_says_nothing_is_run_alone() {
    collides_twice("exec >/dev/null 2>&1; ");
}

fn collides_twice(start: &str) {
    let repo = project();
    // Only the runs without the work meet `b`, which holds on until there have been two.
    let verify = r#"await held; ls *.txt || db check || { [ $(wc -l < "$OUT/clashes") = 1 ] || touch "$OUT/twice"; false; }"#;
    let verify = &format!("{start}{verify}");
    repo.units(json!([unit("a", verify), unit("b", "test -f b.txt")]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT in
        a) await clashes ;;
        b) db session 'touch "$OUT/held"; await twice; sleep 0.3' ;;
        esac; {HONEST}"#
    ));
    repo.run(&[]).exits(0);
    assert_eq!(repo.marks("clashes").len(), 2);
    assert_eq!(strength(&repo, "a"), "weak");
}

#[test]
fn a_true_failure_costs_one_more_run_and_waits_for_no_session() {
    let repo = project();
    let verify = r#"await began; nice >> "$OUT/runs"; grep -c new README.md"#;
    let a = json!({"id": "a", "brief": "Renew the README.", "verify": verify});
    repo.units(json!([a, unit("b", "test -f b.txt")]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT in
        a) await runs; echo new > README.md ;;
        b) touch "$OUT/began"; await go; {HONEST} ;;
        esac"#
    ));
    let run = repo.spawn(&[]);
    test_support::wait_until("a to land", || repo.landed("main") == ["a"]);
    // The search for unpinned lines may have begun, at a lower priority.
    let runs = repo.marks("runs");
    assert_eq!(
        runs.iter().filter(|nice| **nice == runs[0]).count(),
        3,
        "the tip, the work, and the tip again"
    );
    repo.release("go");
    run.wait().exits(0);
    assert_eq!(strength(&repo, "a"), "red_to_green");
}
