//! Noticing a workspace that was deleted during its session, so that its missing files are not
//! taken for the agent's deletions.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::exit::Refusal;
use base::files;
use checkpoints::journal::{AgentReport, Outcome, Session};
use repo::workspace::clone;

use super::Collector;

pub const WARNING: &str =
    "its workspace was deleted, and this session's work with it; no attempt was used";
/// A session that loses its workspace costs no attempt, so only this limit keeps such sessions from
/// using up the budget.
const MOST_IN_A_ROW: usize = 3;

impl Collector<'_> {
    /// Whether the workspace was deleted. Rebuilds the driver's index, if only that is gone.
    pub(super) fn is_lost(&self) -> Result<bool> {
        let tree = &self.workspace.tree;
        if !files::is_real_folder(&tree.folder) {
            return Ok(true);
        }
        files::make_folder(&self.workspace.private_file(""))?;
        tree.unlock_index()?;
        let first = self.session.first_head;
        // Counting files is slow, and no count makes a workspace lost whose clone and index are as
        // they were. A crash can have damaged an index that nobody has written to.
        let started = UNIX_EPOCH + Duration::from_millis(self.session.started_ms);
        let written = tree.index.metadata().and_then(|file| file.modified());
        if self.session.started_ms >= self.cx.limiter.since_ms
            && !self.workspace.is_in_place()
            && written.is_ok_and(|written| written < started)
            && clone::head(&tree.folder) == Some(first)
        {
            return Ok(false);
        }
        let mut counts = tree.count_missing()?;
        if counts.is_none() {
            files::remove(&tree.index)?;
            tree.track(first)?;
            counts = tree.count_missing()?;
        }
        let (missing, all) = counts.unwrap_or_default();
        Ok(missing > 0 && self.source().was_deleted(self, missing, all)?)
    }

    /// Whether the workspace has gone since [`Self::is_lost`] looked.
    pub(super) fn has_vanished(&self) -> bool {
        !files::is_real_folder(self.workspace.folder()) || !self.workspace.tree.index.is_file()
    }
}

/// Marks a session whose workspace was deleted. The next one goes on from the work before it.
pub fn note(session: &mut Session) {
    session.workspace_lost = true;
    session.work = None;
    if matches!(session.outcome, Outcome::Unproven | Outcome::Failed) {
        session.outcome = Outcome::Interrupted;
        session.failure = None;
        // Its report describes work that the next session will not find.
        session.said = AgentReport::default();
    }
}

/// A reason to stop, if the unit's latest sessions have all lost their workspaces.
pub fn too_often(cx: &crate::RunContext, session: &Session) -> Result<Option<anyhow::Error>> {
    if !session.workspace_lost {
        return Ok(None);
    }
    let sessions = cx.journal.sessions_of(&session.unit)?;
    let latest = sessions.iter().rev().take_while(|it| it.workspace_lost);
    let reason = format!(
        "the workspace of {} was deleted in each of its last {MOST_IN_A_ROW} sessions",
        session.unit
    );
    let fix = "find what deletes it, or set DRIVER_HOME to a folder that nothing cleans";
    Ok((latest.count() >= MOST_IN_A_ROW).then(|| Refusal::needs_person(reason, fix).into()))
}
