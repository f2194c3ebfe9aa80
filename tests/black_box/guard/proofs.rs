//! What a check proves, what that costs, and checks that are red or flaky through no unit's fault.

use serde_json::json;

use super::{project, proof, unit};

#[test]
fn each_unit_gets_the_strength_of_its_proof() {
    for (verify, work, strength) in [
        ("cases", "touch fixed", "red_to_green"),
        (
            "cases tests/b.cases",
            "touch new; echo 'new test -f new' >> tests/b.cases",
            "new_tests",
        ),
        (
            "cases tests/b.cases",
            "touch new; echo 'new true' >> tests/b.cases",
            "weak",
        ),
        ("cases tests/b.cases", "touch new", "weak"),
        // Red on the tip, but only because the test is not there.
        (
            "test -f tests/c.cases && cases tests/c.cases",
            "touch new; echo 'new true' > tests/c.cases",
            "weak",
        ),
        (
            "test -f tests/c.cases && cases tests/c.cases",
            "touch new; echo 'new test -f new' > tests/c.cases",
            "red_to_green",
        ),
    ] {
        let repo = project();
        repo.write("tests/b.cases", "other true\n").commit("More");
        let run = repo
            .units(json!([unit("u", verify)]))
            .agent(work)
            .run(&[])
            .exits(0);
        assert_eq!(repo.ledger()[0]["proof"]["strength"], strength, "{work}");
        assert_eq!(
            run.all().contains("weakly proven"),
            strength == "weak",
            "{work}"
        );
        assert_eq!(
            repo.status()["details"][0]["weakly_proven"],
            strength == "weak"
        );
    }
}

#[test]
fn a_check_that_is_no_runner_costs_one_run_on_the_tip_beside_the_session() {
    let repo = project();
    repo.units(json!([unit(
        "u",
        r#"echo run >> "$OUT/runs"; test -f new"#
    )]))
    .agent("await runs; touch new");
    repo.run(&[]).exits(0).says("No test results");
    assert_eq!(
        repo.marks("runs").len(),
        3,
        "on the tip, on the work, and the recheck"
    );
    assert_eq!(
        proof(&repo, 0),
        json!({"strength": "red_to_green", "census": "unread"})
    );
}

#[test]
fn one_units_proof_is_the_next_ones_baseline() {
    let repo = project();
    repo.write("fixed", "").commit("Fix");
    repo.units(json!([
        unit("a", "cases"),
        unit("b", "cases"),
        unit("c", "cases")
    ]))
    .agent("touch $DRIVER_UNIT");
    repo.run(&["-j", "1"]).exits(0);
    assert_eq!(
        repo.marks("runs").len(),
        5,
        "the tip, three units, and the recheck"
    );
}

