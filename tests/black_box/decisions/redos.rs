//! `driver redo`, and `squash`.

use serde_json::json;

use crate::harness::{Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_fresh_session_gets_the_brief_the_diff_and_the_remark() {
    let repo = Repo::new();
    let mut user = unit("user", &["a"]);
    user["verify"] = json!("test -f user.txt && grep -qi hello a.txt");
    repo.units(json!([unit("a", &[]), user]));
    // The redo first changes nothing, and then breaks the unit that was built on it.
    repo.agent(
        r#"case $(wc -l < "$OUT/sessions") in
           1 | 2) echo hello > "$DRIVER_UNIT.txt" ;;
           4) echo BYE > a.txt ;;
           5) echo HELLO > a.txt ;;
           esac"#,
    );
    repo.driver(&["redo", "a", "--hint", "Early"])
        .exits(2)
        .says("has not landed");
    repo.run(&[]).exits(0);
    repo.driver(&["redo", "a", "--hint", " "]).exits(2);

    let hint = "- a.txt:1\n```\nhello\n```\nSay it louder";
    for _ in 0..2 {
        let given = repo.driver(&["redo", "job.json", "a", "--hint", hint, "--json"]);
        assert_eq!(given.exits(0).json()["unit"], "redo-a");
    }
    let run = repo.run(&[]).exits(0);
    run.says("it changed nothing")
        .says("grep -qi hello a.txt` failed");
    let prompt = repo.prompt("a", 2);
    for part in ["Write a.txt.", "\n+hello\n", hint] {
        assert!(prompt.contains(part), "{part} is not in:\n{prompt}");
    }
    assert_eq!(repo.read("a.txt"), "HELLO\n");
    // No check shows that the remark was followed.
    assert_eq!(repo.status()["details"][2]["weakly_proven"], true);
    repo.assert_audit_passes();

    repo.driver(&["revert", "a", "--cascade"])
        .exits(0)
        .says("a, user, redo-a");
    repo.run(&[]).exits(0);
    assert_eq!(repo.files_on("main"), ["README.md"]);
    repo.assert_audit_passes();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_plain_v1_checkpoint_and_a_yaml_job_take_decisions_and_rounds() {
    let v1 = json!({
        "version": 1,
        "job": {"id": "night", "goal": "Go", "done_definition": "Done", "constraints": []},
        "plan": {"cursor": "a", "units": [{"id": "a", "title": "A", "brief_path": "a.md", "status": "todo",
            "role": "implementer", "depends_on": [], "verify": "test -f a.txt"}]},
        "state": {"repo": null, "artifacts": [], "external": []},
        "history": [], "retro": [],
        "handoff": {"next_action": "Go", "open_questions": [], "do_not": []},
    });
    for name in ["job.json", "job.yaml"] {
        let mut repo = Repo::new();
        repo.job = name.into();
        let mut job = v1.clone();
        job["state"]["repo"] = json!({"branch": "main", "head_sha": repo.head(), "dirty": false});
        let comment = if name == "job.yaml" { "# Mine\n" } else { "" };
        repo.write(name, &format!("{comment}{job:#}\n"))
            .write("a.md", "Write a.txt.");
        repo.agent("echo more >> a.txt");
        repo.run(&[]).exits(0);
        repo.driver(&["redo", name, "a", "--hint", "More"]).exits(0);
        repo.run(&[]).exits(0);
        assert_eq!(repo.read("a.txt"), "more\nmore\n");
        repo.driver(&["revert", name, "a"]).exits(0);
        repo.run(&[]).exits(0);
        assert!(!repo.has("a.txt"));
        repo.assert_audit_passes();

        repo.run(&["--fresh"]).exits(0).says("round 2 begins");
        assert_eq!(repo.status()["details"][0]["status"], "dropped");
        assert!(!repo.has("a.txt"));
        repo.driver(&["retry", name, "a"]).exits(0);
        repo.run(&[]).exits(0).says("1 of 1 unit to do");
        assert_eq!(repo.read("a.txt"), "more\n");
        assert!(!repo.prompt("a", 3).contains("has reverted"));
        repo.assert_audit_passes();
    }
}

#[test]
fn squash_lands_one_commit_for_each_unit() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"squash": true}));
    repo.agent("for f in one two; do touch $f; git add $f; git commit -qm wip; done; touch a.txt");
    repo.run(&[]).exits(0);
    assert_eq!(repo.git(&["log", "--format=%s"]), "a\nStart");
    assert_eq!(repo.files_on("main"), ["README.md", "a.txt", "one", "two"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_redo_is_forgotten_neither_by_a_new_round_nor_for_a_revert_that_is_called_off() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent("echo more >> a.txt");
    repo.run(&[]).exits(0);
    repo.driver(&["redo", "a", "--hint", "More"]).exits(0);
    repo.run(&["--fresh"])
        .exits(10)
        .says("driver drop job.json redo-a");
    repo.driver(&["revert", "a"]).exits(0);
    repo.run(&["--fresh"])
        .exits(10)
        .says("the revert of a has not landed");
    repo.driver(&["drop", "revert-a"])
        .exits(0)
        .says("open again: redo-a");
    assert_eq!(repo.statuses(), ["done", "todo", "dropped"]);
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("a.txt"), "more\nmore\n");
}
