//! Small jobs with examiners and second readers, whose sessions are ended by hand.

use shiftwork_scheduler::{
    Action, Declined, Event, Failure, FailureKind, Limits, ProviderId, Reason, Resource, Scheduler,
    SessionEnd, Spend, Step, StopCause, Unit, UnitId, UnitState,
};

use crate::examples::{config, start};
use crate::repository::numbered;

/// Answers checks at once. Every work is suspect, if its unit has a reader.
struct Run {
    core: Scheduler,
    /// Oldest first.
    running: Vec<(usize, Step)>,
    reasons: Option<Vec<Reason>>,
}

impl Run {
    fn new(jobs: usize, limits: Limits, units: Vec<Unit>) -> Self {
        let mut config = config(jobs, jobs, false);
        config.limits = limits;
        let mut run = Self {
            core: Scheduler::new(config, start(units), 0),
            running: Vec::new(),
            reasons: None,
        };
        run.tell(Event::Tick);
        run
    }

    fn tell(&mut self, event: Event) {
        let mut answers = Vec::new();
        for action in self.core.step(0, event) {
            match action {
                Action::Start(start) => self.running.push((start.unit.0, start.step)),
                Action::ConfirmExam { ticket, .. } => {
                    answers.push(Event::ExamChecked {
                        ticket,
                        result: Ok(()),
                    });
                }
                Action::Build { ticket, unit, .. } => {
                    let result = Ok(numbered(unit.0 + 1));
                    answers.push(Event::Built { ticket, result });
                }
                Action::Verify(check) => {
                    let suspicion = Failure {
                        kind: FailureKind::Suspect,
                        ..Failure::default()
                    };
                    let is_read = self.core.has_second_reader(check.unit);
                    let result = if is_read { Err(suspicion) } else { Ok(()) };
                    answers.push(Event::Checked {
                        ticket: check.ticket,
                        result,
                    });
                }
                Action::Land(_) => answers.push(Event::Landed),
                Action::Finish(reasons) => self.reasons = Some(reasons),
                _ => {}
            }
        }
        answers.into_iter().for_each(|answer| self.tell(answer));
    }

    fn end(&mut self, unit: usize, step: Step) {
        self.take(unit, step);
        let mut spend = Spend::default();
        spend[Resource::Entries] = (step != Step::Reproof).into();
        self.tell(Event::SessionEnded(SessionEnd {
            unit: UnitId(unit),
            step,
            spend,
            ..SessionEnd::default()
        }));
    }

    fn take(&mut self, unit: usize, step: Step) {
        assert!(self.running.contains(&(unit, step)), "{:?}", self.running);
        self.running.retain(|it| *it != (unit, step));
    }

    /// Returns the units that it has examined, with all other sessions left running.
    fn end_exams(&mut self) -> Vec<usize> {
        let mut examined = Vec::new();
        while let Some(&(unit, step)) = self.running.iter().find(|(_, it)| *it == Step::Exam) {
            self.end(unit, step);
            examined.push(unit);
        }
        examined
    }
}

fn examined(order: usize, touches: &str) -> Unit {
    Unit {
        order,
        provider: Some(ProviderId(0)),
        examiner: Some(ProviderId(1)),
        touches: vec![touches.to_owned()],
        ..Unit::default()
    }
}

fn read() -> Unit {
    Unit {
        provider: Some(ProviderId(0)),
        reader: Some(ProviderId(1)),
        ..Unit::default()
    }
}

#[test]
fn examiners_use_idle_slots_for_a_round_and_hold_no_other_unit_up() {
    let mut units: Vec<_> = (0..20).map(|order| examined(order, "src")).collect();
    units.push(examined(20, "docs"));
    let mut run = Run::new(3, Limits::default(), units);
    assert_eq!(run.end_exams(), [0, 1, 2, 3, 4, 5, 20]);
    assert_eq!(run.running, [(0, Step::Work), (20, Step::Work)]);
}

#[test]
fn examiners_do_not_run_through_the_job_while_its_agent_is_paused() {
    let units = (0..20).map(|order| examined(order, &format!("{order}.rs")));
    let mut run = Run::new(2, Limits::default(), units.collect());
    run.tell(Event::Pause {
        provider: ProviderId(0),
        until: 60_000,
    });
    assert_eq!(run.end_exams(), [0, 1, 2, 3]);
    assert_eq!((run.core.next_wake(), run.reasons), (Some(60_000), None));
}

#[test]
fn work_that_took_the_last_of_the_budget_is_proven_again_and_lands() {
    let limits = Limits::default().with(Resource::Entries, Some(2));
    let mut run = Run::new(1, limits, vec![read()]);
    for step in [Step::Work, Step::Reading, Step::Reproof] {
        run.end(0, step);
    }
    assert_eq!(run.core.state(UnitId(0)), UnitState::Done);
}

#[test]
fn work_that_is_taken_up_in_place_of_its_reading_is_still_read() {
    let mut run = Run::new(1, Limits::default(), vec![read()]);
    run.end(0, Step::Work);
    run.take(0, Step::Reading);
    run.tell(Event::SessionEnded(SessionEnd {
        step: Step::Reproof,
        ..SessionEnd::default()
    }));
    assert_eq!(run.running, [(0, Step::Reading)]);
}

#[test]
fn a_run_stops_if_its_work_is_lost_again_and_again() {
    let mut run = Run::new(1, Limits::default(), vec![read()]);
    for _ in 0..5 {
        run.end(0, Step::Work);
        run.take(0, Step::Reading);
        let why = Declined::Outdated(Step::Work);
        run.tell(Event::StartDeclined {
            unit: UnitId(0),
            why,
        });
    }
    assert_eq!(
        run.reasons,
        Some(vec![Reason::Stopped(StopCause::SessionUnavailable)])
    );
}
