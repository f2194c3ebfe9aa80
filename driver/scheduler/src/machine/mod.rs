//! The state machine: its state, and what each event leads to.

mod branch;
mod commands;
mod ending;
mod history;
mod leases;
mod outcomes;
mod races;
mod recheck;
mod roles;
mod spending;
mod starting;
mod steps;
mod stopping;
mod streak;

use std::collections::{BTreeMap, BTreeSet};

use self::recheck::{Recheck, Repair};
use self::stopping::Mode;
use crate::contention::Contention;
use crate::outbox::Outbox;
use crate::plan::Plan;
use crate::provider::{Provider, Providers};
use crate::queue::Queue;
use crate::{
    Action, Config, Event, Millis, Oid, ProviderId, Reason, Resource, Scope, Spend, Start, Ticket,
    UnitId, UnitKind, UnitState,
};

#[derive(Clone, Debug, Default)]
struct Session {
    /// Known from its first report: getting a workspace ready is not a session's time.
    started: Option<Millis>,
    /// The tip that its workspace was given. `None` if an earlier run began it.
    base: Option<Oid>,
    spend: Spend,
    /// The part of the dollar limit that is set aside for it.
    share_micro_usd: u64,
    told_to_stop: bool,
    /// An earlier run left the session open, and what it has spent is not known yet.
    unheard: bool,
}

impl Session {
    fn report(&mut self, spend: Spend, now: Millis) {
        // A session that this run attached to began before the run did.
        let began = now.saturating_sub(spend[Resource::SessionMillis]);
        self.started = Some(self.started.map_or(began, |known| known.min(began)));
        self.spend = self.spend.max(spend);
        self.unheard = false;
    }

    fn spend_at(&self, now: Millis) -> Spend {
        let mut spend = self.spend;
        let elapsed = &mut spend[Resource::SessionMillis];
        *elapsed = now
            .saturating_sub(self.started.unwrap_or(now))
            .max(*elapsed);
        spend
    }
}

#[derive(Clone, Debug)]
pub struct Scheduler {
    config: Config,
    plan: Plan,
    width: usize,
    queue: Queue,
    sessions: BTreeMap<UnitId, Session>,
    /// The units whose examiner has ended, each with the ticket for confirming its tests.
    confirming: BTreeMap<UnitId, Option<Ticket>>,
    /// A session owns its workspace from its start until its work is collected.
    workspaces: BTreeMap<UnitId, usize>,
    providers: Providers,
    contention: Contention,
    /// Units in flight whose kept work is being checked once more.
    free: BTreeSet<UnitId>,
    /// See [`SessionEnd::has_hint`](crate::SessionEnd::has_hint).
    hinted: BTreeSet<UnitId>,
    /// Units in flight that a person has dropped. The drop takes effect unless they are landing
    /// already.
    dropping: BTreeSet<UnitId>,
    /// Units in flight whose work an outside agent committed on the branch itself.
    on_branch: BTreeSet<UnitId>,
    /// How many more units planners may add.
    planning_allowance: usize,
    /// How many units each planner in the merge queue adds once it lands.
    proposals: BTreeMap<UnitId, usize>,
    streak: streak::Streak,
    /// Failures that no further attempt could mend.
    hopeless: Vec<crate::Failure>,
    /// The summaries of the guard's refusals in this run, since each unit's fresh set of attempts.
    refusals: BTreeMap<UnitId, BTreeSet<String>>,
    occupant: Option<UnitId>,
    recheck: Recheck,
    repair: Repair,
    /// Reviews that have sent work back, until their fixes are in the plan.
    awaiting_fix: BTreeSet<UnitId>,
    mode: Mode,
    /// What has made the run stop early.
    stops: Vec<Reason>,
    waiting: bool,
    now: Millis,
    out: Outbox,
}

impl Scheduler {
    /// Nothing happens before the first [`step`](Self::step).
    pub fn new(config: Config, mut start: Start, now: Millis) -> Self {
        history::refine_estimates(&mut start.units, &start.history);
        let mut scheduler = Self {
            plan: Plan::new(start.units, config.jobs > 1, config.overlap),
            width: start.width,
            queue: Queue::new(start.tip, start.gate_binds, &config),
            mode: match config.scope {
                Scope::Job => Mode::Running,
                Scope::HandIns => Mode::Draining,
            },
            config,
            sessions: BTreeMap::new(),
            confirming: BTreeMap::new(),
            workspaces: BTreeMap::new(),
            providers: Providers {
                states: BTreeMap::new(),
                fallbacks: start.fallbacks,
            },
            contention: Contention::default(),
            free: BTreeSet::new(),
            hinted: BTreeSet::new(),
            dropping: BTreeSet::new(),
            on_branch: BTreeSet::new(),
            planning_allowance: start.planning_allowance,
            proposals: BTreeMap::new(),
            streak: streak::Streak::default(),
            hopeless: Vec::new(),
            refusals: BTreeMap::new(),
            occupant: start.occupant,
            recheck: Recheck::Due,
            repair: Repair::Unused,
            awaiting_fix: BTreeSet::new(),
            stops: Vec::new(),
            waiting: start.waiting,
            now,
            out: Outbox::default(),
        };
        for (provider, until) in start.paused {
            scheduler.pause(provider, until);
        }
        scheduler.set_first_steps(0);
        scheduler.resume(&start.history);
        scheduler
    }

