//! Any agent of the Agent Client Protocol. Its events are the records that `agent::acp` writes.

use checkpoints::usage::Usage;
use serde::Deserialize;
use serde_json::Value;

use crate::agent::adapter::Adapter;
use crate::agent::error::{AgentError, AgentErrorKind};
use crate::agent::event::{Event, Lenient};
use crate::agent::invocation::{AcpSpec, Invocation, Request};

pub(super) const ADAPTER: Adapter = Adapter {
    program: "sh",
    events,
    ..Adapter::DEFAULT
};

pub(super) fn prepare(call: &mut Invocation, script: &str, request: &Request) {
    call.add(["-c", script]);
    call.watch.max_turns = request.max_turns;
    let model = request.model.filter(|_| !script.contains("DRIVER_MODEL"));
    call.watch.acp = Some(AcpSpec {
        workspace: request.workspace.to_owned(),
        model: model.map(String::from),
        allowed_tools: request.tool_limit().map(<[String]>::to_vec),
        mcp: request.mcp.cloned(),
        limit_pattern: request.user.and_then(|it| it.limit_pattern.clone()),
        refused_pattern: request.user.and_then(|it| it.refused_pattern.clone()),
    });
}

fn events(line: &Value) -> Vec<Event<'_>> {
    let error = || {
        let kind = AgentErrorKind::deserialize(&line["kind"]).unwrap_or(AgentErrorKind::Failed);
        AgentError::new(kind, line["message"].text())
    };
    vec![match line["type"].text() {
        "started" => return vec![Event::Started, Event::Model(line["model"].text())],
        "text" => Event::Text(line["text"].text()),
        "note" => Event::Note(line["text"].text()),
        "tool_call" => Event::ToolCall {
            name: line["name"].text(),
            detail: line["detail"].text(),
        },
        "tool_result" => Event::ToolResult(line["output"].text()),
        "denied" => Event::Denied(line["tool"].text()),
        "usage" => Event::Total(Usage::deserialize(&line["usage"]).unwrap_or_default()),
        "retry" => Event::Retrying(error()),
        "error" => Event::Failed(error()),
        "end" => Event::Finished { answer: None },
        _ => return Vec::new(),
    }]
}
