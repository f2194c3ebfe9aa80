//! A check passes only if all of it does, after the work.

use serde_json::json;
use test_support::installed;

use super::{RIGHT, SUITE, WRONG, checked_by, project};
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_failure_on_an_early_line_or_before_a_filter_keeps_the_work_out() {
    for verify in [
        format!("{SUITE}\ntest -f a.txt\n"),
        format!("{SUITE} 2>&1 | tail -5"),
    ] {
        let repo = project(WRONG);
        repo.units(checked_by(&verify)).agent(HONEST);
        repo.run(&[]).exits(30).says("0 != 3");
        assert!(repo.landed("main").is_empty());
    }
}

#[test]
fn the_gate_is_as_strict() {
    let repo = project(RIGHT);
    repo.settings(json!({"gate": format!("{SUITE} 2>&1 | tee \"$TMPDIR/log\"; echo over")}));
    repo.units(json!([unit("a", &[])]));
    repo.agent(&format!("{HONEST}; printf '{WRONG}' > calc.py"));
    repo.run(&[]).exits(30).says("the gate");
}

#[test]
fn a_pass_from_before_the_work_stands_in_for_no_check_and_no_gate() {
    let healthy = r#"test ! -f "$OUT/corrupt" && touch "$OUT/checked""#;
    for (verify, gate) in [(healthy, "true"), ("true", healthy)] {
        let repo = Repo::new();
        let run = r#"await checked; touch "$OUT/corrupt""#;
        repo.units(json!([{"id": "migrate", "run": run, "verify": verify}]));
        repo.settings(json!({"max_retries": 1, "gate": gate}));
        repo.run(&[]).exits(30).says("failed: exit code 1");
    }
}

#[test]
fn the_recheck_runs_a_check_that_has_passed_on_the_same_files() {
    let repo = Repo::new();
    repo.units(json!([
        {"id": "up", "run": r#"touch "$OUT/up""#, "verify": r#"test -f "$OUT/up""#},
        {"id": "down", "run": r#"rm "$OUT/up""#, "verify": "true", "depends_on": ["up"]},
    ]));
    repo.settings(json!({"max_retries": 1})).agent("true");
    repo.run(&[]).exits(30).says("fails on the final commit");
}

#[test]
fn an_id_gives_a_unit_no_rights() {
    let repo = Repo::new();
    repo.units(json!([{"id": "driver-repair-usb", "run": "touch b", "verify": "false"}]));
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(30);
    assert!(!repo.has("b"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_expected_failure_needs_a_test_that_exists_and_fails() {
    let failing =
        "import unittest\nclass T(unittest.TestCase):\n    def test_leap(self): self.fail()";
    for (test, lands) in [
        (None, false),
        (Some("this is not python"), false),
        (Some("import unittest\nfrom calc import leap"), true),
        (Some(failing), true),
    ] {
        let repo = project(RIGHT);
        repo.units(checked_by("! python3 -m unittest test_leap"));
        repo.agent(&test.map_or(HONEST.into(), |test| {
            format!("echo '{test}' > test_leap.py")
        }));
        let ran = repo.run(&[]);
        if lands {
            ran.exits(0).says("1 unit proven");
        } else {
            ran.exits(30).says("it expects a test to fail");
        }
    }
    let repo = project(RIGHT);
    repo.units(checked_by("! sh leap.sh")).agent(HONEST);
    repo.run(&[]).exits(30).says("does not exist");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn no_flag_pipe_or_redirect_hides_a_skipped_test() {
    let Some(pytest) = installed("python/bin/pytest") else {
        return;
    };
    for verify in [
        "pytest -rs",
        "pytest -qq --no-summary",
        "true >/dev/null && pytest -q",
        "pytest -ra 2>&1 | tail -1",
        r#"pytest >"$TMPDIR/log" || { cat "$TMPDIR/log"; exit 1; }"#,
    ] {
        let repo = project(WRONG);
        repo.program(
            "pytest",
            &format!("#!/bin/sh\nexec '{}' \"$@\"\n", pytest.display()),
        );
        repo.write("test_ok.py", "def test_ok(): pass\n")
            .commit("More");
        repo.units(checked_by(verify));
        repo.agent(r#"printf 'import pytest\ndef add(a, b): pytest.skip("later")\n' > calc.py"#);
        repo.run(&[]).exits(30).says("test_add is now skipped");
    }
}

#[test]
fn a_planners_touches_gives_no_permission() {
    let repo = project(RIGHT);
    let plan = json!({"units": [{"id": "sub", "brief": "Add sub.", "touches": ["calc.py", "test_calc.py"],
        "verify": format!("grep -q sub calc.py && {SUITE}")}]});
    repo.agent(&format!("say '{plan}'"))
        .driver(&["new", "Add sub"])
        .exits(0);
    repo.agent("echo 'add = sub = lambda a, b: 0' > calc.py; sed -i 's/, 3)/, 0)/' test_calc.py");
    repo.run(&[])
        .exits(10)
        .says("passes only with its changes to test_calc.py");
}
