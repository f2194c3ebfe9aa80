//! Waiting for things outside git, at no model's cost.

use std::time::Duration;

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::exit::Refusal;
use base::{clock, files, text};
use checkpoints::job::External;
use repo::workspace::Workspace;
use tokio::time::Instant;
use work::launch::{Launch, Program};
use work::{RunContext, Use};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_POLL: Duration = Duration::from_secs(60);

/// Polls `command` in the user's checkout until it exits 0.
pub async fn wait(
    cx: &RunContext,
    external: &External,
    command: &str,
    cancel: &Cancel,
) -> Result<()> {
    let slot = cx.pool(Use::Check, false).take().await;
    let checkout = Workspace::in_place(
        &cx.project.repo,
        &cx.workspace_config,
        slot.folder().with_extension("wait"),
    );
    checkout.clear_scratch()?;
    let limit = cx.project.settings.external_timeout_seconds.duration();
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    loop {
        let mut poll = Launch::brief(cx, Program::Shell(command), None);
        // The last poll comes at the deadline, and needs a moment too.
        let left = deadline.saturating_duration_since(Instant::now());
        poll.time_limit = poll.time_limit.min(left.clamp(FIRST_PAUSE, LONGEST_POLL));
        let ran = poll.run(cx, &checkout, cancel).await?;
        files::remove(&cx.paths.log(&ran.id))?;
        if ran.passed {
            return Ok(());
        } else if Instant::now() >= deadline {
            let waited = clock::span(clock::millis(limit));
            let reason = format!(
                "the wait for {} timed out after {waited}: `{command}` does not pass\n{}",
                external.reference,
                text::indent(&ran.output)
            );
            let fix = "run the job again to wait on, raise external_timeout_seconds, or change the entry's status in state.external";
            bail!(Refusal::needs_person(reason.trim_end(), fix));
        }
        tokio::select! {
            () = tokio::time::sleep_until(deadline.min(Instant::now() + pause)) => pause = LONGEST_PAUSE.min(pause * 2),
            () = cancel.cancelled() => bail!(Cancelled),
        }
    }
}
