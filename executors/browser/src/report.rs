//! What a run amounts to, as JSON and as text.

use std::fmt::Write;
use std::path::PathBuf;

use executors::outcome::{ExecResult, Fault};
use serde_json::Value;

use super::matcher::squeeze;
use super::problem::ActionProblem;

#[derive(Debug, Default)]
pub struct BrowserReport {
    /// `None` if every step passed.
    pub fault: Option<Fault>,
    pub(super) problems: Vec<ActionProblem>,
    /// The number, from 1, and the text of the step that is running or that failed.
    pub(super) step: Option<(usize, Value)>,
    pub(super) results: Vec<Value>,
    pub(super) url: Option<String>,
    pub(super) screenshot: Option<PathBuf>,
    pub(super) console_errors: Vec<String>,
    pub(super) failed_requests: Vec<String>,
    pub(super) app_output: String,
    pub(super) attempts: u32,
}

impl BrowserReport {
    /// The end of the log. After a failure it holds all that the next attempt needs to know.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        let mut line = |line: String| {
            let _ = writeln!(text, "{}", printable(&line));
        };
        let mut list = |title: &str, items: Vec<String>| {
            if !items.is_empty() {
                line(format!("{title}:"));
                items.iter().for_each(|item| line(format!("  {item}")));
            }
        };
        let lines = |text: &str| text.lines().map(String::from).collect();
        if self.fault.is_some() {
            list("The app's last output", lines(&self.app_output));
        }
        list(
            "Problems",
            self.problems.iter().map(ActionProblem::to_string).collect(),
        );
        list("Console errors", self.console_errors.clone());
        list("Failed requests", self.failed_requests.clone());
        let Some(fault) = &self.fault else {
            line("Every step passed.".to_owned());
            return text;
        };
        let error = fault.error.as_ref().filter(|error| **error != fault.reason);
        list("Error", error.map(|error| lines(error)).unwrap_or_default());
        line(match &self.step {
            Some((number, step)) => {
                format!("FAILED at step {number}: {}", clip(&step.to_string(), 300))
            }
            None => "FAILED before the first step".to_owned(),
        });
        line(format!("Reason: {}", fault.reason));
        line(format!("Fix: {}", fault.fix));
        if let Some(url) = &self.url {
            line(format!("Page: {}", clip(url, 300)));
        }
        if let Some(path) = &self.screenshot {
            line(format!("Screenshot: {}", path.display()));
        }
        text
    }
}

impl From<BrowserReport> for ExecResult {
    fn from(report: BrowserReport) -> Self {
        let screenshot = report.screenshot.map(|path| path.display().to_string());
        let mut outcome = match report.fault {
            None => Self::success(),
            Some(mut fault) => {
                fault.error.get_or_insert_with(|| fault.reason.clone());
                Self::from(fault)
                    .with("step", report.step.map(|(number, _)| number))
                    .with("app_output", report.app_output)
            }
        };
        if !report.problems.is_empty() {
            outcome = outcome.with("problems", serde_json::json!(report.problems));
        }
        outcome
            .with_attempts(report.attempts.max(1))
            .with("results", report.results)
            .with("url", report.url)
            .with("screenshot_path", screenshot)
            .with("console_errors", report.console_errors)
            .with("failed_requests", report.failed_requests)
    }
}

/// The first few distinct lines of a kind, of which a page can produce any number.
#[derive(Default)]
pub(super) struct Notes {
    kept: Vec<String>,
    left_out: u64,
}

impl Notes {
    const KEPT: usize = 10;

    pub fn push(&mut self, note: &str) {
        let note = clip(&squeeze(note), 300);
        match self.kept.contains(&note) {
            true => {}
            false if self.kept.len() < Self::KEPT => self.kept.push(note),
            false => self.left_out += 1,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let more = (self.left_out > 0).then(|| format!("and {} more", self.left_out));
        self.kept.iter().cloned().chain(more).collect()
    }
}

pub(super) fn clip(text: &str, most: usize) -> String {
    let text = base::secrets::known().mask_strong(text);
    match text.char_indices().nth(most) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.into_owned(),
    }
}

/// One line, in which a page's text cannot steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default())
        } else {
            line.push(character)
        }
    }
    line
}
