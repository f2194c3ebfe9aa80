//! Replies as HTTP responses, in each provider's format.

use serde_json::{Value, json};

use super::{Reply, Request, Tokens, Wire};

enum Output {
    Text(String),
    Call(String, Value),
}

pub(super) fn error(status: u16, headers: &[(String, String)], body: &Value) -> String {
    let mut head = "content-type: application/json\r\n".to_owned();
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    response(status, &head, &body.to_string())
}

pub(super) fn stream(request: &Request, reply: Reply, serial: u64, tokens: Tokens) -> String {
    let output = match (reply, request.wire) {
        (Reply::Text(text), _) => Output::Text(text),
        (Reply::Answer(answer), _) if request.offers_tool("StructuredOutput") => {
            Output::Call("StructuredOutput".into(), answer)
        }
        (Reply::Answer(answer), _) => Output::Text(answer.to_string()),
        (Reply::Shell(command), Wire::Anthropic) => {
            Output::Call("Bash".into(), json!({"command": command}))
        }
        (Reply::Shell(command), Wire::OpenAi) => Output::Call(
            "exec_command".into(),
            json!({"cmd": command, "login": false, "yield_time_ms": 30_000}),
        ),
        (Reply::Shell(command), Wire::Chat) => {
            let name = if request.offers_tool("bash") {
                "bash"
            } else {
                "run_shell_command"
            };
            Output::Call(name.into(), json!({"command": command}))
        }
        (Reply::Tool { name, input }, _) => Output::Call(name, input),
        (Reply::Error { .. } | Reply::Hang, _) => unreachable!("these are not streams"),
    };
    let events = match request.wire {
        Wire::Anthropic => anthropic(request.model(), output, serial, tokens),
        Wire::OpenAi => open_ai(output, serial, tokens),
        Wire::Chat => return chat(request.model(), output, serial, tokens),
    };
    let mut body = String::new();
    for event in events {
        let kind = event["type"].as_str().unwrap_or_default();
        body += &format!("event: {kind}\ndata: {event}\n\n");
    }
    response(200, "content-type: text/event-stream\r\n", &body)
}

fn response(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} Scripted\r\n{headers}content-length: {length}\r\n\
         connection: close\r\n\r\n{body}"
    )
}

fn anthropic(model: &str, output: Output, serial: u64, tokens: Tokens) -> Vec<Value> {
    let (block, delta, stop_reason) = match output {
        Output::Text(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Output::Call(name, input) => (
            json!({"type": "tool_use", "id": format!("toolu_{serial}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
    };
    vec![
        json!({"type": "message_start", "message": {
            "id": format!("msg_{serial}"), "type": "message", "role": "assistant",
            "model": model, "content": [],
            "usage": {
                "input_tokens": tokens.input,
                "cache_creation_input_tokens": tokens.cache_write,
                "cache_read_input_tokens": tokens.cache_read,
                "output_tokens": 1,
            },
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason},
               "usage": {"output_tokens": tokens.output}}),
        json!({"type": "message_stop"}),
    ]
}

fn open_ai(output: Output, serial: u64, tokens: Tokens) -> Vec<Value> {
    let call_id = format!("call_{serial}");
    let item = match output {
        Output::Text(text) => json!({
            "type": "message", "role": "assistant", "id": format!("msg_{serial}"),
            "content": [{"type": "output_text", "text": text}],
        }),
        // Free-form tools, such as apply_patch, take plain text.
        Output::Call(name, Value::String(input)) => {
            json!({"type": "custom_tool_call", "call_id": call_id, "name": name, "input": input})
        }
        Output::Call(name, input) => {
            let mut call = json!({"type": "function_call", "call_id": call_id, "name": name,
                                  "arguments": input.to_string()});
            if let Some((namespace, tool)) = name.rsplit_once("__") {
                call["namespace"] = namespace.into();
                call["name"] = tool.into();
            }
            call
        }
    };
    let id = format!("resp_{serial}");
    let input = tokens.input + tokens.cache_read;
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": {
            "input_tokens": input,
            "input_tokens_details": {"cached_tokens": tokens.cache_read},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 5},
            "total_tokens": input + tokens.output,
        }}}),
    ]
}

fn chat(model: &str, output: Output, serial: u64, tokens: Tokens) -> String {
    let (delta, finish_reason) = match output {
        Output::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Output::Call(name, input) => {
            let call = json!({"index": 0, "id": format!("call_{serial}"), "type": "function",
                              "function": {"name": name, "arguments": input.to_string()}});
            (
                json!({"role": "assistant", "tool_calls": [call]}),
                "tool_calls",
            )
        }
    };
    let input = tokens.input + tokens.cache_read;
    let chunk = json!({
        "id": format!("chat_{serial}"), "object": "chat.completion.chunk", "created": 1, "model": model,
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": input,
            "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
            "completion_tokens": tokens.output,
            "total_tokens": input + tokens.output,
        },
    });
    let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
    response(200, "content-type: text/event-stream\r\n", &body)
}
