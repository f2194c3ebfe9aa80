//! What real agents do only now and then, from a script that speaks the protocol.

use base::text::shell_word;
use serde_json::{Value, json};
use test_support::images;

use crate::harness::{HONEST, Repo, unit};

const ACP_AGENT: &str = include_str!("acp-agent.sh");

fn agent(turn: &str) -> Value {
    json!({"acp": format!("sh agent.sh {}", shell_word(turn))})
}

fn job(turn: &str) -> Repo {
    let repo = Repo::new();
    repo.write("agent.sh", ACP_AGENT).commit("Add the agent");
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"agent": agent(turn), "max_retries": 1}));
    repo
}

#[test]
fn an_unknown_method_gets_an_error_and_a_secret_in_two_pieces_is_masked() {
    let mut repo = job(r#"echo Starting up; ask cursor/ask_question > a.txt
        update '"sessionUpdate": "usage_update", "cost": {"amount": 0.25, "currency": "USD"}'
        say "The key is ${MY_API_KEY%-*}"; say "-${MY_API_KEY##*-}."
        end end_turn ', "usage": {"inputTokens": 10, "outputTokens": 5, "cachedReadTokens": 100, "thoughtTokens": 2, "totalTokens": 117}'"#);
    repo.env
        .push(("MY_API_KEY".into(), "k9Zq71xw-Pv83mLr4Tt".into()));
    // More than a pipe holds.
    repo.edit_job(|job| job["plan"]["units"][0]["brief"] = "Go on. ".repeat(12_000).into());
    repo.run(&["--max-usd", "1"])
        .exits(2)
        .says("agents.acp.reports_cost");
    repo.settings(json!({"agents": {"acp": {"reports_cost": true}}}));
    repo.run(&["--max-usd", "1"]).exits(0);
    assert!(repo.read("a.txt").contains("-32601"));
    let line = &repo.ledger()[0];
    let spent = json!([
        line["agent"],
        line["tokens"],
        line["cache_read_tokens"],
        line["cost_usd"]
    ]);
    assert_eq!(spent, json!(["acp", 17, 100, 0.25]));
    let log = repo.driver(&["logs", "job.json", "a"]).exits(0);
    log.says("The key is")
        .says("Starting up")
        .never_says("Pv83mLr4Tt");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_agent_that_ignores_the_cancel_is_killed() {
    let repo = job(
        r#"echo $$ > "$OUT/pid"; trap '' TERM; read -r cancel; echo "$cancel" > "$OUT/cancel"; await never"#,
    );
    repo.settings(json!({"silence_timeout_seconds": 2}));
    repo.run(&[]).exits(30).says("was silent");
    assert!(repo.marks("cancel")[0].contains("session/cancel"));
    let pid = repo.marks("pid")[0].parse().unwrap();
    assert_eq!(executors::process::Identity::of(pid), None);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_limit_or_a_refusal_costs_no_attempt_and_the_next_agent_stands_in() {
    let patterns =
        json!({"acp": {"limit_pattern": "no more tea", "refused_pattern": "who are you"}});
    for (first, outcome) in [
        (
            agent("fail 'litellm.RateLimitError: try again in 1 hour'"),
            "rate_limited",
        ),
        (agent("say 'Error code: 401'; end refusal"), "refused"),
        (
            agent("say 'No more tea. Try again in 1 hour.'; end"),
            "rate_limited",
        ),
        (
            agent("echo 'Who are you?' >&2; read -r cancel; end cancelled"),
            "refused",
        ),
        (
            json!({"acp": "echo 'Usage: agent [FILE]' >&2; exit 2"}),
            "refused",
        ),
    ] {
        let repo = job("");
        let second = agent(&format!("{HONEST}; say 'A 429 is a rate limit'; end"));
        repo.settings(json!({"agent": [first, second], "agents": patterns}));
        repo.run(&[]).exits(0);
        let ledger = repo.ledger();
        let outcomes = (&ledger[0]["outcome"], &ledger[ledger.len() - 1]["outcome"]);
        assert_eq!(json!(outcomes), json!([outcome, "landed"]), "{first}");
    }
}

#[test]
fn an_edit_that_was_neither_allowed_nor_asked_for_fails_the_attempt() {
    let edit = r#"update '"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "edit", "status": "completed"'"#;
    let repo = job(&format!("{HONEST}; {edit}; end"));
    repo.settings(json!({"roles": {"implementer": {"allowed_tools": ["Read"]}}}));
    repo.run(&[]).exits(30).says("it used Edit without asking");
    assert!(repo.landed("main").is_empty());
}

#[test]
fn mistakes_in_its_settings_are_named() {
    for (settings, words) in [
        (json!({"agent": {"acp": "a", "command": "b"}}), "command"),
        (
            json!({"agents": {"acp": {"limit_pattern": "(429"}}}),
            "unclosed group",
        ),
        (
            json!({"agents": {"acp": {"limit_pattern": "429|"}}}),
            "matches every line",
        ),
    ] {
        job("end").settings(settings).run(&[]).exits(2).says(words);
    }
    let repo = job("end");
    repo.settings(json!({"roles": {"implementer": {"model": "big"}}}));
    repo.run(&[])
        .exits(10)
        .says("no way to choose the model big");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn it_works_in_a_sandbox() {
    let Some((engine, image)) = images::engine().zip(images::busybox()) else {
        return;
    };
    let mut repo = job("test -e /bin/busybox -a ! -e /usr/bin/git && ask unknown > a.txt; end");
    repo.env.push(("DOCKER_HOST".into(), engine.into()));
    repo.settings(json!({"sandbox": {"image": image}}));
    repo.run(&[]).exits(0);
    assert!(repo.read("a.txt").contains("-32601"));
}
