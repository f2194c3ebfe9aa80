//! Trying again until the page is ready.

use std::time::Duration;

use base::text::one_line;
use executors::outcome::{Fault, FaultKind};
use tokio::time::{Instant, sleep, timeout_at};

use super::protocol::CallError;

/// How long the page may take over one call, beyond a step's limit, before it counts as hung.
pub(super) const HANG_LIMIT: Duration = Duration::from_secs(20);

/// Why an attempt at a step ended early. Reasons are clauses, without a capital or a full stop.
#[derive(Debug)]
pub(super) enum StepError {
    /// Nothing was done, and the page may yet change.
    NotYet(String),
    Failed(Fault),
}

impl StepError {
    pub fn failed(reason: &str, fix: &str) -> Self {
        Self::Failed(failure(reason, fix))
    }

    /// For a call that must not be repeated.
    pub fn fatal(error: CallError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<CallError> for StepError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(reason) => Self::NotYet(reason),
            _ => Self::fatal(error),
        }
    }
}

impl From<Fault> for StepError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(reason) => failure(
                &format!("the browser refused the step: {reason}"),
                "If the page was changing, wait for an element of the new page first.",
            ),
            _ => failure(
                &error.to_string(),
                "Run it again. If it recurs, look at the page's use of memory, and the machine's.",
            ),
        }
    }
}

/// A failed step, with `reason` made into a sentence.
pub(super) fn failure(reason: &str, fix: &str) -> Fault {
    let mut reason = one_line(reason, 800);
    if let Some(first) = reason.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    Fault::new(FaultKind::Failed, format!("{reason}."), fix)
}

pub(super) fn hung() -> Fault {
    failure(
        "the page stopped answering",
        "Look for an endless loop, or a request or promise that never ends.",
    )
}

/// Repeats `attempt`, which gets its number from 0, until it succeeds or `limit` has passed. An
/// attempt that has begun may finish, so that a slow machine does not fail a correct page.
pub(super) async fn until<T, F>(limit: Duration, attempt: impl Fn(u32) -> F) -> Result<T, Fault>
where
    F: Future<Output = Result<T, StepError>>,
{
    let deadline = Instant::now() + limit;
    let mut number = 0;
    loop {
        let is_last = Instant::now() >= deadline;
        let tried = timeout_at(deadline.max(Instant::now()) + HANG_LIMIT, attempt(number)).await;
        match tried.map_err(|_| hung())? {
            Ok(value) => return Ok(value),
            Err(StepError::Failed(fault)) => return Err(fault),
            Err(StepError::NotYet(reason)) if is_last => {
                return Err(failure(
                    &format!("after {limit:?}, {reason}"),
                    r#"Correct the page or the step. For a slow page, put {"timeout": MS} before it."#,
                ));
            }
            Err(StepError::NotYet(_)) => number += 1,
        }
        sleep(Duration::from_millis(u64::from(number.min(10)) * 10)).await;
    }
}
