//! Small jobs whose whole order can be read.

use std::collections::{BTreeMap, VecDeque};

use shiftwork_scheduler::Checkout;
use shiftwork_scheduler::{
    Action, CheckRequest, Config, Event, Failure, FailureKind, Limits, Scheduler, Scope,
    SessionEnd, SessionStart, Start, Unit, UnitId, UnitState,
};

use crate::repository::{number_of, numbered};

#[derive(Debug, Default)]
struct Log {
    started: Vec<usize>,
    screened: Vec<usize>,
    verified: Vec<usize>,
    gated: Vec<usize>,
    landings: Vec<Vec<usize>>,
}

fn unit(order: usize, estimate: u64, depends_on: &[usize]) -> Unit {
    let depends_on = depends_on.iter().copied().map(UnitId).collect();
    Unit {
        order,
        estimate,
        depends_on,
        ..Unit::default()
    }
}

fn independent(count: usize) -> Vec<Unit> {
    (0..count).map(|order| unit(order, 1, &[])).collect()
}

pub fn config(jobs: usize, verify_jobs: usize, has_gate: bool) -> Config {
    Config {
        jobs,
        verify_jobs,
        max_attempts: 1,
        max_review_rounds: 1,
        scope: Scope::Job,
        limits: Limits::default(),
        deadline: None,
        has_gate,
        checkout: Checkout::Pooled,
        overlap: crate::chance::overlap,
    }
}

pub fn start(units: Vec<Unit>) -> Start {
    Start {
        width: units.len(),
        units,
        tip: numbered(0),
        gate_binds: true,
        history: Vec::new(),
        planning_allowance: 0,
        waiting: false,
        fallbacks: BTreeMap::new(),
        paused: Vec::new(),
        occupant: None,
    }
}

/// Answers actions in order, and checks last. A commit's name lists its units. `culprit` fails the
/// gate if there is one, and else its `verify`.
fn run(config: Config, units: Vec<Unit>, culprit: Option<usize>) -> Log {
    let has_gate = config.has_gate;
    let mut core = Scheduler::new(config, start(units), 0);
    let (mut quick, mut slow) = (VecDeque::from([Event::Tick]), VecDeque::new());
    let checked = |ticket, fails: bool| {
        let failure = Failure {
            kind: FailureKind::Check,
            summary: String::new(),
            output: String::new(),
        };
        Event::Checked {
            ticket,
            result: if fails { Err(failure) } else { Ok(()) },
        }
    };
    let mut log = Log::default();
    while let Some(event) = quick.pop_front().or_else(|| slow.pop_front()) {
        for action in core.step(0, event) {
            match action {
                Action::Start(SessionStart { unit, .. }) => {
                    log.started.push(unit.0);
                    quick.push_back(Event::SessionEnded(SessionEnd {
                        unit,
                        ..SessionEnd::default()
                    }));
                }
                Action::Build { ticket, unit, onto } => {
                    // A commit's number has one bit for each unit that it holds.
                    let result = Ok(numbered(number_of(onto) | 1 << unit.0));
                    quick.push_back(Event::Built { ticket, result });
                }
                Action::Verify(CheckRequest { ticket, unit, .. }) => {
                    log.verified.push(unit.0);
                    slow.push_back(checked(ticket, !has_gate && culprit == Some(unit.0)));
                }
                Action::Gate(CheckRequest {
                    ticket,
                    unit,
                    commit,
                    ..
                }) => {
                    log.gated.push(unit.0);
                    slow.push_back(checked(
                        ticket,
                        culprit.is_some_and(|id| number_of(commit) >> id & 1 == 1),
                    ));
                }
                Action::Screen(screen) => {
                    log.screened.push(screen.unit.0);
                    slow.push_back(checked(screen.ticket, culprit == Some(screen.unit.0)));
                }
                Action::FindRace(query) => quick.push_back(Event::RaceJudged {
                    ticket: query.ticket,
                    contested: None,
                }),
                Action::Land(landing) => {
                    log.landings
                        .push(landing.units.iter().map(|(unit, _)| unit.0).collect());
                    quick.push_back(Event::Landed);
                }
                _ => {}
            }
        }
    }
    if let Some(culprit) = culprit {
        assert_eq!(core.state(UnitId(culprit)), UnitState::Exhausted);
    }
    log
}

#[test]
fn one_job_follows_the_plans_order_whatever_the_estimates() {
    let units = vec![
        unit(2, 900, &[]),
        unit(0, 1, &[2]),
        unit(1, 1, &[]),
        unit(3, 5_000, &[]),
    ];
    let log = run(config(1, 1, false), units, None);
    assert_eq!(log.started, [2, 1, 0, 3]);
    assert_eq!(log.landings, [[2], [1], [0], [3]]);
}

#[test]
fn a_free_slot_takes_the_longest_path_ahead() {
    let units = vec![
        unit(0, 10, &[]),
        unit(1, 50, &[]),
        unit(2, 1, &[]),
        unit(3, 100, &[2]),
    ];
    assert_eq!(run(config(2, 2, false), units, None).started, [2, 1, 0, 3]);
}

#[test]
fn after_a_failure_only_those_behind_are_proven_again() {
    let log = run(config(4, 4, false), independent(4), Some(1));
    assert_eq!(log.verified, [0, 1, 2, 3, 2, 3]);
    assert_eq!(log.started, [0, 1, 2, 3]);
    assert_eq!(log.landings.concat(), [0, 2, 3]);
}

#[test]
fn a_batch_is_gated_once_and_lands_in_one_move() {
    let log = run(config(8, 2, true), independent(8), None);
    assert_eq!(log.gated, [7]);
    assert_eq!(log.landings, [[0, 1, 2, 3, 4, 5, 6, 7]]);
}

#[test]
fn a_red_batch_is_bisected() {
    let log = run(config(8, 1, true), independent(8), Some(5));
    assert_eq!(log.gated, [7, 3, 5, 4, 7]);
    assert_eq!(log.landings, [&[0, 1, 2, 3][..], &[4], &[6, 7]]);
}
