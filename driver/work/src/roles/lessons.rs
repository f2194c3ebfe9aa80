//! What failed attempts teach the sessions after them. It is kept in `retro`, within a budget.

use base::text;
use checkpoints::Editor;
use checkpoints::job::{Job, RetroEntry};
use checkpoints::journal::{FailureKind, Outcome, Session};

const KIND: &str = "lesson";
const MOST_KEPT: usize = 20;
const PART_BYTES: usize = 240;
const OUTPUT_BYTES: usize = 200;
const OUTPUT_LINES: usize = 3;
const PROMPT_BYTES: usize = 3000;

fn text_of(entry: &RetroEntry) -> Option<&str> {
    entry.extra.get("driver").filter(|kind| *kind == KIND)?;
    entry.extra.get("text")?.as_str()
}

/// The lesson of a failed session. A conflict says nothing about the work, so it has none.
fn of(session: &Session) -> Option<String> {
    let failure = session.failure.as_ref()?;
    let output = match failure.kind {
        _ if session.outcome != Outcome::Failed => return None,
        FailureKind::Conflict => return None,
        // The driver's own refusals carry advice for the retry in place of output.
        FailureKind::WeakenedTests | FailureKind::Refused | FailureKind::Unproven => String::new(),
        _ => error_lines(&failure.output).join(" | "),
    };
    let said = &session.said;
    let said = Vec::from_iter(said.do_not.iter().chain(&said.notes).cloned()).join("; ");
    let mut lesson = text::one_line(&failure.summary, PART_BYTES);
    if !output.is_empty() {
        lesson += &format!(". It printed: {}", text::one_line(&output, OUTPUT_BYTES));
    }
    if !said.is_empty() {
        lesson += &format!(". Its agent said: {}", text::one_line(&said, PART_BYTES));
    }
    // Other tools cannot write a file that holds a Markdown code fence.
    Some(lesson.replace("```", "'''"))
}

/// The last lines that name an error, or else just the last ones.
fn error_lines(output: &str) -> Vec<&str> {
    let names_an_error = |line: &&str| {
        let line = line.to_lowercase();
        let words = ["error", "fail", "panic", "assert"];
        words.iter().any(|word| line.contains(word))
    };
    let mut lines: Vec<&str> = output.lines().filter(names_an_error).collect();
    if lines.is_empty() {
        let has_words = |line: &&str| line.contains(char::is_alphanumeric);
        lines.extend(output.lines().filter(has_words));
    }
    lines.split_off(lines.len().saturating_sub(OUTPUT_LINES))
}

/// Adds the session's lesson. It replaces an equal one, and the oldest go when there are too many.
pub fn record(session: &Session, editor: &mut Editor) {
    let Some(lesson) = of(session) else {
        return;
    };
    let mut kept: usize = 0;
    editor.remove_retro(|old| {
        kept += usize::from(text_of(old).is_some_and(|old| old != lesson));
        text_of(old) == Some(&lesson)
    });
    let mut surplus = (0..(kept + 1).saturating_sub(MOST_KEPT)).fuse();
    editor.remove_retro(|old| text_of(old).is_some() && surplus.next().is_some());
    let extra = [("driver", KIND), ("unit", &session.unit), ("text", &lesson)];
    let extra = extra.map(|(key, value)| (key.into(), value.into()));
    let unit = text::one_line(&session.unit, 100);
    editor.push_retro(&RetroEntry {
        trigger: format!("{unit}, attempt {}", session.attempt),
        patch_applied_to: "later prompts".into(),
        extra: extra.into_iter().collect(),
    });
}

/// The latest that fit, oldest first. `earlier` are the unit's sessions, whose last failure the
/// prompt has in full already.
pub fn for_prompt(job: &Job, earlier: &[Session]) -> Vec<String> {
    let last_failed = earlier.iter().rfind(|session| session.failure.is_some());
    let told = last_failed.and_then(of);
    let lines = job.retro.iter().rev().filter_map(|entry| {
        let lesson = text_of(entry).filter(|lesson| Some(*lesson) != told.as_deref())?;
        let line = format!("{}: {lesson}", entry.trigger);
        Some(text::one_line(&line, PROMPT_BYTES / 3))
    });
    let mut bytes = 0;
    let mut fitting: Vec<String> = lines
        .take_while(|line| {
            bytes += line.len();
            bytes <= PROMPT_BYTES
        })
        .collect();
    fitting.reverse();
    fitting
}
