//! Who may change existing tests. What `driver retry --allow-test-changes` grants is kept in the
//! journal, since a session can reach the job file.

use std::collections::BTreeMap;

use anyhow::Result;
use checkpoints::job::Unit;
use checkpoints::journal::{Journal, Outcome, Session, Stage};
use checkpoints::settings::Settings;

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
    if unit.may_change_tests.unwrap_or(settings.may_change_tests) {
        return Ok(true);
    }
    let grants = journal.map(grants).transpose()?;
    Ok(grants.is_some_and(|grants| grants.contains_key(&unit.id)))
}

pub fn grant(journal: &Journal, unit: &str) -> Result<()> {
    let has_kept_work = |it: &Session| {
        it.stage >= Stage::Closed
            && matches!(it.outcome, Outcome::Failed | Outcome::Asked)
            && it.work.as_ref().is_some_and(|work| work.head != work.base)
    };
    let latest = journal.sessions_of(unit)?.pop().filter(has_kept_work);
    let mut grants = grants(journal)?;
    grants.insert(unit.to_owned(), latest.map(|session| session.id));
    Ok(journal.set_fact(GRANTED, Some(&grants))?)
}

pub fn revoke_all(journal: &Journal) -> Result<()> {
    Ok(journal.set_fact::<Grants>(GRANTED, None)?)
}

/// The unit's latest session, if its work is to be checked again before another is paid for.
pub fn to_prove_again(journal: &Journal, unit: &str) -> Result<Option<Session>> {
    let Some(id) = grants(journal)?.remove(unit).flatten() else {
        return Ok(None);
    };
    Ok(journal.sessions_of(unit)?.pop().filter(|it| it.id == id))
}
