//! The one JSON result of an executor that is run alone, and the rule for trying again.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::tail::Tail;

/// How many characters of each stream a result keeps, counted from the end.
const STDOUT_CHARS: usize = 20_000;
const STDERR_CHARS: usize = 8_000;

/// Why an executor failed, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason} {fix}")]
pub struct Fault {
    pub kind: FaultKind,
    /// One sentence that says what went wrong.
    pub reason: String,
    /// One sentence that says what to do.
    pub fix: String,
    /// The underlying error, in the words of the program that raised it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    retryable: bool,
}

/// The class of a [`Fault`], for programs that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The request is wrong, and nothing was started.
    BadCall,
    /// The machine lacks a part, or the part does not work: an engine, an image, a browser.
    Unavailable,
    /// The work ran and failed.
    Failed,
    TimedOut,
    OutOfMemory,
    /// A signal asked us to stop.
    Interrupted,
}

impl Fault {
    pub fn new(kind: FaultKind, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            reason: reason.into(),
            fix: fix.into(),
            error: None,
            retryable: false,
        }
    }

    pub fn bad_call(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(FaultKind::BadCall, reason, fix)
    }

    pub fn unavailable(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(FaultKind::Unavailable, reason, fix)
    }

    pub fn timed_out(limit: Duration) -> Self {
        Self::new(
            FaultKind::TimedOut,
            format!("It was ended at its time limit of {limit:?}."),
            "Raise the time limit, or look for a wait that never ends.",
        )
    }

    pub fn interrupted() -> Self {
        Self::new(
            FaultKind::Interrupted,
            "It was stopped by a signal.",
            "Run it again.",
        )
    }

    /// Keeps the underlying error.
    #[must_use]
    pub fn caused_by(mut self, error: impl std::fmt::Display) -> Self {
        self.error = Some(format!("{error:#}"));
        self
    }

    /// Lets [`Backoff::retry`] try again. Only for a fault that may pass by itself, and that came
    /// before the work could have had any effect.
    #[must_use]
    pub fn retryable(mut self) -> Self {
        self.retryable = true;
        self
    }
}

pub fn require_folder(path: &Path) -> Result<(), Fault> {
    if path.is_dir() {
        return Ok(());
    }
    let reason = format!("{} is not a folder.", path.display());
    Err(Fault::bad_call(reason, "Name a folder that exists."))
}

/// What `driver exec` prints. A failure cannot be built without its reason and fix.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExecResult {
    ok: bool,
    #[serde(flatten)]
    fault: Option<Fault>,
    timed_out: bool,
    attempts: u32,
    /// The executor's own keys, such as `stdout`, `image` or `results`.
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl ExecResult {
    pub fn success() -> Self {
        Self {
            ok: true,
            fault: None,
            timed_out: false,
            attempts: 1,
            details: Map::new(),
        }
    }

    /// The result of a process that ended by itself.
    pub fn exited(exit_code: i32) -> Self {
        let outcome = match exit_code {
            0 => Self::success(),
            _ => exit_fault(exit_code).into(),
        };
        outcome.with("exit_code", exit_code)
    }

    /// Adds the ends of a process's output.
    #[must_use]
    pub fn with_output(self, stdout: &Tail, stderr: &Tail) -> Self {
        let (stdout, stdout_cut) = stdout.last_chars(STDOUT_CHARS);
        let (stderr, stderr_cut) = stderr.last_chars(STDERR_CHARS);
        self.with("stdout", stdout)
            .with("stderr", stderr)
            .with("truncated", stdout_cut || stderr_cut)
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.insert(key.to_owned(), value.into());
        self
    }

    #[must_use]
    pub fn with_attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// `None` for a success.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }
}

impl From<Fault> for ExecResult {
    fn from(mut fault: Fault) -> Self {
        // Clients look for `error` on every failure but a plain non-zero exit.
        if fault.kind != FaultKind::Failed {
            fault.error.get_or_insert_with(|| fault.reason.clone());
        }
        Self {
            ok: false,
            timed_out: fault.kind == FaultKind::TimedOut,
            fault: Some(fault),
            ..Self::success()
        }
    }
}

