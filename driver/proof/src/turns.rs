//! The turns of all that is not a check: sessions, and the hooks of a hand-in or a landing.

use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::job::Unit;
use checkpoints::journal::Session;
use executors::supervisor::Task;
use job::checks::exclusive_of;
use work::WorkContext;
use work::limiter::{Needs, Turn};

use crate::candidate::Baseline;

const LOOK_EVERY: Duration = Duration::from_millis(100);

fn needs_of(cx: &WorkContext, unit: &Unit) -> Needs {
    Needs::of(exclusive_of(unit, &cx.project.settings))
}

/// It covers the session's `setup`, its `unit_check` and its hooks.
///
/// If the session and its baseline cannot run together, the baseline goes first: afterwards it
/// would see what the session did to a database. So it does for effects outside the repository.
pub async fn for_session(
    cx: &WorkContext,
    unit: &Unit,
    baseline: &Baseline,
    cancel: &Cancel,
) -> Result<Turn> {
    let needs = needs_of(cx, unit);
    if cx.limiter.conflict(&needs, &needs) || unit.irreversible.is_some() {
        // These conflict with the baseline, so one that hangs gives way.
        let after_baseline = Needs {
            is_check: true,
            is_alone: needs.names.is_empty(),
            ..needs.clone()
        };
        let ended = baseline.runs.lock();
        cx.limiter.wait(ended, &after_baseline, cancel).await?;
    }
    cx.limiter.take(needs, cancel).await
}

/// Collecting the work runs the commit hooks.
pub async fn for_hand_in(cx: &WorkContext, unit: &Unit, cancel: &Cancel) -> Result<Turn> {
    cx.limiter.take(needs_of(cx, unit), cancel).await
}

/// A landing runs the `post-merge` hook, which has no `exclusive` names.
pub async fn for_landing(cx: &WorkContext) -> Option<Turn> {
    let needs = Needs::default();
    if !cx.limiter.conflict(&needs, &needs) {
        return None;
    }
    cx.limiter.take(needs, &Cancel::default()).await.ok()
}

/// For a session that an earlier run has started.
pub fn adopt(cx: &WorkContext, unit: &Unit) -> Turn {
    cx.limiter.adopt(needs_of(cx, unit))
}

/// Holds a turn for each of these sessions until its process ends. A run makes some checks before
/// it attaches to them.
pub fn hold_while_running(cx: &WorkContext, open: &[Session]) {
    for session in open {
        let task = Task::adopt(cx.paths.task(&session.id));
        if let Some(unit) = cx.project.job.unit(&session.unit)
            && task.is_running()
        {
            let turn = adopt(cx, unit);
            tokio::spawn(async move {
                while task.is_running() {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                drop(turn);
            });
        }
    }
}
