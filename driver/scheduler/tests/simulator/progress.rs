//! How far a unit has come. It goes by verdicts alone, and never by the core's `next_step`.

use shiftwork_scheduler::{Impasse, Outcome, ProviderId, Step, Unit, Verdict};

use crate::world::Row;

pub const MOST_EXAMINERS: u32 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The step for which its finished work waits.
    pub awaits: Option<Step>,
    /// Its exam was confirmed, or given up.
    pub is_past_exam: bool,
    pub failed_exams: u32,
    pub was_ruled: bool,
    /// A second reader has had its latest work, and did not object.
    pub was_read: bool,
}

impl Progress {
    pub fn settle(&mut self, unit: &Unit, row: &Row, verdict: &Verdict) {
        self.was_ruled |= row.step == Step::Ruling && *verdict != Verdict::Postponed;
        self.was_read &= row.step != Step::Work;
        self.is_past_exam &= row.step != Step::Exam;
        self.awaits = None;
        match (row.step, verdict) {
            (_, Verdict::Landed { .. } | Verdict::Dropped) => *self = Self::default(),
            (_, Verdict::Suspect) => self.awaits = Some(Step::Reading),
            (_, Verdict::Disputed(_) | Verdict::Escalated(Impasse::Dispute(_))) => {
                self.awaits = unit.examiner.map(|_| Step::Ruling);
            }
            (_, Verdict::Discarded { .. }) if self.failed_exams + 1 < MOST_EXAMINERS => {
                self.failed_exams += 1;
            }
            (Step::Exam, Verdict::HandedOn | Verdict::Discarded { .. }) => {
                self.is_past_exam = true;
                self.failed_exams = 0;
            }
            (Step::Ruling, Verdict::HandedOn) if row.process().outcome == Outcome::Work => {
                self.awaits = Some(Step::Reproof);
            }
            (Step::Reading, Verdict::HandedOn) => {
                self.was_read = true;
                self.awaits = Some(Step::Reproof);
            }
            (Step::Ruling | Step::Reading, Verdict::Postponed | Verdict::Asked) => {
                self.awaits = Some(row.step);
            }
            _ => {}
        }
    }

    /// As `awaits`, but without the steps for which the unit has lost its role.
    pub fn awaited(&self, unit: &Unit) -> Option<Step> {
        match self.awaits? {
            Step::Ruling if unit.examiner.is_none() => None,
            Step::Reading if unit.reader.is_none() => Some(Step::Reproof),
            step => Some(step),
        }
    }
}

pub fn provider_of(unit: &Unit, step: Step) -> Option<ProviderId> {
    match step {
        Step::Exam | Step::Ruling => unit.examiner,
        Step::Work => unit.provider,
        Step::Reading => unit.reader,
        Step::Reproof => None,
    }
}
