//! Exams, rulings and second readings: when each is due, and what may come of it.

use shiftwork_scheduler::{
    Action, Failure, FailureKind, Impasse, Outcome, Reason, Scheduler, SessionStart, Step,
    StopCause, Ticket, UnitId, Verdict,
};

use super::sessions::Ended;
use super::{Watcher, require};
use crate::progress::MOST_EXAMINERS;
use crate::world::World;

const MOST_OUTDATED: u32 = 5;

impl Watcher {
    /// The step of its session as the core knows it, or of its next one.
    pub(super) fn step(&self, world: &World, unit: UnitId) -> Step {
        if let Some(running) = self.running.get(&unit) {
            return running.step;
        }
        if let Some(id) = world.open_row(unit) {
            return world.rows[id].step;
        }
        match self.recorded_step(world, unit) {
            Step::Reading if !self.can_be_read(world, unit) => Step::Reproof,
            step => step,
        }
    }

    fn recorded_step(&self, world: &World, id: UnitId) -> Step {
        let unit = &world.units[id.0];
        let progress = self.progress[id.0];
        let lacks_exam = unit.examiner.is_some() && !progress.is_past_exam;
        match progress.awaited(unit) {
            Some(step) => step,
            None if lacks_exam && self.affords(world, id, Step::Exam) => Step::Exam,
            None => Step::Work,
        }
    }

    fn can_be_read(&self, world: &World, id: UnitId) -> bool {
        let unit = &world.units[id.0];
        unit.reader.is_some_and(|it| !self.is_refused(it))
            && !unit.is_single_shot()
            && self.affords(world, id, Step::Reading)
            && !self.is_job_budget_gone(world)
    }

    /// Whether something that was paid for rests on the unit's definition.
    pub fn has_begun(&self, world: &World, unit: UnitId) -> bool {
        let progress = self.progress[unit.0];
        progress.is_past_exam || progress.awaited(&world.units[unit.0]).is_some()
    }

    pub fn check_steps_kept(&self, world: &World, core: &Scheduler) {
        for unit in world.ids() {
            let before = match world.open_row(unit) {
                Some(id) => world.rows[id].step,
                None => self.recorded_step(world, unit),
            };
            let after = core.step_of(unit);
            require!(
                a_kill_changes_no_step,
                before == after,
                "{unit:?} was at {before:?}, and is at {after:?}"
            );
        }
    }

    pub(super) fn check_step(&self, world: &World, start: &SessionStart) {
        let SessionStart { unit, step, .. } = *start;
        let due = self.step(world, unit);
        require!(
            the_exam_comes_first,
            step == due || due != Step::Exam,
            "{unit:?} starts {step:?} with no exam"
        );
        require!(
            work_is_read_once,
            step != Step::Reading || !self.progress[unit.0].was_read,
            "{unit:?} is read again"
        );
        require!(
            steps_follow_verdicts,
            step == due,
            "{unit:?} starts {step:?}, not {due:?}"
        );
        require!(
            examiners_keep_a_round_ahead,
            step != Step::Exam || !self.is_too_far_ahead(world, unit),
            "{unit:?} is examined long before its work"
        );
    }

    /// Whether the unit's work could not follow its exam, and a round of examined units waits already.
    pub(super) fn is_too_far_ahead(&self, world: &World, id: UnitId) -> bool {
        let provider = world.units[id.0].provider;
        let is_closed = provider.is_some_and(|it| self.is_paused(world, it));
        let waits = |other: &UnitId| {
            let unit = &world.units[other.0];
            unit.examiner.is_some()
                && unit.provider == provider
                && world.is_ready(*other)
                && self.in_flight().all(|it| it != *other)
                && self.step(world, *other) == Step::Work
                && self.affords(world, *other, Step::Work)
        };
        (is_closed || self.are_files_in_use(world, id))
            && world.ids().filter(waits).count() >= world.config.jobs
    }

    /// Finished work goes before new work, which might conflict with it.
    pub(super) fn check_finished_work_first(&self, world: &World, start: &SessionStart) {
        if !matches!(start.step, Step::Exam | Step::Work)
            || self.is_catching_up()
            || self.overestimates(world)
        {
            return;
        }
        for unit in world.ids() {
            let has_work = self.progress[unit.0]
                .awaited(&world.units[unit.0])
                .is_some();
            require!(
                finished_work_goes_first,
                !has_work
                    || self.in_flight().any(|it| it == unit)
                    || !self.can_start_now(world, unit)
                    || self.may_wait_its_turn(world, unit),
                "{:?} starts before {unit:?}",
                start.unit
            );
        }
    }

    pub(super) fn outdated(&mut self, unit: UnitId, due: Step) {
        let progress = &mut self.progress[unit.0];
        progress.awaits = None;
        progress.is_past_exam &= due != Step::Exam;
        let count = self.outdated.entry(unit).or_default();
        *count += 1;
        if *count >= MOST_OUTDATED {
            self.stops
                .push(Reason::Stopped(StopCause::SessionUnavailable));
        }
    }

    fn is_being_confirmed(&self, unit: UnitId) -> bool {
        let mut asked = self.asked.values();
        asked.any(|it| matches!(it, Action::ConfirmExam { unit: other, .. } if *other == unit))
    }

