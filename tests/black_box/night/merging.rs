//! Dependencies, merging, and agents that misuse git.

use serde_json::{Value, json};

use super::rig::{job, many, sorted};
use crate::harness::{HONEST, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_chain_never_overlaps_and_each_link_sees_the_work_before_it() {
    let agent = format!(
        "echo $DRIVER_UNIT sees $(ls *.txt 2>/dev/null) >> $OUT/order; {HONEST}; echo $DRIVER_UNIT ends >> $OUT/order"
    );
    let repo = job(
        json!([unit("c", &["b"]), unit("b", &["a"]), unit("a", &[])]),
        &agent,
    );
    repo.run(&["-j", "3"]).exits(0);
    assert_eq!(
        repo.marks("order"),
        [
            "a sees",
            "a ends",
            "b sees a.txt",
            "b ends",
            "c sees a.txt b.txt",
            "c ends"
        ]
    );
}

#[test]
fn the_users_uncommitted_edit_to_the_same_file_is_untouched_and_the_run_says_so() {
    let repo = job(
        many(1),
        &format!("{HONEST}; echo theirs > README.md; touch $OUT/began; await go"),
    );
    let (before, run) = (repo.head(), repo.spawn_until("began", &[]));
    repo.write("README.md", "mine\n").release("go");
    run.wait()
        .exits(10)
        .says("git merge refs/driver/night/landed");
    assert_eq!(
        (repo.read("README.md"), repo.head()),
        ("mine\n".into(), before)
    );
    repo.driver(&["status", "job.json"])
        .says("refs/driver/night/landed");
}

#[test]
fn a_landing_that_is_refused_brings_back_no_file_that_the_user_deleted() {
    let agent = "for it in README.md other; do echo theirs > $it; done; touch $OUT/began; await go";
    let repo = job(many(1), &format!("{HONEST}; {agent}"));
    repo.write("other", "old\n")
        .sh("git add other; git commit -qm Other");
    let run = repo.spawn_until("began", &[]);
    repo.write("README.md", "mine\n").sh("rm other");
    repo.release("go");
    run.wait().exits(10).says("README.md");
    assert_eq!(
        repo.git(&["diff", "HEAD", "--name-status"]),
        "M\tREADME.md\nD\tother"
    );
}

#[test]
fn a_file_that_the_user_only_touched_does_not_hold_a_landing_up() {
    let repo = job(
        many(1),
        &format!("{HONEST}; echo theirs > README.md; touch $OUT/began; await go"),
    );
    let run = repo.spawn_until("began", &[]);
    repo.sh("touch -t 200101010000 README.md");
    repo.release("go");
    run.wait().exits(0);
    assert_eq!(repo.read("README.md"), "theirs\n");
    assert_eq!(repo.git(&["diff", "HEAD", "--name-status"]), "");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn conflicts_go_back_to_an_agent_and_every_slot_and_note_survives() {
    // Two slots and six units, of which three change the same line.
    let agent = r#"echo done > $DRIVER_UNIT.txt; echo $DRIVER_UNIT > .jobs/note-$DRIVER_UNIT
case $DRIVER_UNIT in u[123]) sed -i "s/$/ $DRIVER_UNIT/" README.md ;; esac
case $DRIVER_UNIT in u1) await u2-began ;; u2) touch $OUT/u2-began ;; esac"#;
    let mut repo = job(many(1), agent);
    repo.job = ".jobs/job.json".into();
    repo.units(many(6)).settings(json!({"max_retries": 4}));
    repo.run(&["-j", "2"])
        .exits(0)
        .says("conflicts with the branch in README.md");
    let lines = repo
        .read("README.md")
        .split_whitespace()
        .skip(2)
        .map(String::from)
        .collect();
    assert_eq!(sorted(lines), ["u1", "u2", "u3"]);
    assert_eq!(repo.sh("cat .jobs/note-*").lines().count(), 6);
    assert_eq!(repo.sh("cd $DRIVER_HOME/work/*; ls -d w*"), "w0\nw1");
}

#[test]
fn work_that_passes_alone_but_not_together_is_repaired_and_the_branch_is_never_red() {
    let agent = r#"case $DRIVER_UNIT$(grep -c $DRIVER_UNIT $OUT/sessions) in
  rename1) await began; echo 'new() { :; }' > lib.sh ;;
  call1) touch $OUT/began; await go; echo old > caller.sh ;;
  call2) echo new > caller.sh ;;
