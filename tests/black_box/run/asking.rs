//! Questions, permissions and waits.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn a_question_blocks_its_unit_and_the_answer_reaches_its_prompt() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("after", &["a"]),
        unit("b", &[]),
        unit("free", &[])
    ]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT in a|b) if [ ! -f begun-$DRIVER_UNIT ]; then
            touch begun-$DRIVER_UNIT; say '{{"status": "blocked", "question": "Which port?"}}'; exit; fi; esac
        {HONEST}"#
    ));
    repo.run(&[])
        .exits(10)
        .says("driver answer job.json --unit a");
    assert_eq!(repo.statuses(), ["blocked", "todo", "blocked", "done"]);
    assert!(
        repo.checkpoint()["handoff"]["open_questions"]
            .as_array()
            .unwrap()
            .contains(&json!("[a] Which port?"))
    );

    repo.driver(&["answer", "job.json", "8080"])
        .exits(2)
        .says("--unit");
    repo.driver(&["answer", "job.json", "--unit", "a", "Port 8080"])
        .exits(0);
    repo.driver(&["answer", "job.json", "Port 9090"]).exits(0);
    repo.driver(&["answer", "job.json", "again"])
        .exits(2)
        .says("no open question");
    repo.run(&[]).exits(0);
    let prompt = repo.prompt("a", 2);
    assert!(
        prompt.contains("Question: Which port?\nAnswer: Port 8080") && !prompt.contains("9090"),
        "{prompt}"
    );
}

#[test]
fn a_question_of_no_unit_stops_the_job() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .edit_job(|job| job["handoff"] = json!({"open_questions": ["May the API change?"]}));
    repo.agent(HONEST)
        .run(&[])
        .exits(10)
        .says("May the API change?");
    assert!(repo.sessions().is_empty());
    repo.driver(&["answer", "job.json", "Only by additions"])
        .exits(0);
    repo.run(&[]).exits(0);
    assert!(repo.prompt("a", 1).contains("Only by additions"));
}

#[test]
fn an_irreversible_unit_waits_for_its_permission_and_agreements_bind_all() {
    let repo = Repo::new();
    let mut publish = unit("publish", &[]);
    publish["irreversible"] = json!("publish");
    repo.units(json!([publish, unit("a", &[])]))
        .edit_job(|job| job["job"]["agreements"] = json!(["Never log a token"]));
    repo.agent(HONEST).run(&[]).exits(10).says("job.authorized");
    repo.driver(&["retry", "publish"]).exits(0);
    repo.run(&[]).exits(10);
    assert_eq!(repo.sessions(), ["a"]);
    assert!(repo.prompt("a", 1).contains("- Never log a token"));
    repo.edit_job(|job| job["job"]["authorized"] = json!(["publish"]))
        .run(&[])
        .exits(0);
}

#[test]
fn sessions_wait_for_an_external() {
    let repo = Repo::new();
    let external = json!({"kind": "ci", "ref": "the build", "status": "running", "until_cmd": r#"test -f "$OUT/built" || { touch "$OUT/polled"; false; }"#});
    repo.units(json!([unit("a", &[])]))
        .edit_job(|job| job["state"] = json!({"external": [external]}));
    repo.agent(HONEST)
        .settings(json!({"external_timeout_seconds": 0.1}))
        .run(&[])
        .exits(10)
        .says("the wait for the build timed out");

    std::fs::remove_file(repo.out("polled")).unwrap();
    let run = repo
        .settings(json!({"external_timeout_seconds": 600}))
        .spawn(&[]);
    repo.await_mark("polled");
    assert!(repo.sessions().is_empty());
    repo.release("built");
    run.wait().exits(0);
    assert_eq!(repo.checkpoint()["state"]["external"][0]["status"], "done");
}

#[test]
fn the_next_command_after_an_answer_keeps_the_runs_flags() {
    let repo = Repo::new();
    repo.units(json!([unit("-x", &[]), unit("y", &[])]));
    repo.agent(r#"say '{"status": "blocked", "question": "Why?"}'"#);
    let run = repo.run(&["--max-sessions", "7"]);
    run.exits(10).says("driver answer job.json --unit=-x");
    repo.driver(&["answer", "job.json", "--unit=-x", "Because"])
        .exits(0)
        .says("Next: driver run job.json --max-sessions 7");
}

#[test]
fn an_irreversible_command_is_not_run_twice_unasked() {
    for is_cut_off in [false, true] {
        let repo = Repo::new();
        let run = r#"echo paid >> "$OUT/payments"; await go"#;
        let pay = json!({"id": "pay", "irreversible": "pay", "run": run, "verify": "false"});
        repo.write_job(&json!({"job": {"id": "j", "goal": "Pay", "authorized": ["pay"]}, "plan": {"units": [pay]}}));
        if is_cut_off {
            let running = repo.spawn(&[]);
            repo.await_mark("payments");
            running.signal(rustix::process::Signal::TERM);
            running.wait().exits(143);
        }
        repo.release("go");
        repo.run(&[]).exits(30);
        assert_eq!(repo.marks("payments"), ["paid"]);
    }
}
