//! Hooks, filters and signers that never end.

use rustix::process::Signal;

use super::rig::{job, many};
use crate::harness::{HONEST, Repo};

const HANG: &str = "touch $OUT/hanging; await never";

/// Waits until the run names `program`, and then ends the run with SIGTERM.
fn stop_while_waiting_for(repo: &Repo, program: &str) {
    let run = repo.spawn_until("hanging", &[]);
    run.await_text("waiting for `git ");
    run.await_text(program);
    run.signal(Signal::TERM);
    run.wait().exits(143);
    repo.assert_nothing_runs();
}

#[track_caller]
fn assert_checkout_is_true(repo: &Repo) {
    let left =
        "git status --porcelain -uno; ls .git | grep -e lock -e 'driver.' -e '[.]driver' || true";
    assert_eq!(repo.sh(left), "");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn max_time_ends_a_hook_that_follows_a_landing() {
    let repo = job(many(2), HONEST);
    repo.write_script(".git/hooks/post-merge", HANG);
    let run = repo.run(&["-j", "1", "--max-time", "8"]);
    run.exits(20).says("git hook run post-merge");
    repo.assert_nothing_runs();
    assert_eq!(repo.statuses(), ["done", "todo"]);
    assert_checkout_is_true(&repo);
}

#[test]
fn the_hook_that_follows_a_landing_is_told_what_changed() {
    let repo = job(many(1), HONEST);
    let hook = "git diff --name-only ORIG_HEAD HEAD > $OUT/changed; false";
    repo.write_script(".git/hooks/post-merge", hook);
    repo.run(&[]).exits(0);
    assert_eq!(repo.marks("changed"), ["u1.txt"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_signal_takes_back_a_landing_whose_filter_or_hook_hangs() {
    let filter = |repo: &Repo| {
        repo.program("stuck", &format!("#!/bin/sh\n[ \"$(pwd -P)\" != \"$ROOT\" ] || [ -e $OUT/mended ] || {{ {HANG}; }}\ncat\n"));
        repo.write(".git/info/attributes", "README.md filter=slow\n");
        repo.git(&["config", "filter.slow.smudge", "stuck"]);
        "stuck"
    };
    let hook = |repo: &Repo| {
        let script = format!("[ $1 != prepared ] || [ -e $OUT/mended ] || {{ {HANG}; }}");
        repo.write_script(".git/hooks/reference-transaction", &script);
        "reference-transaction"
    };
    for hang in [filter as fn(&Repo) -> &'static str, hook] {
        let repo = job(
            many(1),
            &format!("{HONEST}; touch ADDED; echo Changed > README.md"),
        );
        stop_while_waiting_for(&repo, hang(&repo));
        assert_checkout_is_true(&repo);
        assert_eq!(repo.read("README.md"), "A project.\n");
        assert!(!repo.has("ADDED") && !repo.has("u1.txt"));
        repo.release("mended");
        repo.run(&[]).exits(0);
        assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_signer_that_hangs_at_the_start_is_named_and_ended() {
    let repo = job(many(1), HONEST);
    repo.program("signer", &format!("#!/bin/sh\n{HANG}\n"));
    repo.sh("git config gpg.program signer; git config commit.gpgSign true");
    stop_while_waiting_for(&repo, "signer");
    repo.run(&["--max-time", "1"]).exits(20).says("signer");
    assert!(repo.sessions().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_next_run_ends_a_landing_that_hangs_since_its_driver_was_killed() {
    let repo = job(many(1), HONEST);
    let hook = format!("[ $1 != prepared ] || [ -e $OUT/hanging ] || {{ {HANG}; }}");
    repo.write_script(".git/hooks/reference-transaction", &hook);
    repo.spawn_until("hanging", &[]).kill();
    repo.run(&[]).exits(0).says("of the last run has not ended");
    repo.assert_nothing_runs();
    assert_checkout_is_true(&repo);
    assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
}
