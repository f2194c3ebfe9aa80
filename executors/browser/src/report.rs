//! What a run amounts to, as JSON and as text.

use std::fmt::Display;
use std::path::PathBuf;

use base::text::{clip, one_line};
use executors::outcome::{ExecResult, Fault};
use serde_json::Value;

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
        let mut lines = Vec::new();
        if self.fault.is_some() {
            lines.extend(section("The app's last output", self.app_output.lines()));
        }
        lines.extend(section("Problems", &self.problems));
        lines.extend(section("Console errors", &self.console_errors));
        lines.extend(section("Failed requests", &self.failed_requests));
        if let Some(fault) = &self.fault {
            let error = fault.error.iter().filter(|error| **error != fault.reason);
            lines.extend(section("Error", error.flat_map(|error| error.lines())));
            lines.push(match &self.step {
                Some((number, step)) => {
                    format!("FAILED at step {number}: {}", clip(&step.to_string(), 300))
                }
                None => "FAILED before the first step".to_owned(),
            });
            lines.push(format!("Reason: {}", fault.reason));
            lines.push(format!("Fix: {}", fault.fix));
            lines.extend(self.url.iter().map(|it| format!("Page: {}", clip(it, 300))));
            let screenshot = self.screenshot.iter();
            lines.extend(screenshot.map(|path| format!("Screenshot: {}", path.display())));
        } else {
            lines.push("Every step passed.".to_owned());
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

/// Nothing if there are no items.
fn section(title: &str, items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    let mut lines = Vec::from_iter(items.into_iter().map(|item| format!("  {item}")));
    if !lines.is_empty() {
        lines.insert(0, format!("{title}:"));
    }
    lines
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
        let note = one_line(note, 300);
        if self.kept.contains(&note) {
            return;
        }
        if self.kept.len() < Self::KEPT {
            self.kept.push(note);
        } else {
            self.left_out += 1;
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let more = (self.left_out > 0).then(|| format!("and {} more", self.left_out));
        self.kept.iter().cloned().chain(more).collect()
    }
}

/// One line, in which a page's text cannot steer the terminal.
pub(super) fn printable(text: &str) -> String {
    base::terminal::inert(text).replace('\n', "\\n")
}
