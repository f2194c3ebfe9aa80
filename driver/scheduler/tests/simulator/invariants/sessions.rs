//! Which sessions may start, which must, and which must stop.

use shiftwork_scheduler::{Commit, Millis, Outcome, Resource, Spend, UnitId};

use super::landings::Candidate;
use super::{Watcher, require};
use crate::chance::overlap;
use crate::world::World;

pub struct Running {
    /// When its spend was last reported.
    heard: Millis,
    /// An earlier run left it open, and it has not reported since.
    unheard: bool,
    told_to_stop: bool,
}

impl Running {
    pub fn left_open(now: Millis) -> Self {
        Self {
            heard: now,
            unheard: true,
            told_to_stop: false,
        }
    }
}

fn is_metered(resource: &Resource) -> bool {
    !matches!(resource, Resource::Sessions | Resource::Entries)
}

impl Watcher {
    pub(super) fn reported(&mut self, world: &World, unit: UnitId) {
        self.running
            .entry(unit)
            .and_modify(|running| (running.heard, running.unheard) = (world.now, false));
    }

    pub(super) fn session_ended(&mut self, world: &World, unit: UnitId, outcome: &Outcome) {
        self.running.remove(&unit);
        self.outcomes.insert(unit, outcome.clone());
        match (outcome, world.units[unit.0].provider) {
            (Outcome::Work, _) => self.queue.push(Candidate::new(unit)),
            (Outcome::Refused, Some(provider)) => drop(self.refused.insert(provider)),
            // With no reset to wait for, the core chooses how long, but it must wait.
            (Outcome::Limited { until }, Some(provider)) => {
                self.pause(provider, until.unwrap_or(0).max(world.now + 1));
            }
            (Outcome::Unavailable, Some(provider)) => self.pause(provider, world.now + 1),
            _ => {}
        }
    }

    /// By one unit or by all, as far as anyone has been told. Time needs no telling.
    pub(super) fn spent(&self, world: &World, by: Option<UnitId>) -> Spend {
        let rows = world
            .rows
            .iter()
            .filter(|row| by.is_none_or(|unit| row.unit == unit.0));
        rows.fold(Spend::default(), |sum, row| {
            let running = self
                .running
                .get(&UnitId(row.unit))
                .filter(|_| row.verdict.is_none());
            let mut spend = row.spend_at(running.map_or(world.now, |running| running.heard));
            spend[Resource::SessionMillis] = row.spend_at(world.now)[Resource::SessionMillis];
            sum + spend
        })
    }

    fn budgets_reached(&self, world: &World, id: UnitId) -> Vec<Resource> {
        let unit = &world.units[id.0];
        let binds = |resource: &Resource| {
            unit.provider.is_some()
                || matches!(resource, Resource::Entries | Resource::SessionMillis)
        };
        let reached = |resource: &Resource| {
            [(world.config.limits, None), (unit.limits, Some(id))]
                .iter()
                .any(|(limits, by)| {
                    limits
                        .get(*resource)
                        .is_some_and(|limit| self.spent(world, *by)[*resource] >= limit)
                })
        };
        Resource::ALL
            .into_iter()
            .filter(binds)
            .filter(reached)
            .collect()
    }

    fn is_catching_up(&self) -> bool {
        self.running.values().any(|running| running.unheard)
    }

