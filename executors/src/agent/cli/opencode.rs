//! opencode 1 and 2. The second reads the settings of the first, and prints the same events.

use std::io;

use checkpoints::job::Role;
use checkpoints::usage::Usage;
use serde_json::{Value, json};

use crate::agent::adapter::Adapter;
use crate::agent::error::{AgentError, AgentErrorKind, Reset};
use crate::agent::event::{Event, Lenient, tool_call};
use crate::agent::invocation::{
    Invocation, MCP_SERVER_NAME, Request, set, settings_object, tool_rule, utf8,
};

pub(super) const ADAPTER: Adapter = Adapter {
    name: "opencode",
    program: "opencode",
    install: "npm install -g @opencode/cli",
    login: "run `opencode auth login`, or set your provider's API key",
    sandbox_login: "set your provider's API key, such as ANTHROPIC_API_KEY or OPENCODE_API_KEY",
    majors: &[1, 2],
    api_hosts: &[
        "opencode.ai",
        "models.dev",
        "api.anthropic.com",
        "api.openai.com",
        "generativelanguage.googleapis.com",
        "openrouter.ai",
    ],
    credential_vars: &[
        "OPENCODE_API_KEY",
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GOOGLE_GENERATIVE_AI_API_KEY",
        "OPENROUTER_API_KEY",
    ],
    base_url_vars: &["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"],
    reports_cost: true,
    state_vars: &["OPENCODE_CONFIG"],
    settings_files: &[
        "$XDG_CONFIG_HOME/opencode/opencode.json*",
        "$OPENCODE_CONFIG",
        "opencode.json*",
    ],
    // It may exit before it has printed its last step.
    may_omit_end_event: true,
    prepare,
    events,
    ..Adapter::DEFAULT
};

/// Settings for one run, which opencode lays over the user's.
const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";

/// Version 2 would hand the work to a shared server, which has neither these settings nor the
/// session's confinement. Version 1 refuses the flag that stops it. The version is asked where the
/// CLI runs, which may be in a container.
const LAUNCHER: &str = r#"case $("$0" --version </dev/null 2>/dev/null) in
    [2-9].* | *[v\ ][2-9].*) shift; set -- run --standalone "$@" ;;
esac
exec "$0" "$@""#;

fn prepare(call: &mut Invocation, request: &Request) -> io::Result<()> {
    call.launcher = ["/bin/sh", "-c", LAUNCHER].map(String::from).into();
    // Without a title, opencode pays a model to think of one.
    call.add(["run", "--format", "json", "--title", "driver"]);
    call.add_option("--model", request.model);
    call.default_var("OPENCODE_DISABLE_AUTOUPDATE", "1");
    call.watch.max_turns = request.max_turns;

    let mut settings = settings_object(&call.var(SETTINGS).unwrap_or_default())
        .map_err(|error| io::Error::other(format!("the variable {SETTINGS}: {error}")))?;
    if let Some(rules) = settings
        .get_mut("permission")
        .and_then(Value::as_object_mut)
    {
        // The driver's own rule for it has to come last.
        rules.retain(|name, _| name != "task");
    }
    let mut permit = |keys: &[&str], action: &str| {
        let keys = [&["permission"], keys].concat();
        set(&mut settings, &keys, action.into());
    };
    // The last rule that matches wins. A rule that asks would end the session.
    match request.tool_limit() {
        None if request.skip_permissions => permit(&["*"], "allow"),
        None => {
            permit(&["bash", "*"], "allow");
            permit(&["edit", "*"], "allow");
            permit(&["read", "*.env"], "allow");
            permit(&["read", "*.env.*"], "allow");
        }
        Some(rules) => {
            permit(&["*"], "deny");
            for (tool, pattern) in rules.iter().map(|rule| tool_rule(rule)) {
                let name = match tool {
                    "Task" => continue,
                    "Write" => "edit".to_owned(),
                    other => other.to_ascii_lowercase(),
                };
                let pattern = pattern.unwrap_or("*").replace(":*", " *");
                permit(&[&name, &pattern], "allow");
            }
            permit(&[&format!("{MCP_SERVER_NAME}_*")], "allow");
        }
    }
    permit(&["external_directory"], "allow");
    // It takes a third run of the same tests for a loop.
    permit(&["doom_loop"], "allow");
    // A sub-agent's steps are not printed, so what it spends could be neither counted nor capped.
    permit(&["task"], "deny");
    let keys = ["experimental", "continue_loop_on_deny"];
    set(&mut settings, &keys, true.into());
    if let Some(server) = request.mcp {
        let command: Vec<_> = [&server.command].into_iter().chain(&server.args).collect();
        let entry = json!({"type": "local", "command": command, "environment": server.env});
        set(&mut settings, &["mcp", MCP_SERVER_NAME], entry);
    }
    if request.role == Role::Examiner {
        // Its conversations and its snapshots of the files would show later sessions the hidden tests.
        let database = utf8(&request.scratch.join("opencode.db"))?.to_owned();
        call.env.insert("OPENCODE_DB".into(), database);
        set(&mut settings, &["snapshot"], false.into());
    }
    call.env.insert(SETTINGS.into(), settings.to_string());
    Ok(())
}

