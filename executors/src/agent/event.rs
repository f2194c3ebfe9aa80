//! What a line of output means, in the same terms for every CLI.

use checkpoints::usage::Usage;
use serde_json::Value;

use super::error::AgentError;
use crate::json::without_lone_surrogates;

/// A parsed value takes some 70 bytes, so this keeps one line's tree to a few megabytes.
const MAX_VALUES: usize = 100_000;

#[derive(Debug)]
pub(super) enum Event<'a> {
    /// A conversation, or another round of it, has begun.
    Started,
    Thread(&'a str),
    Model(&'a str),
    /// The model's words.
    Text(&'a str),
    /// A piece of the model's words, to add to those before it.
    TextPiece(&'a str),
    /// The last message once more. Unlike the others, it does not show that the model answered.
    FinalText(&'a str),
    /// A fragment of something that a later line repeats in full.
    Fragment,
    ToolCall {
        name: &'a str,
        detail: &'a str,
    },
    /// What a tool gave back. The model's next call begins a new turn.
    ToolResult(&'a str),
    /// The same, while other calls of this turn may still follow.
    ToolOutput(&'a str),
    Denied(&'a str),
    /// The CLI's own remark.
    Note(&'a str),
    /// What one call to the model has used so far. With no id, it is the last call in its lane:
    /// subagents have lanes of their own.
    Call {
        id: Option<&'a str>,
        lane: &'a str,
        usage: Usage,
    },
    /// The CLI's own sum for the whole session.
    Total(Usage),
    Overage {
        until: Option<i64>,
    },
    /// A limit that was reported no longer holds.
    Allowed,
    /// A call failed and the CLI is going to try again.
    Retrying(AgentError),
    /// The provider rejected a call, though the CLI has not ended yet.
    Rejected(AgentError),
    Failed(AgentError),
    Finished {
        answer: Option<&'a Value>,
    },
}

/// `None` for a line that is not a JSON object, or that is too intricate to be worth the memory.
pub(super) fn parse(line: &[u8]) -> Option<Value> {
    let line = line.trim_ascii();
    if !line.starts_with(b"{") || memchr::memchr3_iter(b',', b'[', b'{', line).count() > MAX_VALUES
    {
        return None;
    }
    let line = String::from_utf8_lossy(line);
    let mended = |_| serde_json::from_str(&without_lone_surrogates(&line));
    serde_json::from_str(&line).or_else(mended).ok()
}

/// Fields read so that a missing or mistyped one is merely empty.
pub(super) trait Lenient {
    fn text(&self) -> &str;
    fn count(&self) -> u64;
    fn items(&self) -> &[Value];
    fn dollars(&self) -> Option<f64>;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or(0)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn dollars(&self) -> Option<f64> {
        self.as_f64().filter(|cost| *cost >= 0.0)
    }
}

pub(super) fn tool_call<'a>(name: &'a str, input: &'a Value) -> Event<'a> {
    let detail = detail_of(input);
    Event::ToolCall { name, detail }
}

/// The argument that says most about a call.
pub(super) fn detail_of(input: &Value) -> &str {
    let keys = "command file_path filePath pattern path url query description";
    let detail = keys.split(' ').find_map(|key| input[key].as_str());
    detail.unwrap_or_default()
}
