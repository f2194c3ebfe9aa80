//! Going on from the sessions of earlier runs.

use super::Scheduler;
use crate::{Action, Closing, RecordStage, Resource, SessionRecord, Step, Unit};

/// A unit that has failed is likely to take as long again.
pub(super) fn refine_estimates(units: &mut [Unit], history: &[SessionRecord]) {
    for record in history {
        if let Some(unit) = record.unit
            && record.step == Step::Work
            && let RecordStage::Closed(Closing::Charged | Closing::Exhausted) = record.stage
        {
            units[unit.0].estimate = record.spend[Resource::SessionMillis];
        }
    }
}

impl Scheduler {
    /// Counts the closed sessions, and attaches to the open ones.
    pub(super) fn resume(&mut self, history: &[SessionRecord]) {
        let mut open = Vec::new();
        for record in history {
            match record.stage {
                RecordStage::Closed(closing) => {
                    self.plan.count(record);
                    match (record.unit, closing) {
                        (Some(unit), Closing::LostRace) => {
                            self.contention.keep_apart(unit, &record.contested);
                        }
                        (Some(unit), Closing::Landed | Closing::Dropped) => {
                            self.contention.forget(unit);
                        }
                        _ => {}
                    }
                }
                _ => open.extend(record.unit.map(|unit| (unit, record))),
            }
        }
        open.sort_by_key(|(unit, _)| *unit);
        for (unit, record) in open {
            let workspace = record.owned_workspace();
            self.workspaces.extend(workspace.map(|it| (unit, it)));
            let start = self.open_session(unit, record.step, true);
            self.out.actions.push(Action::Attach(start));
        }
    }
}