    pub(super) fn check_confirmation(&self, unit: UnitId) {
        let is_due = self.exams.get(&unit) == Some(&None) && !self.is_being_confirmed(unit);
        require!(
            each_exam_is_confirmed,
            is_due,
            "{unit:?} has no exam to confirm"
        );
    }

    pub(super) fn check_exams_confirmed(&self, world: &World) {
        for &unit in self.exams.keys() {
            require!(
                each_exam_is_confirmed,
                self.is_being_confirmed(unit) == self.proves_work(world),
                "{unit:?} is being confirmed: {}",
                self.is_being_confirmed(unit)
            );
        }
    }

    pub(super) fn exam_checked(&mut self, ticket: Ticket, result: &Result<(), Failure>) {
        if let Some(Action::ConfirmExam { unit, .. }) = self.asked.remove(&ticket) {
            self.exams.insert(unit, Some(result.clone()));
        }
    }

    pub(super) fn check_may_land(&self, world: &World, unit: UnitId) {
        let row = world.rows_of(unit).next_back().expect("it has a session");
        require!(
            only_work_lands,
            row.step.is_attempt(),
            "the {:?} of {unit:?} lands",
            row.step
        );
        let is_unread = row.step == Step::Work || !self.progress[unit.0].was_read;
        let is_suspect = row.process().is_suspect && !row.is_handed_in;
        require!(
            suspect_work_is_read,
            !(is_suspect && is_unread && self.can_be_read(world, unit)),
            "{unit:?} lands unread"
        );
    }

    /// For the session of an examiner or a second reader.
    pub(super) fn check_judgement(
        &self,
        unit: UnitId,
        step: Step,
        ended: &Ended,
        verdict: &Verdict,
    ) {
        let is_objection = step == Step::Reading && matches!(ended.outcome, Outcome::Objected(_));
        require!(
            only_attempts_and_objections_use_attempts,
            matches!(verdict, Verdict::Failed { .. } | Verdict::CutOff) == is_objection,
            "{verdict:?} for the {step:?} of {unit:?}, after {:?}",
            ended.outcome
        );
        let is_failure = match (step, verdict) {
            (Step::Exam, Verdict::Discarded { last, .. }) => {
                *last == (self.progress[unit.0].failed_exams + 1 == MOST_EXAMINERS)
            }
            (Step::Ruling, Verdict::Escalated(Impasse::Dispute(Some(_)))) => true,
            _ => false,
        };
        let fits = match (step, &ended.outcome) {
            (_, Outcome::Limited { .. } | Outcome::Unavailable | Outcome::Refused) => {
                *verdict == Verdict::Postponed
            }
            (Step::Reading, Outcome::Unfinished) if ended.was_interrupted => {
                *verdict == Verdict::Postponed
            }
            (Step::Reading, _) => is_objection || *verdict == Verdict::HandedOn,
            (_, Outcome::Unfinished) => *verdict == Verdict::Postponed || is_failure,
            (_, Outcome::Asked) => *verdict == Verdict::Asked,
            (_, Outcome::Objected(_)) => *verdict == Verdict::HandedOn,
            (_, Outcome::Work) => match self.exams[&unit] {
                Some(Ok(())) => *verdict == Verdict::HandedOn,
                Some(Err(_)) => is_failure,
                None => false,
            },
            _ => is_failure,
        };
        require!(
            steps_follow_verdicts,
            fits,
            "{verdict:?} for the {step:?} of {unit:?}, after {:?}",
            ended.outcome
        );
    }

    /// For the verdict on an attempt.
    pub(super) fn check_dispute(&self, world: &World, id: UnitId, verdict: &Verdict) {
        let unit = &world.units[id.0];
        let is_about_tests =
            |it: &Failure| matches!(it.kind, FailureKind::TestChange | FailureKind::Dispute);
        match verdict {
            Verdict::Failed { failure, .. } => {
                require!(
                    a_changed_test_costs_one_attempt,
                    !is_about_tests(failure) || unit.is_single_shot(),
                    "{id:?} is charged for {failure:?}"
                );
                require!(
                    suspect_work_is_read,
                    failure.kind != FailureKind::Suspect,
                    "{id:?} is charged for a suspicion"
                );
            }
            Verdict::Disputed(failure) | Verdict::Escalated(Impasse::Dispute(failure)) => {
                require!(
                    steps_follow_verdicts,
                    failure.as_ref().is_none_or(is_about_tests),
                    "{id:?} disputes {failure:?}"
                );
                let is_ruling_due = unit.examiner.is_some() && !self.progress[id.0].was_ruled;
                require!(
                    one_ruling_and_then_a_person,
                    matches!(verdict, Verdict::Disputed(_)) == is_ruling_due,
                    "{verdict:?} for {id:?}"
                );
            }
            _ => {}
        }
    }

    pub(super) fn advance(&mut self, world: &World, unit: UnitId, verdict: &Verdict) {
        let row = world.rows_of(unit).next_back().expect("it has a session");
        self.progress[unit.0].settle(&world.units[unit.0], row, verdict);
        self.exams.remove(&unit);
        let is_free = matches!(
            verdict,
            Verdict::Postponed
                | Verdict::StillFails(_)
                | Verdict::HandedOn
                | Verdict::Discarded { .. }
                | Verdict::Suspect
                | Verdict::Disputed(_)
        );
        if !is_free {
            self.outdated.remove(&unit);
        }
    }
}
