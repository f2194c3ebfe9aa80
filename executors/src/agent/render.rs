//! A session's log as text for people.

use checkpoints::settings::Agent;

use super::cli::adapter;
use super::event::{self, Event};
use super::text::{clip, plain};

const RESULT_LINES: usize = 8;
const RESULT_LINE_BYTES: usize = 300;

/// One line of a log as zero or more lines of transcript, with no newline at the end. Anything
/// but the CLI's events is shown as it is. The text may still hold control characters.
pub fn render_line(agent: &Agent, line: &[u8]) -> Option<String> {
    let parsed = match agent {
        Agent::Command(_) => None,
        _ => event::parse(line).filter(|line| line["type"].is_string()),
    };
    let Some(parsed) = parsed else {
        return Some(plain(String::from_utf8_lossy(line).trim_end()).into_owned());
    };
    let events = (adapter(agent).events)(&parsed).into_iter();
    let mut lines: Vec<_> = events.filter_map(render).collect();
    lines.retain(|line| !line.is_empty());
    (!lines.is_empty()).then(|| plain(&lines.join("\n")).into_owned())
}

fn render(event: Event) -> Option<String> {
    Some(match event {
        Event::Text(text) | Event::TextPiece(text) => text.trim_end().to_owned(),
        Event::ToolCall { name, detail } => format!("> {name} {detail}").trim_end().to_owned(),
        Event::ToolResult(output) | Event::ToolOutput(output) => excerpt(output),
        Event::Denied(tool) => format!("[denied: {tool}]"),
        Event::Note(note) => format!("[{note}]"),
        Event::Retrying(error) => format!("[retrying: {}]", error.message),
        Event::Rejected(error) => format!("[refused: {}]", error.message),
        Event::Failed(error) => format!("[failed: {}]", error.message),
        Event::Overage { .. } => "[billed as extra usage]".to_owned(),
        Event::Finished { .. } => "[finished]".to_owned(),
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
