//! A remote that moves, refuses, or is not there.

use serde_json::json;

use super::Forge;
use crate::harness::{HONEST, Repo, Running, unit};

/// A run of two units in a row, whose first session waits for `go`.
fn waiting_run() -> (Forge, Running) {
    let person = Repo::new();
    person.units(json!([unit("a", &[]), unit("b", &["a"])]));
    person.agent(&format!(r#"touch "$OUT/began"; await go; {HONEST}"#));
    let forge = Forge::of(person);
    let run = forge.trigger("one", &[]);
    forge.person.await_mark("began");
    (forge, run)
}

#[test]
fn work_is_proven_on_top_of_a_commit_that_is_pushed_meanwhile() {
    let (forge, run) = waiting_run();
    forge
        .person
        .write("theirs", "")
        .commit("Theirs")
        .git(&["push", "-q"]);
    forge.person.release("go");
    run.wait().exits(0).says("checked on top of that");
    assert_eq!(forge.person.sessions(), ["a", "b"]);
    let landed = forge.units("main")[0]["commits"][0].clone();
    assert_eq!(
        forge.git(&format!("log -1 --format=%s {landed}^")),
        "Theirs"
    );
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_pushed_edit_of_the_job_is_kept_for_the_next_trigger() {
    let (forge, run) = waiting_run();
    forge
        .person
        .units(json!([unit("a", &[]), unit("b", &["a"]), unit("c", &[])]));
    forge.person.commit("Add c").git(&["push", "-q"]);
    forge.person.release("go");
    run.wait().exits(0);
    forge.run("two", &[]).exits(0);
    assert_eq!(forge.person.sessions(), ["a", "b", "c"]);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_edit_that_a_session_could_have_made_is_never_pushed() {
    let person = Repo::new();
    person.units(json!([unit("a", &[]), unit("b", &["a"])]));
    person.agent(&format!(
        r#"sed -i "s/test -f 'b.txt'/true/" "$ROOT/../one/job.json"; {HONEST}"#
    ));
    let forge = Forge::of(person);
    let first = forge.run("one", &["--max-sessions", "1"]);
    let first = first.exits(20).says("no effect");
    assert_eq!(forge.units("main")[1]["verify"], "test -f 'b.txt'");
    let second = forge.run("two", &[]).exits(0);
    let told = first.all() + &second.all();
    assert_eq!(forge.person.sessions(), ["a", "b"], "{told}");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_that_the_branch_refuses_waits_on_the_remote() {
    let (forge, run) = waiting_run();
    let hook = "../remote.git/hooks/update";
    forge.person.write_script(
        hook,
        r#"[ "$1" != refs/heads/main ] || { echo Protected; exit 1; }"#,
    );
    forge.person.release("go");
    run.wait().exits(10).says("Protected").says("git merge");
    assert_eq!(forge.landed("main"), [""; 0]);

    forge.person.write_script(hook, "true");
    forge.run("two", &[]).exits(0);
    assert_eq!(forge.person.sessions(), ["a", "b"]);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_push_that_wins_the_race_is_never_overwritten() {
    let (forge, run) = waiting_run();
    forge.person.write("theirs", "").commit("Theirs");
    forge.person.write_script(
        "../one/.git/hooks/pre-push",
        r#"unset GIT_DIR GIT_CONFIG_PARAMETERS; git -C "$ROOT" push -q || true"#,
    );
    forge.person.release("go");
    run.wait().exits(10).says("was not checked");
    assert_eq!(forge.git("log -1 --format=%s main"), "Theirs");

    let told = forge.run("two", &[]).exits(10).all();
    forge.person.sh(told
        .split('`')
        .find(|part| part.starts_with("git fetch"))
        .unwrap());
    forge.run("three", &[]).exits(0);
    assert_eq!(forge.person.sessions(), ["a", "b"]);
    forge.assert_finished("main");
}

#[test]
fn no_session_starts_without_a_remote_that_takes_a_push() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])])).agent(HONEST);
    person.run(&["--ci"]).exits(2).says("no remote");
    person.run(&["--ci", "--claim-time", "0"]).exits(2);
    let forge = Forge::of(person);
    forge
        .person
        .write_script("../remote.git/hooks/pre-receive", "echo Read-only; exit 1");
    forge.run("one", &[]).exits(10).says("Read-only");
    assert_eq!(forge.person.sessions(), [""; 0]);
}

#[test]
fn a_lock_that_cannot_be_read_is_left_alone() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])])).agent(HONEST);
    let forge = Forge::of(person);
    forge.git("update-ref refs/driver/night/claim main");
    forge
        .run("one", &[])
        .exits(10)
        .says("--delete refs/driver/night/claim");
}

#[test]
fn a_shallow_clone_is_deepened_to_where_the_checkpoint_has_the_branch() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])])).agent(HONEST);
    let state = json!({"repo": {"branch": "main", "head_sha": person.head(), "dirty": false}});
    person.edit_job(|job| job["state"] = state);
    person
        .write("later", "")
        .commit("Later")
        .write("latest", "");
    let forge = Forge::of(person);
    forge.run("one", &[]).exits(0);
    forge.assert_finished("main");
}
