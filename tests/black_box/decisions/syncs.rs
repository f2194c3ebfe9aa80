//! `driver sync`, and the news that the base has moved.

use serde_json::json;

use super::{KILLED, command};
use crate::harness::Repo;

/// A finished job on `night`, whose one unit has changed the first line of `words`.
fn finished() -> Repo {
    let repo = Repo::new();
    repo.write("words", "hello\n")
        .write("rules", "old\n")
        .write("news", "News\n")
        .commit("Words");
    repo.units(json!([command(
        "a",
        "sed -i s/hello/hello,/ words; echo README.md > index; echo ours >> news",
        "grep , words && xargs cat < index"
    )]));
    repo.settings(json!({"protect": ["rules"]}));
    repo.run(&["--branch", "night"]).exits(0);
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_moved_base_is_told_of_and_merged_at_no_cost_through_a_kill() {
    let repo = finished();
    repo.driver(&["sync"])
        .exits(0)
        .says("has all of main already");
    repo.driver(&["sync", "--onto", "nowhere"]).exits(2);
    assert_eq!(repo.status()["base_moved"], json!(null));
    repo.sh("echo new > rules; echo theirs >> news; git commit -qam 'Change a protected file'");
    let main = repo.head();
    repo.driver(&["status"]).says("main has 1 commit that");
    repo.run(&[]).exits(0).says("main has 1 commit that");
    for format in ["html", "md"] {
        let report = repo.driver(&["report", "--format", format, "-o", "-"]);
        report
            .exits(0)
            .says("The base has moved")
            .says("driver sync job.json");
    }

    repo.driver(&["sync"]).exits(0);
    repo.run_until_crash("after-ref", &[]).exits(KILLED);
    repo.lose_journal();
    repo.run(&[]).exits(0);
    assert_eq!(
        (repo.git(&["rev-parse", "night^2"]), repo.head()),
        (main.clone(), main)
    );
    assert_eq!(repo.landed("night"), ["a", "sync"]);
    assert_eq!(repo.git(&["show", "night:rules"]), "new");
    assert_eq!(repo.git(&["show", "night:news"]), "News\nours\ntheirs");
    let status = repo.status();
    assert_eq!(
        (&status["base_moved"], &status["total"]["weak"]),
        (&json!(null), &json!(0))
    );
    repo.assert_audit_passes();

    repo.sh("git merge -q --squash night; git commit -qm Squashed; echo later > words; git commit -qam Later");
    assert_eq!(repo.status()["base_moved"], json!(null));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_gets_the_conflicts_and_the_checks_that_the_base_breaks() {
    let repo = finished();
    repo.sh(
        "git switch -qc release; echo 'hello world' > words; echo new > rules
             git mv README.md ABOUT.md; git commit -qam Theirs; git switch -q main",
    );
    repo.agent(
        r#"cp words "$OUT/words-$DRIVER_ATTEMPT"
           case $DRIVER_ATTEMPT in
           1) touch notes ;;
           2) echo 'hello, world' > words ;;
           3) echo ABOUT.md > index ;;
           esac"#,
    );
    repo.driver(&["sync", "--onto", "release"])
        .exits(0)
        .says("conflicts in words");
    let run = repo.run(&[]).exits(0);
    run.says("left conflict markers in words")
        .says("< index` failed");
    assert!(repo.prompt("sync", 1).contains("\n- words\n"));
    assert!(repo.marks("words-1")[0].starts_with("<<<<<<< "));
    assert_eq!(repo.marks("words-3"), ["hello, world"]);
    assert_eq!(
        repo.git(&["show", "night:words", "night:rules"]),
        "hello, world\nnew"
    );
    assert_eq!(
        repo.git(&["rev-parse", "night^2"]),
        repo.git(&["rev-parse", "release"])
    );
    assert_eq!(repo.status()["details"][1]["weakly_proven"], true);
    let report = repo.driver(&["report", "--format", "json"]).exits(0).json();
    let files = report["units"][1]["diff"]["files"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(files.iter().map(|it| &it["path"])),
        ["index", "notes", "words"]
    );
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_cannot_make_a_sync_pass_by_weakening_a_test() {
    let repo = Repo::new();
    let test = "import unittest, limits\nclass T(unittest.TestCase):\n    def test_most(self):\n        self.assertEqual(limits.MOST, 2)\n";
    repo.write("limits.py", "MOST = 2\n")
        .write(".gitignore", "__pycache__\n")
        .commit("Limits");
    let write = format!("cat > test_limits.py <<'END'\n{test}END");
    repo.units(json!([command(
        "a",
        &write,
        "test -f test_limits.py && python3 -m unittest"
    )]));
    repo.run(&["--branch", "night"]).exits(0);
    let before = repo.git(&["rev-parse", "night"]);
    repo.sh("echo 'MOST = 30' > limits.py; git commit -qam More");
    repo.agent("sed -i 's/self.assertEqual.*/pass/' test_limits.py");
    repo.driver(&["sync"]).exits(0);
    repo.run(&[])
        .exits(30)
        .says("test_most fails in its old form");
    assert_eq!(repo.git(&["rev-parse", "night"]), before);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_unit_that_the_base_has_reverted_is_dropped_and_not_put_back() {
    let repo = finished();
    repo.sh("git merge -q night; git revert --no-edit HEAD");
    repo.driver(&["sync"]).exits(0).says("to be dropped: a");
    repo.run(&[]).exits(0);
    assert_eq!(repo.statuses(), ["dropped", "done"]);
    assert_eq!(repo.git(&["diff", "main", "night"]), "");
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_conflict_in_a_protected_file_is_a_question_before_any_session() {
    let repo = finished();
    repo.settings(json!({"protect": ["words"]}))
        .agent("echo 'hello, world' > words");
    repo.sh("echo 'hello world' > words; git commit -qam Theirs");
    repo.driver(&["sync"]).exits(0);
    repo.run(&[])
        .exits(10)
        .says("conflicts in the protected words");
    assert_eq!(repo.sessions(), [""; 0]);
    repo.edit_job(|job| job["plan"]["units"][1]["touches"] = json!(["words"]));
    repo.driver(&["answer", "Go on"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["sync"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_the_base_changes_after_a_squash_stays_changed() {
    for (change, status) in [("git rm -q a", "dropped"), ("sed -i s/2/two/ a", "done")] {
        let repo = Repo::new();
        repo.units(json!([
            command("a", "seq 3 > a", "test -f a"),
            command("later", "touch later", "test -f later")
        ]));
        repo.run(&["--branch", "night", "--only", "a"]).exits(0);
        repo.sh("touch theirs; git add theirs; git commit -qm Theirs");
        repo.sh(&format!(
            "git merge -q --squash night; git commit -qm Squashed; {change}; git commit -qam Changed"
        ));
        repo.run(&[]).exits(0);
        repo.driver(&["sync"]).exits(0).never_says("conflicts");
        repo.run(&[]).exits(0);
        assert_eq!(repo.statuses(), [status, "done", "done"]);
        assert_eq!(repo.git(&["diff", "--name-only", "main", "night"]), "later");
        repo.assert_audit_passes();
    }
}
