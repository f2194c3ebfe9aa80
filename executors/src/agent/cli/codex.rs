//! Codex.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use checkpoints::job::Role;
use serde_json::Value;

use super::codex_rollouts::usage;
use crate::agent::adapter::Adapter;
use crate::agent::claim;
use crate::agent::error::{AgentError, AgentErrorKind};
use crate::agent::event::{Event, Lenient};
use crate::agent::invocation::{
    Invocation, MCP_SERVER_NAME, McpServer, Request, toml_string, utf8,
};
use crate::agent::login::{self, Login, Surroundings};
use crate::disk::at;

pub(super) const ADAPTER: Adapter = Adapter {
    name: "codex",
    program: "codex",
    install: "npm install -g @openai/codex",
    login: "run `codex login`, or set CODEX_API_KEY; Codex does not read OPENAI_API_KEY",
    sandbox_login: "set CODEX_API_KEY; Codex does not read OPENAI_API_KEY",
    login_check: Some(&["login", "status"]),
    majors: &[0],
    sandbox_check: Some(&["sandbox", "--", "true"]),
    examine_login,
    api_hosts: &["api.openai.com", "auth.openai.com", "chatgpt.com"],
    credential_vars: &["CODEX_API_KEY", "CODEX_ACCESS_TOKEN"],
    state_vars: &["CODEX_HOME"],
    settings_files: &["~/.codex/config.toml", "$CODEX_HOME/config.toml"],
    how_to_report: "When you have finished, make your final message a JSON object with",
    answers_in_last_message: true,
    prepare,
    events,
    ..Adapter::DEFAULT
};

const SETTINGS: [&str; 5] = [
    r#"approval_policy="never""#,
    // Builds fetch packages, and tests listen on loopback.
    "sandbox_workspace_write.network_access=true",
    "features.unbounded_connection_retries=false",
    // Offline, sending analytics holds the exit up by 5 s.
    "analytics.enabled=false",
    r#"project_doc_fallback_filenames=["CLAUDE.md"]"#,
];

fn prepare(call: &mut Invocation, request: &Request) -> io::Result<()> {
    call.add(["exec", "--json", "--skip-git-repo-check"]);
    call.add_option("--model", request.model);
    let may_write = request.allows_any(&["Bash", "Edit", "Write"]);
    // Its own sandbox cannot start inside a container.
    call.has_own_sandbox = !(request.skip_permissions || request.sandboxed);
    if !call.has_own_sandbox {
        call.add(["--sandbox", "danger-full-access"]);
    } else if may_write {
        call.add(["--sandbox", "workspace-write"]);
        // It may start in a sub-folder, and need the lock file at the root.
        call.add(["--add-dir", utf8(request.workspace)?]);
        // `.git` stays read-only unless it is named.
        call.add(["--add-dir", utf8(&request.workspace.join(".git"))?]);
        call.add(["--add-dir", utf8(request.scratch)?]);
    } else {
        call.add(["--sandbox", "read-only"]);
    }
    for setting in SETTINGS {
        call.add(["-c", setting]);
    }
    call.add_option("-c", request.mcp.map(mcp_setting));
    let schema = claim::schema(request.role, true).to_string();
    let schema = request.write("codex-schema.json", &schema)?;
    call.add(["--output-schema", &schema]);

    if request.sandboxed {
        // The driver cannot read the container's home, where Codex would keep its running totals.
        let home = request.scratch.join("codex-home");
        fs::create_dir_all(&home).map_err(at(&home))?;
        call.default_var("CODEX_HOME", utf8(&home)?);
    } else if request.role == Role::Examiner {
        // Its record in the home folder would show later sessions the hidden tests. Without that
        // record, its usage is known only at the end.
        call.add(["--ephemeral"]);
    }
    let mut args = (call.args.iter()).chain(request.user.iter().flat_map(|user| &user.args));
    if args.any(|arg| arg == "--ephemeral") {
        // Only their records tell what sub-agents have used.
        call.add(["-c", "agents.enabled=false"]);
    }
    let default_home = || Some(Path::new(&call.var("HOME")?).join(".codex"));
    call.watch.codex_home = (call.var("CODEX_HOME").map(PathBuf::from)).or_else(default_home);
    call.watch.max_turns = request.max_turns;
    Ok(())
}

