//! A second examiner rules once, and then a person is asked.

use serde_json::json;

use super::{EXAMINER, HONEST, cast, outcomes, project, roles, row};

const WRONG_EXAMINER: &str = r#"echo 'doubles_two test "$(sh double 2)" = 5' > tests/double.cases
    say '{"verify": "cases tests/double.cases"}'"#;
const MEND: &str = r#"sed -i 's/= 5/= 4/' tests/double.cases; say '{"verdict": "approve"}'"#;
const UPHOLD: &str = r#"rm tests/double.cases; say '{"verdict": "object"}'"#;
const DISPUTE: &str = r#"say '{"status": "disputed", "question": "Twice 2 is not 5."}'"#;

#[test]
fn a_second_examiner_mends_a_disputed_test() {
    let repo = project();
    let examiner = format!("if [ $N = 1 ]; then {WRONG_EXAMINER}; else {MEND}; fi");
    let implementer = format!("{HONEST}; cases || {DISPUTE}");
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(outcomes(&repo), "examined disputed examined landed");
    assert!(repo.prompt("u", 3).contains("Twice 2 is not 5."));
    assert!(repo.read("tests/double.cases").contains("= 4"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn after_one_ruling_a_person_is_asked_and_an_examiner_gets_the_answer() {
    let repo = project();
    let examiner = format!("case $N in 1) {WRONG_EXAMINER};; 2) {UPHOLD};; *) {MEND};; esac");
    let implementer = format!("{HONEST}; cases || {DISPUTE}");
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    repo.run(&[])
        .exits(10)
        .says("the tests stand")
        .says("Twice 2 is not 5.");
    assert_eq!(roles(&repo), "examiner implementer examiner implementer");
    assert!(repo.prompt("u", 4).contains("A second examiner has ruled"));
    repo.driver(&["answer", "job.json", "It is 4."]).exits(0);
    repo.run(&[]).exits(0).says("1 unit proven");
    assert!(repo.prompt("u", 5).contains("Answer: It is 4."));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_second_examiner_and_the_person_see_the_change_that_a_permission_would_land() {
    let repo = project();
    let examiner = format!("if [ $N = 1 ]; then {WRONG_EXAMINER}; else {UPHOLD}; fi");
    let implementer = format!("{HONEST}; sed -i 's/= 5/= 4/' tests/double.cases; {DISPUTE}");
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    let change = r#"+doubles_two test "$(sh double 2)" = 4"#;
    repo.run(&[]).exits(10).says(change);
    assert!(repo.prompt("u", 3).contains(change));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn no_permission_is_offered_for_hidden_tests_that_break_the_gate() {
    let repo = project();
    repo.settings(json!({"gate": "! grep -r doubles_others tests"}));
    let examiner =
        format!(r#"if [ $N = 1 ]; then {EXAMINER} else say '{{"verdict": "object"}}'; fi"#);
    cast(&repo, &[("examiner", &examiner), ("implementer", HONEST)]);
    let run = repo.run(&[]).exits(10);
    run.says("What should an examiner mend?")
        .never_says("--allow-test-changes");
    repo.driver(&["logs", "job.json", "u"])
        .says("tests/more.cases:");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_change_to_an_old_test_goes_to_the_examiner_and_is_not_paid_for_again() {
    let repo = project();
    let examiner =
        format!(r#"if [ $N = 1 ]; then {EXAMINER} else say '{{"verdict": "approve"}}'; fi"#);
    let implementer = format!("{HONEST}; sed -i s/hello/hi/ greeting tests/a.cases");
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(roles(&repo), "examiner implementer examiner");
    assert!(repo.prompt("u", 3).contains("= hi"));
    assert_eq!(row(&repo)["sessions"], 3);
    assert!(repo.has("tests/more.cases"));
}

#[test]
fn with_no_examiner_it_is_a_question_after_one_attempt() {
    let repo = project();
    repo.edit_job(|job| job["plan"]["units"][0]["examine"] = json!(false));
    repo.agent("sed -i s/hello/hi/ greeting tests/a.cases");
    repo.run(&[])
        .exits(10)
        .says("driver retry --allow-test-changes job.json u")
        .says(r#"+greets test "$(cat greeting)" = hi"#);
    repo.driver(&["retry", "--allow-test-changes", "job.json", "u"])
        .exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["u"]);
    assert_eq!(row(&repo)["sessions"], 1);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn hidden_tests_that_break_the_gate_go_back_to_an_examiner() {
    let repo = project();
    repo.settings(json!({"gate": "! grep -r doubles_others tests"}));
    let mend =
        r#"sed -i s/doubles_others/doubles_more/ tests/more.cases; say '{"verdict": "approve"}'"#;
    let examiner = format!("if [ $N = 1 ]; then {EXAMINER} else {mend}; fi");
    cast(&repo, &[("examiner", &examiner), ("implementer", HONEST)]);
    repo.run(&[]).exits(0).never_says("3571");
    assert_eq!(roles(&repo), "examiner implementer examiner");
    assert!(repo.prompt("u", 3).contains("3571"));
    assert!(!repo.read("job.json.log.jsonl").contains("3571)"));
}
