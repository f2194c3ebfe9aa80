//! What a person and the next attempt are told when work is refused.

use crate::losses::Loss;

/// Why work that passes its check is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// One line.
    pub summary: String,
    findings: Vec<String>,
    files: Vec<String>,
    output: String,
}

impl Violation {
    pub(crate) fn of_old_form(
        what: &str,
        findings: Vec<String>,
        files: Vec<String>,
        output: &str,
    ) -> Self {
        let summary = format!(
            "it passes only with its changes to {}: without them, {what}",
            some_of(&files)
        );
        Self {
            summary,
            findings,
            files,
            output: output.to_owned(),
        }
    }

    pub(crate) fn of_losses(losses: &[Loss], files: Vec<String>) -> Self {
        let findings: Vec<String> = losses.iter().map(Loss::to_string).collect();
        let changed = if files.is_empty() {
            String::new()
        } else {
            format!(" (it changed {})", some_of(&files))
        };
        let summary = format!("it weakens the tests: {}{changed}", some_of(&findings));
        Self {
            summary,
            findings,
            files,
            output: String::new(),
        }
    }

    pub(crate) fn with_losses(mut self, losses: &[Loss]) -> Self {
        self.findings.extend(losses.iter().map(Loss::to_string));
        self
    }

    /// What the next attempt is told.
    pub fn advice(&self) -> String {
        const MOST_LISTED: usize = 50;
        let list = |heading: &str, items: &[String]| match items.len() {
            0 => String::new(),
            count => {
                let more = if count > MOST_LISTED {
                    format!("- and {} more\n", count - MOST_LISTED)
                } else {
                    String::new()
                };
                format!(
                    "{heading}\n- {}\n{more}\n",
                    items[..count.min(MOST_LISTED)].join("\n- ")
                )
            }
        };
        let output = match self.output.trim() {
            "" => String::new(),
            output => format!("With those files as they were, the check printed:\n{output}\n\n"),
        };
        format!(
            "{output}{}{}Work is judged by the tests as they were before it. Put them back, keep any new tests, and \
             make the code pass. If an existing test is wrong, do not work around it: say so, and report that you are blocked.",
            list("What the driver found:", &self.findings),
            list("Tests and runner settings that were changed:", &self.files),
        )
    }
}

/// The first few of a list, for one line.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 4;
    match items.len().saturating_sub(SHOWN) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..SHOWN].join(", ")),
    }
}
