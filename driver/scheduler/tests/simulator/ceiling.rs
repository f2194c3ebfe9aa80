//! Where one driver tops out: the real scheduler, with a large fleet and no shortage of units.
//!
//! `SIMULATOR_WORKERS=1000`, with `--release` and `--nocapture`, prints the figures of `docs/speed.md`.

use std::collections::{BTreeMap, HashSet};

use shiftwork_scheduler::{
    Action, Event, Failure, FailureKind, Millis, Scheduler, SessionEnd, SessionStart, Unit, UnitId,
};

use crate::examples::{config, start};
use crate::random::Random;
use crate::repository::{number_of, numbered};

const MINUTE: Millis = 60_000;
const SESSION: Millis = 10 * MINUTE;
const CHECK: Millis = 5 * MINUTE;
const WARM_UP: Millis = 60 * MINUTE;
const HOURS: Millis = 4;

/// Each worker has one slot for a session, and one for a check.
#[derive(Clone, Copy)]
struct Fleet {
    workers: usize,
    /// Of the sessions, so many in a thousand leave work that fails by itself.
    alone_per_mille: u64,
    /// So many more leave work that fails together with some work that their session did not see.
    together_per_mille: u64,
    /// For the driver's git to build one candidate, or to land one batch.
    git: Millis,
}

/// What one session has made.
#[derive(Clone, Copy, Default)]
struct Work {
    fails_alone: bool,
    fails_with: Option<usize>,
    /// The length of the branch when its session began.
    saw: usize,
    landed_as: Option<usize>,
}

/// One work on top of a commit. All units share one suite, so any work that fails fails every check
/// on top of it: the worst case for a queue.
#[derive(Clone, Copy, Default)]
struct Commit {
    parent: usize,
    work: usize,
    is_red: bool,
    is_on_branch: bool,
}

struct Model {
    fleet: Fleet,
    random: Random,
    works: Vec<Work>,
    /// By unit.
    latest: Vec<usize>,
    commits: Vec<Commit>,
    /// The works that have landed, in order.
    branch: Vec<usize>,
    /// The works that pass alone, and wait for their verdict.
    queued: Vec<usize>,
}

impl Model {
    fn begin(&mut self, unit: UnitId) {
        self.latest[unit.0] = self.works.len();
        self.works.push(Work {
            saw: self.branch.len(),
            ..Work::default()
        });
    }

    fn end(&mut self, unit: UnitId) {
        let id = self.latest[unit.0];
        let draw = self.random.within(0..=999);
        if draw < self.fleet.alone_per_mille {
            self.works[id].fails_alone = true;
            return;
        }
        let landed = &self.branch[self.works[id].saw..];
        let unseen = landed.len() + self.queued.len();
        if draw < self.fleet.alone_per_mille + self.fleet.together_per_mille && unseen > 0 {
            let mut others = landed.iter().chain(&self.queued);
            self.works[id].fails_with = others.nth(self.random.below(unseen)).copied();
        }
        self.queued.push(id);
    }

    fn build(&mut self, unit: UnitId, parent: usize) -> usize {
        let id = self.latest[unit.0];
        let work = self.works[id];
        let is_red = self.commits[parent].is_red
            || work.fails_alone
            || (work.fails_with).is_some_and(|other| self.holds(parent, other))
            || self
                .unlanded(parent)
                .any(|it| self.works[it].fails_with == Some(id));
        self.commits.push(Commit {
            parent,
            work: id,
            is_red,
            is_on_branch: false,
        });
        self.commits.len() - 1
    }

    fn unlanded(&self, commit: usize) -> impl Iterator<Item = usize> {
        let line = std::iter::successors(Some(self.commits[commit]), |it| {
            Some(self.commits[it.parent])
        });
        line.take_while(|it| !it.is_on_branch).map(|it| it.work)
    }

    fn holds(&self, commit: usize, work: usize) -> bool {
        let landed_as = self.works[work].landed_as;
        // Commits are numbered as they are built, and so in the branch's order.
        let mut line = std::iter::successors(Some(commit), |it| Some(self.commits[*it].parent));
        let on_branch = line.find(|it| self.commits[*it].is_on_branch);
        (landed_as.is_some() && landed_as <= on_branch)
            || self.unlanded(commit).any(|it| it == work)
    }

    fn land(&mut self, commit: usize) {
        assert!(!self.commits[commit].is_red, "a red commit lands");
        let id = self.commits[commit].work;
        self.commits[commit].is_on_branch = true;
        self.works[id].landed_as = Some(commit);
        self.branch.push(id);
        // Whichever of a pair comes second fails.
        if let Some(other) = self.works[id].fails_with {
            self.works[other].fails_with = Some(id);
        }
    }

