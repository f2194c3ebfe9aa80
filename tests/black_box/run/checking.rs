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
fn checks_that_look_wrong_are_warnings() {
    let repo = Repo::new();
    repo.write(".gitignore", ".venv/\n.env\n")
        .commit("Ignore")
        .write_script(".venv/bin/lint", "exit 1")
        .write(".env", "");
    let checks = [
        ("green", "test -f README.md"),
        ("venv", ".venv/bin/lint"),
        ("env", "cat .env && false"),
        ("absent", "no-such-tool"),
        ("red", "test -f new"),
    ];
    repo.units(json!(checks.map(
        |(id, verify)| json!({"id": id, "brief": "Go.", "verify": verify})
    )))
    .agent(HONEST);
    let before = repo.read("job.json");
    let found = repo.driver(&["check", "--json"]).exits(0).json();
    let warnings: Vec<&str> = found["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|warning| warning.as_str().unwrap())
        .collect();
    let [green, venv, env, absent] = warnings[..] else {
        panic!("{warnings:#?}")
    };
    assert!(green.contains("passes already"), "{green}");
    assert!(
        venv.contains("cannot start")
            && venv.contains("has .venv")
            && venv.contains("`copy`")
            && venv.contains("`setup`"),
        "{venv}"
    );
    assert!(env.contains("has .env,"), "{env}");
    assert!(absent.contains("cannot start"), "{absent}");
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
