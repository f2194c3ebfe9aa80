//! What a person and the next attempt are told when work is refused.

/// Why work that passes its check is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// One line.
    pub summary: String,
    pub(crate) findings: Vec<String>,
    /// The changes to tests, if those were not known to be red. The brief may have overturned them.
    pub test_diff: Option<String>,
    pub(crate) files: Vec<String>,
    output: String,
    remedy: &'static str,
}

const RESTORE_TESTS: &str = "Work is judged by the tests as they were before it. Put them back, keep any new tests, and \
    make the code pass. If an existing test is wrong, do not work around it: say so, and report that you are blocked.";
const RESTORE_RULES: &str = "Work is judged by the rules as they were before it. Put the settings back, take out the \
    suppressions, and mend the code. If a rule is wrong, do not work around it: say so, and report that you are blocked.";

impl Violation {
    /// `what` is what happens once `files` are put back.
    pub(crate) fn of_old_form(files: Vec<String>, what: &str, output: &str) -> Self {
        let changed = some_of(&files);
        Self {
            summary: format!("it passes only with its changes to {changed}: without them, {what}"),
            findings: Vec::new(),
            files,
            test_diff: None,
            output: output.to_owned(),
            remedy: RESTORE_TESTS,
        }
    }

    /// The check fails once the settings and suppressions in `files` are as they were.
    pub(crate) fn of_old_rules(files: Vec<String>, has_suppressions: bool, output: &str) -> Self {
        let mut violation = Self::of_old_form(files, "the check fails", output);
        if has_suppressions {
            let files = some_of(&violation.files);
            violation.summary = format!(
                "it passes only with the suppressions or settings that it added to {files}"
            );
        }
        violation.remedy = RESTORE_RULES;
        violation
    }

    /// These tests fail in the form that `files` had before an earlier unit edited them.
    pub(crate) fn of_held(files: Vec<String>, ids: &[String], output: &str, diff: String) -> Self {
        let what = if ids.is_empty() {
            "the check".into()
        } else {
            some_of(ids)
        };
        Self {
            summary: format!(
                "it breaks {what} in the form that {} had before an earlier unit's edit",
                some_of(&files)
            ),
            test_diff: Some(diff),
            ..Self::of_failing(files, ids, output)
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
            ..Self::of_old_form(files, "", "")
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
            "{output}{}{}{}",
            list("What the driver found:", &self.findings),
            list("Tests and runner settings that were changed:", &self.files),
            self.remedy,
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
