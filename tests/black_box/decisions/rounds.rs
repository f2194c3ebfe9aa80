//! `driver run --fresh`, and the branch that a run lands on.

use serde_json::json;

use super::{KILLED, command};
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn another_round_starts_from_the_merged_base_and_keeps_the_last_ones_record() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]));
    repo.agent(r#"echo more >> a.txt; say '{"usage": {"tokens": 5, "cost_usd": 1}}'"#);
    let flags = ["--fresh", "--branch", "night", "--max-sessions", "1"];
    repo.run(&flags)
        .exits(0)
        .says("round 1 has done nothing yet");
    repo.run(&[]).exits(0).says("--fresh");
    let first = repo.unit("a")["commits"].clone();
    repo.sh("git merge -q --squash night; git commit -qm Squashed; touch theirs; git add theirs; git commit -qm Theirs");

    repo.run(&flags).exits(0).says("round 2 begins");
    assert_eq!(repo.git(&["show", "night:a.txt"]), "more\nmore");
    assert_eq!(repo.git(&["diff", "--name-only", "main", "night"]), "a.txt");
    let status = repo.status();
    assert_eq!(status["total"]["cost_usd"], 1.0);
    assert_eq!(status["decisions"][0]["by"], "Tester <tester@localhost>");
    repo.assert_audit_passes();
    let kept = repo.driver(&["report", "job.rounds/1/job.json", "--format", "json"]);
    let kept = kept.exits(0).json();
    assert_eq!(kept["units"][0]["commits"], first);
    assert_eq!(kept["job"]["has_journal"], true);

    repo.sh("git merge -q night; git branch -qd night");
    repo.run(&["--fresh"]).exits(0).says("round 3 begins");
    assert_eq!(repo.git(&["show", "night:a.txt"]), "more\nmore\nmore");
    assert_eq!(repo.read("a.txt"), "more\nmore\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_same_command_after_a_kill_does_one_new_round() {
    for point in ["before-new-round", "after-new-round", "after-close"] {
        let repo = Repo::new();
        repo.units(json!([command("a", "echo more >> a", "test -f a")]));
        repo.run(&[]).exits(0);
        repo.run_until_crash(point, &["--fresh"]).exits(KILLED);
        repo.run(&["--fresh"]).exits(0);
        assert_eq!(repo.read("a"), "more\nmore\n", "{point}");
        let status = repo.status();
        assert_eq!(status["decisions"][0]["number"], 2, "{point}");
        assert_eq!(status["total"]["sessions"], 1, "{point}");
        assert_eq!(repo.sh("ls job.rounds"), "1", "{point}");
        repo.assert_audit_passes();
    }
}

#[test]
fn a_finished_job_makes_the_branch_that_it_is_told_to_use() {
    let repo = Repo::new();
    repo.units(json!([command("a", "touch a", "test -f a")]));
    repo.run(&["--branch", "night"]).exits(0);
    repo.run(&["--branch", "other"])
        .exits(0)
        .says("other is made");
    assert_eq!(
        repo.git(&["rev-parse", "other"]),
        repo.git(&["rev-parse", "night"])
    );
    repo.run(&["--branch", "main"])
        .exits(10)
        .says("no longer has the work of a");
}

#[test]
fn the_command_that_new_prints_lands_on_a_branch_of_its_own() {
    let repo = Repo::new();
    repo.write("TODO.md", "- [ ] Write it\n")
        .commit("List")
        .agent(HONEST);
    repo.git(&["branch", "driver/chores"]);
    let main = repo.head();
    let new = repo.driver(&[
        "new",
        "Chores",
        "--from",
        "TODO.md",
        "--verify",
        "ls *.txt",
        "--no-examine",
    ]);
    let printed = new.exits(0).stdout;
    let command = printed.lines().last().unwrap().trim();
    assert_eq!(command, "driver run job.json --branch driver/chores-2");
    repo.sh(&command.replacen("driver", "\"$DRIVER\"", 1));
    assert_eq!(
        (repo.head(), repo.landed("driver/chores-2").len()),
        (main, 1)
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_first_round_that_was_cut_short_is_resumed() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(HONEST);
    repo.run_until_crash("after-close", &["--fresh"])
        .exits(KILLED);
    repo.run(&["--fresh"])
        .exits(0)
        .says("round 1 was cut short");
    assert_eq!(repo.sessions(), ["a", "b"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_new_round_leaves_out_what_the_base_has_reverted() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &[])]));
    repo.agent(r#"echo more >> "$DRIVER_UNIT.txt""#);
    repo.run(&["--branch", "night", "-j", "1"]).exits(0);
    repo.sh(
        "git merge -q --squash night; git commit -qm Squashed; git rm -q a.txt; git commit -qm No",
    );
    repo.run(&["--fresh"])
        .exits(0)
        .says("that work is not put back");
    assert_eq!(repo.sessions(), ["a", "b", "b"]);
    assert_eq!(repo.files_on("night"), ["README.md", "b.txt"]);
    assert!(repo.prompt("b", 2).contains("has reverted the unit a"));
}
