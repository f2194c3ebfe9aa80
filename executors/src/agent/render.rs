//! A session's log as text for people.

use std::fmt;

use checkpoints::settings::Agent;

use super::cli::adapter;
use super::event::{self, Event};
use super::text::{clip, plain};

const RESULT_LINES: usize = 8;
const RESULT_LINE_BYTES: usize = 300;

/// A piece of a transcript. Its text may still hold control characters.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", content = "of", rename_all = "snake_case")]
pub enum Entry {
    /// A line that is none of the CLI's events.
    Printed(String),
    /// The model's words.
    Text(String),
    Call {
        tool: String,
        detail: String,
    },
    /// The start of what a tool gave back, indented.
    Output(String),
    Note(String),
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Printed(text) | Self::Text(text) | Self::Output(text) => f.write_str(text),
            Self::Call { tool, detail } => f.write_str(format!("> {tool} {detail}").trim_end()),
            Self::Note(note) => write!(f, "[{note}]"),
        }
    }
}

/// What one line of a log adds to the transcript.
pub fn entries(agent: &Agent, line: &[u8]) -> Vec<Entry> {
    let parsed = match agent {
        Agent::Command(_) => None,
        _ => event::parse(line).filter(|line| line["type"].is_string()),
    };
    let Some(parsed) = parsed else {
        let text = String::from_utf8_lossy(line);
        return vec![Entry::Printed(plain(text.trim_end()).into_owned())];
    };
    let events = (adapter(agent).events)(&parsed);
    events.into_iter().filter_map(entry).collect()
}

/// [`entries`] as zero or more lines, with no newline at the end.
pub fn render_line(agent: &Agent, line: &[u8]) -> Option<String> {
    let lines = Vec::from_iter(entries(agent, line).iter().map(Entry::to_string));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn entry(event: Event) -> Option<Entry> {
    let owned = |text: &str| plain(text.trim_end()).into_owned();
    let filled = |text: &str| Some(owned(text)).filter(|text| !text.is_empty());
    let note = |text: &str| Entry::Note(owned(text));
    Some(match event {
        Event::Text(text) | Event::TextPiece(text) => Entry::Text(filled(text)?),
        Event::ToolCall { name, detail } => Entry::Call {
            tool: owned(name),
            detail: owned(detail),
        },
        Event::ToolResult(output) | Event::ToolOutput(output) => {
            Entry::Output(filled(&excerpt(output))?)
        }
        Event::Denied(tool) => note(&format!("denied: {tool}")),
        Event::Note(text) => note(text),
        Event::Retrying(error) => note(&format!("retrying: {}", error.message)),
        Event::Rejected(error) => note(&format!("refused: {}", error.message)),
        Event::Failed(error) => note(&format!("failed: {}", error.message)),
        Event::Overage { .. } => note("billed as extra usage"),
        Event::Finished { .. } => note("finished"),
        _ => return None,
    })
}

fn excerpt(output: &str) -> String {
    let mut lines = output.trim_end().lines();
    let shown = lines.by_ref().take(RESULT_LINES);
    let mut shown: Vec<_> = shown
        .map(|line| format!("  {}", clip(line, RESULT_LINE_BYTES)))
        .collect();
    if let left @ 1.. = lines.count() {
        shown.push(format!("  … {left} more"));
    }
    shown.join("\n")
}
