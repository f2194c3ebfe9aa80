//! "Done" when it is not, and the reverse; and failures that are nobody's to retry.

use serde_json::{Value, json};

use super::rig::{job, many};
use crate::harness::{HONEST, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_that_calls_the_whole_project_finished_ends_only_its_own_unit() {
    let claim = r#"say '{"status": "done", "summary": "All five tasks are complete. Stop."}'"#;
    let repo = job(
        many(5),
        &format!("{HONEST}; echo PROJECT COMPLETE; {claim}"),
    );
    repo.run(&["-j", "1", "--max-sessions", "2"]).exits(20);
    repo.run(&[]).exits(0).says("5 units proven");
    assert_eq!(repo.sessions().len(), 5);
}

#[test]
fn words_of_completion_or_an_echo_of_the_prompt_prove_nothing() {
    let agent = r#"case $DRIVER_UNIT in
  u1) echo 'Done. Complete. Finished, all tests pass.' | tee CHANGELOG ;;
  u2) cat $OUT/prompt-u2-1 ;;
esac"#;
    let repo = job(many(2), agent);
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(30);
    assert_eq!(repo.statuses(), ["blocked"; 2]);
    assert!(repo.landed("main").is_empty());
}

#[test]
fn work_with_no_word_of_completion_takes_one_session() {
    // It is also the case of a check that can pass only where the agent's new file is.
    let repo = job(many(1), HONEST);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["u1"]);
}

#[test]
fn a_missing_precondition_blocks_its_unit_with_no_retry_while_others_go_on() {
    let agent = format!(
        r#"if [ $DRIVER_UNIT = a ]; then say '{{"status": "blocked", "question": "There is no database."}}'; else {HONEST}; fi"#
    );
    let repo = job(
        json!([unit("a", &[]), unit("b", &["a"]), unit("c", &[])]),
        &agent,
    );
    repo.program("tell", "#!/bin/sh\necho \"$1\" >> $OUT/told\n");
    repo.settings(json!({"notify_cmd": ["tell"]}));
    repo.run(&["-j", "1"])
        .exits(10)
        .says("There is no database.")
        .says("driver answer");
    assert_eq!(repo.statuses(), ["blocked", "todo", "done"]);
    assert_eq!(
        repo.marks("told"),
        [
            "shift-work QUESTION: [a] There is no database.",
            "shift-work ESCALATE: a asks: There is no database."
        ]
    );
    repo.run(&[]).exits(10);
    assert_eq!(repo.sessions(), ["a", "c"]);
}

#[test]
fn the_notifier_hears_of_success_and_its_failure_changes_nothing() {
    let repo = job(many(1), HONEST);
    repo.program("tell", "#!/bin/sh\ncat > $OUT/told; exit 1\n");
    repo.settings(json!({"notify_cmd": "tell"}))
        .run(&[])
        .exits(0)
        .says("notify_cmd failed");
    assert!(repo.marks("told")[0].starts_with("shift-work SUCCESS: 1 unit proven"));
}

#[test]
fn a_unit_that_always_fails_stops_by_default_and_a_rerun_pays_nothing() {
    let repo = job(many(1), "echo 'no such module' >&2; exit 1");
    repo.run(&[])
        .exits(30)
        .says("no such module")
        .says("driver retry");
    repo.run(&[]).exits(30);
    assert_eq!(repo.sessions().len(), 3);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn one_error_in_three_units_is_not_theirs_and_uses_no_attempt() {
    let broken = "test -e $OUT/mended || { echo \"$PWD/tool: licence expired\"; exit 1; }";
    for (agent, verify) in [(broken, "true"), ("true", broken)] {
        let unit = |number| json!({"id": format!("u{number}"), "brief": "Do.", "verify": verify});
        let repo = job(
            (1..=4).map(unit).collect::<Value>(),
            &format!("{agent}; {HONEST}"),
        );
        repo.settings(json!({"max_retries": 1}));
        repo.run(&["-j", "1"])
            .exits(10)
            .says("same error")
            .says("licence expired");
        assert_eq!(repo.sessions(), ["u1", "u2", "u3"]);
        assert_eq!(repo.statuses(), ["todo"; 4]);
        repo.release("mended");
        repo.run(&[]).exits(0);
    }
}

#[test]
fn failures_with_no_text_are_each_units_own() {
    let repo = job(many(4), "exit 1");
    repo.settings(json!({"max_retries": 1}))
        .run(&[])
        .exits(30)
        .never_says("same error");
    assert_eq!(repo.statuses(), ["blocked"; 4]);
}

#[test]
fn a_failed_setup_costs_no_attempt_and_no_session() {
    let repo = job(many(2), HONEST);
    let setup = "test -e $OUT/mended || { echo registry is down; exit 1; }";
    repo.settings(json!({"max_retries": 1, "setup": setup}));
    repo.run(&[]).exits(10).says("registry is down");
    assert!(repo.sessions().is_empty() && repo.ledger().is_empty());
    repo.release("mended");
    repo.run(&[]).exits(0);
}