fn examine_login(surroundings: &Surroundings) -> Login {
    let files = [
        surroundings.folder("CODEX_HOME", ".codex"),
        surroundings.root.join(".codex"),
        "/etc/codex".into(),
    ];
    let mut settings = (files.iter()).map(|it| login::text_of(&it.join("config.toml")));
    if settings.any(|it| it.contains("model_provider")) {
        return Login::Unknown;
    }
    Login::Stored
}

fn mcp_setting(server: &McpServer) -> String {
    let args: Vec<_> = server.args.iter().map(|arg| toml_string(arg)).collect();
    let env: Vec<_> = (server.env.iter())
        .map(|(name, value)| format!("{}={}", toml_string(name), toml_string(value)))
        .collect();
    // A tool call may run the unit's check, which takes longer than the default minute.
    format!(
        "mcp_servers.{MCP_SERVER_NAME}={{command={},args=[{}],env={{{}}},required=true,\
         default_tools_approval_mode=\"approve\",startup_timeout_sec=60,tool_timeout_sec=3600}}",
        toml_string(&server.command),
        args.join(","),
        env.join(","),
    )
}

fn events(line: &Value) -> Vec<Event<'_>> {
    let item = &line["item"];
    match line["type"].text() {
        "thread.started" => vec![Event::Thread(line["thread_id"].text())],
        "turn.started" => vec![Event::Started],
        "item.started" => item_started(item).into_iter().collect(),
        "item.completed" => item_completed(item),
        "error" => vec![Event::Retrying(retry(line["message"].text()))],
        "turn.failed" => {
            let error = AgentError::from_api(None, line["error"]["message"].text());
            vec![Event::Failed(error)]
        }
        "turn.completed" => vec![
            Event::Total(usage(&line["usage"])),
            Event::Finished { answer: None },
        ],
        _ => Vec::new(),
    }
}

fn retry(message: &str) -> AgentError {
    // A proxy that refuses WebSockets says nothing of the login: Codex falls back to HTTPS.
    if message.contains("url: ws") {
        AgentError::new(AgentErrorKind::Unavailable, message)
    } else if message.starts_with("Reconnecting") {
        AgentError::from_api(None, message).transient()
    } else {
        AgentError::from_api(None, message)
    }
}

fn item_started(item: &Value) -> Option<Event<'_>> {
    let (name, detail) = match item["type"].text() {
        "command_execution" => ("shell", item["command"].text()),
        "mcp_tool_call" => (item["tool"].text(), ""),
        _ => return None,
    };
    Some(Event::ToolCall { name, detail })
}

fn item_completed(item: &Value) -> Vec<Event<'_>> {
    // Not every version announces these, so they count when they end.
    let whole_call = |name, detail| vec![Event::ToolCall { name, detail }, Event::ToolResult("")];
    match item["type"].text() {
        "agent_message" => vec![Event::Text(item["text"].text())],
        "reasoning" => vec![Event::Note("thinking")],
        "error" => vec![Event::Note(item["message"].text())],
        "file_change" => whole_call("edit", item["changes"][0]["path"].text()),
        "web_search" => whole_call("search", item["query"].text()),
        "command_execution" if item["status"] == "declined" => {
            vec![Event::Denied("Bash"), Event::ToolResult("")]
        }
        "command_execution" => vec![Event::ToolResult(item["aggregated_output"].text())],
        "mcp_tool_call" => match item["error"]["message"].as_str() {
            Some(error) if error.contains("requires approval") => {
                vec![Event::Denied(item["tool"].text()), Event::ToolResult(error)]
            }
            error => {
                let output = item["result"]["content"][0]["text"].text();
                vec![Event::ToolResult(error.unwrap_or(output))]
            }
        },
        _ => Vec::new(),
    }
}
