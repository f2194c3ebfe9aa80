//! What the user sees.

use serde_json::json;
use test_support::{program, wait_until};

use crate::harness::{HONEST, Repo, unit};

#[test]
fn json_is_one_event_a_line() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(&format!("echo noise; [ $DRIVER_ATTEMPT = 1 ] || {HONEST}"));
    let events = repo.run(&["--json"]).exits(0).events();
    let names: Vec<&str> = events
        .iter()
        .map(|event| event["event"].as_str().unwrap())
        .collect();
    let attempt = ["session_started", "session_ended"];
    assert_eq!(
        names,
        [
            &["run_started"][..],
            &attempt,
            &["failed"],
            &attempt,
            &["landed", "rechecking", "finished"]
        ]
        .concat()
    );
    let last = events.last().unwrap();
    assert_eq!(
        json!([
            last["exit_code"],
            last["units"][0]["attempts"],
            last["total"]["cost_usd"]
        ]),
        json!([0, 2, null])
    );
}

#[test]
fn progress_goes_to_stderr_and_the_result_to_stdout() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .settings(json!({"max_retries": 1}));
    let output = repo
        .agent(r"printf '\033]0;title\007'; exit 3")
        .run(&[])
        .exits(30)
        .never_says("\u{1b}");
    assert!(
        output.stderr.contains(" started a\n") && output.stderr.contains("exit code 3"),
        "{}",
        output.stderr
    );
    let words: Vec<Vec<&str>> = output
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        words[1],
        ["unit", "status", "attempts", "time", "tokens", "cost"]
    );
    assert_eq!(
        (&words[2][..3], words[2][5]),
        (&["a", "blocked", "1"][..], "unknown")
    );
    assert_eq!(
        words.last().unwrap(),
        &["Next:", "driver", "run", "job.json"]
    );
}

#[test]
fn plan_and_status_give_the_mcp_replies() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"]), unit("c", &[])]));
    repo.driver(&["plan"])
        .exits(0)
        .says("batch 1: a, c")
        .says("critical path: a -> b");
    let plan = json!({"result": "plan", "batches": [["a", "c"], ["b"]], "ready": ["a", "c"], "sequence": ["a", "c", "b"], "width": 2, "cursor": "a"});
    assert_eq!(repo.driver(&["plan", "--json"]).exits(0).json(), plan);
    let status = repo.status();
    let reply = [
        "result",
        "cursor",
        "units",
        "open_questions",
        "last_history",
    ]
    .map(|key| status[key].clone());
    assert_eq!(json!(reply), json!(["status", "a", {"todo": 3}, 0, null]));
}

#[test]
fn a_terminal_has_a_live_line_for_each_running_unit() {
    let Some(_) = program("tmux") else { return };
    let repo = Repo::new();
    repo.units(json!([unit("first", &[]), unit("second", &[])]))
        .agent(&format!(
            "echo thinking about $DRIVER_UNIT; await go; {HONEST}"
        ));
    let tmux = |command: &str| repo.sh(&format!(r#"tmux -S "$TMPDIR/tmux" {command}"#));
    // The server ends with its one session.
    tmux(r#"new-session -d -x 100 -y 30 '"$DRIVER" run; await seen'"#);
    let shows = |texts: &[&str]| {
        wait_until("the screen", || {
            texts
                .iter()
                .all(|text| tmux("capture-pane -p").contains(text))
        })
    };
    shows(&["thinking about first", "thinking about second", "0/2 units"]);
    repo.release("go");
    shows(&["Done: 2 units proven"]);
    assert!(!tmux("capture-pane -p").contains("thinking"));
    repo.release("seen");
}

#[test]
fn the_table_breaks_its_notes_between_words() {
    let Some(_) = program("tmux") else { return };
    let repo = Repo::new();
    let id = "move-the-billing-service-to-postgres";
    let question = "Should yesterday's unfinished transactions be migrated, or abandoned?";
    let mut asks = unit(id, &[]);
    asks["status"] = "blocked".into();
    let handoff = json!({"open_questions": [format!("[{id}] {question}")]});
    let job = json!({"id": "night", "goal": "Move"});
    repo.write_job(&json!({"job": job, "plan": {"units": [asks]}, "handoff": handoff}));
    for columns in [110, 80] {
        let tmux = |words: &str| repo.sh(&format!(r#"tmux -S "$TMPDIR/{columns}" {words}"#));
        tmux(&format!(
            r#"new-session -d -x {columns} -y 30 '"$DRIVER" status; await seen'"#
        ));
        wait_until("the screen", || tmux("capture-pane -p").contains("Next:"));
        let screen = tmux("capture-pane -p");
        let (table, _) = screen.split_once("total").unwrap();
        let words = Vec::from_iter(table.split_whitespace()).join(" ");
        assert!(words.ends_with(question), "{screen}");
    }
    repo.release("seen");
}
