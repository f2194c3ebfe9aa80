//! Units that have no attempts left, put together where their failures have one cause.

use base::cause::{self, Cause};
use base::exit::{Code, Refusal};
use base::text;
use checkpoints::journal::{Failure, FailureKind, Session};
use job::Project;

const OUTPUT_LINES: usize = 8;

/// The units whose last sessions have failed for one cause.
pub struct Blocked<'a> {
    pub units: Vec<&'a str>,
    /// Of the first unit.
    last: Option<&'a Session>,
}

impl<'a> Blocked<'a> {
    /// Each unit comes with its last session.
    pub fn groups(units: impl IntoIterator<Item = (&'a str, Option<&'a Session>)>) -> Vec<Self> {
        let with_cause = units.into_iter().map(|(unit, last)| {
            let failure = last.and_then(|last| last.failure.as_ref());
            ((unit, last), failure.and_then(|it| Cause::of(it, unit)))
        });
        let groups = cause::group(with_cause).into_iter().map(|members| Self {
            last: members.first().and_then(|(_, last)| *last),
            units: members.into_iter().map(|(unit, _)| unit).collect(),
        });
        groups.collect()
    }

    pub fn failure(&self) -> Option<&'a Failure> {
        self.last?.failure.as_ref()
    }

    /// The job and the units, as the last words of a command.
    pub fn target(&self, project: &Project) -> String {
        format!("{} {}", project.shown(), unit_words(&self.units))
    }

    /// The part of the failure's output that is worth showing to a person.
    pub fn output(&self) -> Option<String> {
        // The guard's output is advice for an agent.
        let failure = self.failure()?;
        (failure.kind != FailureKind::WeakenedTests).then(|| gist(&failure.output))
    }

    pub fn refusal(&self, project: &Project) -> Refusal {
        let target = self.target(project);
        let first = self.units.first().copied().unwrap_or_default();
        let has_used_all = (self.last).is_some_and(|it| it.attempt >= project.settings.max_retries);
        let (mut reason, mut fix) = if self.units.len() > 1 {
            let names = text::list(&self.units);
            (
                format!("{names} are blocked by one error. For {first}"),
                format!(
                    "mend it and `driver retry {target}`, which checks their kept work first (--hint TEXT gives each a new session)"
                ),
            )
        } else {
            let state = if has_used_all {
                "has used its attempts"
            } else {
                "is blocked"
            };
            (
                format!("{first} {state}"),
                format!(
                    "`driver retry {target}` (--hint TEXT can help it), or `driver drop {target}`"
                ),
            )
        };
        if let Some(failure) = self.failure() {
            let output = text::indent(&self.output().unwrap_or_default());
            reason += &format!(": {}\n{output}", failure.summary);
            if failure.kind == FailureKind::WeakenedTests {
                let permit = format!("`driver retry --allow-test-changes {target}`");
                fix = format!("if those changes are right, {permit}; else {fix}");
            }
        }
        Refusal::new(Code::Exhausted, reason.trim_end(), fix).about(first)
    }
}

/// The last lines of a failure's output, after the line with its error if that came before them.
pub fn gist(output: &str) -> String {
    let lines = Vec::from_iter(output.lines().filter(|line| !line.trim().is_empty()));
    let last = &lines[lines.len().saturating_sub(OUTPUT_LINES)..];
    let error = cause::error_line(output).filter(|line| !last.contains(line));
    let before = error.into_iter().flat_map(|line| [line, "…"]);
    Vec::from_iter(before.chain(last.iter().copied())).join("\n")
}

/// The units as the last words of a command.
pub fn unit_words(units: &[impl AsRef<str>]) -> String {
    let units = units.iter().map(AsRef::as_ref);
    let end_of_flags = units
        .clone()
        .any(|unit| unit.starts_with('-'))
        .then(|| "--".to_owned());
    Vec::from_iter(end_of_flags.into_iter().chain(units.map(text::shell_word))).join(" ")
}
