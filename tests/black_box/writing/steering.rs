//! Watching a job from a second terminal: `logs`, `status --watch`, and the graph.

use serde_json::json;
use test_support::model::{ModelServer, Reply};
use test_support::wait_until;

use crate::harness::{HONEST, Repo, Running, unit};

/// Its stdout goes to `$OUT/NAME`, where it can be read while it runs.
fn watching(repo: &Repo, name: &str, arguments: &str) -> Running {
    let script = format!(r#"exec "$DRIVER" {arguments} > "$OUT/{name}""#);
    repo.start(repo.command("sh").args(["-c", &script]))
}

#[test]
fn logs_and_status_follow_a_run_through_a_retry_and_end_with_it() {
    let repo = Repo::new();
    repo.units(json!([unit("write", &[])])).agent(&format!(
        r#"printf 'thinking %s \033]0;title\007\n' "$DRIVER_ATTEMPT"; await go
        say '{{"summary": "All fine"}}'; [ "$DRIVER_ATTEMPT" = 1 ] || {HONEST}"#
    ));
    repo.driver(&["logs", "write", "-f"])
        .exits(0)
        .says("no session yet");
    repo.driver(&["logs", "wirte"])
        .exits(2)
        .says("did you mean \"write\"?");

    let run = repo.spawn(&[]);
    repo.await_mark("sessions");
    let watchers = [
        watching(&repo, "logs", "logs write -f"),
        watching(&repo, "status", "status --watch"),
    ];
    let seen = |name| repo.marks(name).join("\n");
    wait_until("both to show the session", || {
        seen("logs").contains("thinking 1") && seen("status").contains("running")
    });
    repo.release("go");
    run.wait().exits(0);
    for watcher in watchers {
        watcher.wait().exits(0);
    }
    assert!(
        seen("status").ends_with("passed every check."),
        "{}",
        seen("status")
    );

    let transcript = repo
        .driver(&["logs", "job.json", "write"])
        .exits(0)
        .never_says("\x1b")
        .stdout;
    assert_eq!(seen("logs").trim_end(), transcript.trim_end());
    let mut rest = &*transcript;
    for part in [
        "session 1",
        "thinking 1",
        "summary: All fine",
        "check: test -f 'write.txt'",
        "== failed",
        "thinking 2",
        "-- passed",
        "== landed as",
    ] {
        (_, rest) = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("{part} is not next in:\n{transcript}"));
    }
    let second = repo
        .driver(&["logs", "write", "--session", "2", "--prompt"])
        .exits(0);
    second.says("This is attempt 2").never_says("thinking 1");
    repo.driver(&["logs", "write", "--session", "3"])
        .exits(2)
        .says("2 sessions");
    repo.sh("rm -r .git/driver");
    repo.driver(&["logs", "write"])
        .exits(0)
        .says("not kept on this machine")
        .says("== landed as");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_plans_and_reviews_and_its_logs_read_as_a_transcript() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    let server = ModelServer::start(|request| {
        let prompt = request.prompt();
        let done = |key: &str, value| {
            Reply::Answer(json!({"status": "done", "summary": "Did it", key: value}))
        };
        if prompt.contains("Your role is planner") {
            done("units", json!([unit("a", &[])]))
        } else if prompt.contains("Your role is reviewer") {
            let findings = Vec::from_iter((!prompt.contains("+mended")).then_some("Say mended"));
            done("findings", json!(findings))
        } else if request.turn() > 0 {
            done("notes", json!("Nothing more"))
        } else if prompt.contains("- Say mended") {
            Reply::shell("echo mended | tee a.txt")
        } else {
            Reply::shell("echo rough | tee a.txt")
        }
    });
    let mut repo = Repo::new();
    repo.env
        .extend((server.claude_env().into_iter()).map(|(name, value)| (name.to_owned(), value)));
    repo.settings(json!({"agents": {"claude": {"program": claude}}})).units(json!([
        {"id": "plan", "role": "planner", "brief": "Plan.", "verify": "true"},
        {"id": "review", "role": "reviewer", "brief": "Review.", "verify": "true", "depends_on": ["plan"]},
    ]));
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("a.txt"), "mended\n");
    let logs = |args: &[&str]| repo.driver(&[&["logs"], args].concat()).exits(0);
    logs(&["a"])
        .says("> Bash echo rough | tee a.txt\n  rough\n")
        .says("summary: Did it")
        .never_says("{\"");
    logs(&["a", "--raw"]).says("{\"type\":");
    logs(&["review"])
        .says("finding: Say mended")
        .says("== sent back");
}

#[test]
fn the_graph_is_drawn_with_its_labels_as_text() {
    let repo = Repo::new();
    let id = "end\"] --> <b>`x`\\";
    let mut first = unit("a", &[]);
    (first["status"], first["title"]) = (json!("done"), json!("Two\nlines &lt;"));
    repo.units(json!([first, unit(id, &["a"]), unit("c", &[id, "a"])]));
    let drawn = |format| repo.driver(&["plan", "--format", format]).exits(0);
    drawn("mermaid")
        .says("flowchart LR\n    u0[\"a<br>Two lines #38;lt#59;<br>done\"]:::done\n")
        .says("u1[\"end#34;#93; --#62; #60;b#62;#96;x#96;#92;\"]:::todo\n")
        .says("u0 --> u1\n    u1 ==> u2\n    u0 --> u2\n");
    drawn("dot")
        .says(r#"u0 [label="a\nTwo lines &amp;lt;\ndone""#)
        .says(r#"u1 [label="end\"] --> <b>`x`\\""#)
        .says("u0 -> u1;\n    u1 -> u2 [penwidth=2.5];\n    u0 -> u2;\n}");
}
