//! Claude Code.

use std::io;

use checkpoints::usage::Usage;
use serde_json::{Value, json};

use super::claude_hooks;
use crate::agent::adapter::Adapter;
use crate::agent::error::{AgentError, AgentErrorKind, Reset};
use crate::agent::event::{Event, Lenient, tool_call};
use crate::agent::invocation::{Invocation, MCP_SERVER_NAME, Request, tool_rule, utf8};
use crate::agent::login::Login;
use crate::agent::{claim, usage};

pub(super) const ADAPTER: Adapter = Adapter {
    name: "claude",
    program: "claude",
    install: "npm install -g @anthropic-ai/claude-code",
    login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
    sandbox_login: "set CLAUDE_CODE_OAUTH_TOKEN to what `claude setup-token` prints, or set ANTHROPIC_API_KEY",
    login_check: Some(&["auth", "status"]),
    majors: &[2],
    // Its own check knows of other providers.
    examine_login: |_| Login::Stored,
    api_hosts: &["api.anthropic.com"],
    credential_vars: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "CLAUDE_CODE_OAUTH_TOKEN",
    ],
    base_url_vars: &["ANTHROPIC_BASE_URL"],
    locks_login_in_home: true,
    reports_cost: true,
    reports_on_interrupt: true,
    state_vars: &["CLAUDE_CONFIG_DIR"],
    settings_files: &[
        "~/.claude/settings.json",
        "$CLAUDE_CONFIG_DIR/settings.json",
        ".claude/settings.json",
        "/etc/claude-code/managed-settings.json",
    ],
    skills_folder: ".claude/skills",
    how_to_report: "When you have finished, call the StructuredOutput tool once, with",
    prepare,
    wrap_prompt: Some(user_message),
    events,
    ..Adapter::DEFAULT
};

/// The tools that a session gets. The others schedule work, leave the workspace or wait for a
/// person, and all cost tokens.
const TOOLS: &str = "Bash,Read,Edit,Write,Grep,Glob,NotebookEdit,Task,Skill,WebFetch,WebSearch";

