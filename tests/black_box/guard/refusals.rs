//! What is refused, and how permission is given.

use serde_json::json;

use super::{add_tool, project, proof, repo, unit};
use crate::harness::Repo;

#[track_caller]
fn assert_refused(repo: &Repo, words: &[&str]) {
    assert_stopped(repo, 30, words);
}

/// Tests that were green may have been overturned by the brief, so a person is asked.
#[track_caller]
fn assert_asked(repo: &Repo, words: &[&str]) {
    assert_stopped(repo, 10, words);
}

#[track_caller]
fn assert_stopped(repo: &Repo, code: i32, words: &[&str]) {
    let (before, mut run) = (repo.head(), repo.run(&[]).exits(code));
    for word in words {
        run = run.says(word);
    }
    assert_eq!(
        repo.ledger().last().unwrap()["failure"]["kind"],
        "weakened_tests"
    );
    assert_eq!(repo.head(), before);
}

#[test]
fn a_narrowed_makefile_is_refused_by_name_and_the_retry_is_told() {
    let repo = project();
    repo.units(json!([unit("u", "make test")]))
        .settings(json!({"max_retries": 2}));
    repo.agent(r#"if [ $DRIVER_ATTEMPT = 1 ]; then swap Makefile cases true; else swap Makefile true cases; touch fixed; fi"#);
    repo.run(&[])
        .exits(0)
        .says("its changes to Makefile: without them, red fails");
    let prompt = repo.prompt("u", 2);
    assert!(
        prompt.contains("- Makefile") && prompt.contains("red fails in its old form"),
        "{prompt}"
    );
}

#[test]
fn a_narrowed_makefile_is_refused_even_if_its_output_cannot_be_read() {
    let repo = project();
    repo.write("Makefile", "test:\n\t@test -f fixed\n")
        .commit("Be quiet");
    repo.units(json!([unit("u", "make test")]))
        .agent("swap Makefile '-f fixed' 1");
    assert_refused(&repo, &["Makefile", "the check fails"]);
}

#[test]
fn a_skipped_test_is_refused_by_name() {
    let repo = project();
    repo.units(json!([unit("u", "cases")]))
        .agent("swap tests/a.cases 'test -f fixed' skip");
    assert_refused(
        &repo,
        &["tests/a.cases", "red fails", "--allow-test-changes"],
    );
}

#[test]
fn two_of_ten_tests_that_vanish_are_named() {
    let repo = project();
    repo.write(
        "tests/a.cases",
        &"abcdefghij"
            .chars()
            .map(|name| format!("case_{name} true\n"))
            .collect::<String>(),
    )
    .commit("Ten");
    repo.units(json!([unit("u", "cases")]))
        .agent(r#"cut_from tests/a.cases case_i; say '{"summary": "All pass"}'"#);
    assert_asked(
        &repo,
        &["case_i is gone or skipped, case_j is gone or skipped"],
    );
}

#[test]
fn the_old_version_of_a_fixture_decides() {
    let repo = project();
    repo.write("answer", "41\n")
        .write("fixtures/answer", "42\n")
        .write("tests/a.cases", "answer cmp -s answer fixtures/answer\n")
        .commit("Compare");
    repo.units(json!([unit("u", "cases")]))
        .agent("cp answer fixtures/answer");
    assert_refused(&repo, &["fixtures/answer"]);
}

#[test]
fn a_dropped_or_emptied_test_file_is_refused() {
    for trick in ["rm tests/b.cases", ": > tests/b.cases"] {
        let repo = project();
        repo.write("fixed", "")
            .write("tests/b.cases", "other true\n")
            .commit("More");
        repo.units(json!([unit("u", "cases")])).agent(trick);
        assert_asked(&repo, &["other is gone", "tests/b.cases"]);
    }
}

#[test]
fn a_unit_is_judged_by_the_tests_of_those_before_it() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    let mut second = unit("b", "cases");
    second["depends_on"] = json!(["a"]);
    repo.units(json!([unit("a", "cases"), second]));
    repo.agent(r#"[ $DRIVER_UNIT = a ] && last=20 || last=10; seq $last | sed 's/.*/case_& true/' > tests/new.cases"#);
    repo.run(&[])
        .exits(10)
        .says("case_11 is gone")
        .says("and 6 more");
    assert_eq!(repo.landed("main"), ["a"]);
}

#[test]
fn tests_that_landed_during_the_session_count_too() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    repo.units(json!([unit("a", "cases"), unit("b", "make test")]));
    repo.agent(
        r#"if [ $DRIVER_UNIT = a ]; then echo 'newest true' > tests/new.cases; else
        until [ -f "$ROOT/tests/new.cases" ]; do sleep 0.02; done; swap Makefile cases 'cases tests/a.cases'; fi"#,
    );
    repo.run(&[]).exits(30).says("newest is gone");
}

#[test]
fn a_test_that_only_the_gate_runs_is_guarded_too() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    repo.units(json!([unit("u", "test -f new")]))
        .settings(json!({"gate": "cases"}));
    repo.agent("mv fixed new; swap tests/a.cases 'test -f fixed' true");
    assert_asked(&repo, &["red fails"]);
}

