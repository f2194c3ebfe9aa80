//! What a person does during a run: edits to the job, and orders from a second terminal.

use serde_json::json;
use test_support::wait_until;

use super::rig::{job, many, sorted};
use crate::harness::{Repo, Running, unit};

/// `u1` keeps the run alive until the test lets it go.
const AGENT: &str = r#"
case $DRIVER_UNIT in
  u1) touch $OUT/began; await go ;;
  asks) first asks && { say '{"status": "blocked", "question": "Which colour?"}'; exit; } ;;
  fails) first fails && exit 1 ;;
  hangs) touch $OUT/hanging; await never ;;
esac
echo done > $DRIVER_UNIT.txt"#;

/// Once the run has nothing more to write, so that the test's edit starts from the latest text.
fn running(repo: &Repo) -> Running {
    let run = repo.spawn_until("began", &[]);
    wait_until("the checkpoint", || repo.statuses()[0] == "in_progress");
    run
}

#[test]
fn a_new_unit_is_taken_up_and_every_other_edit_is_kept() {
    let repo = job(many(1), AGENT);
    let run = running(&repo);
    repo.edit_job(|job| {
        job["plan"]["units"][0]["title"] = "A better title".into();
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(unit("late", &[]));
    });
    run.await_text("landed late");
    repo.release("go");
    run.wait().exits(0).never_says("--accept-job");
    assert_eq!(repo.statuses(), ["done"; 2]);
    assert_eq!(repo.unit("u1")["title"], "A better title");
}

#[test]
fn a_changed_check_setting_or_status_is_kept_but_waits_for_accept_job() {
    let never = json!({"id": "b", "brief": "Do.", "depends_on": ["u1"], "verify": "false"});
    let repo = job(json!([unit("u1", &[]), never, unit("c", &["b"])]), AGENT);
    repo.settings(json!({"max_retries": 1}));
    let run = running(&repo);
    repo.settings(json!({"max_retries": 5})).edit_job(|job| {
        job["plan"]["units"][1]["verify"] = "true".into();
        job["plan"]["units"][2]["status"] = "dropped".into();
    });
    repo.release("go");
    run.wait()
        .exits(30)
        .says("`verify` of unit b")
        .says("`max_retries` of the settings")
        .says("`status` of unit c");
    assert_eq!(repo.sessions(), ["u1", "b"]);
    assert_eq!(repo.unit("b")["verify"], "true");
    assert_eq!(repo.statuses(), ["done", "blocked", "dropped"]);

    repo.driver(&["retry", "job.json", "b"]).exits(0);
    repo.run(&[]).exits(10).says("--accept-job");
    repo.run(&["--accept-job"]).exits(0);
    assert_eq!(repo.landed("main"), ["u1", "b"]);
}

#[test]
fn an_edit_made_while_a_killed_runs_session_was_alive_waits_too() {
    let repo = job(many(1), AGENT);
    running(&repo).kill();
    repo.edit_job(|job| job["plan"]["units"][0]["verify"] = "true".into());
    repo.release("go");
    repo.run(&[]).exits(10).says("--accept-job");
    repo.run(&["--accept-job"]).exits(0);
    assert_eq!(repo.sessions(), ["u1"]);
}

#[test]
fn a_half_saved_file_is_never_overwritten_and_catches_up_once_mended() {
    let repo = job(many(1), AGENT);
    let run = running(&repo);
    let whole = repo.read("job.json");
    let half = &whole[..whole.len() / 2];
    repo.write("job.json", half).release("go");
    run.wait().exits(10).says("cannot be used as it is now");
    assert_eq!(repo.read("job.json"), half);
    repo.write("job.json", &whole).run(&[]).exits(0);
    assert_eq!(
        [repo.statuses(), repo.sessions(), repo.landed("main")],
        [["done"], ["u1"], ["u1"]]
    );
}

#[test]
fn an_editor_that_saves_an_old_copy_does_not_undo_a_landing() {
    let repo = job(many(2), AGENT);
    let old = repo.checkpoint();
    let run = running(&repo);
    wait_until("u2", || repo.statuses()[1] == "done");
    repo.write_job(&old).release("go");
    run.wait().exits(0);
    assert_eq!(repo.statuses(), ["done"; 2]);
    assert_eq!(sorted(repo.sessions()), ["u1", "u2"]);
    repo.run(&[]).exits(0);
}

#[test]
fn a_yaml_job_is_never_rewritten_and_its_edits_are_taken_up() {
    let mut repo = job(many(1), AGENT);
    repo.job = "night.yaml".into();
    let entry = |id| format!("    - {{id: {id}, brief: Do., verify: test -f {id}.txt}}\n");
    let yaml = format!(
        "# Mine.\njob: {{id: night, goal: Go}}\nplan:\n  units:\n{}",
        entry("u1")
    );
    let run = repo.write("night.yaml", &yaml).spawn_until("began", &[]);
    let yaml = yaml + &entry("late");
    repo.write("night.yaml", &yaml);
    run.await_text("landed late");
    repo.release("go");
    run.wait().exits(0).says("2 units proven");
    assert_eq!(repo.read("night.yaml"), yaml);
}

#[test]
fn answer_retry_and_drop_take_effect_during_a_run() {
    let units = ["u1", "asks", "fails", "hangs"].map(|id| unit(id, &[]));
    let repo = job(
        json!([&units[..], &[unit("after", &["hangs"])]].concat()),
        AGENT,
    );
    let run = repo
        .settings(json!({"max_retries": 1}))
        .spawn_until("hanging", &[]);
    wait_until("two blocked units", || {
        repo.statuses()[1..3] == ["blocked"; 2]
    });
    repo.driver(&["answer", "job.json", "Sea green"]).exits(0);
    repo.driver(&["retry", "job.json", "fails", "--hint", "Try the other door"])
        .exits(0);
    repo.driver(&["drop", "job.json", "hangs"]).exits(0);
    ["landed asks", "landed fails", "landed after"]
        .iter()
        .for_each(|line| run.await_text(line));
    repo.release("go");
    run.wait().exits(0).never_says("--accept-job");
    repo.assert_nothing_runs();
    assert_eq!(repo.statuses(), ["done", "done", "done", "dropped", "done"]);
    assert!(repo.prompt("asks", 2).contains("Sea green"));
    assert!(repo.prompt("fails", 2).contains("Try the other door"));
    assert_eq!(repo.ledger().len(), repo.sessions().len());
}

#[test]
fn dropping_a_unit_whose_session_outlived_its_driver_ends_and_counts_it() {
    let repo = job(
        json!([unit("hangs", &[]), unit("after", &["hangs"])]),
        AGENT,
    );
    repo.spawn_until("hanging", &[]).kill();
    repo.driver(&["drop", "job.json", "hangs"]).exits(0);
    repo.run(&[]).exits(0);
    repo.assert_nothing_runs();
    assert_eq!(repo.column("outcome"), json!(["dropped", "landed"]));
}