    /// What keeps a ready unit from starting, besides budgets and pauses.
    fn obstacle(&self, world: &World, id: UnitId) -> Option<&'static str> {
        let unit = &world.units[id.0];
        let in_flight = self
            .running
            .keys()
            .copied()
            .chain(self.queue.iter().map(|candidate| candidate.unit));
        let mut touched = in_flight.flat_map(|other| &world.units[other.0].touches);
        let obstacles = [
            (
                self.drained || self.attempts.is_error_shared() || self.is_aborting(world),
                "the run is ending",
            ),
            (self.running.len() >= world.config.jobs, "no slot is free"),
            (
                world.config.jobs == 1 && !self.queue.is_empty(),
                "the last unit is not settled",
            ),
            (
                world.occupant.is_some_and(|occupant| occupant != id),
                "the checkout is occupied",
            ),
            (
                unit.provider
                    .is_some_and(|provider| self.refused.contains(&provider)),
                "its provider refuses",
            ),
            (
                touched.any(|theirs| unit.touches.iter().any(|ours| overlap(ours, theirs))),
                "its files are in use",
            ),
        ];
        obstacles
            .into_iter()
            .find(|(holds, _)| *holds)
            .map(|(_, what)| what)
    }

    /// Whether only time keeps it from starting, if anything does.
    pub(super) fn can_start_in_time(&self, world: &World, unit: UnitId) -> bool {
        world.is_ready(unit)
            && self.obstacle(world, unit).is_none()
            && self.budgets_reached(world, unit).is_empty()
    }

    fn must_wait(&self, world: &World, unit: UnitId) -> bool {
        let paused = world.units[unit.0]
            .provider
            .and_then(|provider| self.paused.get(&provider));
        self.waiting || paused.is_some_and(|until| world.now < *until)
    }

    pub(super) fn check_start(&mut self, world: &World, unit: UnitId, attempt: u32, tip: &Commit) {
        require!(
            nothing_paid_for_is_lost,
            world.open_row(unit).is_none(),
            "{unit:?} has a session already"
        );
        require!(
            rules_hold_still,
            world.is_ready(unit),
            "{unit:?} started, and is not ready"
        );
        let obstacle = self.obstacle(world, unit);
        require!(
            rules_hold_still,
            obstacle.is_none(),
            "{unit:?} started, though {obstacle:?}"
        );
        require!(
            rules_hold_still,
            !self.must_wait(world, unit),
            "{unit:?} started during a wait"
        );
        require!(
            rules_hold_still,
            attempt == world.attempts_used(unit) + 1,
            "{unit:?} is not on attempt {attempt}"
        );
        require!(
            rules_hold_still,
            *tip == self.tip,
            "{unit:?} started on {tip:?}, which is not the tip"
        );
        let reached = self.budgets_reached(world, unit);
        require!(
            stops_at_its_budget,
            reached.is_empty(),
            "{unit:?} started with no {reached:?} left"
        );
        self.running.insert(
            unit,
            Running {
                heard: world.now,
                unheard: false,
                told_to_stop: false,
            },
        );
    }

    fn must_stop(&self, world: &World, unit: UnitId) -> bool {
        self.is_aborting(world)
            || self.dropped.contains(&unit)
            || self.budgets_reached(world, unit).iter().any(is_metered)
    }

    pub(super) fn check_stop(&mut self, world: &World, unit: UnitId) {
        let is_due = self.is_running(unit) && self.must_stop(world, unit);
        require!(
            nothing_paid_for_is_lost,
            is_due,
            "{unit:?} was stopped for no reason"
        );
        self.running
            .entry(unit)
            .and_modify(|running| running.told_to_stop = true);
    }

    fn unstopped(&self) -> impl Iterator<Item = UnitId> {
        let known = self.running.iter().filter(|_| !self.is_catching_up());
        known
            .filter(|(_, running)| !running.told_to_stop)
            .map(|(unit, _)| *unit)
    }

    pub(super) fn check_sessions_stopped(&self, world: &World) {
        for unit in self.unstopped() {
            require!(
                stops_at_its_budget,
                !self.must_stop(world, unit),
                "{unit:?} runs on"
            );
        }
    }

    /// No event announces that time is up, so the core must have asked to be woken.
    pub(super) fn check_woken_in_time(&self, world: &World) {
        for unit in self.unstopped() {
            let late = world
                .config
                .deadline
                .is_some_and(|deadline| world.now > deadline);
            require!(stops_at_its_budget, !late, "{unit:?} ran past the deadline");
            for (limits, by) in [
                (world.config.limits, None),
                (world.units[unit.0].limits, Some(unit)),
            ] {
                let late = limits.get(Resource::SessionMillis).is_some_and(|limit| {
                    self.spent(world, by)[Resource::SessionMillis]
                        > limit + self.running.len() as u64
                });
                require!(
                    stops_at_its_budget,
                    !late,
                    "{unit:?} ran past a limit on time"
                );
            }
        }
    }

    pub(super) fn check_nothing_waits(&self, world: &World) {
        // Past this, more sessions would only make work that goes stale.
        let queue_is_full = self.queue.len() >= 4 * world.config.jobs.max(world.config.verify_jobs);
        if queue_is_full || self.is_catching_up() || self.running.len() >= world.config.jobs {
            return;
        }
        for unit in world.ids().filter(|unit| !self.must_wait(world, *unit)) {
            require!(
                never_waits_while_work_is_ready,
                !self.can_start_in_time(world, unit),
                "{unit:?} could start"
            );
        }
    }
}
