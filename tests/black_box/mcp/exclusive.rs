//! Leases of units that have a `workdir` and `exclusive` names.

use serde_json::json;

use super::leases::{claim, clock_out, file_in, server};
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_lease_keeps_its_names_from_other_agents_and_from_a_run() {
    let repo = Repo::new();
    repo.write("api/main.py", "").commit("Add a project");
    let mut units = ["a", "b", "c"].map(|id| unit(id, &[]));
    units[0]["workdir"] = "api".into();
    units[2]["exclusive"] = json!(["other"]);
    repo.units(json!(units))
        .settings(json!({"exclusive": ["db"], "setup": "true"}))
        .agent(HONEST);
    let mut agent = server(&repo, &[]);
    let first = claim(&mut agent);
    assert_eq!(first["workdir"], "api");
    assert_eq!(first["setup"], "cd ./.. && sh -c true");
    let second = claim(&mut agent);
    assert_eq!(second["unit"]["id"], "c");
    assert_eq!(claim(&mut agent)["result"], "wait");

    let run = repo.spawn(&[]);
    std::fs::write(file_in(&second, "c.txt"), "").unwrap();
    clock_out(&mut agent, &second, "done");
    test_support::wait_until("c to land", || repo.landed("main") == ["c"]);
    assert!(repo.sessions().is_empty());
    std::fs::write(file_in(&first, "api/a.txt"), "").unwrap();
    clock_out(&mut agent, &first, "done");
    run.wait().exits(0);
    assert_eq!(repo.landed("main"), ["c", "a", "b"]);
}