const VARIABLES: [(&str, &str); 6] = [
    // Five retries take about 20 s. The default of 3 minutes hides a rate limit from the other
    // sessions.
    ("CLAUDE_CODE_MAX_RETRIES", "5"),
    // A background command keeps the process alive after its result.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    // With background tasks off, a long build has to fit in a foreground command.
    ("BASH_DEFAULT_TIMEOUT_MS", "600000"),
    // Its memory is kept by folder, and unrelated units take turns in a workspace.
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    // Without this wait, the first turn on a busy machine would have none of the driver's tools.
    ("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "30000"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
];

fn prepare(call: &mut Invocation, request: &Request) -> io::Result<()> {
    for (name, value) in VARIABLES {
        call.default_var(name, value);
    }
    call.add(["-p", "--output-format", "stream-json", "--verbose"]);
    call.add(["--input-format", "stream-json"]);
    // Only the partial messages have a call's output tokens before the session ends.
    call.add(["--include-partial-messages", "--no-session-persistence"]);
    call.add_option("--model", request.model);
    call.add_option("--max-turns", request.max_turns);
    let budget = request.max_usd.filter(|usd| usd.is_finite() && *usd > 0.0);
    call.add_option("--max-budget-usd", budget);
    call.add(["--add-dir", utf8(request.scratch)?]);

    let listed = request.allowed_tools.unwrap_or_default();
    let mut offered: Vec<&str> = TOOLS.split(',').collect();
    let mut allowed: Vec<&str> = listed.iter().map(String::as_str).collect();
    if request.tool_limit().is_none() {
        allowed.extend(&offered);
    }
    let own_server = format!("mcp__{MCP_SERVER_NAME}");
    let mut needs_users_servers = false;
    for (tool, _) in listed.iter().map(|rule| tool_rule(rule)) {
        if tool.starts_with("mcp__") {
            needs_users_servers |= tool.split("__").nth(1) != Some(MCP_SERVER_NAME);
        } else if !offered.contains(&tool) {
            offered.push(tool);
        }
    }
    if let Some(server) = request.mcp {
        let config = request.write("claude-mcp.json", &server.config().to_string())?;
        call.add(["--mcp-config", &config]);
        allowed.push(&own_server);
    }
    if !needs_users_servers {
        call.add(["--strict-mcp-config"]);
    }
    call.add(["--tools", &offered.join(",")]);
    call.add(["--allowedTools", &allowed.join(",")]);

    // Outside a sandbox, the CLI refuses to skip permissions as root. Every tool is then allowed
    // instead.
    if request.skip_permissions && (request.sandboxed || !rustix::process::geteuid().is_root()) {
        call.add(["--dangerously-skip-permissions"]);
    } else if request.allows_any(&["Edit", "Write"]) {
        // With nobody to ask, this mode too refuses what is not allowed, but only after the hooks.
        call.add(["--permission-mode", "default"]);
        call.add(["--settings", &claude_hooks::write_settings(request)?]);
    } else {
        call.add(["--permission-mode", "dontAsk"]);
    }
    if request.sandboxed {
        call.default_var("IS_SANDBOX", "1");
    }
    let schema = claim::schema(request.role, false);
    call.add(["--json-schema", &schema.to_string()]);
    Ok(())
}

/// In a plain prompt, `@~/notes` sends that file to the model, whatever tools are allowed.
/// `client_composed` stops that. Releases before 2.1.248 ignore it, and expand only the last block.
fn user_message(prompt: &str) -> String {
    let content = [prompt, "Begin."].map(|text| json!({"type": "text", "text": text}));
    let message = json!({"role": "user", "content": content});
    let line = json!({"type": "user", "message": message, "client_composed": true});
    format!("{line}\n")
}

fn events(line: &Value) -> Vec<Event<'_>> {
    match line["type"].text() {
        "system" => system(line),
        "stream_event" => vec![partial(line)],
        "assistant" => assistant(line),
        "user" => (line["message"]["content"].items().iter())
            .filter(|block| block["type"] == "tool_result")
            .map(|block| match &block["content"] {
                Value::Array(_) => Event::ToolResult(block["content"][0]["text"].text()),
                content => Event::ToolResult(content.text()),
            })
            .collect(),
        "rate_limit_event" => vec![limit(&line["rate_limit_info"])],
        "result" => result(line),
        _ => Vec::new(),
    }
}

fn system(line: &Value) -> Vec<Event<'_>> {
    match line["subtype"].text() {
        "init" => vec![Event::Started, Event::Model(line["model"].text())],
        "api_retry" => {
            let code = line["error"].text();
            let status = line["error_status"].as_u64();
            let message = match status {
                Some(status) => format!("API error {status} ({code})"),
                None => "the API did not answer".to_owned(),
            };
            let wait = line["retry_delay_ms"].as_f64();
            let reset = wait.map(|ms| Reset::AfterSeconds(ms / 1000.0));
            let error = api_error(code, status, &message).transient();
            vec![Event::Retrying(error.with_reset(reset))]
        }
        "permission_denied" => vec![Event::Denied(line["tool_name"].text())],
        "model_fallback" => vec![Event::Model(line["fallback_model"].text())],
        "status" if line["status"] == "compacting" => vec![Event::Note("compacting its context")],
        _ => Vec::new(),
    }
}

fn partial(line: &Value) -> Event<'_> {
    let event = &line["event"];
    match event["type"].text() {
        "message_start" => call(line, &event["message"]),
        "message_delta" => call(line, event),
        _ => Event::Fragment,
    }
}

fn call<'a>(line: &'a Value, message: &'a Value) -> Event<'a> {
    Event::Call {
        id: (message["type"] != "message_delta").then(|| message["id"].text()),
        lane: line["parent_tool_use_id"].text(),
        usage: token_counts(&message["usage"]),
    }
}

