//! Small jobs whose units race for one file, or fail by themselves.

use std::collections::VecDeque;

use shiftwork_scheduler::{
    Action, Event, Failure, FailureKind, Scheduler, SessionEnd, Unit, UnitId, UnitState, Verdict,
};

use crate::examples::{config, start};
use crate::repository::{number_of, numbered};

const HOT: &str = "src/counter.rs";

#[derive(Default)]
struct Night {
    /// Each round's sessions, which all end before any work is proven.
    rounds: Vec<Vec<usize>>,
    attempts: Vec<u32>,
    lost: usize,
}

/// A commit's number counts the changes to the hot file. Work on it conflicts with any that it has
/// not seen.
fn run(units: Vec<Unit>, is_hot: fn(usize) -> bool) -> Night {
    let count = units.len();
    let mut core = Scheduler::new(config(4, 4, false), start(units), 0);
    let mut night = Night::default();
    let mut saw = vec![0; count];
    let mut running = Vec::new();
    let mut events = VecDeque::from([Event::Tick]);
    while let Some(event) = events.pop_front() {
        for action in core.step(0, event) {
            events.push_back(match action {
                Action::Start(start) => {
                    saw[start.unit.0] = number_of(start.tip);
                    night.attempts.push(start.attempt);
                    running.push(start.unit.0);
                    continue;
                }
                Action::Build { ticket, unit, onto } => {
                    let result = if !is_hot(unit.0) {
                        Ok(onto)
                    } else if saw[unit.0] == number_of(onto) {
                        Ok(numbered(number_of(onto) + 1))
                    } else {
                        Err(Failure {
                            kind: FailureKind::Conflict,
                            ..Failure::default()
                        })
                    };
                    Event::Built { ticket, result }
                }
                Action::Verify(check) => Event::Checked {
                    ticket: check.ticket,
                    result: Ok(()),
                },
                Action::FindRace(query) => Event::RaceJudged {
                    ticket: query.ticket,
                    contested: Some(vec![HOT.into()]),
                },
                Action::Land(_) => Event::Landed,
                Action::Settle { verdict, .. } => {
                    night.lost += usize::from(matches!(verdict, Verdict::LostRace { .. }));
                    continue;
                }
                _ => continue,
            });
        }
        if events.is_empty() && !running.is_empty() {
            events.extend(running.iter().map(|&unit| {
                let path = if is_hot(unit) { HOT } else { "other" };
                Event::SessionEnded(SessionEnd {
                    unit: UnitId(unit),
                    paths: vec![path.into()],
                    ..SessionEnd::default()
                })
            }));
            night.rounds.push(std::mem::take(&mut running));
        }
    }
    assert!((0..count).all(|unit| core.state(UnitId(unit)) == UnitState::Done));
    night
}

fn units(count: usize, unit: impl Fn(usize) -> Unit) -> Vec<Unit> {
    let ordered = (0..count).map(|order| Unit {
        order,
        ..unit(order)
    });
    ordered.collect()
}

#[test]
fn once_a_file_is_hot_later_units_take_turns_and_lose_no_race() {
    let night = run(units(20, |_| Unit::default()), |_| true);
    // The second round had begun before the first was proven.
    assert_eq!(night.rounds[..2], [[0, 1, 2, 3], [4, 5, 6, 7]]);
    assert_eq!(night.lost, 7);
    assert!(night.rounds[2..].iter().all(|round| round.len() == 1));
    assert!(night.attempts.iter().all(|attempt| *attempt == 1));
}

#[test]
fn a_hot_file_holds_up_only_the_units_that_name_it() {
    let is_hot = |unit| unit < 3 || unit % 4 == 0;
    let mentions = |unit| Unit {
        mentions: Vec::from_iter(is_hot(unit).then(|| "counter.rs".into())),
        ..Unit::default()
    };
    let night = run(units(24, mentions), is_hot);
    assert_eq!(night.lost, 3);
    for round in &night.rounds[2..5] {
        assert_eq!(round.len(), 4, "{:?}", night.rounds);
    }
}