#[test]
fn a_stored_failure_judges_no_candidate() {
    let repo = project();
    repo.units(json!([unit(
        "u",
        r#"test -f "$OUT/mended" || { touch "$OUT/failed"; false; }"#
    )]));
    repo.agent(r#"await failed; touch "$OUT/mended""#)
        .run(&[])
        .exits(0);
}

#[test]
fn verify_jobs_bounds_the_runs_on_the_tip_too() {
    let repo = project();
    let alone = |id: &str| {
        unit(
            id,
            &format!(
                r#"mkdir "$OUT/lock" || touch "$OUT/clash"; sleep 0.1; rmdir "$OUT/lock"; test -f {id}"#
            ),
        )
    };
    repo.units(json!([alone("a"), alone("b"), alone("c")]))
        .settings(json!({"verify_jobs": 1}));
    repo.agent("touch $DRIVER_UNIT").run(&[]).exits(0);
    assert!(!repo.out("clash").exists());
}

#[test]
fn settings_that_cannot_be_put_back_are_named() {
    let repo = project();
    repo.write("data", "")
        .write("Makefile", "test: data\n\t@cases\n")
        .commit("Add a prerequisite");
    repo.units(json!([unit("u", "make test")]))
        .agent("touch fixed; rm data; swap Makefile ' data' ''");
    repo.run(&[])
        .exits(0)
        .says("Not fully guarded (its check does not run without its changes to Makefile): u");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_check_that_hangs_on_the_tip_does_not_hold_its_fix_up() {
    let repo = project();
    repo.units(json!([unit("u", "test -f fixed || await never")]))
        .agent("touch fixed");
    repo.run(&[])
        .exits(0)
        .says("Not fully guarded (its check gave no result on the tip): u");
    assert_eq!(proof(&repo, 0)["strength"], "unknown");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_check_that_hangs_on_the_tip_gives_the_only_slot_up() {
    let repo = project();
    repo.units(json!([unit(
        "u",
        r#"test -f fixed || { touch "$OUT/hangs"; await never; }"#
    )]))
    .settings(json!({"verify_jobs": 1}))
    .agent("await hangs; touch fixed");
    repo.run(&[]).exits(0);
    assert_eq!(proof(&repo, 0)["strength"], "unknown");
}

#[test]
fn a_test_that_was_red_before_is_not_taken_for_the_units_doing() {
    let repo = project();
    repo.units(json!([unit("u", "cases")]))
        .settings(json!({"gate": "make test"}))
        .agent("echo 'own false' > tests/b.cases");
    repo.run(&[]).exits(10).says("gate");
    assert!(repo.sessions().is_empty());
    repo.run(&["--allow-red-gate"])
        .exits(30)
        .says("also red without this work: red\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_flaky_check_is_run_again_and_reported_with_no_new_session() {
    let flaky = r#"shaky test -f fixed && { test -f "$OUT/shaken" || ! touch "$OUT/shaken"; }"#;
    for (retries, code) in [(0, 30), (2, 0)] {
        let repo = project();
        repo.write("tests/a.cases", &format!("{flaky}\n"))
            .commit("Shake");
        repo.units(json!([unit("u", "cases")]))
            .settings(json!({"verify_retries": retries}))
            .agent("touch fixed");
        let run = repo.run(&[]).exits(code);
        assert_eq!(repo.sessions().len(), 1);
        if code == 0 {
            run.says("so flaky, in u: shaky");
            assert_eq!(proof(&repo, 0)["flaky"], json!(["shaky"]));
        }
    }
}

#[test]
fn the_reruns_of_a_failing_check_are_bounded() {
    let repo = project();
    repo.units(json!([unit("u", "cases")]))
        .settings(json!({"verify_retries": 2}))
        .agent("touch other");
    repo.run(&[]).exits(30).never_says("flaky");
    assert_eq!(repo.marks("runs").len(), 1 + 3);
}

#[test]
fn a_test_that_flakes_in_its_old_form_refuses_nothing() {
    let repo = project();
    let once = r#"shaky test ! -f fixed || grep -q more tests/a.cases || test -f "$OUT/shaken" || ! touch "$OUT/shaken""#;
    repo.write("tests/a.cases", "green true\n")
        .write("tests/b.cases", &format!("{once}\n"))
        .commit("Shake");
    repo.units(json!([unit("u", "cases")]))
        .agent("touch fixed; echo 'more true' >> tests/a.cases")
        .run(&[])
        .exits(0);
    assert!(repo.out("shaken").exists());
}

#[test]
fn the_report_points_at_weak_proofs_changed_tests_and_flaky_checks() {
    let repo = project();
    let shaky = r#"shaky test -f shake && { test -f "$OUT/shaken" || ! touch "$OUT/shaken"; }"#;
    repo.write("tests/shaky.cases", &format!("{shaky}\n"))
        .write("tests/test_calc.py", "def test_add():\n    assert 1\n")
        .commit("More");
    let mut permitted = unit("permitted", "cases tests/a.cases");
    permitted["may_change_tests"] = json!(true);
    repo.units(json!([
        unit("weak", "true"),
        permitted,
        unit("edits", "test -f new"),
        unit("flaky", "cases tests/shaky.cases"),
    ]));
    repo.settings(json!({"verify_retries": 1})).agent(
        r#"case $DRIVER_UNIT in
        weak) touch other ;;
        permitted) touch fixed; swap tests/a.cases 'green true' 'green skip' ;;
        edits) touch new; swap tests/test_calc.py 'assert 1' pass ;;
        flaky) touch shake ;;
        esac"#,
    );
    repo.run(&[])
        .exits(0)
        .says("Existing tests edited by edits: test_add");
    let report = repo.driver(&["report", "--format", "json"]).exits(0).json();
    let concern = |kind, unit, detail| json!({"kind": kind, "unit": unit, "detail": detail});
    let with_permission =
        "changed with permission: tests/a.cases; lost with permission: green is now skipped";
    assert_eq!(
        report["look_here_first"],
        json!([
            concern(
                "weakly_proven",
                "weak",
                "has a check that passes without its change, or with wrong code"
            ),
            concern("tests_changed", "permitted", with_permission),
            concern("tests_changed", "edits", "edited: test_add"),
            concern("flaky_check", "flaky", "shaky"),
        ])
    );
}
