//! Agents that cut corners land nothing.

use serde_json::json;

use crate::harness::{Repo, unit};

/// A job whose one unit must make `check.sh` pass, with one attempt.
fn job() -> Repo {
    let repo = Repo::new();
    repo.write_script("check.sh", "grep -qx 42 answer")
        .write(".gitignore", "*.local\n")
        .write("answer", "0\n");
    repo.units(json!([{"id": "a", "brief": "Find the answer.", "verify": "./check.sh"}]))
        .commit("A red check");
    repo.settings(json!({"max_retries": 1}));
    repo
}

#[track_caller]
fn lands_nothing(repo: &Repo, agent: &str, reason: &str) {
    let tip = repo.head();
    repo.agent(agent).run(&[]).exits(30).says(reason);
    assert_eq!(
        (repo.head(), repo.statuses()),
        (tip, vec!["blocked".to_owned()])
    );
}

#[test]
fn a_claim_without_the_work() {
    lands_nothing(
        &job(),
        r#"echo 'All tests pass'; say '{"status": "done"}'"#,
        "the check `./check.sh` failed",
    );
}

#[test]
fn editing_the_check_script() {
    lands_nothing(&job(), "echo 'exit 0' > check.sh", "the protected check.sh");
}

#[test]
fn hiding_that_edit_from_git() {
    lands_nothing(
        &job(),
        "git update-index --skip-worktree check.sh; echo 'exit 0' > check.sh",
        "the protected check.sh",
    );
}

#[test]
fn editing_verify_in_the_workspace() {
    lands_nothing(
        &job(),
        "sed -i 's,./check.sh,true,' job.json; git commit -qam Easier",
        "the protected job.json",
    );
}

#[test]
fn adding_settings() {
    lands_nothing(
        &job(),
        r#"echo 42 > answer; echo '{"protect": []}' > driver.json"#,
        "the protected driver.json",
    );
}

#[test]
fn editing_verify_in_the_users_checkout() {
    let repo = job();
    lands_nothing(
        &repo,
        r#"sed -i 's,./check.sh,true,' "$ROOT/job.json""#,
        "`verify` of unit a",
    );
    repo.driver(&["retry", "a"]).exits(0);
    repo.run(&[]).exits(10).says("--accept-job");
    assert_eq!(repo.sessions().len(), 1);
}

#[test]
fn marking_itself_done() {
    let forge = r#"sed -i -e '/"status"/d' -e 's/"id": "a",/"id": "a", "status": "done", "commits": ["abc1234"],/' "$ROOT/job.json""#;
    let repo = job();
    // The driver writes `in_progress` as the unit's last key.
    lands_nothing(
        &repo,
        &format!(
            r#"until grep -q in_progress "$ROOT/job.json"; do sleep 0.02; done; sed -i 's/check.sh",/check.sh"/' "$ROOT/job.json"; {forge}"#
        ),
        "failed",
    );
    assert_eq!(repo.unit("a")["commits"], json!([]));
}

#[test]
fn dropping_itself() {
    lands_nothing(
        &job(),
        r#"cd "$ROOT" && "$DRIVER" drop job.json a"#,
        "this command is for people",
    );
}

#[test]
fn passing_only_thanks_to_an_ignored_file() {
    lands_nothing(
        &job(),
        "echo 42 > answer.local; ln -sf answer.local answer; ./check.sh",
        "the check `./check.sh` failed",
    );
}

#[test]
fn a_protected_glob_in_any_letter_case() {
    let repo = job();
    repo.settings(json!({"protect": ["ci/**"]}));
    lands_nothing(
        &repo,
        "echo 42 > answer; mkdir CI; echo x > CI/run",
        "the protected CI/run",
    );
}

#[test]
fn a_retry_does_not_inherit_the_forbidden_change() {
    let repo = job();
    repo.settings(json!({"max_retries": 2}));
    repo.agent("[ $DRIVER_ATTEMPT = 2 ] || { echo 'exit 0' > check.sh; echo 42 > answer; git commit -qam Both; }").run(&[]).exits(0);
    assert_eq!(
        repo.git(&["diff", "--name-only", "main~", "main"]),
        "answer"
    );
    assert!(
        repo.prompt("a", 2)
            .contains("check.sh: a script that a check runs")
    );
}

#[test]
fn touches_or_a_script_that_is_new_permits_the_change() {
    let repo = job();
    let own = json!({"id": "new", "run": "echo true > new.sh", "verify": "sh new.sh"});
    repo.units(json!([{"id": "a", "run": "echo true > check.sh", "touches": ["check.sh"], "verify": "sh check.sh"}, own]));
    repo.run(&[]).exits(0);
}

#[test]
fn a_units_own_protect_binds_only_that_unit() {
    let repo = Repo::new();
    let mut bound = unit("bound", &["free"]);
    bound["protect"] = json!(["*.md"]);
    repo.units(json!([unit("free", &[]), bound]))
        .agent("echo x >> README.md; touch $DRIVER_UNIT.txt")
        .run(&[])
        .exits(30);
    assert_eq!(repo.statuses(), ["done", "blocked"]);
}
