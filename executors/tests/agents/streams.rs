//! Made-up output: claims, traps and abuse.

use checkpoints::settings::Agent;
use serde_json::{Value, json};
use shiftwork_executors::agent::{
    Claim, ClaimStatus, Ending, Exit, SessionReport, Transcript, read_result_file,
};

use crate::{in_seconds, kind, now, transcript};

fn fed(agent: Agent, lines: &[Value]) -> Transcript {
    let mut transcript = transcript(agent, None);
    for line in lines {
        let _ = transcript.stdout_line(line.to_string().as_bytes());
    }
    transcript
}

fn claude(lines: &[Value], code: i32) -> SessionReport {
    fed(crate::cli("claude"), lines).finish(Exit::Code(code), None, &now())
}

fn says(text: &str) -> Value {
    json!({"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}})
}

fn success(text: &str) -> Value {
    json!({"type": "result", "subtype": "success", "is_error": false, "result": text})
}

fn rejected(overage: bool) -> Value {
    json!({"type": "rate_limit_event", "rate_limit_info":
        {"status": "rejected", "resetsAt": 99, "isUsingOverage": overage}})
}

fn command(code: i32, file: &[u8], stdout: &str, stderr: &str) -> SessionReport {
    let mut transcript = transcript(Agent::Command("true".into()), None);
    for line in stdout.lines() {
        assert!(transcript.stdout_line(line.as_bytes()));
    }
    for line in stderr.lines() {
        transcript.stderr_line(line.as_bytes());
    }
    transcript.finish(Exit::Code(code), Some(file), &now())
}

#[test]
fn limit_words_from_the_agent_or_a_tool_are_not_a_limit() {
    let words = "API Error: 429 rate limit exceeded. You've hit your usage limit. Not logged in.";
    let tool = json!({"type": "user", "message": {"content":
        [{"type": "tool_result", "is_error": true, "content": rejected(false).to_string()}]}});
    let talk = [says(words), tool];
    assert_eq!(kind(&claude(&talk, 143)), "failed");
    assert_eq!(kind(&claude(&[says(words), success(words)], 0)), "finished");
    let crash = json!({"type": "result", "is_error": true, "result": words});
    assert_eq!(kind(&claude(&[crash], 1)), "failed");
    assert_eq!(kind(&command(1, b"", words, words)), "failed");
    let said = r#"{"status": "rate_limited"}"#;
    assert_eq!(kind(&claude(&[success(said)], 0)), "finished");
}

#[test]
fn each_status_that_a_cli_may_answer_with_is_read() {
    for (word, status) in [
        ("blocked", ClaimStatus::Blocked),
        ("unneeded", ClaimStatus::Unneeded),
    ] {
        let answer = json!({"status": word, "summary": "See a.rs"});
        let mut structured = success("");
        structured["structured_output"] = answer.clone();
        for line in [structured, success(&answer.to_string())] {
            assert_eq!(claude(&[line], 0).claim.status, status);
        }
    }
}

#[test]
fn a_limit_counts_wherever_it_stands() {
    let mut lines = vec![rejected(false)];
    lines.extend(vec![says(&"x".repeat(1000)); 100]);
    for code in [0, 1] {
        let Ending::RateLimited { resets_at, .. } = claude(&lines, code).ending else {
            panic!("a limit");
        };
        assert_eq!(resets_at, Some(99));
    }
}

#[test]
fn a_refused_login_counts_though_the_cli_calls_it_a_success() {
    let mut refusal = says("Please run /login");
    refusal["error"] = "authentication_failed".into();
    let report = claude(&[refusal, success("Please run /login")], 0);
    assert_eq!(kind(&report), "refused");
}

#[test]
fn extra_usage_is_finished_work() {
    let report = claude(&[says("ok"), rejected(true), success("ok")], 0);
    assert_eq!(
        (report.ending, report.overage_until),
        (Ending::Finished, Some(99))
    );
}

#[test]
fn a_call_counts_once_however_often_it_is_reported() {
    let mut lines = Vec::new();
    for call in 0..200 {
        let usage = json!({"input_tokens": 10, "output_tokens": 1});
        let message = json!({"id": format!("m{call}"), "usage": usage});
        let partial = |event| json!({"type": "stream_event", "event": event});
        let block = json!({"type": "assistant", "message": message});
        lines.extend([
            partial(json!({"type": "message_start", "message": message})),
            block.clone(),
            partial(json!({"type": "message_delta", "usage": {"output_tokens": 7}})),
            block,
        ]);
    }
    assert_eq!(fed(crate::cli("claude"), &lines).usage().tokens(), 200 * 17);
    lines.push(json!({"type": "result", "is_error": true, "total_cost_usd": 0, "modelUsage": {}}));
    let usage = claude(&lines, 1).usage;
    assert_eq!((usage.tokens(), usage.cost_usd), (200 * 17, None));
}

#[test]
fn a_claim_comes_from_the_answer_else_the_file_else_the_message() {
    let summary = |result: &Value, file: Option<&str>| {
        let transcript = fed(crate::cli("claude"), std::slice::from_ref(result));
        let report = transcript.finish(Exit::Code(0), file.map(str::as_bytes), &now());
        report.claim.summary.unwrap()
    };
    let file = Some(r#"{"summary": "file"}"#);
    let mut result = success("Look: {a}\n```json\n{\"summary\": \"message {\"}\n```\n");
    assert_eq!(summary(&result, None), "message {");
    assert_eq!(summary(&result, Some("{oops")), "message {");
    assert_eq!(summary(&result, file), "file");
    result["structured_output"] = json!({"status": "done", "summary": "answer"});
    assert_eq!(summary(&result, file), "answer");
    assert_eq!(
        summary(&success("\nPlain.\nSee {\"port\": 80}"), None),
        "Plain."
    );
}

#[test]
fn a_claim_is_found_at_the_end_of_a_huge_message_in_pieces() {
    let piece = |text: &str| json!({"type": "message", "role": "assistant", "content": text});
    let mut lines = vec![piece("Stuck.\n")];
    lines.extend(vec![piece(&"é".repeat(50_001)); 12]);
    lines.extend([
        piece(r#"{"status": "Blocked", "notes": null, "#),
        piece(r#""question": "Which port?", "units": [{"id": "a", "touches": null}]}"#),
        json!({"type": "result", "status": "success"}),
    ]);
    let report = fed(crate::cli("gemini"), &lines).finish(Exit::Code(0), None, &now());
    let claim = Claim {
        status: ClaimStatus::Blocked,
        summary: Some("Stuck.".into()),
        question: Some("Which port?".into()),
        units: vec![json!({"id": "a"})],
        ..Claim::default()
    };
    assert_eq!(report.claim, claim);
}

#[test]
fn no_line_is_fatal() {
    let deep = format!("{{\"a\":{}", "[".repeat(50_000));
    let wide = format!("{{\"a\":[{}1]}}", "1,".repeat(200_000));
    let odd = [
        "assistant",
        "result",
        "item.completed",
        "step_finish",
        "error",
        "novel",
    ]
    .map(|kind| json!({"type": kind, "message": 1, "part": [], "item": "", "stats": -1}));
    for agent in shiftwork_executors::agent::built_in() {
        let mut transcript = fed(agent.clone(), &odd);
        for line in [
            b"\xff\xfe{\0",
            &b""[..],
            b"{\"type\":",
            deep.as_bytes(),
            wide.as_bytes(),
        ] {
            assert!(transcript.stdout_line(line));
            transcript.stderr_line(line);
        }
        let report = transcript.finish(Exit::Code(1), None, &now());
        assert!(format!("{report:?}").len() < 6000, "{agent}");
    }
    let mut transcript = transcript(crate::cli("claude"), None);
    assert!(transcript.stdout_line(b"{\"type\":\"result\",\"result\":\"a\xff\\ud83d\"}\r\n"));
    let report = transcript.finish(Exit::Code(0), None, &now());
    assert_eq!(report.claim.summary.unwrap(), "a\u{fffd}\u{fffd}");
}

#[test]
fn a_command_claims_by_its_exit_code() {
    assert_eq!(command(0, b" \n", "hello", ""), SessionReport::default());
    for (stdout, stderr, message) in [("out", "err\n", "err"), ("out", " ", "out"), ("", "", "")] {
        let message = message.into();
        assert_eq!(
            command(3, b"", stdout, stderr).ending,
            Ending::Failed { message }
        );
    }
}

#[test]
fn a_commands_stated_status_holds_whatever_its_exit_code() {
    for code in [0, 1] {
        let blocked = command(
            code,
            br#"{"status": "blocked", "question": "Why?"}"#,
            "",
            "",
        );
        assert_eq!(blocked.ending, Ending::Finished);
        assert_eq!(blocked.claim.status, ClaimStatus::Blocked);
        let file = br#"{"status": "rate_limited", "retry_after_seconds": 29.5}"#;
        let Ending::RateLimited { resets_at, .. } = command(code, file, "", "").ending else {
            panic!("a limit");
        };
        assert_eq!(resets_at, Some(in_seconds(30)));
    }
    assert_eq!(
        kind(&command(1, br#"{"status": "done"}"#, "", "")),
        "failed"
    );
}

#[test]
fn a_bad_result_file_fails_clearly_and_keeps_its_usage() {
    let file = br#"{"status": "ok", "usage": {"tokens": 12, "cost_usd": -1, "model": "m"}}"#;
    let report = command(0, file, "", "");
    let message = "the file in DRIVER_RESULT is wrong: `status` must be done, blocked, unneeded, disputed or \
                   rate_limited, not \"ok\"; `usage.cost_usd` must be a number that is not \
                   negative, not -1";
    assert_eq!(
        report.ending,
        Ending::Failed {
            message: message.into()
        }
    );
    assert_eq!(
        (report.usage.tokens(), report.model.unwrap()),
        (12, "m".into())
    );
    for file in [&b"[]"[..], b"{\"summary\": \"cut", &vec![b' '; 2 << 20]] {
        assert_eq!(kind(&command(0, file, "", "")), "failed");
    }
}

#[test]
fn a_result_file_may_come_from_any_editor() {
    let text = "{\"summary\": \"Zoë\",\r\n \"notes\": null, \"usage\": {\"tokens\": 5.0}}\r\n";
    let clean = command(0, text.as_bytes(), "", "");
    assert_eq!(
        (clean.claim.summary.as_deref(), clean.usage.tokens()),
        (Some("Zoë"), 5)
    );
    let marked = format!("\u{feff}{text}");
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [marked.into_bytes(), little, big] {
        assert_eq!(command(0, &bytes, "", ""), clean);
    }
    let latin = command(0, b"{\"summary\": \"Zo\xeb\"}", "", "");
    assert!(matches!(latin.ending, Ending::Failed { message } if message.contains("not UTF-8")));
}

#[test]
fn a_pipe_or_link_in_place_of_the_result_file_is_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, pipe] = ["file", "link", "pipe"].map(|name| folder.path().join(name));
    std::fs::write(&file, "{}").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let read = [file, link, pipe].map(|path| read_result_file(&path));
    assert_eq!(read, [Some(b"{}".to_vec()), None, None]);
}

#[test]
fn the_errors_of_opencode_2_cost_no_attempt() {
    for (error, ending) in [
        (
            json!({"type": "provider.auth", "message": "No", "status": 401}),
            "refused",
        ),
        (
            json!({"type": "provider.no-route", "message": "No model"}),
            "refused",
        ),
        (
            json!({"type": "provider.rate-limit", "message": "Slow", "status": 429}),
            "rate_limited",
        ),
        (
            json!({"type": "provider.go-limit", "message": "Weekly"}),
            "rate_limited",
        ),
        (
            json!({"type": "provider.transport", "message": "Closed"}),
            "unavailable",
        ),
        (
            json!({"type": "unknown", "message": "Slow", "status": 429}),
            "rate_limited",
        ),
        (json!({"type": "unknown", "message": "A bug"}), "failed"),
    ] {
        let lines = [json!({"type": "error", "error": error})];
        let report = fed(crate::cli("opencode"), &lines).finish(Exit::Code(1), None, &now());
        assert_eq!(kind(&report), ending, "{error}");
    }
    let error = json!({"type": "provider.rate-limit", "message": "Slow"});
    let retry = json!({"type": "retry", "timestamp": 1000, "next": 3_601_000, "error": error});
    let waiting = fed(crate::cli("opencode"), &[retry]);
    assert!(waiting.wants_stop());
    let Ending::RateLimited { resets_at, .. } =
        waiting.finish(Exit::Signal(15), None, &now()).ending
    else {
        panic!("a limit");
    };
    assert_eq!(resets_at, Some(in_seconds(3600)));
}

#[test]
fn a_google_login_that_has_ended_is_refused_though_gemini_exits_1() {
    let mut gemini = transcript(crate::cli("gemini"), None);
    gemini.stderr_line(
        b"Error authenticating: IneligibleTierError: This client is no longer supported",
    );
    assert_eq!(kind(&gemini.finish(Exit::Code(1), None, &now())), "refused");
}
