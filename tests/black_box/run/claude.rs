//! The real Claude Code, against a scripted model on loopback.

use serde_json::json;
use test_support::model::{ModelServer, Reply};

use crate::harness::{Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn it_does_a_job_and_the_ledger_has_the_tokens_that_the_server_reported() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    let server = ModelServer::start(|request| {
        let prompt = request.prompt();
        let id = prompt
            .split("# Your unit: ")
            .nth(1)
            .and_then(|rest| rest.lines().next())
            .unwrap_or_default()
            .to_owned();
        match (request.turn(), id.as_str()) {
            (0, "b") if !prompt.contains("The last one failed") => {
                Reply::shell("echo wrong > wrong.txt")
            }
            (0, "c") => Reply::shell(
                "cat a.txt b.txt > c.txt && git add c.txt && git commit -qm 'Join them'",
            ),
            (0, _) => Reply::tool(
                "Write",
                json!({"file_path": format!("{id}.txt"), "content": id}),
            ),
            _ => Reply::Answer(
                json!({"status": "done", "summary": format!("Did {id}"), "notes": format!("{id} is in {id}.txt")}),
            ),
        }
    });
    let mut repo = Repo::new();
    repo.env.extend(
        server
            .claude_env()
            .into_iter()
            .map(|(name, value)| (name.to_string(), value)),
    );
    repo.write("CLAUDE.md", "House rule: be brief.\n")
        .commit("Instructions");
    repo.units(json!([
        unit("a", &[]),
        unit("b", &[]),
        unit("c", &["a", "b"])
    ]));
    repo.settings(json!({"agents": {"claude": {"program": claude}}, "roles": {"implementer": {"model": ["claude-haiku-4-5", "claude-sonnet-4-5"], "max_turns": 9}}}));
    repo.run(&[]).exits(0).never_says("unknown");

    assert_eq!(
        (
            repo.read("c.txt").as_str(),
            repo.git(&["log", "-1", "--format=%s"]).as_str()
        ),
        ("ab", "Join them")
    );
    let (ledger, reported) = (repo.ledger(), server.tokens());
    let sum = |key| {
        ledger
            .iter()
            .map(|line| line[key].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        (ledger.len(), sum("tokens"), sum("cache_read_tokens")),
        (4, reported.without_cache_reads(), reported.cache_read)
    );
    assert!(
        ledger
            .iter()
            .all(|line| line["cost_usd"].as_f64().unwrap() > 0.0)
    );
    assert_eq!(
        ledger
            .iter()
            .filter(|line| line["model"] == "claude-sonnet-4-5")
            .count(),
        1
    );
    let prompts: Vec<String> = server
        .requests()
        .iter()
        .map(|request| request.prompt())
        .collect();
    assert!(
        prompts
            .iter()
            .any(|prompt| prompt.contains("a is in a.txt")
                && prompt.contains("House rule: be brief."))
    );
}