fn events(line: &Value) -> Vec<Event<'_>> {
    let part = &line["part"];
    match line["type"].text() {
        "step_start" => vec![Event::Started],
        // It has compacted its context, and tells the model to go on.
        "text" if part["synthetic"] == true => vec![Event::Started],
        "text" => vec![Event::Text(part["text"].text())],
        "tool_use" => tool_use(part),
        "step_finish" => step_finish(part),
        "error" if line["error"]["type"].is_string() => {
            vec![Event::Failed(typed_error(&line["error"]))]
        }
        "error" => vec![error(&line["error"])],
        "retry" => {
            let wait_ms = line["next"]
                .count()
                .saturating_sub(line["timestamp"].count());
            let reset = Reset::AfterSeconds(wait_ms as f64 / 1000.0);
            let error = typed_error(&line["error"]).transient();
            vec![Event::Retrying(error.with_reset(Some(reset)))]
        }
        _ => Vec::new(),
    }
}

fn tool_use(part: &Value) -> Vec<Event<'_>> {
    let name = part["tool"].text();
    let state = &part["state"];
    let error = state["error"].text();
    let output = state["output"].as_str().unwrap_or(error);
    let mut events = vec![tool_call(name, &state["input"]), Event::ToolOutput(output)];
    let denials = [
        "The user rejected permission",
        "The user has specified a rule",
        "Permission denied: ",
        "This non-interactive run cannot ask the user for permission",
    ];
    if denials.iter().any(|denial| error.starts_with(denial)) {
        events.push(Event::Denied(name));
    }
    events
}

fn step_finish(part: &Value) -> Vec<Event<'_>> {
    let tokens = &part["tokens"];
    let usage = Usage {
        input_tokens: tokens["input"].count(),
        output_tokens: (tokens["output"].count()).saturating_add(tokens["reasoning"].count()),
        cache_write_tokens: tokens["cache"]["write"].count(),
        cache_read_tokens: tokens["cache"]["read"].count(),
        // It gives 0 for a model whose price it does not know.
        cost_usd: part["cost"].dollars().filter(|cost| *cost > 0.0),
    };
    let call = Event::Call {
        id: Some(part["id"].text()),
        lane: "",
        usage,
    };
    let then = match part["reason"].text() {
        "stop" => Event::Finished { answer: None },
        "length" => Event::Failed(AgentError::out_of_room("the reply was cut off")),
        _ => Event::ToolResult(""),
    };
    vec![call, then]
}

/// An error of version 2.
fn typed_error(error: &Value) -> AgentError {
    let message = error["message"].text();
    let by_words = AgentError::from_api(error["status"].as_u64(), message);
    let kind = match error["type"].text().strip_prefix("provider.") {
        Some("auth" | "no-route" | "quota") => AgentErrorKind::Refused,
        Some(kind) if kind.ends_with("-limit") => AgentErrorKind::RateLimited,
        Some("transport" | "internal" | "timeout") => AgentErrorKind::Unavailable,
        _ => by_words.kind,
    };
    let wait = error["retryAfterMs"].as_f64().map(|ms| ms / 1000.0);
    AgentError { kind, ..by_words }.with_reset(wait.map(Reset::AfterSeconds))
}

fn error(error: &Value) -> Event<'_> {
    let name = error["name"].text();
    let data = &error["data"];
    let message = data["message"].as_str().unwrap_or(name);
    Event::Failed(match name {
        "ContextOverflowError" => {
            return Event::Retrying(AgentError::out_of_room(message));
        }
        "ProviderAuthError" | "ProviderModelNotFoundError" => {
            AgentError::new(AgentErrorKind::Refused, message)
        }
        _ => {
            let wait = data["responseHeaders"]["retry-after"].text().parse().ok();
            let error = AgentError::from_api(data["statusCode"].as_u64(), message)
                .with_reset(wait.map(Reset::AfterSeconds));
            if data["isRetryable"] == true {
                error.transient()
            } else {
                error
            }
        }
    })
}
