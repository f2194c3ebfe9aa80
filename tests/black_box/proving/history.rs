//! A proof belongs to a commit, and history can be rewritten under it.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

/// `a` and `b` have landed on `night`. Their checks would pass without them.
fn finished() -> Repo {
    let repo = Repo::new();
    let weak = |id: &str, after: &[&str]| json!({"id": id, "brief": "Go.", "depends_on": after, "verify": "test ! -f broken"});
    repo.units(json!([weak("a", &[]), weak("b", &["a"])]));
    repo.settings(json!({"branch": "night", "max_retries": 1}))
        .agent(HONEST);
    repo.run(&[]).exits(0);
    repo
}

#[test]
fn work_that_was_reset_away_is_named_and_done_again() {
    let repo = Repo::new();
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "true"}, unit("b", &["a"])]));
    repo.agent(HONEST).run(&["--only", "a"]).exits(0);
    repo.sh("git reset -q --hard HEAD~1");
    repo.run(&[]).exits(10).says("no longer has the work of a");
    repo.run(&["--accept-head"])
        .exits(0)
        .says("the work of a is gone");
    assert_eq!(repo.landed("main"), ["a", "b"]);
}

#[test]
fn a_finished_job_whose_last_unit_is_gone_is_not_finished() {
    let repo = finished();
    repo.sh(
        "git branch -f night night~1; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_eq!(repo.status()["finished"], false);
    repo.driver(&["report", "--format", "md", "-o", "-"])
        .says("not rechecked");
    repo.run(&[]).exits(10).says("no longer has the work of b");
    repo.run(&["--accept-head"]).exits(0);
    assert_eq!(repo.sessions(), ["a", "b", "b"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_is_found_again_after_a_rebase_an_amend_or_a_squash() {
    for rewrite in [
        "git commit -q --allow-empty -m Later; git rebase -q main night",
        "git switch -q night; git commit -q --amend -m 'No trailers'",
        "git merge -q --squash night; git commit -q --no-edit; git branch -f night",
        "git merge -q --squash night; git commit -q -m 'No trailers'; git branch -f night",
    ] {
        let repo = finished();
        repo.sh(rewrite);
        repo.run(&[]).exits(10).says("stale");
        repo.run(&["--accept-head"]).exits(0).says("recheck");
        assert_eq!(repo.sessions(), ["a", "b"], "{rewrite}");
        let head = repo.git(&["rev-parse", "night"]);
        assert_eq!(repo.unit("b")["commits"], json!([head]), "{rewrite}");
        repo.run(&[]).exits(0).says("was finished at");
    }
}

#[test]
fn a_rebase_that_breaks_a_finished_job_is_found() {
    let repo = finished();
    repo.sh("touch broken; git add broken; git commit -qm Break; git rebase -q main night");
    repo.run(&["--accept-head"])
        .exits(30)
        .says("fails on the final commit");
    assert_eq!(repo.status()["finished"], false);
}

#[test]
fn a_job_that_was_merged_stays_finished_without_its_branch() {
    let repo = finished();
    repo.sh("git merge -q --no-ff --no-edit night; git branch -d night");
    repo.run(&[]).exits(0).says("was finished at");
}

#[test]
fn an_irreversible_unit_whose_commit_is_gone_does_not_run_again() {
    let repo = Repo::new();
    let mail = json!({"id": "mail", "irreversible": "send", "run": r#"echo >> "$OUT/sent"; touch sent"#, "verify": "test -f sent"});
    repo.write_job(&json!({"job": {"id": "j", "goal": "Send", "authorized": ["send"]}, "plan": {"units": [mail]}}));
    repo.run(&[]).exits(0);
    repo.sh("git reset -q --hard HEAD~1");
    repo.run(&["--accept-head"])
        .exits(30)
        .says("It is irreversible");
    assert_eq!(repo.marks("sent").len(), 1);
}
