//! Going on from the sessions of earlier runs.

use super::Scheduler;
use crate::plan::Used;
use crate::{Action, Closing, RecordStage, Resource, SessionRecord, Unit};

/// A unit that has failed is likely to take as long again.
pub(super) fn refine_estimates(units: &mut [Unit], history: &[SessionRecord]) {
    for record in history {
        if let Some(unit) = record.unit
            && let RecordStage::Closed(Closing::Charged | Closing::Exhausted) = record.stage
        {
            units[unit.0].estimate = record.spend[Resource::SessionMillis];
        }
    }
}

impl Used {
    /// Counts one verdict, of this run or an earlier one.
    pub(super) fn count(&mut self, closing: Closing) {
        match closing {
            Closing::Free => {}
            Closing::Charged => self.attempts += 1,
            Closing::SentBack => self.review_rounds += 1,
            // Only a person reopens an exhausted unit, and that starts a new set of attempts.
            Closing::Exhausted => self.attempts = 0,
            Closing::Landed | Closing::Dropped | Closing::Asked => {
                self.attempts = 0;
                self.review_rounds = 0;
            }
        }
    }
}

impl Scheduler {
    /// Counts the closed sessions, and attaches to the open ones.
    pub(super) fn resume(&mut self, history: &[SessionRecord]) {
        let mut open = Vec::new();
        for record in history {
            let RecordStage::Closed(closing) = record.stage else {
                open.extend(record.unit.map(|unit| (unit, record.owned_workspace())));
                continue;
            };
            self.plan.charge(record.unit, record.spend);
            if let Some(unit) = record.unit {
                self.plan.used_mut(unit).count(closing);
            }
        }
        open.sort();
        for (unit, workspace) in open {
            self.workspaces.extend(workspace.map(|it| (unit, it)));
            let start = self.open_session(unit, true);
            self.out.actions.push(Action::Attach(start));
        }
    }
}