fn exit_fault(exit_code: i32) -> Fault {
    let (meaning, fix) = match exit_code {
        126 => (
            ", which a shell gives when a program cannot be executed",
            "Check the permissions of the program that `stderr` names.",
        ),
        127 => (
            ", which a shell gives when a program is missing",
            "Install the program that `stderr` names, or correct its name.",
        ),
        _ => ("", "Read `stderr` and `stdout` for the cause."),
    };
    let reason = format!("It exited with status {exit_code}{meaning}.");
    Fault::new(FaultKind::Failed, reason, fix)
}

/// How often to try, and how long to wait in between. Each wait is twice the one before.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub attempts: u32,
    pub first_wait: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            attempts: 3,
            first_wait: Duration::from_secs(1),
        }
    }
}

impl Backoff {
    /// Repeats `attempt` while it fails with a [retryable](Fault::retryable) fault. Returns the
    /// last result, and the number of attempts made.
    pub async fn retry<T, F>(self, mut attempt: impl FnMut() -> F) -> (Result<T, Fault>, u32)
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut made = 1;
        let mut wait = self.first_wait;
        loop {
            match attempt().await {
                Err(fault) if fault.retryable && made < self.attempts => {}
                result => return (result, made),
            }
            tokio::time::sleep(wait).await;
            made += 1;
            wait = wait.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tail(text: &str) -> Tail {
        let mut tail = Tail::default();
        text.as_bytes().chunks(1001).for_each(|c| tail.push(c));
        tail
    }

    #[test]
    fn a_success_has_no_reason() {
        let outcome = ExecResult::exited(0).with_output(&tail("hi\n"), &tail(""));
        assert_eq!(
            outcome.to_json(),
            json!({"ok": true, "timed_out": false, "attempts": 1, "exit_code": 0,
                   "stdout": "hi\n", "stderr": "", "truncated": false})
        );
    }

    #[test]
    fn a_non_zero_exit_has_a_reason_and_a_fix_but_no_error() {
        let result = ExecResult::exited(3).to_json();
        assert_eq!(result["ok"], false);
        assert_eq!(result["reason"], "It exited with status 3.");
        assert!(result["fix"].is_string() && result.get("error").is_none());
    }

    #[test]
    fn a_time_out_is_flagged_and_has_an_error() {
        let result = ExecResult::from(Fault::timed_out(Duration::from_secs(2))).to_json();
        assert_eq!(result["timed_out"], true);
        assert_eq!(result["error"], "It was ended at its time limit of 2s.");
    }

    #[test]
    fn long_output_keeps_its_last_whole_characters() {
        let long = tail(&"🦀".repeat(200_000));
        assert!(long.dropped() > 0);
        let result = ExecResult::exited(0).with_output(&long, &long).to_json();
        assert_eq!(result["stdout"], "🦀".repeat(20_000));
        assert_eq!(result["stderr"], "🦀".repeat(8_000));
        assert_eq!(result["truncated"], true);
    }

    #[tokio::test]
    async fn only_retryable_faults_are_tried_again() {
        let backoff = Backoff {
            attempts: 3,
            first_wait: Duration::from_millis(1),
        };
        let lasting = Fault::new(FaultKind::Unavailable, "Down.", "Wait.");
        let passing = lasting.clone().retryable();
        for (script, expected) in [
            (vec![Err(lasting.clone()), Ok(())], (Err(lasting), 1)),
            (vec![Err(passing.clone()), Ok(())], (Ok(()), 2)),
            (vec![Err(passing.clone()); 4], (Err(passing), 3)),
        ] {
            let mut script = script.into_iter();
            let attempt = || std::future::ready(script.next().unwrap());
            assert_eq!(backoff.retry(attempt).await, expected);
        }
    }
}
