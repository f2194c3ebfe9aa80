//! Checking a failed unit's kept work once more, before another session is paid for. The machine
//! may have been at fault, and been mended since.

use anyhow::Result;
use checkpoints::journal::{Durability, FailureKind, Journal, Outcome, Session};

use crate::permission;
use crate::steps::UnitHistory;

/// Whether its agent finished, and only a check stood in the way. The checks alone could pass work
/// that was cut short, broke a rule of the job, or was objected to.
pub fn can_be_checked_again(session: &Session) -> bool {
    let kind = session.failure.as_ref().map(|failure| failure.kind);
    session.outcome == Outcome::Failed
        && session.work.is_some()
        && matches!(
            kind,
            Some(FailureKind::Check | FailureKind::Gate | FailureKind::Unproven)
        )
}

/// Says whether the work of the unit's last attempt is to be checked again, if it can be.
pub fn set_check_again(journal: &Journal, unit: &str, is_wanted: bool) -> Result<()> {
    let history = UnitHistory::read(journal, unit)?;
    if let Some(last) = history.0.last().filter(|it| can_be_checked_again(it))
        && last.step.is_attempt()
        && last.check_again != is_wanted
    {
        let mut last = last.clone();
        last.check_again = is_wanted;
        journal.save([&last], Durability::Synced)?;
    }
    Ok(())
}

/// The attempt whose work is to be checked again now.
pub fn due(journal: &Journal, history: &UnitHistory) -> Result<Option<Session>> {
    let Some(last) = history.last_attempt() else {
        return Ok(None);
    };
    let is_due = last.check_again || permission::was_granted_for(journal, last)?;
    Ok(is_due.then(|| last.clone()))
}
