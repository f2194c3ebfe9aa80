//! Limits, outages and logins, told from a CLI's events and never from an agent's words.

use rustix::process::Signal;
use serde_json::json;

use super::rig::{claude_job, job, many};
use crate::harness::{HONEST, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn at_a_usage_limit_every_slot_waits_for_the_reset_and_no_attempt_is_used() {
    // The first four meet the limit together. Any later call before its reset is noted.
    let script = r#"
if [ ! -e $OUT/reset ]; then
  touch $OUT/in-$DRIVER_UNIT
  if [ $(ls $OUT/in-* | wc -l) = 4 ] && first reset; then echo $(($(date +%s) + 3)) > $OUT/at; mv $OUT/at $OUT/reset; fi
  await reset; limit $(cat $OUT/reset); exit 1
fi
[ $(date +%s) -ge $(cat $OUT/reset) ] || touch $OUT/early
work; result"#;
    let repo = claude_job(many(8), script);
    repo.settings(json!({"max_retries": 1}))
        .run(&[])
        .exits(0)
        .says("paused claude until");
    assert!(!repo.out("early").exists());
    assert_eq!(repo.sessions().len(), 12);
}

#[test]
fn other_providers_and_commands_go_on_while_one_is_paused() {
    let units = json!([
        unit("limited", &[]),
        {"id": "other", "role": "reviewer", "brief": "Do.", "verify": "true"},
        {"id": "command", "run": "touch made", "verify": "test -f made"},
    ]);
    // The error is followed by far more than any tail of the output would hold.
    let script = "limit $(($(date +%s) + 7200)); yes 'other output' | head -c 100000; exit 1";
    let repo = claude_job(units, script);
    repo.settings(json!({"roles": {"reviewer": {"agent": {"command": "true"}}}}));
    let run = repo.spawn(&["-j", "1"]);
    ["paused claude until", "passed other", "landed command"]
        .iter()
        .for_each(|line| run.await_text(line));
    run.signal(Signal::TERM);
    run.wait().exits(143);
    assert_eq!(repo.sessions(), ["limited"]);
    assert_eq!(repo.statuses(), ["todo", "done", "done"]);
}

#[test]
fn any_program_can_report_a_limit() {
    let limited = r#"say '{"status": "rate_limited", "retry_after_seconds": 0.2}'"#;
    let repo = job(
        many(1),
        &format!("if first a; then {limited}; exit 1; fi; {HONEST}"),
    );
    repo.settings(json!({"max_retries": 1}))
        .run(&["--max-sessions", "1"])
        .exits(0);
    assert_eq!(repo.column("outcome"), json!(["rate_limited", "landed"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn extra_usage_keeps_the_work_but_starts_no_more_unless_it_is_allowed() {
    let repo = claude_job(many(3), "limit $(($(date +%s) + 7200)) true; work; result");
    let run = repo.spawn(&["-j", "1"]);
    run.await_text("landed u1");
    run.signal(Signal::TERM);
    run.wait().exits(143).says("extra usage");
    repo.run(&["--max-time", "0.5"])
        .exits(20)
        .says("extra usage");
    assert_eq!(repo.sessions(), ["u1"]);
    repo.settings(json!({"allow_overage": true}))
        .run(&[])
        .exits(0);
}

#[test]
fn a_pause_of_more_than_a_day_ends_the_run_once_the_other_work_is_done() {
    let command = json!({"id": "command", "run": "touch made", "verify": "test -f made"});
    let limited = r#"say '{"status": "rate_limited", "retry_after_seconds": 1900000000}'"#;
    let repo = job(json!([unit("a", &[]), command]), limited);
    repo.run(&[]).exits(10).says("waits for a day at most");
    assert_eq!(repo.statuses(), ["todo", "done"]);
}

#[test]
fn extra_usage_for_days_ends_this_run_and_the_next() {
    let repo = claude_job(
        many(2),
        "limit $(($(date +%s) + 300000)) true; work; result",
    );
    for _ in 0..2 {
        let output = repo.run(&["-j", "1"]).exits(10);
        output.says("waits for a day at most").says("allow_overage");
        assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
    }
}

#[test]
fn a_hang_after_reading_about_a_limit_is_a_timeout() {
    let repo = claude_job(
        many(1),
        "tool_result 'API Error: 429 usage limit reached, resets 5am'; await never",
    );
    repo.settings(json!({"session_timeout_seconds": 1, "max_retries": 1}));
    repo.run(&[])
        .exits(30)
        .says("timed out")
        .never_says("paused");
}

#[test]
fn talk_of_quotas_and_lines_that_are_unknown_change_nothing() {
    let script = r#"text 'I installed express-rate-limit: status 429, quota exceeded, invalid API key'
echo '{"type":"a_new_kind_of_event"}'; echo 'rate limit exceeded' >&2; printf '\377\376{\n'; work; result"#;
    let repo = claude_job(many(1), script);
    repo.run(&[]).exits(0).never_says("paused");
    assert_eq!(repo.sessions(), ["u1"]);
    repo.sh("grep -aq a_new_kind_of_event .git/driver/*/logs/*.log");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn overload_backs_off_and_costs_no_attempt() {
    let repo = claude_job(
        many(1),
        "if first a; then api_error overloaded 529 Overloaded; exit 1; fi; work; result",
    );
    repo.settings(json!({"max_retries": 1}))
        .run(&[])
        .exits(0)
        .says("paused claude");
    assert_eq!(repo.column("outcome"), json!(["unavailable", "landed"]));
    let starts = repo.column("started_ms");
    assert!(starts[1].as_u64().unwrap() >= starts[0].as_u64().unwrap() + 2000);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_login_or_an_empty_balance_stops_that_provider_even_with_exit_0() {
    for (error, words) in [
        ("authentication_failed 401", "Please log in"),
        ("billing_error 400", "Credit balance is too low"),
    ] {
        let command = json!({"id": "command", "run": "touch made", "verify": "test -f made"});
        let script = format!(
            "if [ -e $OUT/mended ]; then work; result; else api_error {error} '{words}'; fi"
        );
        let repo = claude_job(json!([unit("a", &[]), unit("b", &[]), command]), &script);
        repo.settings(json!({"max_retries": 1}))
            .run(&["-j", "1"])
            .exits(10)
            .says(words);
        assert_eq!(repo.sessions(), ["a"]);
        assert_eq!(repo.statuses(), ["todo", "todo", "done"]);
        repo.release("mended");
        repo.run(&[]).exits(0);
    }
}

#[test]
fn too_many_turns_or_a_full_context_go_on_in_a_fresh_conversation_from_the_work() {
    let script = r#"
if first turns; then touch one; echo '{"type":"result","subtype":"error_max_turns","is_error":true}'
elif first context; then mv one two; echo '{"type":"result","is_error":true,"terminal_reason":"prompt_too_long"}'
else mv two u1.txt; result; fi"#;
    let repo = claude_job(many(1), script);
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(0);
    assert_eq!(
        repo.column("outcome"),
        json!(["out_of_room", "out_of_room", "landed"])
    );
    // Resuming "the latest conversation" could take over one of the user's own.
    let arguments = repo.marks("arguments").join(" ");
    assert!(arguments.contains("--no-session-persistence"));
    assert!(
        !arguments
            .split(' ')
            .any(|word| ["--resume", "-r", "--continue", "-c"].contains(&word))
    );
}

#[test]
fn a_unit_that_is_always_out_of_turns_still_ends() {
    let repo = claude_job(
        many(1),
        r#"echo '{"type":"result","subtype":"error_max_turns","is_error":true}'"#,
    );
    repo.settings(json!({"max_retries": 1}))
        .run(&[])
        .exits(30)
        .says("5 sessions in a row");
}

#[test]
fn a_denied_tool_is_named_with_the_setting_that_allows_it() {
    let repo = claude_job(
        many(1),
        r#"result '"permission_denials":[{"tool_name":"WebFetch"}]'"#,
    );
    let output = repo.settings(json!({"max_retries": 1})).run(&[]).exits(30);
    let named = "denied WebFetch; the setting roles.implementer.allowed_tools";
    assert!(output.stdout.contains(named), "{}", output.all());
}

#[test]
fn recordings_of_gemini_cli_and_opencode_share_a_job() {
    let mut b = unit("b", &[]);
    b["role"] = "planner".into();
    let repo = job(json!([unit("a", &[]), b]), HONEST);
    let recordings = test_support::project_root().join("executors/tests/agents/fixtures");
    for name in ["gemini", "opencode"] {
        let recording = recordings.join(name).join("success.jsonl");
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] && exit\nagent; cat '{}'\n",
            recording.display()
        );
        repo.program(name, &script);
    }
    repo.settings(json!({"agent": "gemini", "roles": {"planner": {"agent": "opencode"}}}));
    repo.run(&["-j", "1"]).exits(0);
    assert_eq!(repo.column("agent"), json!(["gemini", "opencode"]));
    let has_tokens = |line: &serde_json::Value| line["output_tokens"].as_u64() > Some(0);
    assert!(repo.ledger().iter().all(has_tokens));
}
