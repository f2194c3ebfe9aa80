//! What a person and the next attempt are told when work is refused.

/// Why work that passes its check is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// One line.
    pub summary: String,
    pub(crate) findings: Vec<String>,
    files: Vec<String>,
    output: String,
}

impl Violation {
    /// `what` is what happens once `files` are put back.
    pub(crate) fn of_old_form(files: Vec<String>, what: &str, output: &str) -> Self {
        let changed = some_of(&files);
        Self {
            summary: format!("it passes only with its changes to {changed}: without them, {what}"),
            findings: Vec::new(),
            files,
            output: output.to_owned(),
        }
    }

    /// These tests fail once `files` are put back.
    pub(crate) fn of_failing(files: Vec<String>, ids: &[String], output: &str) -> Self {
        let verb = if ids.len() == 1 { "fails" } else { "fail" };
        let findings = ids.iter().map(|id| format!("{id} fails in its old form"));
        Self {
            findings: findings.collect(),
            ..Self::of_old_form(files, &format!("{} {verb}", some_of(ids)), output)
        }
    }

    pub(crate) fn of_losses(findings: Vec<String>, files: Vec<String>) -> Self {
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

    /// What the next attempt is told.
    pub fn advice(&self) -> String {
        const MOST_LISTED: usize = 50;
        let list = |heading: &str, items: &[String]| {
            if items.is_empty() {
                return String::new();
            }
            let mut lines = items.to_vec();
            if lines.len() > MOST_LISTED {
                lines.truncate(MOST_LISTED);
                lines.push(format!("and {} more", items.len() - MOST_LISTED));
            }
            format!("{heading}\n- {}\n\n", lines.join("\n- "))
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