    fn result(&self, commit: usize) -> Result<(), Failure> {
        let failure = self.commits[commit].is_red.then(|| Failure {
            kind: FailureKind::Check,
            ..Failure::default()
        });
        failure.map_or(Ok(()), Err)
    }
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
    let mut model = Model {
        fleet,
        random: Random(1),
        works: Vec::new(),
        latest: vec![0; count],
        commits: vec![Commit {
            is_on_branch: true,
            ..Commit::default()
        }],
        branch: Vec::new(),
        queued: Vec::new(),
    };
    let mut due = BTreeMap::from([((0, 0), Event::Tick)]);
    let (mut serial, mut landed, mut checks) = (0, 0, 0);
    let mut cancelled = HashSet::new();
    while let Some(((now, _), event)) = due.pop_first().filter(|((now, _), _)| *now < end) {
        match &event {
            Event::Checked { ticket, .. } if cancelled.remove(ticket) => continue,
            Event::SessionEnded(end) => model.end(end.unit),
            _ => {}
        }
        let counts = u64::from(now >= WARM_UP);
        for action in core.step(now, event) {
            serial += 1;
            let check = model.random.within(CHECK * 9 / 10..=CHECK * 11 / 10);
            let (delay, event) = match action {
                Action::Start(SessionStart { unit, .. }) => {
                    model.begin(unit);
                    let ended = Event::SessionEnded(SessionEnd {
                        unit,
                        is_new_work: true,
                        ..SessionEnd::default()
                    });
                    (model.random.within(SESSION / 2..=SESSION * 3 / 2), ended)
                }
                Action::Build { ticket, unit, onto } => {
                    let result = Ok(numbered(model.build(unit, number_of(onto))));
                    (fleet.git, Event::Built { ticket, result })
                }
                Action::Screen(screen) => {
                    checks += counts;
                    let commit = model.build(screen.unit, number_of(screen.onto));
                    let (ticket, result) = (screen.ticket, model.result(commit));
                    (fleet.git + check, Event::Checked { ticket, result })
                }
                Action::Verify(verify) => {
                    checks += counts;
                    let (ticket, result) = (verify.ticket, model.result(number_of(verify.commit)));
                    (check, Event::Checked { ticket, result })
                }
                Action::FindRace(query) => {
                    checks += counts * u64::from(query.needs_check);
                    let id = model.latest[query.unit.0];
                    let contested = (!model.works[id].fails_alone).then(|| vec![id.to_string()]);
                    let ticket = query.ticket;
                    let time = if query.needs_check { check } else { fleet.git };
                    (time, Event::RaceJudged { ticket, contested })
                }
                Action::Land(landing) => {
                    landed += counts * landing.units.len() as u64;
                    for (_, commit) in landing.units {
                        model.land(number_of(commit));
                    }
                    (fleet.git, Event::Landed)
                }
                Action::Settle { unit, .. } => {
                    model.queued.retain(|it| *it != model.latest[unit.0]);
                    continue;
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
fn a_fleet_lands_most_of_the_work_that_passes() {
    let chosen = std::env::var("SIMULATOR_WORKERS").ok();
    let workers = (chosen.as_ref()).map_or(20, |it| it.parse().expect("a number of workers"));
    let sessions_per_hour = workers as u64 * 60 * MINUTE / SESSION;
    // The percentage of the work that passes which lands.
    let share = |alone_per_mille, together_per_mille, git| {
        let rate = simulate(Fleet {
            workers,
            alone_per_mille,
            together_per_mille,
            git,
        });
        let passing = sessions_per_hour * (1000 - alone_per_mille - together_per_mille) / 1000;
        let share = 100 * rate.landings_per_hour / passing;
        println!(
            "| {alone_per_mille}‰ alone | {together_per_mille}‰ together | git {git} ms | {} an hour | {share}% | {:.1} checks |",
            rate.landings_per_hour, rate.checks_per_landing
        );
        share
    };
    assert!(share(0, 0, 50) >= 95);
    assert!(share(200, 0, 50) >= 75);
    assert!(share(200, 10, 50) >= 40);
    // Candidates are built one after another.
    assert!(share(0, 0, 2 * SESSION / workers as u64) <= 55);
    for alone_per_mille in [1, 10, 50].into_iter().filter(|_| chosen.is_some()) {
        share(alone_per_mille, 0, 50);
    }
}
