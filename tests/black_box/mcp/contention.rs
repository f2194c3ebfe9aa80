//! Many servers on one file.

use std::sync::Barrier;
use std::thread;

use super::rig::{Client, Project, checkpoint};

/// Each server finishes its own share of the units, all starting at once.
fn work_together(project: &Project, servers: Vec<Client>, units: usize) {
    let count = servers.len();
    let start = &Barrier::new(count);
    thread::scope(|scope| {
        for (first, mut server) in servers.into_iter().enumerate() {
            scope.spawn(move || {
                start.wait();
                for unit in (first..units).step_by(count).map(|n| format!("u{n}")) {
                    let reply = server.clock_in(Some(&unit));
                    assert_eq!(reply["result"], "brief", "{reply}");
                    let reply = server.clock_out(&unit);
                    assert_eq!(reply["result"], "ok", "{reply}");
                }
            });
        }
    });
    assert_eq!(project.driver().clock_in(None)["result"], "success");
    let ledger = project.ledger();
    assert_eq!(
        (
            ledger.len(),
            ledger.iter().filter(|line| line["briefed"] == true).count()
        ),
        (2 * units, units)
    );
    assert_eq!(
        std::fs::read_dir(project.root()).unwrap().count(),
        2,
        "no lock or temporary file is left"
    );
}

#[test]
fn sixteen_processes_lose_nothing_and_are_never_refused() {
    let project = Project::with_job(&checkpoint(48));
    work_together(&project, (0..16).map(|_| project.driver()).collect(), 48);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn bantamkit_and_driver_share_a_file() {
    let project = Project::with_job(&checkpoint(24));
    let Some(bantamkit) = project.bantamkit() else {
        return;
    };
    work_together(&project, vec![bantamkit, project.driver()], 24);
}
