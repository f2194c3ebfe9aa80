//! The real Claude Code and Codex in one job, each against a scripted model on loopback.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply, Request};

use crate::harness::{Repo, unit};

/// Writes its unit's file, and then says that it is done.
fn diligent(request: &Request) -> Reply {
    match request.turn() {
        0 => Reply::shell(r#"echo done > "$DRIVER_UNIT.txt""#),
        _ => Reply::Answer(json!({"status": "done", "summary": "Wrote the file"})),
    }
}

/// Claude Code does `a`, and Codex does `b`.
fn mixed(claude: &ModelServer, codex: &ModelServer) -> Option<Repo> {
    let repo = Repo::new();
    let program =
        |path, env: Vec<(&str, String)>| json!({"program": path, "env": BTreeMap::from_iter(env)});
    let agents = json!({
        "claude": program(test_support::claude()?, claude.claude_env()),
        "codex": program(test_support::codex()?, codex.codex_env(&repo.beside("home"))),
    });
    let mut b = unit("b", &[]);
    b["role"] = "planner".into();
    repo.units(json!([unit("a", &[]), b]));
    repo.settings(json!({"agent": "claude", "roles": {"planner": {"agent": "codex"}}, "agents": agents, "max_retries": 1}));
    Some(repo)
}

fn line_of(repo: &Repo, unit: &str) -> Value {
    repo.ledger()
        .into_iter()
        .find(|line| line["unit"] == unit)
        .unwrap()
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_and_codex_share_a_job_and_every_token_is_in_the_ledger() {
    let servers = [ModelServer::start(diligent), ModelServer::start(diligent)];
    let Some(repo) = mixed(&servers[0], &servers[1]) else {
        return;
    };
    repo.run(&[]).exits(0).says("+ unknown");
    repo.assert_nothing_runs();
    for (server, (unit, agent)) in servers.iter().zip([("a", "claude"), ("b", "codex")]) {
        let (line, sent) = (line_of(&repo, unit), server.tokens());
        let keys = [
            "agent",
            "input_tokens",
            "output_tokens",
            "cache_write_tokens",
            "cache_read_tokens",
        ];
        assert_eq!(
            json!(keys.map(|key| &line[key])),
            json!([
                agent,
                sent.input,
                sent.output,
                sent.cache_write,
                sent.cache_read
            ])
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_limit_on_codex_leaves_claude_code_working_and_sigint_ends_its_command() {
    let reset = jiff::Timestamp::now().as_second() + 7200;
    let codex = ModelServer::start(move |_| Reply::usage_limit(reset));
    let claude = ModelServer::start(|_| Reply::shell("touch $OUT/began; await never"));
    let Some(repo) = mixed(&claude, &codex) else {
        return;
    };
    let run = repo.spawn_until("began", &[]);
    run.await_text("paused codex until");
    run.signal(Signal::INT);
    run.wait().exits(130);
    repo.assert_nothing_runs();
    assert_eq!(line_of(&repo, "b")["outcome"], "rate_limited");
    assert!(line_of(&repo, "a")["cost_usd"].as_f64().unwrap() > 0.0);
    assert_eq!(repo.statuses(), ["todo"; 2]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_login_stops_claude_code_while_codex_finishes() {
    let claude =
        ModelServer::start(|_| Reply::error(401, "authentication_error", "invalid x-api-key"));
    let codex = ModelServer::start(diligent);
    let Some(repo) = mixed(&claude, &codex) else {
        return;
    };
    repo.run(&[]).exits(10).says("claude cannot be used");
    assert_eq!(repo.statuses(), ["todo", "done"]);
}
