//! The dialogue: a handshake, one prompt, and a reply to whatever the agent asks meanwhile.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::failure::Patterns;
use super::permissions::{self, ToolCalls};
use super::records::Records;
use crate::agent::error::{AgentError, AgentErrorKind};
use crate::agent::event::Lenient;
use crate::agent::invocation::{AcpSpec, MCP_SERVER_NAME, McpServer};
use crate::json::without_lone_surrogates;

const PROTOCOL_VERSION: u64 = 1;
const METHOD_NOT_FOUND: i64 = -32601;
/// A longer message is passed over. An agent that leaves this much unread gets no more replies.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// After this many retries in a row, the driver waits in the agent's place.
const RETRIES: u32 = 5;

/// The requests of a session, in order. Each is sent once the last has its answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Initialize,
    NewSession,
    SetModel,
    SetMode,
    Prompt,
}

pub struct AcpClient {
    spec: AcpSpec,
    folder: PathBuf,
    /// `None` to stop short of the model, which shows at no cost whether the agent can work.
    prompt: Option<String>,
    takes_resources: bool,
    patterns: Patterns,
    /// The request that awaits its answer. `None` once the dialogue is over.
    awaited: Option<Step>,
    next: VecDeque<(Step, &'static str, Value)>,
    session: Value,
    is_cancelled: bool,
    is_read_only: bool,
    has_given_up: bool,
    retries: u32,
    calls: ToolCalls,
    records: Records,
    /// The start of a line. `None` within one that is too long.
    line: Option<Vec<u8>>,
    /// For the agent's stdin. Remove what has been written.
    pub outgoing: Vec<u8>,
}

impl AcpClient {
    /// `workdir` is from the workspace's root.
    pub fn new(spec: &AcpSpec, workdir: &Path, prompt: Option<String>) -> Self {
        let mut client = Self {
            folder: spec.workspace.iter().chain(workdir).collect(),
            prompt,
            takes_resources: false,
            patterns: Patterns::new(spec),
            spec: spec.clone(),
            awaited: None,
            next: VecDeque::new(),
            session: Value::Null,
            is_cancelled: false,
            is_read_only: false,
            has_given_up: false,
            retries: 0,
            calls: ToolCalls::default(),
            records: Records::default(),
            line: Some(Vec::new()),
            outgoing: Vec::new(),
        };
        // With no capabilities, the agent reads, writes and runs by itself, and so within its confinement.
        let params = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "driver", "version": env!("CARGO_PKG_VERSION")},
        });
        client.request(Step::Initialize, "initialize", params);
        client
    }

    /// Nothing more will be asked, so the agent's stdin may be closed.
    pub fn is_over(&self) -> bool {
        self.awaited.is_none()
    }

    pub fn is_in_handshake(&self) -> bool {
        self.awaited.is_some_and(|step| step != Step::Prompt)
    }

    /// Going on is useless, and the records say why.
    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// The lines for the transcript and the log since the last call. With `is_last`, a message that
    /// is still unfinished is among them.
    pub fn take_records(&mut self, is_last: bool) -> Vec<u8> {
        self.records.take(is_last)
    }

    /// Asks the agent to end its turn. False if it has none.
    pub fn cancel(&mut self) -> bool {
        let has_turn = self.awaited == Some(Step::Prompt);
        if has_turn && !self.is_cancelled {
            let params = json!({"sessionId": self.session});
            self.send(json!({"method": "session/cancel", "params": params}));
        }
        self.is_cancelled = true;
        has_turn
    }

    /// Takes any piece of the agent's stdout.
    pub fn stdout(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.take_if(|line| line.len() > MAX_MESSAGE_BYTES);
            if let Some(line) = &mut self.line {
                line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                match self.line.replace(Vec::new()) {
                    Some(line) => self.read_line(&String::from_utf8_lossy(&line)),
                    None => self.records.note("a message of over 16 MiB was left out"),
                }
            }
        }
    }

    /// Agents log their prompts and answers there too, so only the user's own patterns count.
    pub fn stderr(&mut self, lines: &[u8]) {
        let lines = String::from_utf8_lossy(lines);
        if let Some(error) = lines.lines().find_map(|line| self.patterns.users(line)) {
            self.give_up(&error);
        }
    }

    fn read_line(&mut self, line: &str) {
        if !line.trim_start().starts_with('{') {
            return self.records.printed(line);
        }
        let Ok(message) = serde_json::from_str::<Value>(&without_lone_surrogates(line)) else {
            return self.records.note(line);
        };
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => self.reply(id, method, params),
            (Some("session/update"), None) => self.update(params),
            // Mistral Vibe's extension. The protocol has no way to tell of a retry.
            (Some("_session/retrying"), None) => self.retry(params),
            (Some(_), None) => {}
            (None, Some(id)) => {
                if let Some(step) = self.awaited.take_if(|step| *id == *step as u64) {
                    self.answered(step, &message);
                }
            }
            (None, None) => self.records.note(line),
        }
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.outgoing.extend(format!("{message}\n").into_bytes());
    }

    fn request(&mut self, step: Step, method: &str, params: Value) {
        self.awaited = Some(step);
        self.send(json!({"id": step as u64, "method": method, "params": params}));
    }

    /// Some agents wait for ever on a request that gets no reply.
    fn reply(&mut self, id: &Value, method: &str, params: &Value) {
        if self.outgoing.len() > MAX_MESSAGE_BYTES {
            return;
        } else if method != "session/request_permission" {
            let error = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
            return self.send(json!({"id": id, "error": error}));
        }
        let rules = self.spec.allowed_tools.as_deref();
        let call = self.calls.update(&params["toolCall"]);
        let kinds: &[&str] = match rules {
            _ if self.is_cancelled => &[],
            None => &["allow_once", "allow_always"],
            Some(rules) if call.is_allowed(rules) => &["allow_once"],
            Some(_) => {
                self.records.denied(call.tool());
                &["reject_once"]
            }
        };
        call.was_granted = Some(kinds.contains(&"allow_once"));
        let options = params["options"].items();
        let chosen = (kinds.iter()).find_map(|kind| options.iter().find(|it| it["kind"] == *kind));
        let outcome = match chosen {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        };
        self.send(json!({"id": id, "result": {"outcome": outcome}}));
    }

    fn update(&mut self, params: &Value) {
        let update = &params["update"];
        let kind = update["sessionUpdate"].text();
        if kind == "usage_update" {
            return self.records.usage_update(update);
        } else if self.awaited != Some(Step::Prompt) || self.has_given_up {
            return;
        }
        match kind {
            "agent_message_chunk" => self.records.text(update),
            "agent_thought_chunk" => self.records.thinking(),
            "tool_call" | "tool_call_update" => self.tool_call(update, kind == "tool_call"),
            _ => return,
        }
        self.retries = 0;
    }

    fn tool_call(&mut self, update: &Value, is_new: bool) {
        let call = self.calls.update(update);
        if is_new {
            self.records.tool_call(call.name(), call.detail());
        }
        let status = update["status"].text();
        if matches!(status, "completed" | "failed") {
            self.records.tool_result(update);
        }
        let can_run = !self.is_read_only && !self.is_cancelled;
        if let Some(rules) = &self.spec.allowed_tools
            && call.has_broken(rules, status, can_run)
        {
            let (tool, detail) = (call.tool(), call.detail());
            let how = (call.was_granted).map_or("without asking", |_| "after a rejection");
            let reason = format!("it used {tool} {how}, against allowed_tools: {detail}");
            self.give_up(&AgentError::failed(&reason));
        }
    }

    fn retry(&mut self, params: &Value) {
        let words = format!("{}: {}", params["category"].text(), params["detail"].text());
        let error = self.patterns.classify(&words).transient();
        self.retries += 1;
        if self.retries >= RETRIES {
            self.give_up(&error);
        } else {
            self.records.retry(&error);
        }
    }

    fn give_up(&mut self, error: &AgentError) {
        if !self.has_given_up && !self.is_over() {
            self.has_given_up = true;
            self.records.end(Some(error));
        }
    }

    fn answered(&mut self, step: Step, message: &Value) {
        let result = &message["result"];
        let error = message.get("error").filter(|error| !error.is_null());
        let error = error.map(|error| self.patterns.of_reply(error));
        self.records.final_usage(&result["usage"]);
        if self.has_given_up || (self.is_cancelled && step != Step::Prompt) {
            return;
        }
        let outcome = match (step, error) {
            // A cancel that crosses an agent's own request can make it fail, where it should stop.
            (Step::Prompt, Some(_)) if self.is_cancelled => {
                return self.records.end(self.stop_reason("cancelled").as_ref());
            }
            (Step::Prompt, error) => {
                let error = error.or_else(|| self.stop_reason(result["stopReason"].text()));
                return self.records.end(error.as_ref());
            }
            (Step::Initialize, None) => self.initialized(result),
            (Step::NewSession, None) => self.opened(result),
            (Step::SetModel | Step::SetMode, None) => Ok(()),
            (Step::SetMode, Some(_)) => {
                self.is_read_only = false;
                Ok(())
            }
            (_, Some(error)) => Err(error),
        };
        if let Err(mut error) = outcome {
            // No unit is to blame for what happens before its prompt.
            if let AgentErrorKind::Failed | AgentErrorKind::OutOfRoom = error.kind {
                error.kind = AgentErrorKind::Refused;
            }
            return self.records.end(Some(&error));
        }
        match self.next.pop_front() {
            Some((step, method, params)) => self.request(step, method, params),
            None => self.records.end(None),
        }
    }

    fn initialized(&mut self, result: &Value) -> Result<(), AgentError> {
        let version = &result["protocolVersion"];
        if *version != PROTOCOL_VERSION {
            let reason = format!("it speaks version {version} of the protocol, and the driver 1");
            return Err(AgentError::failed(&reason));
        }
        self.takes_resources =
            result["agentCapabilities"]["promptCapabilities"]["embeddedContext"] == true;
        let servers = Vec::from_iter(self.spec.mcp.iter().map(server_entry));
        let params = json!({"cwd": self.folder.to_string_lossy(), "mcpServers": servers});
        self.next
            .push_back((Step::NewSession, "session/new", params));
        Ok(())
    }

    fn opened(&mut self, result: &Value) -> Result<(), AgentError> {
        self.session = result["sessionId"].clone();
        let mut then = |step, method, mut params: Value| {
            params["sessionId"] = self.session.clone();
            self.next.push_back((step, method, params));
        };
        let options = result["configOptions"].items();
        let option = options.iter().find(|it| it["category"] == "model");
        // Agents from before `configOptions` have `models`.
        let older = &result["models"]["currentModelId"];
        let current = option.map_or(older, |it| &it["currentValue"]).text();
        let model = self.spec.model.as_deref().unwrap_or(current);
        match option {
            _ if model == current => {}
            Some(option) => {
                let params = json!({"configId": option["id"], "value": model});
                then(Step::SetModel, "session/set_config_option", params);
            }
            None if older.is_string() => {
                let params = json!({"modelId": model});
                then(Step::SetModel, "session/set_model", params);
            }
            None => {
                return Err(AgentError::failed(&format!(
                    "it offers no way to choose the model {model}; pass \"$DRIVER_MODEL\" in its command"
                )));
            }
        }
        let modes = result["modes"]["availableModes"].items();
        let rules = self.spec.allowed_tools.as_deref();
        if let Some(mode) = rules.and_then(|rules| permissions::mode(rules, modes)) {
            then(Step::SetMode, "session/set_mode", json!({"modeId": mode}));
            self.is_read_only = mode == permissions::READ_ONLY;
        }
        if let Some(text) = self.prompt.take() {
            let params = json!({"prompt": prompt_blocks(&text, self.takes_resources)});
            then(Step::Prompt, "session/prompt", params);
        }
        self.records.started(model);
        Ok(())
    }

    /// Some agents give a provider's error as their last message.
    fn stop_reason(&self, reason: &str) -> Option<AgentError> {
        let said = self.records.last_message();
        match reason {
            "end_turn" if self.calls.is_empty() => self.patterns.users(said),
            "end_turn" => None,
            "refusal" => Some(self.patterns.classify(&format!("it refused: {said}"))),
            "max_tokens" | "max_turn_requests" => Some(AgentError::out_of_room(reason)),
            "cancelled" => Some(AgentError::failed("interrupted")),
            other => Some(AgentError::failed(&format!("it stopped with {other:?}"))),
        }
    }
}

/// Agents attach the file that a text names as `@FILE`, but leave a resource as it is.
fn prompt_blocks(text: &str, takes_resources: bool) -> Value {
    if !takes_resources || !text.contains('@') {
        return json!([{"type": "text", "text": text}]);
    }
    let resource = json!({"uri": "driver:task", "mimeType": "text/markdown", "text": text});
    json!([
        {"type": "text", "text": "Do what the attached task says."},
        {"type": "resource", "resource": resource},
    ])
}

fn server_entry(server: &McpServer) -> Value {
    // The protocol asks for a whole path.
    let command = match &*server.command {
        "sh" => "/bin/sh",
        other => other,
    };
    let variable = |(name, value)| json!({"name": name, "value": value});
    let env: Vec<Value> = server.env.iter().map(variable).collect();
    json!({"name": MCP_SERVER_NAME, "command": command, "args": server.args, "env": env})
}
