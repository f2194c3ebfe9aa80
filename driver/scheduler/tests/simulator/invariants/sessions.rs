//! Which sessions may start, which must, and which must stop.

use shiftwork_scheduler::{Millis, Outcome, Resource, SessionEnd, SessionStart, Spend, UnitId};

use super::landings::Candidate;
use super::workspaces::check_workspace;
use super::{Watcher, require};
use crate::chance::overlap;
use crate::world::World;

const CENT: u64 = 10_000;

pub struct Running {
    /// When its spend was last reported.
    heard: Millis,
    /// An earlier run left it open, and it has not reported since.
    unheard: bool,
    told_to_stop: bool,
    share_micro_usd: u64,
}

impl Running {
    pub fn left_open(now: Millis) -> Self {
        Self {
            heard: now,
            unheard: true,
            told_to_stop: false,
            share_micro_usd: 0,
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

    pub(super) fn session_ended(&mut self, world: &World, end: &SessionEnd) {
        let SessionEnd {
            unit, ref outcome, ..
        } = *end;
        self.running.remove(&unit);
        self.note_stops(world, end);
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

    /// The units that have a session, work in the queue, or a lease.
    fn in_flight(&self) -> impl Iterator<Item = UnitId> {
        self.running
            .keys()
            .copied()
            .chain(self.queue.iter().map(|candidate| candidate.unit))
            .chain(self.leased.iter().copied())
    }

    fn user_of_its_names(&self, world: &World, id: UnitId) -> Option<UnitId> {
        let names = &world.units[id.0].exclusive;
        let shares =
            |other: &UnitId| (world.units[other.0].exclusive.iter()).any(|it| names.contains(it));
        self.in_flight().find(shares)
    }

    /// What keeps a ready unit from starting, besides budgets and pauses.
    fn obstacle(&self, world: &World, id: UnitId) -> Option<&'static str> {
        let unit = &world.units[id.0];
        let mut touched = self
            .in_flight()
            .flat_map(|other| &world.units[other.0].touches);
        let obstacles = [
            (!self.starts_sessions(world), "the run is ending"),
            (self.leased.contains(&id), "it is leased"),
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
            (
                self.user_of_its_names(world, id).is_some(),
                "one of its names is in use",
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

    pub(super) fn check_start(&mut self, world: &World, start: &SessionStart) {
        let SessionStart {
            unit,
            attempt,
            ref tip,
            ..
        } = *start;
        require!(
            a_unit_has_one_worker,
            world.open_row(unit).is_none(),
            "{unit:?} has a session already"
        );
        if !self.handed_in.remove(&unit) {
            self.check_may_start(world, unit);
        }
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
        require!(
            a_workspace_has_one_owner,
            start.workspace.is_some(),
            "{unit:?} gets none"
        );
        check_workspace(world, start);
        self.check_share(world, start);
        let running = Running {
            heard: world.now,
            unheard: false,
            told_to_stop: false,
            share_micro_usd: start.max_micro_usd.unwrap_or(0),
        };
        self.running.insert(unit, running);
    }

    fn check_may_start(&self, world: &World, unit: UnitId) {
        require!(
            rules_hold_still,
            world.is_ready(unit),
            "{unit:?} started, and is not ready"
        );
        let user = self.user_of_its_names(world, unit);
        require!(
            an_exclusive_name_has_one_user,
            user.is_none(),
            "{unit:?} started beside {user:?}"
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
        let reached = self.budgets_reached(world, unit);
        require!(
            stops_at_its_budget,
            reached.is_empty(),
            "{unit:?} started with no {reached:?} left"
        );
    }

    /// Beyond a cent, no session is promised dollars that are spent or promised to another.
    fn check_share(&self, world: &World, start: &SessionStart) {
        let promised = self.running.values().map(|it| it.share_micro_usd).sum();
        let budgets = [
            (world.config.limits, None, promised),
            (world.units[start.unit.0].limits, Some(start.unit), 0),
        ];
        for (limits, by, promised) in budgets {
            let Some(limit) = limits.get(Resource::MicroUsd) else {
                continue;
            };
            // A session that has not reported yet may have spent more than the core can know.
            let spent = if self.is_catching_up() {
                0
            } else {
                self.spent(world, by)[Resource::MicroUsd]
            };
            let left = limit.saturating_sub(spent + promised).max(CENT);
            let share = start.max_micro_usd;
            require!(
                stops_at_its_budget,
                share.is_some_and(|share| (CENT..=left).contains(&share)),
                "{:?} may spend {share:?} of {left}",
                start.unit
            );
        }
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
