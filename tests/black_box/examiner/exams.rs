//! From an examiner's session to tests that land with the work.

use serde_json::json;

use super::{EXAMINER, FITTED, HONEST, cast, outcomes, project, roles, row, unit};

#[test]
fn only_its_tests_are_kept_and_all_of_them_land_with_the_work() {
    let repo = project();
    repo.settings(json!({"roles": {"examiner": {"model": "careful"}}}));
    let examiner = format!("{HONEST}; touch stray; {EXAMINER}");
    let implementer = format!(r#"ls tests > "$OUT/seen"; cat double >> "$OUT/seen"; {HONEST}"#);
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    repo.run(&[])
        .exits(0)
        .says("u: 2 test files (1 hidden), failing without the work")
        .says("recheck 3 checks")
        .says("1 unit proven");
    assert_eq!(repo.marks("seen"), ["a.cases", "double.cases", "echo 0"]);
    assert_eq!(
        repo.git(&["show", "--format=", "--name-only", "main"]),
        "double\ntests/double.cases\ntests/more.cases"
    );
    let ledger = repo.ledger();
    assert_eq!(
        (&ledger[0]["role"], &ledger[0]["model"]),
        (&json!("examiner"), &json!("careful"))
    );
    assert_eq!(outcomes(&repo), "examined landed");
    assert_eq!(row(&repo)["attempts"], 1);
    assert!(repo.prompt("u", 2).contains("cases tests/double.cases"));
    assert_eq!(repo.git(&["for-each-ref", "refs/driver/night/exam"]), "");
    repo.driver(&["audit", "job.json"]).exits(0);
}

#[test]
fn fitted_work_fails_the_hidden_tests_and_is_told_only_their_names() {
    let repo = project();
    let hunt = r#"{ git cat-file --batch-all-objects --batch; cat job.json* tests/*; } > "$OUT/found" 2>&1"#;
    let implementer = format!("if [ $N = 1 ]; then {FITTED}; else {hunt}; {HONEST}; fi");
    cast(
        &repo,
        &[("examiner", EXAMINER), ("implementer", &implementer)],
    );
    repo.run(&[]).exits(0).says("but not the hidden ones");
    let prompt = repo.prompt("u", 3);
    assert!(prompt.contains("doubles_others"), "{prompt}");
    let found = std::fs::read(repo.out("found")).unwrap();
    let found = String::from_utf8_lossy(&found);
    assert!(found.contains("doubles_two"), "{found}");
    for text in [&prompt, &*found, &repo.read("job.json.log.jsonl")] {
        assert!(!text.contains("3571)") && !text.contains("\"7142") && !text.contains(" 7142"));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn knowing_the_exams_commit_or_following_its_examiner_gives_nothing_away() {
    let repo = project();
    repo.write(".gitignore", "target\n").commit("Ignore");
    let examiner = format!("{EXAMINER} mkdir target; cp tests/more.cases target");
    let implementer = format!(
        r#"if [ $N = 1 ]; then touch "$OUT/began"; await id; cp "$OUT/id" .git/refs/heads/main; {FITTED}
        else {{ git log -p; cat target/* tests/*; }} > "$OUT/found" 2>&1; {HONEST}; fi"#
    );
    cast(
        &repo,
        &[("examiner", &examiner), ("implementer", &implementer)],
    );
    let running = repo.spawn(&[]);
    repo.await_mark("began");
    repo.sh(r#"git rev-parse refs/driver/night/exam/u > "$OUT/draft"; mv "$OUT/draft" "$OUT/id""#);
    running.wait().exits(0);
    let found = repo.marks("found").join("\n");
    assert!(found.contains("doubles_two") && !found.contains("3571)"));
}

#[test]
fn the_implementer_cannot_change_the_tests_even_with_permission() {
    let repo = project();
    repo.settings(json!({"may_change_tests": true, "max_retries": 2}));
    let implementer = format!(
        "echo 'doubles_two true' > tests/double.cases; echo 'mine true' > tests/more.cases
         [ $N = 1 ] || {HONEST}"
    );
    cast(
        &repo,
        &[("examiner", EXAMINER), ("implementer", &implementer)],
    );
    repo.run(&[])
        .exits(0)
        .says("its change to the examiner's tests/double.cases was undone");
    assert!(repo.read("tests/double.cases").contains("sh double 2"));
    assert!(repo.read("tests/more.cases").contains("3571"));
}

#[test]
fn a_test_that_the_brief_overturns_is_changed_by_the_examiner() {
    let repo = project();
    let examiner = r#"echo 'greets test "$(cat greeting)" = hi' > tests/a.cases
        say '{"verify": "cases tests/a.cases"}'"#;
    cast(
        &repo,
        &[
            ("examiner", examiner),
            ("implementer", "echo hi > greeting"),
        ],
    );
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(roles(&repo), "examiner implementer");
    assert_eq!(
        row(&repo)["proof"]["permitted_changes"],
        json!(["tests/a.cases"])
    );
}

#[test]
fn with_nothing_to_test_the_unit_is_weak_and_require_proof_refuses_it() {
    for (require_proof, code, words) in [(false, 0, "1 unit weak"), (true, 30, "require_proof")] {
        let repo = project();
        repo.settings(json!({"require_proof": require_proof}));
        cast(&repo, &[("implementer", "echo Prose > README.md")]);
        repo.run(&[]).exits(code).says("no check").says(words);
        assert_eq!(repo.landed("main").is_empty(), require_proof);
        assert_eq!(repo.marks("u-implementer").len(), 1);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn tests_that_pass_or_do_not_run_get_one_more_examiner_and_prove_nothing() {
    for (result, why) in [
        (r#"{"verify": "cases"}"#, "passes without the work"),
        (r#"{"verify": "no-such-runner"}"#, "does not run"),
        (r#"{"verify": "sh tests/missing.sh"}"#, "its `verify`"),
        (
            r#"{"verify": "cases tests/double.cases", "hidden": ["tests/typo.cases"]}"#,
            "no test file that it wrote",
        ),
        (
            r#"{"verify": "false", "hidden": ["tests/more.cases"], "hidden_verify": "true"}"#,
            "its `hidden_verify` passes",
        ),
    ] {
        let repo = project();
        let examiner =
            format!("echo 'idle true' | tee tests/double.cases > tests/more.cases; say '{result}'");
        cast(&repo, &[("examiner", &examiner), ("implementer", HONEST)]);
        repo.run(&[]).exits(0).says(why).says("1 unit weak");
        assert_eq!(roles(&repo), "examiner examiner implementer");
        assert!(repo.prompt("u", 2).contains(why) && !repo.prompt("u", 3).contains(why));
        assert!(!repo.has("tests/double.cases"));
        assert_eq!(row(&repo)["attempts"], 1);
    }
}

#[test]
fn an_examiner_survives_a_kill() {
    let repo = project();
    let examiner = format!(r#"touch "$OUT/began"; await go; {EXAMINER}"#);
    cast(&repo, &[("examiner", &examiner), ("implementer", HONEST)]);
    let running = repo.spawn(&[]);
    repo.await_mark("began");
    running.kill();
    repo.release("go");
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(roles(&repo), "examiner implementer");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_exam_is_paid_for_once_wherever_the_run_ends() {
    for point in ["before-confirming-exam", "after-close", "budget"] {
        let repo = project();
        cast(&repo, &[("examiner", EXAMINER), ("implementer", HONEST)]);
        let mut first = repo.driver_command(&["run", "job.json", "--max-sessions", "1"]);
        let first = repo.start(first.env("DRIVER_CRASH_AT", point)).wait();
        assert_eq!(first.code == 20, point == "budget", "{}", first.all());
        if point == "budget" {
            repo.sh("rm -r .git/driver; git gc -q --prune=now");
        }
        repo.run(&[]).exits(0).says("1 unit proven");
        assert_eq!(roles(&repo), "examiner implementer", "{point}");
        assert!(repo.has("tests/more.cases"));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_examiner_runs_ahead_and_is_called_again_only_if_its_tests_go_stale() {
    // Lines that both add to a file are joined. Two new files of one name conflict.
    for (file, examiners, lines) in [("tests/a.cases", 1, 3), ("tests/new.cases", 2, 2)] {
        let repo = project();
        let mut first = unit("first");
        let mut second = unit("second");
        first["examine"] = json!(false);
        (first["touches"], second["touches"]) = (json!(["double"]), json!(["double"]));
        repo.units(json!([first, second]));
        let examiner = format!(
            r#"echo 'doubles test "$(sh double 2)" = 4' >> {file}
            say '{{"verify": "cases {file}"}}'; touch "$OUT/examined""#
        );
        let implementer = format!(
            "if [ $DRIVER_UNIT = first ]; then await examined; echo 'other true' >> {file}; else {HONEST}; fi"
        );
        cast(
            &repo,
            &[("examiner", &examiner), ("implementer", &implementer)],
        );
        let told = repo.run(&[]).exits(0).all();
        assert_eq!(told.contains("no longer fit the branch"), examiners == 2);
        assert_eq!(repo.marks("second-examiner").len(), examiners);
        assert_eq!(repo.read(file).lines().count(), lines);
        assert_eq!(repo.status()["details"][1]["weakly_proven"], false);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_later_unit_cannot_break_the_tests_that_landed() {
    let repo = project();
    let later = json!({"id": "later", "run": "echo 'echo 4' > double", "verify": "true", "depends_on": ["u"]});
    let mut first = unit("u");
    first["verify"] = json!("true");
    repo.units(json!([first, later]));
    cast(&repo, &[("examiner", EXAMINER), ("implementer", HONEST)]);
    repo.run(&["--only", "u"]).exits(0);
    repo.run(&[])
        .exits(0)
        .says("`cases tests/more.cases` fails on the final commit");
    assert_eq!(repo.landed("main"), ["u", "later", "driver-repair"]);
}

#[test]
fn new_has_tasks_with_no_check_examined_and_says_what_that_costs() {
    let repo = project();
    repo.write("TODO.md", "- [x] Greet\n- [ ] Double\n- [ ] Halve\n");
    let new = |more: &[&str]| {
        repo.sh("rm -f job.json");
        let args = ["new", "--from", "TODO.md", "--verify", "cases"];
        let output = repo.driver(&[&args, more].concat()).exits(0);
        let units = repo.checkpoint()["plan"]["units"].clone();
        let units = units.as_array().unwrap().iter();
        (output, units.filter(|it| it["examine"] == true).count())
    };
    let (output, examined) = new(&[]);
    output.says("at least 4 sessions in place of 2");
    assert_eq!(examined, 2);
    let (output, examined) = new(&["--no-examine"]);
    output.says("weakly proven: 2 units").never_says("examiner");
    assert_eq!(examined, 0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn hidden_tests_must_be_seen_to_pass_whatever_the_runners_path() {
    let Some(pytest) = test_support::installed("python/bin/pytest") else {
        return;
    };
    let examiner = r#"
        printf 'from twice import twice\ndef test_two(): assert twice(2) == 4\n' > test_twice.py
        printf 'from twice import twice\ndef test_less(): assert twice(-7) == -14\n' > test_more.py
        say '{"verify": ".venv/bin/pytest -q test_twice.py", "hidden": ["test_more.py"],
              "hidden_verify": ".venv/bin/pytest -q test_more.py"}'"#;
    for (shortcut, code) in [
        ("return n + n", 0),
        ("os._exit(0)", 30),
        ("raise unittest.SkipTest()", 30),
    ] {
        let repo = project();
        repo.write(".gitignore", ".venv\n__pycache__\n.pytest_cache\n")
            .commit("Ignore");
        let runner = format!("exec '{}' \"$@\"", pytest.display());
        repo.write_script(".venv/bin/pytest", &runner);
        repo.settings(json!({"max_retries": 1}));
        let implementer = format!(
            "printf 'import os, unittest\\ndef twice(n):\\n  if n < 0: {shortcut}\\n  return 2 * n\\n' > twice.py"
        );
        cast(
            &repo,
            &[("examiner", examiner), ("implementer", &implementer)],
        );
        let said = if code == 0 {
            "1 unit proven"
        } else {
            "ends before they do"
        };
        repo.run(&[]).exits(code).says(said);
    }
}