fn assistant(line: &Value) -> Vec<Event<'_>> {
    let message = &line["message"];
    let from_subagent = line["parent_tool_use_id"].is_string();
    if let Some(code) = line["error"].as_str() {
        let text = message["content"][0]["text"].as_str().unwrap_or(code);
        let error = api_error(code, line["api_error_status"].as_u64(), text);
        return match error.kind {
            // The CLI recovers from these, or its result says that it could not.
            AgentErrorKind::OutOfRoom | AgentErrorKind::Failed => vec![Event::Note(text)],
            _ if from_subagent => vec![Event::Note(text)],
            _ => vec![Event::Rejected(error)],
        };
    }
    let mut events = vec![call(line, message)];
    for block in message["content"].items() {
        match block["type"].text() {
            "text" if !from_subagent => events.push(Event::Text(block["text"].text())),
            "thinking" => events.push(Event::Note("thinking")),
            "tool_use" if block["name"] == "StructuredOutput" => {
                events.extend([Event::Fragment, Event::Note("reporting")]);
            }
            "tool_use" => events.push(tool_call(block["name"].text(), &block["input"])),
            _ => {}
        }
    }
    events
}

fn limit(info: &Value) -> Event<'_> {
    let until = info["resetsAt"].as_f64().map(|second| second.ceil() as i64);
    if info["isUsingOverage"] == true {
        Event::Overage { until }
    } else if info["status"] == "rejected" {
        let error = AgentError::new(AgentErrorKind::RateLimited, "the usage limit is reached");
        Event::Rejected(error.with_reset(until.map(Reset::At)))
    } else {
        Event::Allowed
    }
}

fn result(line: &Value) -> Vec<Event<'_>> {
    let mut events = Vec::new();
    // `usage` leaves out compaction and subagents, so it serves only where `modelUsage` is missing.
    let models = line["modelUsage"].as_object().into_iter().flatten();
    let models: Vec<_> = models
        .map(|(name, used)| (name, token_counts(used)))
        .collect();
    let total = models.iter().map(|(_, usage)| *usage).reduce(usage::sum);
    events.push(Event::Total(Usage {
        cost_usd: line["total_cost_usd"].dollars(),
        ..total.unwrap_or_else(|| token_counts(&line["usage"]))
    }));
    if let [(only, _)] = models[..] {
        events.push(Event::Model(only));
    }
    let denials = line["permission_denials"].items().iter();
    events.extend(denials.map(|denial| Event::Denied(denial["tool_name"].text())));

    let subtype = line["subtype"].text();
    let failed = line["is_error"] == true || subtype.starts_with("error");
    // The work may well be done though the claim was malformed: the check will tell.
    if !failed || subtype == "error_max_structured_output_retries" {
        events.push(Event::FinalText(line["result"].text()));
        let answer = line.get("structured_output");
        events.push(Event::Finished { answer });
        return events;
    }
    let messages = [line["result"].text(), line["errors"][0].text()];
    let message = messages.into_iter().find(|text| !text.is_empty());
    let message = message.unwrap_or(subtype);
    let status = line["api_error_status"].as_u64();
    let error = match (subtype, line["terminal_reason"].text()) {
        ("error_max_turns" | "error_max_budget_usd", _) | (_, "prompt_too_long") => {
            AgentError::out_of_room(message)
        }
        (_, "aborted_tools" | "aborted_streaming") => AgentError::failed("interrupted"),
        (_, reason) if reason == "api_error" || status.is_some() => {
            AgentError::from_api(status, message)
        }
        // Here the text may be the agent's own.
        _ => AgentError::failed(message),
    };
    events.push(Event::Failed(error));
    events
}

fn api_error(code: &str, status: Option<u64>, message: &str) -> AgentError {
    let kind = match code {
        "rate_limit" => AgentErrorKind::RateLimited,
        "server_error" | "overloaded" => AgentErrorKind::Unavailable,
        "authentication_failed" | "billing_error" | "model_not_found" => AgentErrorKind::Refused,
        _ => return AgentError::from_api(status, message),
    };
    AgentError::new(kind, message)
}

/// The API and the CLI's sums for each model name the same four counts in two ways.
fn token_counts(usage: &Value) -> Usage {
    let count = |api: &str, cli: &str| usage.get(api).unwrap_or(&usage[cli]).count();
    Usage {
        input_tokens: count("input_tokens", "inputTokens"),
        output_tokens: count("output_tokens", "outputTokens"),
        cache_write_tokens: count("cache_creation_input_tokens", "cacheCreationInputTokens"),
        cache_read_tokens: count("cache_read_input_tokens", "cacheReadInputTokens"),
        cost_usd: None,
    }
}
