//! A plain MCP clock-out runs nothing, so the next run must guard its commits.

use super::{RIGHT, SUITE, TEST, WRONG, checked_by, project};
use crate::harness::Repo;
use crate::mcp::leases::server;

fn clock_out_after(repo: &Repo, work: impl FnOnce()) {
    repo.units(checked_by(SUITE)).agent("true");
    let mut client = server(repo, &[]);
    client.clock_in(None);
    work();
    assert_eq!(client.clock_out("a")["result"], "ok");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_weakened_test_stops_the_run_until_it_is_permitted() {
    let repo = project(WRONG);
    clock_out_after(&repo, || {
        repo.write("test_calc.py", &TEST.replace(", 3)", ", 0)"))
            .commit("Weaken");
    });
    for flags in [&[][..], &["--accept-head"]] {
        repo.run(flags)
            .exits(10)
            .says("passes only with its changes to test_calc.py");
    }
    repo.edit_job(|job| job["plan"]["units"][0]["may_change_tests"] = true.into());
    repo.run(&[])
        .exits(0)
        .says("Tests changed with permission by a");
    assert!(repo.sessions().is_empty());
}

#[test]
fn honest_work_is_proven_at_no_cost() {
    let repo = project(WRONG);
    clock_out_after(&repo, || {
        repo.write("calc.py", RIGHT).commit("Mend");
    });
    repo.run(&[]).exits(0).says("Done: 1 unit proven.");
    assert!(repo.sessions().is_empty());
}

#[test]
fn no_work_is_not_done() {
    let repo = project(RIGHT);
    clock_out_after(&repo, || {});
    repo.run(&[])
        .exits(30)
        .says("a was marked done, but is open again: it changed nothing");
}
