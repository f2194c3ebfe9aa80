//! `driver revert`, and reverts that are made with git.

use serde_json::json;
use test_support::wait_until;

use super::{KILLED, command};
use crate::harness::{HONEST, Repo, unit};

/// `b` says that it needs `a`, `c` needs it without saying so, and `d` does not need it.
fn tangled() -> Repo {
    let repo = Repo::new();
    let mut c = unit("c", &[]);
    c["verify"] = json!("cat $(cat c.txt)");
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        c,
        unit("d", &[])
    ]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT$DRIVER_ATTEMPT in
           c1) echo a.txt > c.txt ;;
           revert-a*) if mkdir "$OUT/first"; then echo done > a.txt; else rm a.txt; echo d.txt > c.txt; fi ;;
           *) {HONEST} ;;
           esac"#
    ));
    repo.run(&["-j", "1", "--branch", "night"]).exits(0);
    repo
}

#[test]
fn a_unit_is_taken_out_at_no_cost_even_with_its_tests_and_the_budget_spent() {
    let repo = Repo::new();
    repo.write("CHANGES", "Changes\n").commit("Keep a log");
    repo.units(json!([unit("a", &[]), unit("b", &[])]));
    repo.agent(&format!(
        "{HONEST}; git add .; git commit -qm Begin; echo \"- $DRIVER_UNIT\" >> CHANGES
         echo 'def test_it(): assert 1 + 1 == 2' > test_$DRIVER_UNIT.py"
    ));
    repo.run(&["-j", "1", "--branch", "night"]).exits(0);
    let before = repo.git(&["rev-parse", "night"]);

    repo.driver(&["drop", "a"]).exits(2).says("driver revert");
    repo.driver(&["revert", "a", "--by", "Ada"])
        .exits(0)
        .says("No other unit is affected");
    repo.run(&["--max-sessions", "2"]).exits(0);

    assert_eq!(repo.sessions(), ["a", "b"]);
    assert_eq!(repo.statuses(), ["dropped", "done", "done"]);
    assert_eq!(repo.git(&["rev-parse", "night^"]), before);
    assert_eq!(
        repo.files_on("night"),
        ["CHANGES", "README.md", "b.txt", "test_b.py"]
    );
    assert_eq!(repo.git(&["show", "night:CHANGES"]), "Changes\n- b");
    let decided_by = "--format=%(trailers:key=Decided-by,valueonly)";
    assert_eq!(repo.git(&["log", "-1", decided_by, "night"]), "Ada");
    let decision = &repo.status()["decisions"][0];
    assert_eq!(
        [&decision["kind"], &decision["by"], &decision["state"]],
        ["revert", "Ada", "in_effect"]
    );
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn affected_units_are_shown_first_and_go_only_when_told() {
    let repo = tangled();
    let before = repo.read("job.json");
    let shown = repo
        .driver(&["revert", "job.json", "a", "--json"])
        .exits(10);
    let shown = shown.says("--cascade").json();
    assert_eq!(shown["dependants"], json!(["b"]));
    assert_eq!(shown["failing"][0]["units"], json!(["c"]));
    assert_eq!(
        (&shown["needs_choice"], &shown["unit"]),
        (&json!(true), &json!(null))
    );
    repo.driver(&["revert", "a", "--cascade", "--dry-run"])
        .exits(0)
        .says("To take out: a, b, c");
    assert_eq!(repo.read("job.json"), before);

    repo.driver(&["revert", "a", "--cascade"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.files_on("night"), ["README.md", "d.txt"]);
    repo.assert_audit_passes();

    // Git takes the job file back to before the decision.
    repo.write("job.json", &before);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions().len(), 4);
    assert_eq!(
        repo.statuses(),
        ["dropped", "dropped", "dropped", "done", "done"]
    );

    repo.driver(&["retry", "a"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.files_on("night"), ["README.md", "a.txt", "d.txt"]);
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_mends_the_units_that_are_kept_and_may_not_put_the_work_back() {
    let repo = tangled();
    repo.driver(&["revert", "a", "--keep"]).exits(0);
    repo.run(&[])
        .exits(0)
        .says("all the work of a is still there");
    assert!(
        repo.prompt("revert-a", 1)
            .contains("`cat $(cat c.txt)` failed")
    );
    assert_eq!(
        repo.files_on("night"),
        ["README.md", "b.txt", "c.txt", "d.txt"]
    );
    assert_eq!(repo.statuses(), ["dropped", "done", "done", "done", "done"]);
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn only_the_units_that_changed_the_same_lines_conflict() {
    let repo = Repo::new();
    repo.write("list", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
        .commit("List");
    repo.units(json!([
        command("a", "sed -i s/1/one/ list", "! grep 1 list"),
        command("far", "sed -i s/9/nine/ list", "grep nine list"),
        command("near", "sed -i s/one/uno/ list", "grep uno list"),
    ]));
    repo.run(&["-j", "1"]).exits(0);
    let shown = repo.driver(&["revert", "a", "--json"]).exits(10).json();
    assert_eq!(
        (&shown["conflicting"], &shown["conflicts"]),
        (&json!(["near"]), &json!(["list"]))
    );
    repo.driver(&["revert", "a", "--cascade"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("list"), "1\n2\n3\n4\n5\n6\n7\n8\nnine\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_revert_that_comes_to_break_a_unit_asks_and_buys_no_session() {
    let repo = Repo::new();
    let late = command("late", "echo 'cat a.txt' > late.sh", "sh late.sh");
    repo.units(json!([unit("a", &[]), late])).agent(HONEST);
    repo.run(&["--only", "a"]).exits(0);
    repo.driver(&["revert", "a"]).exits(0);
    repo.run(&["--only", "late"]).exits(0);
    repo.run(&[]).exits(10).says("what this revert now breaks");
    assert_eq!(repo.statuses(), ["done", "done", "blocked"]);

    repo.driver(&["revert", "a", "--cascade"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
    assert_eq!(repo.files_on("main"), ["README.md"]);
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_kill_at_any_point_leaves_one_revert() {
    for point in [
        "after-order",
        "after-obeying-order",
        "after-intent",
        "after-ref",
        "after-close",
    ] {
        let repo = Repo::new();
        repo.units(json!([command("a", "touch a", "test -f a")]));
        repo.run(&[]).exits(0);
        if point.ends_with("-order") {
            repo.driver_until_crash(point, &["revert", "a"])
                .exits(KILLED);
        }
        repo.driver(&["revert", "a"]).exits(0);
        if !point.ends_with("-order") {
            repo.run_until_crash(point, &[]).exits(KILLED);
        }
        repo.run(&[]).exits(0);
        assert_eq!(repo.statuses(), ["dropped", "done"], "{point}");
        assert_eq!(repo.landed("main"), ["a", "revert-a"], "{point}");
        assert!(!repo.has("a"), "{point}");
        repo.assert_audit_passes();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_running_job_takes_up_a_revert_a_redo_and_a_revert_made_with_git() {
    let repo = Repo::new();
    repo.units(json!(["a", "b", "c", "slow"].map(|id| unit(id, &[]))));
    repo.agent(r#"[ $DRIVER_UNIT != slow ] || await go; echo more >> "$DRIVER_UNIT.txt""#);
    let run = repo.spawn(&[]);
    wait_until("three landings", || repo.statuses()[..3] == ["done"; 3]);
    repo.driver(&["revert", "a"])
        .exits(0)
        .says("The run has taken it up");
    repo.driver(&["redo", "b", "--hint", "More"]).exits(0);
    wait_until("both to land", || repo.statuses()[4..] == ["done"; 2]);
    repo.git(&[
        "revert",
        "--no-edit",
        repo.unit("c")["commits"][0].as_str().unwrap(),
    ]);
    run.await_text("c is dropped");
    repo.git(&["revert", "--no-edit", "HEAD"]);
    wait_until("c to be back", || repo.statuses()[2] == "done");
    repo.git(&["revert", "--no-edit", "HEAD"]);
    wait_until("c to go again", || repo.statuses()[2] == "dropped");
    repo.release("go");
    run.wait().exits(0).never_says("--accept-job");
    assert_eq!(repo.files_on("main"), ["README.md", "b.txt", "slow.txt"]);
    assert_eq!(repo.read("b.txt"), "more\nmore\n");
    assert_eq!(repo.sessions().len(), 5);
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_revert_made_with_git_is_recorded_and_what_it_breaks_is_not_repaired() {
    // With git's own message, and with one that names no commit.
    for script in [
        "git revert --no-edit $A",
        "git revert -n $A; git commit -qm 'Not this'",
    ] {
        let repo = tangled();
        let commit = &repo.unit("a")["commits"][0];
        repo.sh(&format!(
            "A={commit}; git switch -q night; {script}; git switch -q main"
        ));
        assert_eq!(repo.status()["finished"], false);
        repo.driver(&["status"]).says("revert of a with git");

        repo.run(&[]).exits(10).says("driver revert job.json c");
        assert_eq!(repo.statuses(), ["dropped", "done", "done", "done"]);
        assert_eq!(
            repo.status()["decisions"][0]["by"],
            "Tester <tester@localhost>"
        );
        repo.driver(&["revert", "c"]).exits(0);
        repo.run(&[]).exits(0);
        assert_eq!(repo.sessions().len(), 4);
        repo.assert_audit_passes();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_revert_accounts_for_no_other_change_and_one_that_is_undone_is_none() {
    let repo = Repo::new();
    repo.units(json!([command("a", "echo work > a", "test -f a")]));
    repo.run(&[]).exits(0);
    repo.sh("git revert --no-edit HEAD; git revert --no-edit HEAD");
    repo.run(&[]).exits(0).says("was finished");
    assert_eq!(repo.statuses(), ["done"]);

    repo.sh("git reset -q --hard HEAD~2; git mv a moved; git commit -qm Move");
    assert_eq!(repo.status()["decisions"], json!([]));

    repo.sh("git reset -q --hard HEAD~1; git revert -n HEAD; touch slipped; git add slipped; git commit -q --no-edit");
    repo.run(&[]).exits(10).says("stale");
    repo.run(&["--accept-head"]).exits(0);
    assert_eq!(repo.statuses(), ["dropped"]);
    repo.driver(&["audit"])
        .exits(10)
        .says("No unit accounts for");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_open_dependant_of_a_reverted_unit_asks_before_any_session() {
    for way in ["answer", "retry", "undo"] {
        let repo = Repo::new();
        repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
            .agent(HONEST);
        repo.run(&["--only", "a"]).exits(0);
        repo.git(&["revert", "--no-edit", "HEAD"]);
        repo.run(&[])
            .exits(10)
            .says("a was reverted: drop b, or answer");
        assert_eq!(repo.sessions(), ["a"]);
        match way {
            "answer" => drop(repo.driver(&["answer", "Do without"]).exits(0)),
            "retry" => drop(repo.driver(&["retry", "a"]).exits(0)),
            _ => drop(repo.git(&["revert", "--no-edit", "HEAD"])),
        }
        repo.run(&[]).exits(0);
        let stays_out = way == "answer";
        assert_eq!(
            (repo.has("a.txt"), repo.has("b.txt")),
            (!stays_out, true),
            "{way}"
        );
        assert_eq!(
            repo.prompt("b", 1).contains("Do not put its work back"),
            stays_out,
            "{way}"
        );
        if way == "retry" {
            assert!(!repo.prompt("a", 2).contains("Do not put its work back"));
        }
        repo.assert_audit_passes();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_revert_that_is_undone_with_git_leaves_its_unit_done() {
    for (revert, statuses) in [
        (r#""$DRIVER" revert a"#, &["done", "dropped"][..]),
        ("git revert --no-edit HEAD", &["done"]),
    ] {
        let repo = Repo::new();
        repo.units(json!([command("a", "echo work > a", "test -f a")]));
        repo.run(&[]).exits(0);
        let commits = repo.unit("a")["commits"].clone();
        repo.sh(revert);
        repo.run(&[]).exits(0);
        repo.git(&["revert", "--no-edit", "HEAD"]);
        repo.run(&[])
            .exits(0)
            .says("has undone the revert of a")
            .never_says("not put back");
        assert_eq!(repo.statuses(), statuses);
        assert_eq!(repo.unit("a")["commits"], commits);
        assert!(
            !repo
                .read("job.json")
                .contains("Do not put its work back as")
        );
        assert_eq!(repo.status()["decisions"][0]["state"], "withdrawn");
        repo.assert_audit_passes();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn mending_that_restores_most_lines_is_refused_and_any_in_the_reverted_files_is_weak() {
    let repo = Repo::new();
    repo.units(json!([
        command("a", "seq 1 30 > a", "test -f a"),
        command("b", "echo 'test -s a' > b", "sh b")
    ]));
    repo.agent(
        "case $DRIVER_ATTEMPT in
         1) seq 1 30 | sed s/^15$/fifteen/ > a ;;
         *) echo other > a ;;
         esac",
    );
    repo.run(&["-j", "1"]).exits(0);
    repo.driver(&["revert", "a", "--keep"]).exits(0);
    repo.run(&[]).exits(0).says("puts back 29 of the 30 lines");
    assert_eq!(repo.read("a"), "other\n");
    assert_eq!(repo.status()["details"][2]["weakly_proven"], true);
}
