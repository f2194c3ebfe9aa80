//! Where the money went, and what work over MCP changed. The page and the JSON share one model.

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};

use super::Served;
use crate::harness::{HONEST, Repo, unit};
use crate::mcp::leases::server;

fn report(repo: &Repo) -> Value {
    repo.driver(&["report", "--format", "json"]).exits(0).json()
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_of_claude_code_shows_its_tokens_its_tools_and_what_it_read_again() {
    let (Some(claude), Some(_)) = (test_support::claude(), test_support::program("chromium"))
    else {
        return;
    };
    let model = ModelServer::start(|request| match request.turn() {
        0 | 1 => Reply::tool("Read", json!({"file_path": "README.md"})),
        2 => Reply::shell("cat README.md > a.txt"),
        _ => Reply::Answer(json!({"status": "done", "summary": "Copied"})),
    });
    let mut repo = Repo::new();
    let variables = model.claude_env().into_iter();
    repo.env
        .extend(variables.map(|(name, value)| (name.to_owned(), value)));
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"agents": {"claude": {"program": claude}}}));
    repo.run(&[]).exits(0);

    let attempt = report(&repo)["units"][0]["attempts"][0].take();
    let count = |name, times| json!({"name": name, "times": times});
    assert_eq!(
        attempt["tools"],
        json!({"calls": 3, "by_name": [count("Read", 2), count("Bash", 1)], "read_again": [count("README.md", 3)]})
    );
    let cache_read = model.tokens().cache_read;
    assert_eq!(attempt["usage"]["cache_read_tokens"], cache_read);
    let price = base::text::dollars(attempt["usage"]["cost_usd"].as_f64().unwrap());
    let steps = json!([
        {"press": "j"}, {"expect": [".attempt .price", {"equals": price}]},
        {"expect": [".attempt .tokens", format!("{} cache read", base::text::tokens(cache_read))]},
        {"expect": [".attempt .again", "README.md"]},
        {"press": "t"}, {"expect": [".transcript", "Bash cat README.md > a.txt"]},
    ]);
    Served::start(&repo, &[]).browse(&repo, [1280, 800], steps);
}

#[test]
fn planning_counts_in_the_total_even_for_a_plan_that_was_thrown_away() {
    let repo = Repo::new();
    let plan = json!({"units": [unit("a", &[])], "usage": {"tokens": 100, "cost_usd": 0.25}});
    let work = json!({"usage": {"tokens": 10, "cost_usd": 1}});
    repo.agent(&format!(
        "if [ $DRIVER_ROLE = planner ]; then say '{plan}'; else {HONEST}; say '{work}'; fi"
    ));
    repo.driver(&["new", "Write a file"]).exits(0);
    repo.sh("rm job.json");
    repo.driver(&["new", "Write one file"]).exits(0);
    repo.run(&["--max-sessions", "1"]).exits(0);
    let cost = report(&repo)["cost"].take();
    let figures = ["/total/cost_usd", "/total/tokens", "/planning/cost_usd"];
    let figures = figures.map(|pointer| cost.pointer(pointer));
    assert_eq!(json!(figures), json!([1.5, 210, 0.5]));

    repo.sh("rm job.json");
    repo.driver(&["new", "Write another"])
        .exits(2)
        .says("job.json.log.jsonl exists already");
}

#[test]
fn work_that_was_committed_in_the_checkout_over_mcp_has_its_diff() {
    for (flags, state) in [(&[][..], "claimed"), (&["--verify"], "done")] {
        let repo = Repo::new();
        repo.units(json!([unit("a", &[]), unit("b", &["a"])]));
        let mut agent = server(&repo, flags);
        for id in ["a", "b"] {
            agent.clock_in(Some(id));
            repo.sh(&format!(
                "echo {id} > {id}.txt; git add {id}.txt; git commit -qm {id}"
            ));
            assert_eq!(agent.clock_out(id)["result"], "ok");
        }
        let report = report(&repo);
        for (unit, id) in report["units"].as_array().unwrap().iter().zip(["a", "b"]) {
            let files = unit["diff"]["files"].as_array().unwrap();
            assert_eq!(
                json!([unit["state"], files.len(), files[0]["lines"][1]]),
                json!([state, 1, format!("+{id}")])
            );
        }
        assert!(!report.to_string().contains("changed_nothing"));
    }
}

#[test]
fn the_graph_tells_long_names_apart_by_their_ends() {
    let repo = Repo::new();
    let named = |end| unit(&format!("start-{}-{end}", "x".repeat(50)), &[]);
    repo.units(json!([named("one"), named("two")]));
    let page = repo.driver(&["report", "-o", "-"]).exits(0);
    page.says("xx…xx").says("x-one</text>").says("x-two</text>");
}
