//! A workspace that was deleted under its session. Its missing files are nobody's change.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::exit::Refusal;
use base::files;
use checkpoints::journal::{AgentReport, Outcome, Session};
use repo::git;
use repo::workspace::clone;

use super::Collector;

pub const WARNING: &str =
    "its workspace was deleted, and this session's work with it; no attempt was used";
/// Such sessions cost no attempt, so only this keeps them from using up the budget.
const MOST_IN_A_ROW: usize = 3;

impl Collector<'_> {
    /// Also makes the driver's index again, if only that is gone.
    pub(super) fn is_lost(&self) -> Result<bool> {
        let tree = &self.workspace.tree;
        if !files::is_real_folder(&tree.folder) {
            return Ok(true);
        }
        files::make_folder(&self.workspace.private_file(""))?;
        tree.unlock_index()?;
        let first = self.session.first_head;
        let mut counts = tree.count_missing()?;
        if counts.is_none() {
            files::remove(&tree.index)?;
            tree.track(first)?;
            counts = tree.count_missing()?;
        }
        let (missing, all) = counts.unwrap_or_default();
        if missing == 0 || self.workspace.is_in_place() {
            return Ok(false);
        }
        // A session that deletes files leaves its clone. One that deletes its clone leaves files.
        if let Some(head) = clone::head(&tree.folder)
            && clone::import(tree.repo, &tree.folder, head, first)?
            && tree.repo.merge_base(head, first)?.is_some()
        {
            return Ok(false);
        }
        let started = UNIX_EPOCH + Duration::from_millis(self.session.started_ms);
        let made = tree.folder.metadata().and_then(|meta| meta.created());
        Ok(2 * missing >= all || made.is_ok_and(|made| made > started))
    }

    /// Whether it has gone since [`Self::is_lost`] looked.
    pub(super) fn has_vanished(&self) -> bool {
        !files::is_real_folder(self.workspace.folder()) || !self.workspace.tree.index.is_file()
    }
}

/// It keeps no work, so that the next session goes on from what was kept before.
pub fn note(session: &mut Session) {
    session.workspace_lost = true;
    session.work = None;
    if matches!(session.outcome, Outcome::Unproven | Outcome::Failed) {
        session.outcome = Outcome::Interrupted;
        session.failure = None;
        // Its words describe work that the next session will not find.
        session.said = AgentReport::default();
    }
}

/// A reason to stop, if the unit's latest sessions have all lost their workspaces.
pub fn too_often(cx: &crate::Context, session: &Session) -> Result<Option<anyhow::Error>> {
    if !session.workspace_lost {
        return Ok(None);
    }
    let sessions = cx.journal.sessions_of(&session.unit)?;
    let latest = sessions.iter().rev().take_while(|it| it.workspace_lost);
    Ok((latest.count() >= MOST_IN_A_ROW).then(|| {
        Refusal::needs_person(
            format!(
                "the workspace of {} was deleted in each of its last {MOST_IN_A_ROW} sessions",
                session.unit
            ),
            "find what deletes it, or set DRIVER_HOME to a folder that nothing cleans",
        )
        .into()
    }))
}
