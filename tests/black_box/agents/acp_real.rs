//! Mistral Vibe and Agentao, against a scripted model on loopback.

use std::fs;

use base::text::shell_word;
use serde_json::json;
use test_support::installed;
use test_support::model::{ModelServer, Reply, Request};

use crate::harness::{Repo, unit};

const VIBE_SETTINGS: &str = r#"
active_model = "small"
enable_telemetry = false
enable_update_checks = false
enable_auto_update = false
providers = [{name = "scripted", api_base = "URL/v1", api_key_env_var = "OPENAI_API_KEY"}]
models = [
    {name = "small", alias = "small", provider = "scripted"},
    {name = "large", alias = "large", provider = "scripted", input_price = 2.0, output_price = 6.0},
]
"#;

fn job(
    name: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Option<(Repo, ModelServer)> {
    let program = |path| Some(shell_word(installed(path)?.to_str()?));
    let command = match name {
        "vibe" => program("vibe/bin/vibe-acp")?,
        _ => program("agentao/bin/python")? + " -m agentao.acp",
    };
    let server = ModelServer::start(move |request| match request.body["tools"][0].is_null() {
        // Vibe asks for a title, and leaves that call out of its usage.
        true => Reply::error(400, "invalid_request_error", "No titles"),
        false => script(request),
    });
    let mut repo = Repo::new();
    let base_url = format!("{}/v1", server.url());
    let env = [
        ("OPENAI_API_KEY", "dummy"),
        ("OPENAI_BASE_URL", &base_url),
        ("OPENAI_MODEL", "small"),
    ];
    repo.env
        .extend(env.map(|(name, value)| (name.into(), value.into())));
    fs::create_dir(repo.beside("home/.vibe")).unwrap();
    let settings = VIBE_SETTINGS.replace("URL", &server.url());
    fs::write(repo.beside("home/.vibe/config.toml"), settings).unwrap();
    repo.write(".gitignore", ".agentao/\nagentao.log\n")
        .commit("Ignore");
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"agent": {"acp": command}, "max_retries": 1}));
    Some((repo, server))
}

fn done() -> Reply {
    Reply::Answer(json!({"status": "done", "summary": "Wrote it"}))
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn vibe_does_a_unit_within_its_tools_and_the_ledger_has_what_the_server_billed() {
    let Some((repo, server)) = job("vibe", |request| match request.turn() {
        0 => Reply::shell("touch a.txt && mkfifo forbidden"),
        1 => Reply::shell("touch a.txt"),
        _ => done(),
    }) else {
        return;
    };
    let role = json!({"model": "large", "allowed_tools": ["Read", "Bash(touch *)"]});
    repo.settings(
        json!({"roles": {"implementer": role}, "agents": {"acp": {"reports_cost": true}}}),
    );
    repo.run(&["--max-usd", "1"])
        .exits(0)
        .never_says("forbidden");
    let (line, billed) = (&repo.ledger()[0], server.tokens());
    assert_eq!(
        json!([
            line["tokens"],
            line["cache_read_tokens"],
            line["model"],
            line["tool_uses"]
        ]),
        json!([billed.without_cache_reads(), billed.cache_read, "large", 2])
    );
    let cost = ((billed.input + billed.cache_read) * 2 + billed.output * 6) as f64 / 1e6;
    assert!(
        (line["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-6,
        "{line}"
    );
    assert_eq!(server.requests()[0].model(), "large");
    let log = repo.driver(&["logs", "job.json", "a"]);
    log.says("[denied: Bash]")
        .says("> execute touch a.txt")
        .never_says("failed to connect");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn vibe_attaches_no_file_that_a_brief_names() {
    let Some((repo, server)) = job("vibe", |request| match request.turn() {
        0 => Reply::shell("touch a.txt"),
        _ => done(),
    }) else {
        return;
    };
    repo.write("notes.txt", "wombat").commit("Take notes");
    let mut named = unit("a", &[]);
    named["brief"] = "Follow @notes.txt closely".into();
    repo.units(json!([named])).run(&[]).exits(0);
    let requests = server.requests();
    let asked = |words| {
        requests
            .iter()
            .any(|it| it.body.to_string().contains(words))
    };
    assert!(asked("Follow @notes.txt closely") && !asked("wombat"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn vibe_is_cancelled_at_its_budget() {
    let Some((repo, _server)) = job("vibe", |request| match request.turn() {
        0 => Reply::shell("true"),
        _ => Reply::Hang,
    }) else {
        return;
    };
    repo.run(&["--max-tokens", "100"]).exits(20);
    assert_eq!(repo.ledger()[0]["tokens"], 124);
    repo.driver(&["logs", "job.json", "a"])
        .says("[failed: interrupted]");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn agentao_is_found_fit_and_does_a_unit_with_the_sessions_server() {
    let fact = json!({"type": "project", "name": "ink", "description": "ink", "body": "Blue"});
    let Some((repo, server)) = job("agentao", move |request| match request.turn() {
        0 => Reply::tool("mcp_driver_memory_save", fact.clone()),
        1 => Reply::shell("touch a.txt"),
        _ => done(),
    }) else {
        return;
    };
    repo.settings(
        json!({"roles": {"implementer": {"tools": ["memory"], "allowed_tools": ["Bash"]}}}),
    );
    repo.driver(&["check"]).exits(0).says("0 warnings");
    assert!(server.requests().is_empty() && !repo.has("agentao.log"));
    repo.run(&[]).exits(0);
    assert!(repo.read(".bantamkit/memory/facts/ink.md").contains("Blue"));
    assert!(server.requests()[0].prompt().contains("Write a.txt."));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_key_or_a_limit_costs_no_attempt() {
    for (name, status, outcome) in [
        ("vibe", 401, "refused"),
        ("vibe", 429, "rate_limited"),
        ("agentao", 401, "refused"),
        ("agentao", 429, "rate_limited"),
    ] {
        let Some((repo, _server)) = job(name, move |_| Reply::error(status, "no", "No")) else {
            continue;
        };
        // Agentao tells of its retries only on stderr.
        repo.settings(json!({"agents": {"acp": {"limit_pattern": "status=429"}}}));
        let _run = repo.spawn(&[]);
        let first = test_support::wait_for("an ending", || repo.ledger().into_iter().next());
        assert_eq!(first["outcome"], outcome, "{name}: {first}");
    }
}
