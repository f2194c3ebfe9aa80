//! Going on from the sessions of earlier runs.

use super::Scheduler;
use crate::plan::Used;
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

impl Used {
    /// Counts one verdict, of this run or an earlier one.
    pub(super) fn count(&mut self, step: Step, closing: Closing, next_step: Option<Step>) {
        self.step = next_step.or(self.step);
        self.has_been_ruled |= step == Step::Ruling && closing != Closing::Free;
        self.was_suspect =
            next_step == Some(Step::Reading) || (self.was_suspect && step != Step::Work);
        match closing {
            Closing::Free | Closing::HandedOn => {}
            Closing::Discarded => self.failed_exams += 1,
            Closing::Charged => self.attempts += 1,
            Closing::SentBack => self.review_rounds += 1,
            // Only a person reopens an exhausted unit, and that starts a new set of attempts.
            Closing::Exhausted => self.attempts = 0,
            Closing::Landed | Closing::Dropped | Closing::Asked => {
                self.attempts = 0;
                self.review_rounds = 0;
            }
        }
        if self.step != Some(Step::Exam) {
            self.failed_exams = 0;
        }
        // A unit that is opened again begins with a new exam.
        if matches!(closing, Closing::Landed | Closing::Dropped) {
            self.step = None;
            self.has_been_ruled = false;
        }
    }
}

impl Scheduler {
    /// Counts the closed sessions, and attaches to the open ones.
    pub(super) fn resume(&mut self, history: &[SessionRecord]) {
        let mut open = Vec::new();
        for record in history {
            let RecordStage::Closed(closing) = record.stage else {
                open.extend(record.unit.map(|unit| (unit, record)));
                continue;
            };
            self.plan.charge(record.unit, record.step, record.spend);
            if let Some(unit) = record.unit {
                let count = |used: &mut Used| used.count(record.step, closing, record.next_step);
                self.plan.change_used(unit, count);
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
