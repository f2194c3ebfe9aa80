//! `driver check` and `--dry-run`: what is found before any money is spent.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn a_missing_cli_and_a_stale_checkpoint_are_both_found() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .run(&[])
        .exits(10)
        .says("the agent CLI claude was not found");
    repo.edit_job(|job| {
        job["state"] = json!({"repo": {"branch": "main", "head_sha": "0000000", "dirty": false}})
    });
    repo.driver(&["check"])
        .exits(10)
        .says("claude was not found")
        .says("stale")
        .says("2 problems");
    assert_eq!(
        repo.driver(&["check", "--json"]).exits(10).json()["problems"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_check_that_passes_already_is_a_warning_and_nothing_is_left_behind() {
    let repo = Repo::new();
    let green = json!({"id": "green", "brief": "Go.", "verify": "test -f README.md"});
    repo.units(json!([green, unit("red", &[])])).agent(HONEST);
    let before = repo.read("job.json");
    repo.driver(&["check"])
        .exits(0)
        .says("warning: the check of green, `test -f README.md`, passes already")
        .says("ok: the check of red fails for want of the work")
        .says("1 warning.");
    assert!(
        repo.sessions().is_empty() && !repo.has(".git/driver") && repo.read("job.json") == before
    );
    assert_eq!(repo.sh("ls \"$DRIVER_HOME/work\""), "");
}

#[test]
fn a_red_gate_and_a_failing_setup_would_stop_a_run() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .settings(json!({"gate": "false"}));
    repo.driver(&["check"])
        .exits(10)
        .says("the gate `false` is red");
    repo.driver(&["check", "--allow-red-gate"]).exits(0);
    repo.settings(json!({"setup": "echo no network; false"}))
        .driver(&["check"])
        .exits(10)
        .says("no network")
        .says("1 problem ");
}

#[test]
fn a_dry_run_starts_and_changes_nothing() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), {"id": "b", "run": "touch b", "depends_on": ["a"], "verify": "test -f b"}])).agent(HONEST);
    let before = repo.read("job.json");
    repo.run(&["--dry-run", "--branch", "night"])
        .exits(0)
        .says("`touch b`")
        .says("2 units, 4 at a time, on night");
    assert!(
        repo.sessions().is_empty() && !repo.has(".git/driver") && repo.read("job.json") == before
    );
    assert_eq!(repo.git(&["branch", "--list", "night"]), "");
}

#[test]
fn an_agents_command_that_is_missing_is_found_at_no_cost() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]));
    let check = |line| repo.driver(&["check", "job.json", "--agent-cmd", line]);
    check("no-such-agent --fast")
        .exits(10)
        .says("no-such-agent was not found");
    check("work() { :; }; work").exits(0);
}
