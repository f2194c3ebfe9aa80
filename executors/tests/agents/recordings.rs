//! Every recording of a real CLI gives the report that it should.

use std::fs;

use checkpoints::settings::Agent;
use shiftwork_executors::agent::{Ending, Exit, SessionReport, Transcript, render_line};

use crate::{fixture, in_seconds, kind, now, transcript};

fn agent_of(case: &str) -> Agent {
    crate::cli(case.split(['/', '-']).next().unwrap())
}

fn stream(case: &str, suffix: &str) -> String {
    fs::read_to_string(fixture(&format!("{case}.{suffix}"))).unwrap_or_default()
}

fn replay(case: &str) -> Transcript {
    let mut transcript = transcript(agent_of(case), None);
    for line in stream(case, "stderr").lines() {
        transcript.stderr_line(line.as_bytes());
    }
    for line in stream(case, "jsonl").lines() {
        assert!(transcript.stdout_line(line.as_bytes()));
    }
    transcript
}

fn report(case: &str, code: i32) -> SessionReport {
    replay(case).finish(Exit::Code(code), None, &now())
}

#[test]
fn each_has_its_ending_and_its_tokens() {
    let table = fs::read_to_string(fixture("expected.txt")).unwrap();
    let mut wrong = Vec::new();
    for row in table.lines().filter(|row| !row.starts_with('#')) {
        let [case, exit, ending, calls] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("a bad row: {row}");
        };
        let exit = match exit.strip_prefix("sig") {
            Some(signal) => Exit::Signal(signal.parse().unwrap()),
            None => Exit::Code(exit.parse().unwrap()),
        };
        // The scripted model billed every call alike; only Anthropic's API has cache writes.
        let written = match agent_of(case).name() {
            "claude" | "opencode" => 200,
            _ => 0,
        };
        let tokens = match calls.parse::<u64>() {
            Ok(calls) => [100, 50, written, 300].map(|each| each * calls),
            Err(_) => [100, 1, written, 300],
        };
        let report = replay(case).finish(exit, None, &now());
        let usage = report.usage;
        let counted = [
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_write_tokens,
            usage.cache_read_tokens,
        ];
        if kind(&report) != ending || counted != tokens {
            wrong.push(format!("{row}\n  {report:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_success_has_its_summary_model_tools_and_cost() {
    for (case, model, micro_dollars) in [
        ("claude/success", Some("claude-sonnet-5-6"), Some(3690.0)),
        ("codex/success", None, None),
        ("gemini/success", Some("gemini-2.5-pro"), None),
        ("opencode/success", None, Some(5670.0)),
    ] {
        assert!(replay(case).concluded(), "{case}");
        let report = report(case, 0);
        assert_eq!(report.claim.summary.as_deref(), Some("Done."), "{case}");
        assert_eq!((report.model.as_deref(), report.tool_uses), (model, 2));
        let cost = report.usage.cost_usd.map(|usd| (usd * 1e6).round());
        assert_eq!(cost, micro_dollars, "{case}");
    }
}

#[test]
fn a_limit_has_its_reset() {
    for (case, code, reset) in [
        ("claude/usage_limit", 1, Some(1_798_174_279)),
        ("claude/429_long_retry_after", 1, None),
        ("codex/usage_limit", 1, Some(in_seconds(53 * 60))),
        ("codex/429_in_stream", 1, Some(in_seconds(2))),
        ("gemini/429", 173, Some(in_seconds(2))),
        ("opencode/429", 1, Some(in_seconds(2))),
    ] {
        let Ending::RateLimited { resets_at, .. } = report(case, code).ending else {
            panic!("{case} is a limit");
        };
        assert_eq!(resets_at, reset, "{case}");
    }
}

#[test]
fn a_denied_tool_is_named() {
    for (case, tools) in [
        ("claude/default_mode", &["Write", "Bash"][..]),
        ("codex/mcp_not_allowed", &["report"]),
        ("gemini/denied", &["run_shell_command"]),
        ("opencode/denied", &["bash"]),
    ] {
        assert_eq!(report(case, 0).denied_tools, tools, "{case}");
    }
}

#[test]
fn a_useless_session_is_stopped_early_and_says_why() {
    for (case, max_turns, stop) in [
        ("claude/401_default_retries", None, Some((3, "refused"))),
        ("codex/401", None, Some((4, "refused"))),
        ("opencode/context_too_long", None, Some((11, "out_of_room"))),
        ("opencode/max_turns", Some(2), Some((8, "out_of_room"))),
        ("codex/success", Some(1), Some((5, "out_of_room"))),
        ("codex/success", Some(2), None),
        ("codex/builtin_provider", None, None),
        ("claude/529_default_retries", None, None),
    ] {
        let mut transcript = transcript(agent_of(case), max_turns);
        let stopped = stream(case, "jsonl").lines().position(|line| {
            let _ = transcript.stdout_line(line.as_bytes());
            transcript.wants_stop()
        });
        let ending = kind(&transcript.finish(Exit::Signal(15), None, &now()));
        assert_eq!(stopped.map(|at| (at + 1, &*ending)), stop, "{case}");
    }
}

#[test]
fn a_provider_fault_counts_though_a_time_out_came_first() {
    for (case, lines, ending) in [
        ("claude/429", 2, "rate_limited"),
        ("claude/usage_limit", 2, "rate_limited"),
        ("claude/401", 2, "refused"),
        ("claude/529_then_ok", 2, "unavailable"),
        ("claude/529_then_ok", 3, "failed"),
        ("gemini/503_default_retries", 0, "unavailable"),
    ] {
        let mut transcript = transcript(agent_of(case), None);
        for line in stream(case, "stderr").lines() {
            transcript.stderr_line(line.as_bytes());
        }
        for line in stream(case, "jsonl").lines().take(lines) {
            let _ = transcript.stdout_line(line.as_bytes());
        }
        let report = transcript.finish(Exit::Signal(9), None, &now());
        assert_eq!(kind(&report), ending, "{case}");
    }
}

#[test]
fn a_failure_with_no_output_shows_its_stderr() {
    let message = "opencode ended with exit code 1 and no result\nError: Session not found".into();
    let report = report("opencode/resume_unknown", 1);
    assert_eq!(report.ending, Ending::Failed { message });
}

#[test]
fn a_log_reads_as_a_transcript() {
    let log = stream("claude/success", "jsonl") + "a stray line\n";
    let lines = log.lines().skip(3);
    let lines = lines.filter_map(|line| render_line(&crate::cli("claude"), line.as_bytes()));
    let expected = [
        "> Bash cat b.txt",
        "  hello",
        "Done.",
        "[finished]",
        "a stray line",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
    assert_eq!(
        replay("gemini/sigterm").activity(),
        "run_shell_command sleep 41; echo end"
    );
}