esac"#;
    let builds = "cat lib.sh caller.sh | sh";
    let units = [
        ("rename", "grep -q new lib.sh"),
        ("call", "test -f caller.sh"),
    ];
    let repo = job(
        json!(units.map(|(id, verify)| json!({"id": id, "brief": "Do.", "verify": verify}))),
        agent,
    );
    repo.write("lib.sh", "old() { :; }\n")
        .sh("git add lib.sh; git commit -qm Library");
    let run = repo.settings(json!({"gate": builds})).spawn(&[]);
    run.await_text("landed rename");
    repo.release("go");
    run.wait().exits(0).says("the gate");
    assert_eq!(
        repo.git(&["log", "--format=", "-p", "main", "--", "caller.sh"])
            .lines()
            .last(),
        Some("+new")
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn git_misused_in_a_workspace_harms_neither_the_next_unit_nor_the_branch() {
    let agent = r#"
# Each finds a clean clone, on the job's branch, with all that has landed.
[ "$(git branch --format='%(refname:short)')$(git stash list)" = main ] && [ ! -e .git/MERGE_HEAD ] || touch $OUT/harmed
[ $DRIVER_ATTEMPT = 2 ] || [ -z "$(git status --porcelain)" ] || touch $OUT/harmed
case $DRIVER_UNIT$DRIVER_ATTEMPT in
  switches1) git switch -qc side; echo done > switches.txt; git add -A; git commit -qm Side ;;
  resets1) git reset -q --hard HEAD~1 ;;
  stashes1) echo junk > README.md; git stash -q ;;
  merges1) git switch -qc side; echo a > clash; git add -A; git commit -qm A; git switch -q main
    echo b > clash; git add -A; git commit -qm B; git merge side ;;
  merges2) rm -f clash ;;
  pauses1) git switch -qc side; touch side; git add -A; git commit -qm Side; git switch -q main
    git merge --no-ff --no-commit side ;;
  deletes1) rm -rf .git ;;
esac
echo done > $DRIVER_UNIT.txt"#;
    let ids = [
        "switches", "resets", "stashes", "merges", "pauses", "deletes", "last",
    ];
    let repo = job(ids.iter().map(|id| unit(id, &[])).collect::<Value>(), agent);
    repo.run(&["-j", "1"])
        .exits(0)
        .says("left conflict markers in clash")
        .says("left a merge half done");
    assert!(!repo.out("harmed").exists());
    assert!(ids.iter().all(|id| repo.has(&format!("{id}.txt"))));
    assert_eq!(repo.read("README.md"), "A project.\n");
    assert_eq!(
        repo.sh("git for-each-ref --format='%(refname)'; git log -p main | grep -c '<<<<' || :"),
        "refs/heads/main\n0"
    );
}

/// Commits in the user's checkout, with the trailers of a landing.
fn forger(unit: &str) -> String {
    format!(
        r#"cd "$ROOT"; echo $$ > forged; git add forged; git commit -q -m Forged -m "$(printf 'Driver-Job: night\nDriver-Unit: {unit}')""#
    )
}

#[test]
fn a_commit_that_an_agent_puts_on_the_jobs_branch_is_not_taken_as_proven() {
    let repo = job(many(1), &forger("u1"));
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(30);
    assert_eq!(repo.landed("main"), ["u1"]);
    assert_ne!(repo.run(&[]).code, 0);
    assert_eq!(repo.statuses(), ["blocked"]);
}

#[test]
fn nor_is_it_when_no_driver_was_there_to_see_it() {
    for named in ["a", "b"] {
        let agent = format!("touch $OUT/began; await go; {}", forger(named));
        let repo = job(json!([unit("a", &[]), unit("b", &["a"])]), &agent);
        repo.spawn_until("began", &[]).kill();
        repo.release("go");
        repo.await_quiet();
        repo.run(&[]).exits(10).says("Forged");
        assert!(!repo.statuses().contains(&"done".into()));
    }
}

#[test]
fn units_that_the_plan_keeps_apart_do_not_run_together() {
    let mut units = many(2);
    (units[0]["touches"], units[1]["touches"]) = (json!(["src/*"]), json!(["src/deep/a.rs"]));
    let repo = job(units, &format!("ls *.txt >> $OUT/seen; {HONEST}"));
    let plan = repo.driver(&["plan", "job.json", "--json"]).exits(0).json();
    assert_eq!(plan["batches"], json!([["u1"], ["u2"]]));
    repo.run(&[]).exits(0);
    assert_eq!(repo.marks("seen"), ["u1.txt"]);
}
