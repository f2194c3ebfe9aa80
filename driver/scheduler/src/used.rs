//! What a unit's sessions have used up, and how far they have brought it.

use crate::{Closing, Spend, Step};

/// It outlasts a new definition of the unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Used {
    /// Attempts used since the unit last got a fresh set.
    pub attempts: u32,
    /// What the unit's ended sessions have spent.
    pub spend: Spend,
    /// How often a review has sent work back since it last ended or asked a person.
    pub review_rounds: u32,
    /// The races that it has lost at no attempt, since it last landed.
    pub lost_races: u32,
    /// Sessions in a row that ended unfinished.
    pub unfinished: u32,
    /// Starts in this run that were declined as outdated, since its last failure or question.
    pub outdated: u32,
    /// The step of its session. It means nothing unless the unit is in flight.
    pub session_step: Step,
    pub progress: Progress,
}

/// How far the unit has come towards its next landing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The step that it was last sent to. [`Plan::step`](crate::plan::Plan::step) says which is due.
    pub step: Step,
    /// Its exam was confirmed, or given up.
    pub is_past_exam: bool,
    /// Examiners in a row whose tests were no use.
    pub failed_exams: u32,
    pub has_been_ruled: bool,
    /// Its latest work was read with no objection, or no reader could be had.
    pub is_past_reading: bool,
}

impl Progress {
    pub fn go(&mut self, from: Step, to: Step) {
        self.step = to;
        if to == Step::Exam {
            self.is_past_exam = false;
        } else if from == Step::Exam {
            self.is_past_exam = true;
            self.failed_exams = 0;
        }
        if from == Step::Work {
            self.is_past_reading = false;
        } else if from == Step::Reading {
            self.is_past_reading = to == Step::Reproof;
        }
    }
}

impl Used {
    /// Counts one verdict, of this run or an earlier one.
    pub fn count(&mut self, step: Step, closing: Closing, next_step: Option<Step>) {
        self.progress.failed_exams += u32::from(closing == Closing::Discarded);
        self.progress.has_been_ruled |= step == Step::Ruling && closing != Closing::Free;
        let usual = if step.is_attempt() { Step::Work } else { step };
        self.progress.go(step, next_step.unwrap_or(usual));
        if closing != Closing::Free {
            self.unfinished = 0;
        }
        match closing {
            Closing::Free | Closing::HandedOn | Closing::Discarded => return,
            Closing::Charged => self.attempts += 1,
            Closing::LostRace => self.lost_races += 1,
            Closing::SentBack => self.review_rounds += 1,
            // Only a person reopens an exhausted unit, and that starts a new set of attempts.
            Closing::Exhausted => self.attempts = 0,
            Closing::Landed | Closing::Dropped | Closing::Asked => {
                self.attempts = 0;
                self.review_rounds = 0;
            }
        }
        self.outdated = 0;
        // A unit that is opened again begins with a new exam.
        if matches!(closing, Closing::Landed | Closing::Dropped) {
            self.progress = Progress::default();
            self.lost_races = 0;
        }
    }
}
