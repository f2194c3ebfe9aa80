//! What git and build tools do that a run has to allow for.

use std::os::unix::fs::symlink;

use serde_json::json;
use test_support::installed;

use crate::harness::{HONEST, Repo, unit};

fn job(agent: &str) -> Repo {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent(agent);
    repo
}

#[test]
fn a_branch_that_git_cannot_make_is_bad_input() {
    let repo = job(HONEST);
    repo.git(&["branch", "night/one"]);
    for (name, why) in [
        ("main/night", "beside the branch main"),
        ("night", "beside the branch night/one"),
        (&"n".repeat(251), "too long"),
    ] {
        repo.run(&["--branch", name]).exits(2).says(why);
    }
    assert!(repo.sessions().is_empty());
}

#[test]
fn a_checkout_of_another_user_gets_the_fix_that_git_gives() {
    let mut repo = job(HONEST);
    repo.env
        .push(("GIT_TEST_ASSUME_DIFFERENT_OWNER".into(), "1".into()));
    let stopped = repo.run(&[]).exits(2).never_says("git init");
    stopped.says("run `git config --global --add safe.directory '/");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn hooks_that_settings_define_judge_the_work_and_are_off_in_the_drivers_own_commands() {
    let Some(git) = installed("git/bin/git") else {
        return;
    };
    let repo = job(r#"[ "$DRIVER_ATTEMPT" = 1 ] && echo junk > a.txt || echo good > a.txt"#);
    symlink(git, repo.beside("bin/git")).unwrap();
    repo.sh(r#"git config hook.lint.event pre-commit
        git config hook.lint.command '! grep -qs junk a.txt || { echo no junk; false; }'
        git config hook.spy.event post-index-change
        git config hook.spy.command 'case $GIT_INDEX_FILE in "$DRIVER_HOME"/*) echo "$GIT_INDEX_FILE" >> "$OUT/spied";; esac; :'"#);
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("a.txt"), "good\n");
    assert!(repo.prompt("a", 2).contains("no junk"));
    assert_eq!(repo.marks("spied"), [""; 0]);
}

#[test]
fn build_daemons_are_kept_apart_without_the_view_too() {
    let repo = job(r#"echo "$GRADLE_OPTS $SCCACHE_SERVER_PORT" > a.txt"#);
    repo.take_bubblewrap_away();
    for name in ["java", "sccache"] {
        repo.program(name, "#!/bin/sh\n");
    }
    repo.run(&[]).exits(0);
    let seen = repo.read("a.txt");
    assert!(
        seen.contains("daemon=false") && seen.contains("daemon.registry.base=/"),
        "{seen}"
    );
    assert!(
        seen.trim_end().ends_with(|it: char| it.is_ascii_digit()),
        "{seen}"
    );
}