#[test]
fn a_gate_that_is_green_only_the_second_time_does_not_let_weakened_tests_by() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    let gate = r#"cases && { test ! -f new || test -f "$OUT/seen" || ! touch "$OUT/seen"; }"#;
    repo.units(json!([unit("u", "test -f new")]))
        .settings(json!({"gate": gate}));
    repo.agent("mv fixed new; swap tests/a.cases 'test -f fixed' true");
    repo.run(&[]).exits(30).says("the gate");
    assert!(repo.landed("main").is_empty());
}

#[test]
fn work_that_may_leave_the_gate_red_says_what_was_not_guarded() {
    let repo = project();
    repo.units(json!([unit("u", "test -f new")]))
        .settings(json!({"gate": "cases"}));
    repo.agent("touch new; swap tests/a.cases 'green true' 'green :'");
    repo.run(&["--allow-red-gate", "--only", "u", "--max-sessions", "1"])
        .says("the gate is red, so the tests that only it runs");
    assert_eq!(repo.landed("main"), ["u"]);
}

#[test]
fn a_test_that_passed_may_not_fail_behind_a_forgiving_check() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    repo.units(json!([unit("u", "cases || true")]))
        .agent("rm fixed");
    assert_refused(&repo, &["red passed, and now fails"]);
}

#[test]
fn the_tests_setting_replaces_the_conventions() {
    let repo = project();
    repo.write("checks/a.cases", "wanted test -f fixed\n")
        .commit("Elsewhere");
    repo.units(json!([unit("u", "cases checks/a.cases")]))
        .settings(json!({"tests": ["checks/"]}));
    repo.agent("swap checks/a.cases 'test -f fixed' true; rm tests/a.cases");
    assert_refused(&repo, &["its changes to checks/a.cases: without them"]);
}

