//! Which sessions may start, which must, and which must stop.

use shiftwork_scheduler::{
    Limits, Millis, Outcome, ProviderId, Resource, SessionEnd, SessionStart, Spend, Step, UnitId,
};

use super::landings::Candidate;
use super::workspaces::check_workspace;
use super::{Watcher, require};
use crate::chance::{members, overlap};
use crate::progress::provider_of;
use crate::world::{Row, World};

const CENT: u64 = 10_000;

pub struct Running {
    /// As it was started. Finished work may have been taken up in its place.
    pub step: Step,
    /// When its spend was last reported.
    heard: Millis,
    /// An earlier run left it open, and it has not reported since.
    unheard: bool,
    told_to_stop: bool,
    share_micro_usd: u64,
}

pub struct Ended {
    pub outcome: Outcome,
    /// This run has stopped it, or found it ended.
    pub was_interrupted: bool,
}

impl Running {
    pub fn left_open(step: Step, now: Millis) -> Self {
        Self {
            step,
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

fn limits(world: &World, by: Option<UnitId>) -> &Limits {
    by.map_or(&world.config.limits, |it| &world.units[it.0].limits)
}

/// The limit that binds a session of this step: the unit's own if `by` names it, and else the job's.
fn limit(
    world: &World,
    unit: UnitId,
    step: Step,
    by: Option<UnitId>,
    resource: Resource,
) -> Option<u64> {
    let limit = limits(world, by).get(resource)?;
    let has_model = provider_of(&world.units[unit.0], step).is_some();
    match (step, resource) {
        (Step::Reproof, _) => None,
        (_, Resource::Entries | Resource::SessionMillis) if !has_model => Some(limit),
        _ if !has_model => None,
        _ if by.is_none() || step == Step::Work => Some(limit),
        (_, Resource::Sessions) => None,
        (Step::Exam, _) => Some(limit / 2),
        _ => Some(limit),
    }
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
        let running = self
            .running
            .remove(&unit)
            .expect("only a running session ends");
        self.note_stops(world, end);
        let ended = Ended {
            outcome: outcome.clone(),
            was_interrupted: running.told_to_stop || running.unheard,
        };
        self.ended.insert(unit, ended);
        let list = provider_of(&world.units[unit.0], end.step);
        match (
            outcome,
            list.and_then(|it| members(it).get(end.fallback).copied()),
        ) {
            (Outcome::Work, _) if end.step.is_attempt() => self.queue.push(Candidate::new(unit)),
            (Outcome::Work, _) if end.step.is_examiners() => drop(self.exams.insert(unit, None)),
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
        let add = |sum, row: &Row| {
            let running = self
                .running
                .get(&UnitId(row.unit))
                .filter(|_| row.verdict.is_none());
            let spend_at = |time| match by {
                Some(_) => row.spend_of_unit_at(time),
                None => row.spend_at(time),
            };
            let mut spend = spend_at(running.map_or(world.now, |running| running.heard));
            if running.is_some() {
                spend[Resource::SessionMillis] = spend_at(world.now)[Resource::SessionMillis];
            }
            sum + spend
        };
        match by {
            Some(unit) => world.rows_of(unit).fold(Spend::default(), add),
            None => world.rows.iter().fold(Spend::default(), add),
        }
    }

    /// Of the unit's own limits if `by` names it, and else of the job's.
    fn reached(
        &self,
        world: &World,
        unit: UnitId,
        step: Step,
        by: Option<UnitId>,
    ) -> Vec<Resource> {
        if *limits(world, by) == Limits::default() {
            return Vec::new();
        }
        let is_reached = |resource: &Resource| {
            let limit = limit(world, unit, step, by, *resource);
            limit.is_some_and(|limit| self.spent(world, by)[*resource] >= limit)
        };
        Resource::ALL.into_iter().filter(is_reached).collect()
    }

    fn budgets_reached(&self, world: &World, id: UnitId) -> Vec<Resource> {
        let step = self.step(world, id);
        let mut reached = self.reached(world, id, step, None);
        reached.append(&mut self.reached(world, id, step, Some(id)));
        reached
    }

    /// Whether the unit's own budget has room for this step.
    pub(super) fn affords(&self, world: &World, id: UnitId, step: Step) -> bool {
        self.reached(world, id, step, Some(id)).is_empty()
    }

    /// Whether the sessions that have ended have used up one of the job's limits.
    pub(super) fn is_job_budget_gone(&self, world: &World) -> bool {
        let spent = |resource| {
            let rows = world.rows.iter();
            let ended =
                rows.filter(|row| row.verdict.is_some() || !self.is_running(UnitId(row.unit)));
            ended
                .map(|row| row.spend_at(world.now)[resource])
                .sum::<u64>()
        };
        let mut resources = Resource::ALL.into_iter();
        resources.any(|it| {
            world
                .config
                .limits
                .get(it)
                .is_some_and(|limit| spent(it) >= limit)
        })
    }

    pub(super) fn is_catching_up(&self) -> bool {
        self.running.values().any(|running| running.unheard)
    }

    /// Whether the core counts the cost of a start that was declined, or answered by finished work.
    pub(super) fn overestimates(&self, world: &World) -> bool {
        let is_as_started = |unit, step| {
            world
                .open_row(unit)
                .is_some_and(|id| world.rows[id].step == step)
        };
        let has_limit = world.config.limits != Limits::default();
        has_limit
            && self
                .running
                .iter()
                .any(|(unit, it)| !is_as_started(*unit, it.step))
    }

    /// The units that have a session, work or an exam to prove, or a lease.
    pub(super) fn in_flight(&self) -> impl Iterator<Item = UnitId> {
        self.running
            .keys()
            .copied()
            .chain(self.queue.iter().map(|candidate| candidate.unit))
            .chain(self.exams.keys().copied())
            .chain(self.leased.iter().copied())
    }

    fn user_of_its_names(&self, world: &World, id: UnitId) -> Option<UnitId> {
        let names = &world.units[id.0].exclusive;
        let shares =
            |other: &UnitId| (world.units[other.0].exclusive.iter()).any(|it| names.contains(it));
        self.in_flight().find(shares)
    }

    /// An examiner uses none of its unit's files.
    pub(super) fn are_files_in_use(&self, world: &World, id: UnitId) -> bool {
        let touches = |unit: UnitId| world.units[unit.0].touches.iter();
        let is_examined =
            |unit| !self.leased.contains(&unit) && self.step(world, unit) == Step::Exam;
        touches(id).any(|ours| {
            self.in_flight().any(|other| {
                touches(other).any(|theirs| overlap(ours, theirs)) && !is_examined(other)
            })
        })
    }

    /// What keeps a ready unit from starting, besides budgets and pauses.
    fn obstacle(&self, world: &World, id: UnitId) -> Option<&'static str> {
        let step = self.step(world, id);
        let obstacles = [
            (!self.starts_sessions(world), "the run is ending"),
            (self.leased.contains(&id), "it is leased"),
            (self.running.len() >= world.config.jobs, "no slot is free"),
            (
                world.config.jobs == 1 && self.queue.len() + self.exams.len() > 0,
                "the last unit is not settled",
            ),
            (
                world.occupant.is_some_and(|occupant| occupant != id),
                "the checkout is occupied",
            ),
            (
                provider_of(&world.units[id.0], step)
                    .is_some_and(|provider| self.is_refused(provider)),
                "its provider refuses",
            ),
            (
                step != Step::Exam && self.are_files_in_use(world, id),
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
            && !(self.step(world, unit) == Step::Exam && self.is_too_far_ahead(world, unit))
    }

    pub(super) fn can_start_now(&self, world: &World, unit: UnitId) -> bool {
        self.can_start_in_time(world, unit) && !self.must_wait(world, unit)
    }

    pub(super) fn is_refused(&self, provider: ProviderId) -> bool {
        members(provider).iter().all(|it| self.refused.contains(it))
    }

    /// The place of the first agent in its list that is neither paused nor refused.
    fn first_open(&self, world: &World, provider: ProviderId) -> Option<usize> {
        members(provider).iter().position(|it| {
            let is_paused = self.paused.get(it).is_some_and(|until| world.now < *until);
            !is_paused && !self.refused.contains(it)
        })
    }

    pub(super) fn is_paused(&self, world: &World, provider: ProviderId) -> bool {
        self.first_open(world, provider).is_none()
    }

    fn must_wait(&self, world: &World, unit: UnitId) -> bool {
        let provider = provider_of(&world.units[unit.0], self.step(world, unit));
        self.waiting || provider.is_some_and(|it| self.is_paused(world, it))
    }

    pub(super) fn check_start(&mut self, world: &World, start: &SessionStart) {
        let SessionStart {
            unit,
            step,
            attempt,
            ref tip,
            ..
        } = *start;
        require!(
            a_unit_has_one_worker,
            world.open_row(unit).is_none(),
            "{unit:?} has a session already"
        );
        if self.handed_in.remove(&unit) {
            require!(
                hand_ins_never_wait,
                step == Step::Work,
                "{unit:?} is taken up as {step:?}"
            );
        } else {
            self.check_step(world, start);
            self.check_may_start(world, unit);
            self.check_finished_work_first(world, start);
            let provider = provider_of(&world.units[unit.0], step);
            require!(
                the_first_agent_that_can_does_the_work,
                provider.is_none_or(|it| self.first_open(world, it) == Some(start.fallback)),
                "{unit:?} gets agent {}",
                start.fallback
            );
            if step == Step::Work {
                self.check_losers_apart(world, unit);
            }
        }
        let used = match step {
            Step::Exam => self.progress[unit.0].failed_exams,
            _ => world.attempts_used(unit),
        };
        require!(
            rules_hold_still,
            attempt == used + 1,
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
            step,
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
        for (by, promised) in [(None, promised), (Some(start.unit), 0)] {
            let Some(limit) = limit(world, start.unit, start.step, by, Resource::MicroUsd) else {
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
            for by in [None, Some(unit)] {
                let limit = limit(
                    world,
                    unit,
                    self.step(world, unit),
                    by,
                    Resource::SessionMillis,
                );
                let late = limit.is_some_and(|limit| {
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
        let queue_is_full = self.queue.len() + self.exams.len()
            >= 4 * world.config.jobs.max(world.config.verify_jobs);
        if queue_is_full
            || self.is_catching_up()
            || self.overestimates(world)
            || self.running.len() >= world.config.jobs
        {
            return;
        }
        for unit in world.ids() {
            require!(
                never_waits_while_work_is_ready,
                !self.can_start_now(world, unit) || self.may_wait_its_turn(world, unit),
                "{unit:?} could start"
            );
        }
    }
}
