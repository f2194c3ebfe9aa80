//! Units beside each other, beside the user, and after each other.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

/// Starts both sessions from the same tip.
pub const TOGETHER: &str = r#"touch "$OUT/$DRIVER_UNIT"; await a; await b"#;

#[test]
fn a_later_unit_that_breaks_an_earlier_one_is_repaired() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]));
    // The first repair undoes b, which the repair's own check refuses.
    repo.agent(
        "case $DRIVER_UNIT-$DRIVER_ATTEMPT in a-*) touch a.txt;; b-*) mv a.txt b.txt;; *-1) mv b.txt a.txt;; *) touch b.txt;; esac",
    );
    repo.run(&[])
        .exits(0)
        .says("`test -f 'a.txt'` fails on the final commit");
    assert_eq!(
        repo.sessions(),
        ["a", "b", "driver-repair", "driver-repair"]
    );
    assert!(repo.has("a.txt") && repo.has("b.txt"));
}

#[test]
fn a_break_that_cannot_be_repaired_is_reported() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .settings(json!({"max_retries": 1}));
    repo.agent("case $DRIVER_UNIT in a) touch a.txt;; b) mv a.txt b.txt;; esac");
    repo.run(&[])
        .exits(30)
        .says("driver-repair has used its attempts");
    repo.run(&[]).exits(30);
    assert_eq!(
        (repo.sessions().len(), &repo.status()["finished"]),
        (3, &json!(false))
    );
    repo.driver(&["drop", "job.json", "driver-repair"]).exits(0);
    repo.run(&[]).exits(30).says(r#""recheck": false"#);
    assert_eq!(repo.sessions().len(), 3, "a dropped repair stays dropped");
}

#[test]
fn a_check_that_holds_only_for_a_while_is_not_rechecked() {
    let repo = Repo::new();
    let scaffold = json!({"id": "up", "run": "touch scaffold", "verify": "test -f scaffold", "recheck": false});
    repo.units(json!([scaffold, {"id": "down", "run": "rm scaffold", "depends_on": ["up"], "verify": "test ! -e scaffold"}]));
    repo.run(&[]).exits(0);
    assert_eq!(repo.statuses(), ["done", "done"]);
}

#[test]
fn a_red_gate_stops_the_start_or_binds_once_it_is_green() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("green", &["a"]),
        unit("red", &["green"])
    ]));
    repo.settings(json!({"gate": "echo no green.txt; test -f green.txt", "max_retries": 1}));
    repo.agent(&format!(
        "{HONEST}; [ $DRIVER_UNIT != red ] || rm green.txt"
    ));
    repo.run(&[])
        .exits(10)
        .says("no green.txt")
        .says("--allow-red-gate");
    assert!(repo.sessions().is_empty());
    repo.run(&["--allow-red-gate"]).exits(30).says("the gate");
    assert_eq!(repo.landed("main"), ["a", "green"]);
}

#[test]
fn a_gate_that_a_unit_left_red_on_purpose_does_not_stop_the_next_run() {
    let repo = Repo::new();
    let mut red = unit("red", &[]);
    (red["gate"], red["recheck"]) = (json!(false), json!(false));
    repo.units(json!([red, unit("fix", &["red"])]))
        .settings(json!({"gate": "test ! -f red.txt"}));
    repo.agent(&format!("rm -f red.txt; {HONEST}"));
    repo.run(&["--max-sessions", "1"]).exits(20);
    repo.run(&[]).exits(0);
}

#[test]
fn the_users_edit_stash_and_commit_all_survive() {
    let repo = Repo::new();
    repo.write("mine", "one\n")
        .commit("Mine")
        .sh("git branch other; echo stashed > mine; git stash -q; echo edited > mine");
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "test -f a.txt && test -f late"}]));
    let others = repo.git(&["rev-parse", "other", "stash"]);
    let run = repo
        .agent(&format!(
            r#"git stash clear; git branch -D other; touch "$OUT/began"; await go; {HONEST}"#
        ))
        .spawn(&[]);
    repo.await_mark("began");
    repo.sh("touch late staged; git add late; git commit -qm Late; git add staged");
    repo.release("go");
    run.wait()
        .exits(0)
        .says("agents will not see your uncommitted changes to mine");
    assert_eq!(
        repo.git(&["log", "--format=%s", "main"]),
        "a\nLate\nMine\nStart"
    );
    assert_eq!(
        (
            repo.read("mine").as_str(),
            repo.git(&["rev-parse", "other", "stash"])
        ),
        ("edited\n", others)
    );
    assert_eq!(
        repo.git(&["status", "--porcelain", "-uno"]),
        " M mine\nA  staged"
    );
    assert_eq!(repo.sessions().len(), 1);
}

