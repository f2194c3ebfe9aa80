//! Every kind of budget, for the job and for a unit, and what a session's cost is made of.

use serde_json::{Value, json};

use super::rig::{claude_job, job, many};
use crate::harness::{HONEST, Repo, unit};

/// Each session is 100 tokens, 900 cache reads and a dollar.
fn paid(units: usize) -> Repo {
    let usage = r#"say '{"usage": {"tokens": 100, "cache_read_tokens": 900, "cost_usd": 1}}'"#;
    job(many(units), &format!("{HONEST}; {usage}"))
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn each_budget_of_the_job_stops_it_across_runs_and_says_how_to_go_on() {
    let cases = [
        ("--max-sessions", "2", "spent 2 sessions", "4"),
        ("--max-tokens", "2000", "spent 2000 tokens", "4000"),
        ("--max-usd", "2", "spent $2.00", "4.00"),
    ];
    for (flag, limit, spent, more) in cases {
        let repo = paid(3);
        for _ in 0..2 {
            let next = format!("Next: driver run job.json -j 1 {flag} {more}");
            repo.run(&["-j", "1", flag, limit])
                .exits(20)
                .says(spent)
                .says(&next);
            assert_eq!(repo.statuses(), ["done", "done", "todo"]);
        }
        repo.run(&[flag, more]).exits(0);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_job_files_own_budget_counts_sessions_and_tokens_without_cache_reads() {
    for budget in [json!({"units": 2}), json!({"tokens": 200})] {
        let repo = paid(3);
        repo.edit_job(|job| job["job"]["budget"] = budget);
        repo.run(&["-j", "1"]).exits(20).says("job.budget");
        assert_eq!(repo.statuses(), ["done", "done", "todo"]);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn each_budget_of_time_ends_a_running_session_at_no_attempt() {
    type Edit = fn(&mut Value);
    let cases: [(&[&str], Edit); 3] = [
        (&["--max-time", "1"], |_| {}),
        (&[], |job| {
            job["job"]["budget"] = json!({"wallclock_ms": 700})
        }),
        (&[], |job| {
            job["plan"]["units"][0]["budget"] = json!({"seconds": 0.7})
        }),
    ];
    for (flags, edit) in cases {
        let repo = job(many(1), "await never");
        repo.settings(json!({"max_retries": 1}))
            .edit_job(edit)
            .run(flags)
            .exits(20);
        assert_eq!(repo.statuses(), ["todo"]);
        assert!(repo.ledger().len() <= 1, "it was started again");
        repo.assert_nothing_runs();
    }
}

#[test]
fn a_setup_that_outlasts_a_budget_of_time_does_not_use_it_up() {
    let repo = job(many(1), "await never");
    repo.settings(json!({"setup": "sleep 0.5", "unit_budget": {"seconds": 0.3}}));
    repo.run(&[]).exits(20).says("its budget");
    assert_eq!(repo.column("outcome"), json!(["interrupted"]));
}

#[test]
fn a_units_budget_stops_only_that_unit() {
    let spends = |id: &str, budget: Value| json!({"id": id, "brief": "Do.", "verify": "false", "budget": budget});
    let repo = paid(1);
    repo.settings(json!({"unit_budget": {"sessions": 1}}))
        .units(json!([
            spends("default", json!({})),
            spends("tokens", json!({"sessions": 9, "tokens": 2000})),
            spends("usd", json!({"sessions": 9, "usd": 1})),
            unit("frugal", &[]),
        ]));
    repo.run(&["-j", "1"])
        .exits(20)
        .says("tokens has spent 2000 tokens")
        .says("usd has spent $1.00");
    assert_eq!(
        super::rig::sorted(repo.sessions()),
        ["default", "frugal", "tokens", "tokens", "usd"]
    );
    assert_eq!(repo.statuses(), ["todo", "todo", "todo", "done"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn parallel_sessions_that_stream_without_end_are_stopped_within_a_turn_each() {
    // A turn is 1,000 tokens, or a dollar. After its second each waits, as if for a slow model,
    // so only a driver that counts while they stream ever ends.
    let script = "call 500 500 0 0; call 500 500 0 0; await never";
    for (limit, said) in [
        (["--max-tokens", "5500"], "spent 6000 tokens"),
        (["--max-usd", "5.5"], "spent $6.00"),
    ] {
        let repo = claude_job(many(4), script);
        repo.settings(json!({"prices": {"scripted": {"input": 1000, "output": 1000}}}));
        repo.run(&["-j", "3", limit[0], limit[1]])
            .exits(20)
            .says(said);
        assert_eq!(repo.column("tokens"), json!([2000, 2000, 2000]));
        repo.assert_nothing_runs();
    }
}

#[test]
fn the_four_buckets_are_kept_apart_priced_apart_and_all_count_for_the_cap() {
    let usage = r#""usage":{"input_tokens":1,"output_tokens":20,"cache_creation_input_tokens":300,"cache_read_input_tokens":4000000}"#;
    let repo = claude_job(many(2), &format!("work; result '{usage}'"));
    let prices = json!({"input": 1e6, "output": 1e5, "cache_write": 1e4, "cache_read": 1});
    repo.settings(json!({"prices": {"scripted": prices}}));
    repo.run(&["-j", "1", "--max-tokens", "1000000"]).exits(20);
    let keys = [
        "input_tokens",
        "output_tokens",
        "cache_write_tokens",
        "cache_read_tokens",
        "tokens",
        "cost_usd",
    ];
    assert_eq!(
        keys.map(|key| repo.total_of(key)),
        [1.0, 20.0, 300.0, 4e6, 321.0, 10.0]
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_was_spent_before_a_kill_still_counts_after_it() {
    let script = "if first a; then call 800 0 0 0; touch $OUT/began; await go; fi; call 200 0 0 0; await never";
    for loses_supervisor in [false, true] {
        let repo = claude_job(many(2), script);
        let flags = ["-j", "1", "--max-tokens", "1000"];
        let run = repo.spawn_until("began", &flags);
        test_support::wait_until("the report", || {
            repo.sh("cat .git/driver/*/tasks/*/progress.json || :")
                .contains(":800")
        });
        run.kill();
        repo.kill_all(|_| loses_supervisor);
        repo.release("go");
        repo.run(&flags).exits(20).says("spent 1000 tokens");
        assert_eq!(repo.total_of("tokens"), 1000.0);
    }
}

#[test]
fn a_cost_that_nobody_reported_is_unknown_and_never_zero() {
    let repo = job(many(1), HONEST);
    repo.run(&[]).exits(0).says("unknown").never_says("$0");
    assert_eq!(repo.column("cost_usd"), json!([null]));
    repo.driver(&["status", "job.json"])
        .says("unknown")
        .never_says("$0");
}

#[test]
fn max_usd_with_no_way_to_know_the_cost_is_refused() {
    let repo = job(many(3), HONEST);
    repo.run(&["--agent", "codex", "--max-usd", "5"])
        .exits(2)
        .says("does not report its cost")
        .says("prices");
    assert!(repo.sessions().is_empty());
    // Whether a command reports its cost shows only once it has run.
    repo.run(&["-j", "1", "--max-usd", "5"])
        .exits(10)
        .says("reported no cost");
    assert_eq!(repo.sessions(), ["u1"]);

    let failing = job(many(1), "exit 1");
    failing.run(&["--max-usd", "5"]).says("reported no cost");
    assert_eq!(failing.sessions(), ["u1"]);
}

#[test]
fn a_cli_that_tells_its_cost_only_at_the_end_is_given_its_share_of_the_cap() {
    let repo = claude_job(
        many(2),
        r#"touch $OUT/$DRIVER_UNIT; await u1; await u2; work; result '"total_cost_usd":1'"#,
    );
    repo.run(&["--max-usd", "10"]).exits(0).says("$2.00");
    assert_eq!(
        repo.marks("arguments")
            .join(" ")
            .matches("--max-budget-usd 5 ")
            .count(),
        2
    );
}

#[test]
fn a_run_that_cannot_start_leaves_the_budget_in_the_suggested_command() {
    let repo = job(many(1), HONEST);
    repo.run(&["--max-sessions", "9"]).exits(0);
    repo.units(many(2));
    repo.run(&["--agent", "gemini"]).says("was not found");
    repo.driver(&["status", "job.json"])
        .says("Next: driver run job.json --max-sessions 9");
}