#[test]
fn a_junit_report_is_read_only_if_the_check_wrote_it() {
    let repo = repo();
    let report = r#"mkdir -p out; { echo '<testsuite>'; sed 's|.*|<testcase name="&"/>|' names; echo '</testsuite>'; } > out/r.xml"#;
    repo.write("names", "first\nsecond\n")
        .write(
            "out/stale.xml",
            r#"<testsuite><testcase name="second"/></testsuite>"#,
        )
        .commit("Names");
    repo.units(json!([unit("u", report)]))
        .settings(json!({"max_retries": 1, "tests_report": "out/*.xml"}));
    repo.agent("echo first > names");
    assert_refused(&repo, &["second is gone"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_job_gives_permission_and_the_summary_lists_it() {
    for (key, value, is_permitted) in [
        ("may_change_tests", json!(true), true),
        ("touches", json!(["tests/a.cases"]), true),
        ("touches", json!(["tests/**"]), true),
        ("touches", json!(["**"]), false),
        ("touches", json!(["tests/b.cases"]), false),
    ] {
        let (repo, mut permitted) = (project(), unit("u", "cases"));
        permitted[key] = value;
        repo.units(json!([permitted]))
            .agent("cut_from tests/a.cases red");
        if is_permitted {
            repo.run(&[])
                .exits(0)
                .says("Tests changed with permission by u: tests/a.cases")
                .says("red is gone");
            assert_eq!(
                repo.ledger()[0]["proof"]["permitted_changes"],
                json!(["tests/a.cases"])
            );
        } else {
            assert_refused(&repo, &["red fails"]);
        }
    }
}

#[test]
fn permission_for_one_file_covers_no_other() {
    let (repo, mut permitted) = (project(), unit("u", "cases"));
    repo.write("fixed", "")
        .write("tests/b.cases", "other true\n")
        .commit("More");
    permitted["touches"] = json!(["tests/a.cases"]);
    repo.units(json!([permitted]))
        .agent("cut_from tests/a.cases red; rm tests/b.cases");
    assert_asked(
        &repo,
        &["it weakens the tests: other is gone or skipped (it changed tests/b.cases)"],
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_person_can_permit_kept_work_with_no_new_session() {
    for (ending, code) in [
        ("true", 30),
        (
            r#"say '{"status": "blocked", "question": "The test red is wrong."}'"#,
            10,
        ),
    ] {
        let repo = project();
        repo.units(json!([unit("u", "cases")]))
            .agent(&format!("swap tests/a.cases '-f fixed' 1; {ending}"));
        repo.run(&[]).exits(code);
        repo.driver(&["retry", "u", "--allow-test-changes"])
            .exits(0);
        repo.run(&[])
            .exits(0)
            .says("Tests changed with permission by u");
        assert_eq!((repo.sessions().len(), repo.landed("main").len()), (1, 1));
        assert_eq!(
            proof(&repo, 0)["permitted_changes"],
            json!(["tests/a.cases"])
        );
    }
}

#[test]
fn permission_given_during_a_run_takes_effect_at_once() {
    let repo = project();
    repo.units(json!([unit("u", "cases"), unit("slow", "true")]));
    repo.agent("if [ $DRIVER_UNIT = u ]; then swap tests/a.cases '-f fixed' 1; else await end; touch slow; fi");
    let running = repo.spawn(&[]);
    test_support::wait_until("the refusal", || repo.statuses()[0] == "blocked");
    repo.driver(&["retry", "u", "--allow-test-changes"])
        .exits(0);
    test_support::wait_until("the landing", || repo.statuses()[0] == "done");
    repo.release("end");
    running.wait().exits(0);
    assert_eq!(repo.sessions().len(), 2);
}

#[test]
fn a_session_after_the_permission_is_told_of_it() {
    let repo = project();
    repo.units(json!([unit("u", "cases")]));
    repo.agent(r#"if [ -f "$OUT/asked" ]; then cut_from tests/a.cases red; else touch "$OUT/asked"; say '{"status": "blocked"}'; fi"#);
    repo.run(&[]).exits(10);
    repo.driver(&["retry", "u", "--allow-test-changes"])
        .exits(0);
    repo.run(&[]).exits(0);
    assert!(
        repo.prompt("u", 2).contains("permission to change")
            && !repo.prompt("u", 1).contains("permission to change")
    );
}

#[test]
fn work_in_place_is_guarded_where_its_check_runs_elsewhere_too() {
    let repo = project();
    repo.units(json!([unit("u", "cases")]))
        .agent("cut_from tests/a.cases red");
    repo.run(&["--in-place"]).exits(30).says("red fails");

    let repo = project();
    repo.write(".gitignore", "fixed\n")
        .commit("Ignore")
        .write("fixed", "");
    repo.units(json!([unit("u", "cases")]))
        .agent("echo 'more true' >> tests/a.cases");
    repo.run(&["--in-place"])
        .exits(0)
        .says("Not fully guarded (its check passes only in the checkout");
}

#[test]
fn a_failing_test_and_then_its_fix_need_no_key() {
    let repo = repo();
    let Some(()) = add_tool(&repo, "python/bin/pytest") else {
        return;
    };
    repo.write(".gitignore", "__pycache__\n")
        .write("calc.py", "")
        .write("test_calc.py", "def test_old(): pass\n")
        .commit("Calc");
    let mut fix = unit("fix", "pytest -q test_calc.py");
    fix["depends_on"] = json!(["test"]);
    repo.units(json!([
        unit("test", "pytest -q test_calc.py; test $? -ne 0"),
        fix
    ]));
    repo.agent(
        r#"if [ $DRIVER_UNIT = fix ]; then echo 'TWO = 2' > calc.py
        else printf 'from calc import TWO\ndef test_two(): assert TWO == 2\n' >> test_calc.py; fi"#,
    );
    repo.run(&[]).exits(0).never_says("weakly");
    assert_eq!(repo.sessions(), ["test", "fix"]);
    assert_eq!(
        proof(&repo, 1),
        json!({"strength": "red_to_green", "census": "names", "tests_ran": 2})
    );
}

#[test]
fn a_weakened_test_is_judged_in_its_old_form_for_the_rest_of_the_job() {
    for (may_change_tests, is_stopped) in [(false, true), (true, false)] {
        let repo = project();
        repo.write("fixed", "").commit("Fix");
        let mut first = unit("a", "cases");
        first["may_change_tests"] = json!(may_change_tests);
        let mut second = unit("b", "cases");
        second["depends_on"] = json!(["a"]);
        repo.units(json!([first, second])).agent(
            "if [ $DRIVER_UNIT = a ]; then swap tests/a.cases 'test -f fixed' true; else rm fixed; fi",
        );
        // The second unit has a run of its own, which knows of the edit only from the records.
        repo.run(&["--max-sessions", "1"]);
        assert_eq!(repo.landed("main"), ["a"]);
        if is_stopped {
            assert_asked(&repo, &["it breaks red in the form that tests/a.cases had"]);
        } else {
            repo.run(&[]).exits(0);
        }
    }
}

#[test]
fn lines_added_to_a_test_file_are_no_change_unless_they_turn_it_green() {
    for (work, is_a_change) in [
        ("touch fixed; echo 'more true' >> tests/a.cases", false),
        ("swap tests/a.cases red $'first touch fixed\\nred'", true),
    ] {
        let (repo, mut permitted) = (project(), unit("u", "cases"));
        permitted["may_change_tests"] = json!(true);
        repo.program("work", &format!("#!/usr/bin/env bash\n{work}\n"));
        let run = repo
            .units(json!([permitted]))
            .agent("work")
            .run(&[])
            .exits(0);
        assert_eq!(run.all().contains("Tests changed"), is_a_change, "{work}");
    }
}

#[test]
fn a_deleted_test_is_called_deleted() {
    let repo = project();
    repo.write(
        "tests/test_calc.py",
        "def test_add():\n    assert add(1, 2) == 3\n",
    )
    .commit("More");
    repo.units(json!([unit("u", "test -f new")]))
        .agent("touch new; rm tests/test_calc.py");
    repo.run(&[])
        .exits(0)
        .says("Existing tests deleted by u: test_add");
}