#[test]
fn work_waits_under_a_ref_while_the_users_edit_is_in_the_way() {
    let repo = Repo::new();
    let tip = repo.head();
    repo.git(&["config", "merge.autoStash", "true"]);
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .write("README.md", "My edit.\n");
    repo.agent(&format!("echo $DRIVER_UNIT >> README.md; {HONEST}"));
    for _ in 0..2 {
        repo.run(&[])
            .exits(10)
            .says("git merge refs/driver/night/landed");
        assert_eq!(
            (repo.head(), repo.read("README.md")),
            (tip.clone(), "My edit.\n".into())
        );
    }
    assert_eq!(repo.status()["waiting_ref"], "refs/driver/night/landed");

    repo.sh("git stash -q; git merge -q refs/driver/night/landed");
    repo.run(&[]).exits(0);
    assert_eq!(
        (repo.landed("main"), repo.sessions().len()),
        (vec!["a".into(), "b".into()], 2)
    );
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");
}

#[test]
fn work_that_waited_is_rechecked_with_the_edit_that_was_in_its_way() {
    let repo = Repo::new();
    let run = "echo more >> README.md; touch a";
    repo.units(json!([{"id": "a", "run": run, "verify": "test -f a && ! grep Mine README.md"}]))
        .settings(json!({"max_retries": 1}))
        .agent("true")
        .write("README.md", "Mine.\n");
    repo.run(&[]).exits(10).says("the job again to recheck it");
    repo.sh("git commit -qam Mine; git merge -q -X ours --no-edit refs/driver/night/landed");
    repo.run(&["--accept-head"]).exits(30).says("grep Mine");
}

#[test]
fn an_ignored_file_of_the_users_is_never_overwritten() {
    let repo = Repo::new();
    repo.write(".gitignore", "a.txt\n")
        .commit("Ignore")
        .write("a.txt", "precious\n");
    repo.units(json!([unit("a", &[])]))
        .agent(&format!(
            "{HONEST}; git add -f a.txt; git commit -qm Forced"
        ))
        .run(&[])
        .exits(10);
    assert_eq!(repo.read("a.txt"), "precious\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_commit_of_the_users_that_breaks_the_gate_costs_no_attempt_and_no_session() {
    for verify in ["test -f a.txt", "test -f a.txt -a ! -f broken"] {
        let repo = Repo::new();
        let gate = r#"test ! -f broken || { test -f a.txt || touch "$OUT/red"; false; }"#;
        repo.units(json!([{"id": "a", "brief": "Do.", "verify": verify}, unit("b", &[])]))
            .settings(json!({"gate": gate}));
        repo.agent(&format!(
            "{TOGETHER}; await committed; [ $DRIVER_UNIT = a ] || {{ await red; sleep 1; }}; {HONEST}"
        ));
        let running = repo.spawn(&[]);
        repo.await_mark("a");
        repo.sh("touch broken; git add broken; git commit -qm Break");
        running.await_text("has moved to");
        repo.release("committed");
        running
            .wait()
            .exits(10)
            .says("where the branch was moved during the run");

        repo.sh("git rm -q broken; git commit -qm Mend");
        repo.run(&["--accept-head"]).exits(0);
        assert_eq!(repo.sessions().len(), 2);
    }
}

#[test]
fn an_irreversible_unit_is_not_proven_by_a_pass_from_before_its_work() {
    let repo = Repo::new();
    let deploy = json!({"id": "deploy", "irreversible": "deploy",
        "run": r#"await checked; touch "$OUT/down""#,
        "verify": r#"test ! -f "$OUT/down" && touch "$OUT/checked""#});
    repo.write_job(&json!({"job": {"id": "j", "goal": "Deploy", "authorized": ["deploy"]}, "plan": {"units": [deploy]}}));
    repo.settings(json!({"max_retries": 1}));
    repo.run(&[]).exits(30).says("the check");
}
