//! Changes to the plan on their way into the job store. The journal has each before its session gets
//! its verdict, so that after a crash the two are written together.

use anyhow::Result;
use checkpoints::job::Unit;
use checkpoints::journal::Outcome;
use work::roles::change::JobChange;

use super::job_store::{Edit, JobStore};
use super::rules::Rules;

fn fact(session: &str) -> String {
    format!("change:{session}")
}

impl JobStore {
    pub fn save_change(&self, change: &JobChange) -> Result<()> {
        let stored = Some(change).filter(|change| !change.is_empty());
        Ok(self.journal.set_fact(&fact(&change.session), stored)?)
    }

    pub fn saved_change(&self, session: &str) -> Result<Option<JobChange>> {
        Ok(self.journal.fact(&fact(session))?)
    }

    pub fn write_change(&mut self, session: &str) -> Result<()> {
        if let Some(change) = self.saved_change(session)? {
            self.note(Edit::Replan(Box::new(change)));
        }
        Ok(())
    }

    /// Makes again the changes of a planner or a reviewer whose work the file has lost.
    pub fn write_changes_of(&mut self, unit: &Unit) -> Result<()> {
        for session in self.journal.sessions_of(&unit.id)? {
            if matches!(session.outcome, Outcome::Landed | Outcome::SentBack) {
                self.write_change(&session.id)?;
            }
        }
        Ok(())
    }

    /// The rules that a change makes, once it is written. They follow from the accepted ones, so
    /// that no other edit to a redefined unit is accepted along with it.
    pub(super) fn rules_after(&self, change: &JobChange) -> Rules {
        let added = change.added.iter().map(|unit| &unit.id);
        let new = added.filter(|id| !self.accepted.units.contains_key(*id));
        let mut rules = Rules::of_units(new.filter_map(|id| self.latest.unit(id)));
        for redefined in &change.redefined {
            if let Some(accepted) = self.accepted.definition(&redefined.id)
                && let Some(written) = self.latest.unit(&redefined.id)
            {
                let mut unit = redefined.of(&accepted);
                if redefined.brief.is_some() {
                    unit.brief_path.clone_from(&written.brief_path);
                }
                rules.define(&unit);
            }
        }
        rules
    }
}
