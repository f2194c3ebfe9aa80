//! Where one driver tops out: the real scheduler, with a large fleet and no shortage of units.
//!
//! `SIMULATOR_WORKERS=1000`, with `--release` and `--nocapture`, prints the figures of `docs/speed.md`.

use std::collections::{BTreeMap, HashSet};

use shiftwork_scheduler::{
    Action, CheckRequest, Event, Failure, FailureKind, Millis, Scheduler, SessionEnd, SessionStart,
    Unit,
};

use crate::examples::{config, start};
use crate::random::Random;

const MINUTE: Millis = 60_000;
const SESSION: Millis = 10 * MINUTE;
const CHECK: Millis = 5 * MINUTE;
const WARM_UP: Millis = 30 * MINUTE;
const HOURS: Millis = 4;

/// Each worker has one slot for a session, and one for a check.
#[derive(Clone, Copy)]
struct Fleet {
    workers: usize,
    /// Of the sessions, so many in a thousand leave work that fails its check.
    bad_per_mille: u64,
    /// For the driver's git to build one candidate, or to land one batch.
    git: Millis,
}

struct Rate {
    landings_per_hour: u64,
    checks_per_landing: f64,
}

fn simulate(fleet: Fleet) -> Rate {
    let end = WARM_UP + HOURS * 60 * MINUTE;
    let count = fleet.workers * (end / SESSION + 4) as usize;
    let units = (0..count).map(|order| Unit {
        order,
        estimate: SESSION,
        ..Unit::default()
    });
    let mut config = config(fleet.workers, fleet.workers, false);
    config.max_attempts = u32::MAX;
    let mut core = Scheduler::new(config, start(units.collect()), 0);
    let (mut random, mut is_bad) = (Random(1), vec![false; count]);
    let mut due = BTreeMap::from([((0, 0), Event::Tick)]);
    let (mut serial, mut landed, mut checks) = (0, 0, 0);
    let mut cancelled = HashSet::new();
    while let Some(((now, _), event)) = due.pop_first().filter(|((now, _), _)| *now < end) {
        if matches!(&event, Event::Checked { ticket, .. } if cancelled.remove(ticket)) {
            continue;
        }
        let counts = u64::from(now >= WARM_UP);
        for action in core.step(now, event) {
            serial += 1;
            let (delay, event) = match action {
                Action::Start(SessionStart { unit, .. }) => {
                    is_bad[unit.0] = random.within(0..=999) < fleet.bad_per_mille;
                    let ended = Event::SessionEnded(SessionEnd {
                        unit,
                        ..SessionEnd::default()
                    });
                    (random.within(SESSION / 2..=SESSION * 3 / 2), ended)
                }
                Action::Build { ticket, .. } => {
                    let result = Ok(crate::repository::numbered(serial));
                    (fleet.git, Event::Built { ticket, result })
                }
                Action::Verify(CheckRequest { ticket, unit, .. }) => {
                    checks += counts;
                    let failure = is_bad[unit.0].then(|| Failure {
                        kind: FailureKind::Check,
                        summary: String::new(),
                        output: String::new(),
                    });
                    let result = failure.map_or(Ok(()), Err);
                    let time = random.within(CHECK * 9 / 10..=CHECK * 11 / 10);
                    (time, Event::Checked { ticket, result })
                }
                Action::Land(landing) => {
                    landed += counts * landing.units.len() as u64;
                    (fleet.git, Event::Landed)
                }
                Action::Cancel { ticket } => {
                    cancelled.insert(ticket);
                    continue;
                }
                _ => continue,
            };
            due.insert((now + delay, serial), event);
        }
    }
    Rate {
        landings_per_hour: landed / HOURS,
        checks_per_landing: checks as f64 / landed as f64,
    }
}

#[test]
fn a_fleet_is_kept_busy_until_failed_checks_or_git_hold_the_queue_up() {
    let chosen = std::env::var("SIMULATOR_WORKERS").ok();
    let workers = (chosen.as_ref()).map_or(30, |it| it.parse().expect("a number of workers"));
    let most = workers as u64 * 60 * MINUTE / SESSION;
    let rate = |bad_per_mille, git| {
        let rate = simulate(Fleet {
            workers,
            bad_per_mille,
            git,
        });
        let (percent, landings) = (bad_per_mille as f64 / 10.0, rate.landings_per_hour);
        let (share, checks) = (100 * landings / most, rate.checks_per_landing);
        println!("| {percent}% | {git} ms | {landings} | {share}% | {checks:.1} |");
        landings
    };
    assert!(rate(0, 50) * 100 >= most * 95);
    // Candidates are built one after another.
    let slow_git = 2 * SESSION / workers as u64;
    assert!(rate(0, slow_git) <= 60 * MINUTE / slow_git + most / 20);
    // A failure has all behind it checked again, so one check's time lands those between two failures.
    assert!(rate(200, 50) <= 2 * 4 * 60 * MINUTE / CHECK);
    for bad_per_mille in [1, 10, 50].into_iter().filter(|_| chosen.is_some()) {
        rate(bad_per_mille, 50);
    }
}
