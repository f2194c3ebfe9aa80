//! Who may change existing tests. What `driver retry --allow-test-changes` grants is kept in the
//! journal, since a session can reach the job file.

use std::collections::BTreeMap;

use anyhow::Result;
use checkpoints::job::Unit;
use checkpoints::journal::{Journal, Outcome, Session, Stage};
use checkpoints::settings::Settings;

use crate::steps::UnitHistory;

const GRANTED: &str = "may_change_tests";

/// By unit, the session whose work is to be checked again.
type Grants = BTreeMap<String, Option<String>>;

fn grants(journal: &Journal) -> Result<Grants> {
    Ok(journal.fact(GRANTED)?.unwrap_or_default())
}

pub fn may_change_tests(
    unit: &Unit,
    settings: &Settings,
    journal: Option<&Journal>,
) -> Result<bool> {
    Ok(unit.may_change_tests.unwrap_or(settings.may_change_tests) || is_granted(unit, journal)?)
}

/// Whether a person has allowed it by a command. Only that covers an examiner's tests.
pub fn is_granted(unit: &Unit, journal: Option<&Journal>) -> Result<bool> {
    let grants = journal.map(grants).transpose()?;
    Ok(grants.is_some_and(|grants| grants.contains_key(&unit.id)))
}

pub fn grant(journal: &Journal, unit: &str) -> Result<()> {
    let has_kept_work = |it: &Session| {
        it.stage >= Stage::Closed
            && matches!(
                it.outcome,
                Outcome::Failed | Outcome::Asked | Outcome::Disputed
            )
            && it.work.as_ref().is_some_and(|work| work.head != work.base)
    };
    let latest = last_attempt(journal, unit)?.filter(has_kept_work);
    let mut grants = grants(journal)?;
    grants.insert(unit.to_owned(), latest.map(|session| session.id));
    Ok(journal.set_fact(GRANTED, Some(&grants))?)
}

pub fn revoke_all(journal: &Journal) -> Result<()> {
    Ok(journal.set_fact::<Grants>(GRANTED, None)?)
}

/// Whether the permission was given for this session's work, which is then to be checked again.
pub fn was_granted_for(journal: &Journal, session: &Session) -> Result<bool> {
    let granted = grants(journal)?.remove(&session.unit).flatten();
    Ok(granted.is_some_and(|id| id == session.id))
}

fn last_attempt(journal: &Journal, unit: &str) -> Result<Option<Session>> {
    Ok(UnitHistory::read(journal, unit)?.last_attempt().cloned())
}