    pub fn step(&mut self, now: Millis, event: Event) -> Vec<Action> {
        if self.mode != Mode::Ended {
            self.now = self.now.max(now);
            self.hear(event);
            self.act();
        } else if let Event::Planned { units, .. } = event {
            // The run has ended, but the caller may still ask for the new units' states.
            self.plan.update(units);
        }
        std::mem::take(&mut self.out.actions)
    }

    /// When to send [`Event::Tick`] if nothing else happens.
    pub fn next_wake(&self) -> Option<Millis> {
        let pauses = self
            .providers
            .states
            .values()
            .filter(|provider| !provider.is_paused_too_long)
            .map(|provider| provider.paused_until);
        let times = pauses
            .chain(self.config.deadline)
            .chain(self.time_budget_ends());
        times.filter(|time| *time > self.now).min()
    }

    pub fn tip(&self) -> Oid {
        self.queue.tip
    }

    pub fn is_landing(&self) -> bool {
        self.queue.is_landing()
    }

    pub fn state(&self, unit: UnitId) -> UnitState {
        self.plan[unit].state
    }

    pub fn kind(&self, unit: UnitId) -> UnitKind {
        self.plan[unit].kind
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Slept(time) => self.slept(time),
            Event::StartDeclined { unit, why } => self.start_declined(unit, why),
            Event::Spent { unit, spend } => {
                if let Some(session) = self.sessions.get_mut(&unit) {
                    session.report(spend, self.now);
                }
            }
            Event::SessionEnded(end) => self.session_ended(end),
            Event::Pause { provider, until } => self.pause(provider, until),
            Event::Built { ticket, result } => self.queue.built(ticket, result),
            Event::Checked { ticket, result } => self.queue.checked(ticket, result, &mut self.out),
            Event::RaceJudged { ticket, contested } => self.queue.race_judged(ticket, contested),
            Event::ExamChecked { ticket, result } => self.exam_checked(ticket, result),
            Event::TipRed { ticket } => self.tip_is_red(ticket),
            Event::CannotWork(failure) => self.hopeless.push(failure),
            Event::Landed => self.landed(),
            Event::NotLanded(moved) => self.not_landed(moved),
            Event::TipMoved(moved) => self.tip_moved(moved),
            Event::Rechecked {
                ticket,
                checks,
                repair_was_dropped,
            } => self.rechecked(ticket, &checks, repair_was_dropped),
            Event::WaitOver => self.waiting = false,
            Event::Planned { units, width } => self.planned(units, width),
            Event::Reopened(unit) => self.reopen(unit),
            Event::Dropped(unit) => self.drop_unit(unit),
            Event::Restored(unit) => self.restore(unit),
            Event::Leases(leases) => self.leases_seen(&leases),
            Event::Stop(cause) => self.stop(Reason::Stopped(cause)),
        }
    }

    fn act(&mut self) {
        if self.is_past_deadline() {
            self.mode = Mode::Aborting;
        }
        if self.mode.proves_work() {
            self.judge_failures();
            self.queue.advance(&mut self.out);
        } else {
            self.queue.cancel_all(&mut self.out);
            if self.recheck.is_running() {
                self.forget_recheck();
            }
        }
        self.confirm_exams();
        self.stop_sessions();
        if self.starts_sessions() && !self.awaits_plan() {
            self.skip_readings();
            self.start_sessions();
            self.start_recheck();
        }
        if self.has_ended() {
            self.refund_shared_failures();
            self.out.actions.push(Action::Finish(self.reasons()));
            self.mode = Mode::Ended;
        }
    }

    fn pause(&mut self, provider: ProviderId, until: Millis) {
        let now = self.now;
        self.change_provider(provider, |state| state.pause(now, until));
    }

    fn change_provider(&mut self, provider: ProviderId, change: impl FnOnce(&mut Provider)) {
        let state = self.providers.states.entry(provider).or_default();
        let before = state.paused_until.max(self.now);
        change(state);
        if state.paused_until > before && !state.down {
            self.out.actions.push(Action::Paused {
                provider,
                until: state.paused_until,
            });
        }
    }
}
