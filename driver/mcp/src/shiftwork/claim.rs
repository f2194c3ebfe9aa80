//! A clock-out, in the terms in which `driver run` takes a session's claim.

use base::text;
use checkpoints::journal::AgentReport;
use checkpoints::ledger::Line;
use job::account;
use serde_json::Value;
use work::scope::{Told, joined};

use crate::tool::Call;

const SUMMARY_BYTES: usize = 300;
const TEXT_BYTES: usize = 8000;

pub fn of(call: &Call) -> Told {
    let patch = &call.arguments["handoff_patch"];
    let entry = &call.arguments["history_entry"];
    let words = |value: &Value| {
        let words = value.as_str().map(str::trim).filter(|it| !it.is_empty());
        words.map(|words| text::clip(words, TEXT_BYTES).into_owned())
    };
    let list = |value: &Value| -> Vec<String> {
        let items = value.as_array().into_iter().flatten();
        items.filter_map(words).collect()
    };
    let status = call.text("status");
    let account = words(&entry["notes"]).or(words(&entry["outcome"]).filter(|it| it != status));
    let why = account.as_deref().unwrap_or("it did not say why");
    let question = match (list(&patch["open_questions"]), status) {
        (asked, _) if !asked.is_empty() => Some(asked.join("\n")),
        (_, "blocked") => Some(format!("It is blocked: {why}")),
        (_, "dropped") => Some(format!("Should it be dropped? The agent thinks so: {why}")),
        _ => None,
    };
    let summary = account
        .as_deref()
        .map(|account| text::one_line(account.lines().next().unwrap_or_default(), SUMMARY_BYTES));
    let notes = [
        if account == summary { None } else { account },
        words(&patch["notes"]),
        words(&patch["next_action"]).map(|action| format!("Next: {action}")),
    ];
    let accounting = call.arguments["accounting"].as_object().cloned();
    let reported = account::from_line(&Line(accounting.unwrap_or_default()));
    Told {
        said: AgentReport {
            summary,
            notes: notes.into_iter().fold(None, joined),
            do_not: list(&patch["do_not"]),
            question,
            ..AgentReport::default()
        },
        has_clocked_out: true,
        is_unfinished: matches!(status, "todo" | "in_progress"),
        usage: reported.usage,
        model: reported.model,
    }
}

/// The same for a call that is repeated.
pub fn digest_of(call: &Call) -> String {
    let mut arguments = serde_json::json!(call.arguments);
    arguments.sort_all_objects();
    base::digest::sha256(arguments.to_string())
}
