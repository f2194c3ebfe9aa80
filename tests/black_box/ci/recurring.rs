//! A job that goes on after its branch is merged.

use serde_json::json;
use test_support::wait_until;

use super::Forge;
use crate::harness::{HONEST, Repo, unit};

const MERGE: &str = "git merge -q --no-ff --no-edit origin/night";
const SQUASH: &str = "git merge -q --squash origin/night; git commit -qm Squashed";
const DELETE: &str = "git push -q origin :night";

impl Forge {
    fn bookkeeping_commits(&self, range: &str) -> String {
        self.git(&format!(
            "rev-list --count --grep='^Record the state' {range}"
        ))
    }

    #[track_caller]
    fn assert_audit_passes(&self, clone: &str, branch: &str) {
        self.clone(clone, &format!("--branch {branch}"));
        self.person
            .sh(&format!(r#"cd ../{clone}; "$DRIVER" audit job.json"#));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_unit_that_is_added_after_a_merge_is_taken_up() {
    for (merge, then) in [
        (MERGE, "true"),
        (MERGE, DELETE),
        (SQUASH, "true"),
        (SQUASH, DELETE),
    ] {
        let person = Repo::new();
        person.units(json!([unit("a", &[])])).agent(HONEST);
        let forge = Forge::of(person);
        let person = &forge.person;
        let flags = ["--branch", "night"];
        forge.run("one", &flags).exits(0);
        person.sh(&format!("git fetch -q; {merge}; git push -q; {then}"));
        let branches = forge.git("branch -v");
        forge.run("idle", &flags).exits(0).says("was finished");
        assert_eq!(forge.git("branch -v"), branches);

        person.edit_job(|job| {
            job["plan"]["units"]
                .as_array_mut()
                .unwrap()
                .push(unit("b", &["a"]))
        });
        person
            .write("theirs", "")
            .commit("Add b")
            .git(&["push", "-q"]);
        forge.run("two", &flags).exits(0).never_says("warning");
        assert_eq!(person.sessions(), ["a", "b"], "{merge}; {then}");
        assert_eq!(
            forge.git("diff --name-only main night"),
            "b.txt\njob.json\njob.json.log.jsonl"
        );
        assert_eq!(
            forge.bookkeeping_commits("main..night"),
            if (merge, then) == (SQUASH, "true") {
                "2"
            } else {
                "1"
            }
        );
        forge.assert_finished("night");
        forge.assert_audit_passes("audit", "night");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_recurring_job_recurs_with_one_bookkeeping_commit_for_each_run() {
    let person = Repo::new();
    person.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["b"])
    ]));
    person.agent(r#"echo more >> "$DRIVER_UNIT.txt""#);
    let forge = Forge::of(person);
    let person = &forge.person;
    let flags = ["--branch", "night", "--fresh"];
    forge.run("one", &flags).exits(0);
    assert_eq!(forge.bookkeeping_commits("night"), "1");

    // The branch is not merged yet, and this round takes two triggers.
    let short = [&flags[..], &["--max-sessions", "1"]].concat();
    forge.run("two", &short).exits(20).says("round 2 begins");
    forge
        .run("three", &flags)
        .exits(0)
        .says("round 2 is not finished");
    assert_eq!(forge.bookkeeping_commits("night"), "3");

    person.sh(&format!(
        "git fetch -q; {SQUASH}; touch theirs; git add theirs; git commit -qm Theirs; git push -q"
    ));
    forge.run("four", &flags).exits(0).says("round 3 begins");
    assert_eq!(person.sessions().len(), 9);
    assert_eq!(forge.file("night", "c.txt"), "more\nmore\nmore");
    forge.git("merge-base --is-ancestor main night");
    let ledger = forge.ledger("night");
    assert_eq!(ledger.iter().filter(|line| *line == "a landed").count(), 3);
    forge.assert_audit_passes("audit", "night");

    // The job on the default branch is finished, and this branch is new.
    forge.run("five", &["--branch", "other"]).exits(0);
    forge.assert_finished("other");
    assert_eq!(person.sessions().len(), 9);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_record_of_a_runner_that_dies_reaches_the_next_through_a_pushed_commit() {
    let person = Repo::new();
    person.units(json!([unit("a", &[]), unit("b", &["a"])]));
    person.agent(&format!("[ $DRIVER_UNIT = a ] || await go; {HONEST}"));
    let forge = Forge::of(person);
    let person = &forge.person;
    let first = forge.trigger("one", &[]);
    wait_until("a push", || forge.landed("main") == ["a"]);
    first.kill();
    person.release("go");
    person.await_quiet();
    assert_eq!(forge.bookkeeping_commits("main"), "0");
    forge.git("update-ref -d refs/driver/night/claim");
    person.sh("git pull -q; touch theirs; git add theirs; git commit -qm Theirs; git push -q");

    forge.run("two", &[]).exits(0);
    assert_eq!(forge.ledger("main"), ["a landed", "b landed"]);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn decisions_that_are_pushed_to_the_branch_are_carried_out_in_a_shallow_clone() {
    let person = Repo::new();
    person
        .units(json!([unit("a", &[]), unit("b", &[])]))
        .agent(HONEST);
    let forge = Forge::of(person);
    let flags = ["--branch", "night"];
    forge.run("one", &flags).exits(0);
    forge.person.sh(
        r#"for f in x y; do touch $f; git add $f; git commit -qm $f; done; git push -q
           git fetch -q; git switch -q night
           "$DRIVER" revert a; "$DRIVER" sync; git commit -qam Decide; git push -q"#,
    );
    forge.run("two", &flags).exits(0);
    assert_eq!(
        forge.git("diff --name-only main night"),
        "b.txt\njob.json\njob.json.log.jsonl"
    );
    assert_eq!(forge.person.sessions().len(), 2);
    forge.assert_audit_passes("audit", "night");
}
