//! The steps around a unit's own work: its exam, the ruling on a dispute, and a second reading.
//!
//! Each is a session of the unit. None costs an attempt, but for a second reader's objection.

use super::Scheduler;
use crate::{
    Action, Failure, FailureKind, Impasse, Outcome, Reason, Step, StopCause, Ticket, UnitId,
    UnitState, Verdict,
};

/// After so many examiners have failed, the unit goes on without an exam.
const MOST_EXAMINERS: u32 = 2;
/// An outdated step costs no attempt, so a run stops once one unit has had this many.
const MOST_OUTDATED: u32 = 5;

impl Scheduler {
    /// What the unit's session is for, or its next one will be.
    pub fn step_of(&self, unit: UnitId) -> Step {
        self.plan.step(unit)
    }

    /// Whether the unit's work gets a second reader if it is suspect. Work is read once, and never
    /// a single-shot unit's, which could not be done again if it were lost meanwhile.
    pub fn has_second_reader(&self, unit: UnitId) -> bool {
        let is_past_reading = self.plan.used(unit).progress.is_past_reading;
        let is_unread = self.plan.step(unit) == Step::Work || !is_past_reading;
        self.plan[unit].reader.is_some() && is_unread && !self.plan[unit].is_single_shot()
    }

    /// For a session that is no attempt, unless its provider or a stop has ended it.
    pub(super) fn step_ended(&mut self, unit: UnitId, outcome: Outcome) {
        match (self.plan.step(unit), outcome) {
            (Step::Reading, Outcome::Objected(failure)) => self.attempt_failed(unit, failure),
            (Step::Reading, _) => self.hand_on(unit, Verdict::HandedOn, Step::Reproof),
            (Step::Ruling, Outcome::Objected(_)) => {
                self.hand_on(unit, Verdict::HandedOn, Step::Work);
            }
            (_, Outcome::Failed(failure) | Outcome::Objected(failure)) => {
                self.failed(unit, failure)
            }
            (_, Outcome::Asked) => self.settle(unit, Verdict::Asked, UnitState::Asking),
            _ => {
                self.plan.set(unit, UnitState::Proving);
                self.confirming.insert(unit, None);
            }
        }
    }

    /// Has each finished exam confirmed, for as long as the run proves work.
    pub(super) fn confirm_exams(&mut self) {
        let proves_work = self.mode.proves_work();
        for (&unit, ticket) in &mut self.confirming {
            if proves_work && ticket.is_none() {
                *ticket = Some(self.out.ask(|ticket| Action::ConfirmExam { ticket, unit }));
            } else if !proves_work && let Some(ticket) = ticket.take() {
                self.out.actions.push(Action::Cancel { ticket });
            }
        }
    }

    pub(super) fn exam_checked(&mut self, ticket: Ticket, result: Result<(), Failure>) {
        let mut confirming = self.confirming.iter();
        let Some((&unit, _)) = confirming.find(|(_, it)| **it == Some(ticket)) else {
            return;
        };
        self.confirming.remove(&unit);
        match (self.plan.step(unit), result) {
            (_, Err(failure)) => self.failed(unit, failure),
            (Step::Ruling, Ok(())) => self.hand_on(unit, Verdict::HandedOn, Step::Reproof),
            (_, Ok(())) => self.hand_on(unit, Verdict::HandedOn, Step::Work),
        }
    }

    pub(super) fn failed(&mut self, unit: UnitId, failure: Failure) {
        // A single-shot unit must not run again on a mere answer, and commits that are on the
        // branch already cannot wait for one.
        let may_dispute = !self.plan[unit].is_single_shot() && !self.on_branch.contains(&unit);
        match (self.plan.step(unit), failure.kind) {
            (Step::Exam, _) => {
                let last = self.plan.used(unit).progress.failed_exams + 1 >= MOST_EXAMINERS;
                let next = if last { Step::Work } else { Step::Exam };
                self.hand_on(unit, Verdict::Discarded { failure, last }, next);
            }
            (Step::Ruling, _) => self.ask_about_dispute(unit, Some(failure)),
            (_, FailureKind::Suspect) if self.has_second_reader(unit) => {
                self.hand_on(unit, Verdict::Suspect, Step::Reading);
            }
            (_, FailureKind::TestChange | FailureKind::Dispute) if may_dispute => {
                self.disputed(unit, Some(failure));
            }
            _ => self.attempt_failed(unit, failure),
        }
    }

    /// A second examiner rules once, and then a person is asked.
    pub(super) fn disputed(&mut self, unit: UnitId, failure: Option<Failure>) {
        if self.plan[unit].examiner.is_some() && !self.plan.used(unit).progress.has_been_ruled {
            self.hand_on(unit, Verdict::Disputed(failure), Step::Ruling);
        } else {
            self.ask_about_dispute(unit, failure);
        }
    }

    /// Only an examiner may change its tests, so it is an examiner that gets the answer.
    fn ask_about_dispute(&mut self, unit: UnitId, failure: Option<Failure>) {
        let next = self.plan[unit]
            .examiner
            .map_or(Step::Work, |_| Step::Ruling);
        let verdict = Verdict::Escalated(Impasse::Dispute(failure));
        self.settle_before(unit, verdict, UnitState::Asking, next);
    }

    fn hand_on(&mut self, unit: UnitId, verdict: Verdict, next: Step) {
        self.settle_before(unit, verdict, UnitState::Open, next);
    }

    /// The start of the unit's step was declined, and `due` takes its place.
    pub(super) fn outdated(&mut self, unit: UnitId, due: Step) {
        self.plan.change_used(unit, |used| {
            used.progress.go(used.session_step, due);
            used.outdated += 1;
        });
        if self.plan.used(unit).outdated >= MOST_OUTDATED {
            self.stop(Reason::Stopped(StopCause::SessionUnavailable));
        }
    }

    /// Passes over each second reading that cannot be had. The work then lands as suspect.
    pub(super) fn skip_readings(&mut self) {
        let mut unread = Vec::new();
        for (lane, ranks) in self.plan.ready().filter(|(it, _)| it.step == Step::Reading) {
            // Only ended sessions count: a start may yet be declined, and cost nothing.
            let mut reached = lane.reached(self.config.limits, self.plan.spent, None);
            let is_closed = reached.next().is_some() || self.providers.is_down(lane.provider);
            let units = ranks.iter().map(|(.., unit)| *unit);
            unread.extend(units.filter(|it| is_closed || !self.plan.affords(*it, Step::Reading)));
        }
        for unit in unread {
            (self.plan).change_used(unit, |used| used.progress.go(Step::Reading, Step::Reproof));
        }
    }

    /// Whether the unit's exam must wait. Examiners keep no more than a round ahead, since their
    /// tests go stale as other work lands. An exam whose work could follow at once is not ahead.
    pub(super) fn is_too_far_ahead(&self, unit: UnitId) -> bool {
        let provider = self.plan[unit].provider;
        self.plan.examined_and_ready(provider) >= self.config.jobs
            && (!self.is_open(provider) || self.plan.has_rival(unit, Step::Work))
    }
}
