//! The lines that stand for a dialogue in the session's log.

use checkpoints::usage::Usage;
use serde_json::{Value, json};

use crate::agent::error::AgentError;
use crate::agent::event::Lenient;
use crate::agent::text::clip;

/// A longer message is logged in parts.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DETAIL_BYTES: usize = 8000;

#[derive(Default)]
pub(super) struct Records {
    lines: Vec<u8>,
    /// The message that is still arriving, and its id.
    text: String,
    message_id: Value,
    is_thinking: bool,
    usage: Usage,
}

impl Records {
    pub fn take(&mut self, is_last: bool) -> Vec<u8> {
        if is_last {
            self.end_message();
        }
        std::mem::take(&mut self.lines)
    }

    pub fn last_message(&self) -> &str {
        &self.text
    }

    /// A line that is no message of the protocol.
    pub fn printed(&mut self, line: &str) {
        self.lines.extend_from_slice(line.as_bytes());
    }

    pub fn note(&mut self, text: &str) {
        self.write(&json!({"type": "note", "text": clip(text, MAX_DETAIL_BYTES)}));
    }

    pub fn started(&mut self, model: &str) {
        self.add(&json!({"type": "started", "model": model}));
    }

    pub fn text(&mut self, chunk: &Value) {
        if chunk["messageId"] != self.message_id || self.text.len() > MAX_TEXT_BYTES {
            self.end_message();
            self.message_id = chunk["messageId"].clone();
        }
        self.text.push_str(chunk["content"]["text"].text());
    }

    pub fn thinking(&mut self) {
        if !self.is_thinking {
            self.note("thinking");
        }
        self.is_thinking = true;
    }

    pub fn tool_call(&mut self, name: &str, detail: &str) {
        let [name, detail] = [name, detail].map(|text| clip(text, MAX_DETAIL_BYTES));
        self.add(&json!({"type": "tool_call", "name": name, "detail": detail}));
    }

    pub fn tool_result(&mut self, update: &Value) {
        let output = update["content"][0]["content"]["text"].text();
        self.add(&json!({"type": "tool_result", "output": clip(output, MAX_DETAIL_BYTES)}));
    }

    pub fn denied(&mut self, tool: &str) {
        self.add(&json!({"type": "denied", "tool": clip(tool, MAX_DETAIL_BYTES)}));
    }

    pub fn retry(&mut self, error: &AgentError) {
        self.add(&json!({"type": "retry", "kind": error.kind, "message": error.message}));
    }

    pub fn end(&mut self, error: Option<&AgentError>) {
        self.add(&match error {
            Some(error) => json!({"type": "error", "kind": error.kind, "message": error.message}),
            None => json!({"type": "end"}),
        });
    }

    /// The protocol has the cost so far. Mistral Vibe adds the tokens.
    pub fn usage_update(&mut self, update: &Value) {
        let mut usage = self.usage;
        if update["cost"]["currency"] == "USD" {
            usage.cost_usd = update["cost"]["amount"].dollars().or(usage.cost_usd);
        }
        let extra = &update["_meta"];
        if let Some(input) = extra["promptTokens"].as_u64() {
            usage.cache_read_tokens = extra["cachedTokens"].count();
            usage.input_tokens = input.saturating_sub(usage.cache_read_tokens);
            usage.output_tokens = extra["completionTokens"].count();
        }
        self.set_usage(usage);
    }

    /// Agents differ in whether input includes the cache, and output the thoughts. The total tells.
    pub fn final_usage(&mut self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        let count = |key: &str| usage[key].count();
        let (mut input, output) = (count("inputTokens"), count("outputTokens"));
        let cached = count("cachedReadTokens").saturating_add(count("cachedWriteTokens"));
        let mut beyond = count("totalTokens").saturating_sub(input.saturating_add(output));
        if beyond >= cached {
            beyond -= cached;
        } else if input >= cached {
            input -= cached;
        }
        self.set_usage(Usage {
            input_tokens: input,
            output_tokens: output.saturating_add(beyond.min(count("thoughtTokens"))),
            cache_read_tokens: count("cachedReadTokens"),
            cache_write_tokens: count("cachedWriteTokens"),
            cost_usd: self.usage.cost_usd,
        });
    }

    fn set_usage(&mut self, usage: Usage) {
        if usage != self.usage {
            self.usage = usage;
            self.write(&json!({"type": "usage", "usage": usage}));
        }
    }

    fn end_message(&mut self) {
        if !self.text.is_empty() {
            let text = std::mem::take(&mut self.text);
            self.write(&json!({"type": "text", "text": text}));
        }
    }

    /// A record that ends the message before it.
    fn add(&mut self, record: &Value) {
        self.end_message();
        self.is_thinking = false;
        self.write(record);
    }

    fn write(&mut self, record: &Value) {
        self.lines.extend(format!("{record}\n").into_bytes());
    }
}
