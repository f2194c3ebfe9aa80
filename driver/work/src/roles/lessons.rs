//! What failed attempts teach the sessions after them. It is kept in `retro`, within a budget.

use base::text;
use checkpoints::Editor;
use checkpoints::job::{Job, RetroEntry};
use checkpoints::journal::{FailureKind, Outcome, Session};

const KIND: &str = "lesson";
const MOST_KEPT: usize = 20;
/// Of what the driver saw, of the output, and of what the agent said.
const PART_BYTES: [usize; 3] = [240, 200, 240];
const OUTPUT_LINES: usize = 3;
const PROMPT_BYTES: usize = 3000;

fn text_of(entry: &RetroEntry) -> Option<&str> {
    entry.extra.get("driver").filter(|kind| *kind == KIND)?;
    entry.extra.get("text")?.as_str()
}

/// A conflict says nothing about the work, so it teaches nothing.
fn of(session: &Session) -> Option<String> {
    let failure = (session.failure.as_ref()).filter(|failure| {
        session.outcome == Outcome::Failed && failure.kind != FailureKind::Conflict
    })?;
    // The driver's own refusals carry advice for the retry in place of output.
    let is_printed = !matches!(
        failure.kind,
        FailureKind::WeakenedTests | FailureKind::Refused
    );
    let lines = telling_lines(if is_printed { &failure.output } else { "" });
    let said = &session.said;
    let words: Vec<&str> = said
        .do_not
        .iter()
        .chain(&said.notes)
        .map(String::as_str)
        .collect();
    let parts = [
        ("", failure.summary.clone()),
        (". It printed: ", lines.join(" | ")),
        (". Its agent said: ", words.join("; ")),
    ];
    let parts = parts
        .iter()
        .zip(PART_BYTES)
        .filter(|((_, part), _)| !part.is_empty());
    let lesson: String = parts
        .map(|((lead, part), bytes)| format!("{lead}{}", text::one_line(part, bytes)))
        .collect();
    // Other tools cannot write a file that holds a Markdown code fence.
    Some(lesson.replace("```", "'''"))
}

/// The last lines that name an error, or else just the last ones.
fn telling_lines(output: &str) -> Vec<&str> {
    let names_an_error = |line: &&str| {
        let line = line.to_lowercase();
        ["error", "fail", "panic", "assert"]
            .iter()
            .any(|word| line.contains(word))
    };
    let mut lines: Vec<&str> = output.lines().filter(names_an_error).collect();
    if lines.is_empty() {
        lines.extend(
            output
                .lines()
                .filter(|line| line.contains(char::is_alphanumeric)),
        );
    }
    lines.split_off(lines.len().saturating_sub(OUTPUT_LINES))
}

/// It replaces an equal lesson, and the oldest ones give way.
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
    editor.push_retro(&RetroEntry {
        trigger: format!(
            "{}, attempt {}",
            text::one_line(&session.unit, 100),
            session.attempt
        ),
        patch_applied_to: "later prompts".into(),
        extra: extra
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
    });
}

/// The latest that fit, oldest first. `earlier` are the unit's sessions, whose last failure the
/// prompt has in full already.
pub fn for_prompt(job: &Job, earlier: &[Session]) -> Vec<String> {
    let told = earlier
        .iter()
        .rfind(|session| session.failure.is_some())
        .and_then(of);
    let lines = job.retro.iter().rev().filter_map(|entry| {
        let lesson = text_of(entry).filter(|lesson| Some(*lesson) != told.as_deref())?;
        Some(text::one_line(
            &format!("{}: {lesson}", entry.trigger),
            PROMPT_BYTES / 3,
        ))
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
