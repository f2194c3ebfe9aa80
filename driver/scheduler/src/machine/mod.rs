//! The state machine itself.

mod ending;
mod lending;
mod outcomes;
mod starting;

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::Plan;
use crate::provider::Provider;
use crate::queue::{Outbox, Queue};
use crate::{
    Action, Commit, Config, Event, Millis, ProviderId, Resource, Spend, Standing, Start, Ticket,
    UnitId, Verdict,
};

#[derive(Clone, Debug)]
struct Session {
    /// Known from its first report: getting a workspace ready is not a session's time.
    started: Option<Millis>,
    spend: Spend,
    told_to_stop: bool,
    dropped: bool,
    /// An earlier run left it open, and what it has spent is not known yet.
    unheard: bool,
}

impl Session {
    fn report(&mut self, spend: Spend, now: Millis) {
        // One that was attached to began before this run did.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Running,
    Draining,
    Aborting,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Recheck {
    Due,
    Running(Ticket),
    Passed,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Scheduler {
    config: Config,
    plan: Plan,
    queue: Queue,
    sessions: BTreeMap<UnitId, Session>,
    providers: BTreeMap<ProviderId, Provider>,
    /// Sessions in a row that ended unfinished, for the units that have any.
    unfinished: BTreeMap<UnitId, u32>,
    /// Dropped while they were landing: that holds only if the landing fails.
    dropped_late: BTreeSet<UnitId>,
    lent: BTreeSet<UnitId>,
    streak: outcomes::Streak,
    /// By sessions that have ended.
    spent: Spend,
    occupant: Option<UnitId>,
    recheck: Recheck,
    mode: Mode,
    told: bool,
    waiting: bool,
    now: Millis,
    out: Outbox,
}

impl Scheduler {
    /// Nothing happens before the first [`step`](Self::step).
    pub fn new(config: Config, start: Start, now: Millis) -> Self {
        let mut scheduler = Self {
            plan: Plan::new(start.units, config.jobs > 1),
            queue: Queue::new(start.tip, start.gate_binds, &config),
            config,
            sessions: BTreeMap::new(),
            providers: BTreeMap::new(),
            unfinished: BTreeMap::new(),
            dropped_late: BTreeSet::new(),
            lent: BTreeSet::new(),
            streak: outcomes::Streak::default(),
            spent: start.spent,
            occupant: start.occupant,
            recheck: Recheck::Due,
            mode: Mode::Running,
            told: false,
            waiting: start.waiting,
            now,
            out: Outbox::default(),
        };
        for (provider, until) in start.paused {
            scheduler.pause(provider, until);
        }
        for unit in scheduler.plan.ids() {
            if matches!(
                scheduler.plan[unit].standing,
                Standing::Working | Standing::Proving
            ) {
                scheduler.open_session(unit, Action::Attach { unit });
            }
        }
        scheduler
    }

    pub fn step(&mut self, now: Millis, event: Event) -> Vec<Action> {
        if self.mode != Mode::Ended {
            self.now = self.now.max(now);
            self.hear(event);
            self.act();
        }
        std::mem::take(&mut self.out.actions)
    }

    /// When to send [`Event::Tick`] if nothing else happens.
    pub fn next_wake(&self) -> Option<Millis> {
        let pauses = self
            .providers
            .values()
            .filter(|provider| !provider.is_paused_too_long)
            .map(|provider| provider.paused_until);
        let times = pauses
            .chain(self.config.deadline)
            .chain(self.time_budget_ends());
        times.filter(|time| *time > self.now).min()
    }

    pub fn tip(&self) -> &Commit {
        &self.queue.tip
    }

    /// False while the gate is red with permission.
    pub fn gate_binds(&self) -> bool {
        self.queue.gate_binds
    }

    pub fn standing(&self, unit: UnitId) -> Standing {
        self.plan[unit].standing
    }

    /// Running sessions included.
    pub fn spent(&self) -> Spend {
        self.sessions
            .values()
            .fold(self.spent, |sum, session| sum + session.spend_at(self.now))
    }

    pub fn spent_by(&self, unit: UnitId) -> Spend {
        let running = self
            .sessions
            .get(&unit)
            .map(|session| session.spend_at(self.now));
        self.plan[unit].spent + running.unwrap_or_default()
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Spent { unit, spend } => {
                if let Some(session) = self.sessions.get_mut(&unit) {
                    session.report(spend, self.now);
                }
            }
            Event::SessionEnded {
                unit,
                outcome,
                spend,
                left_changes,
            } => {
                self.session_ended(unit, outcome, spend, left_changes);
            }
            Event::Pause { provider, until } => self.pause(provider, until),
            Event::Built { ticket, result } => self.queue.built(ticket, result, &mut self.out),
            Event::Checked { ticket, result } => self.queue.checked(ticket, result, &mut self.out),
            Event::Landed => self.landed(),
            Event::TipMoved { tip } if self.queue.is_landing() || tip == self.queue.tip => {}
            Event::TipMoved { tip } | Event::NotLanded { tip } => {
                self.queue.restart(tip, &mut self.out);
                self.forget_recheck();
                for unit in std::mem::take(&mut self.dropped_late) {
                    self.drop_unit(unit);
                }
            }
            Event::Rechecked { ticket, passed } => {
                if self.recheck == Recheck::Running(ticket) {
                    self.recheck = if passed {
                        Recheck::Passed
                    } else {
                        Recheck::Failed
                    };
                }
            }
            Event::WaitOver => self.waiting = false,
            Event::Planned(changes) => {
                self.plan.update(changes);
                self.forget_recheck();
            }
            Event::Reopened(unit) => self.reopen(unit),
            Event::Dropped(unit) => self.drop_unit(unit),
            Event::Lent(unit) => self.lend(unit),
            Event::Returned(unit) => self.take_back(unit),
            Event::HandedIn(unit) => self.receive(unit),
            Event::Drain => (self.told, self.mode) = (true, self.mode.max(Mode::Draining)),
            Event::Abort => (self.told, self.mode) = (true, Mode::Aborting),
        }
    }

    fn act(&mut self) {
        if self.is_past_deadline() {
            self.mode = Mode::Aborting;
        }
        if self.mode == Mode::Aborting {
            self.queue.rest(&mut self.out);
            if matches!(self.recheck, Recheck::Running(_)) {
                self.forget_recheck();
            }
        } else {
            while let Some((unit, failure)) = self.queue.take_failure(&mut self.out) {
                self.failed(unit, failure);
            }
            self.queue.advance(&mut self.out);
        }
        self.stop_sessions();
        if self.mode == Mode::Running {
            self.start_sessions();
            if self.plan.is_finished() && self.recheck == Recheck::Due {
                let commit = self.queue.tip.clone();
                self.recheck =
                    Recheck::Running(self.out.ask(|ticket| Action::Recheck { ticket, commit }));
            }
        }
        if self.has_ended() {
            self.out.actions.push(Action::Finish(self.reasons()));
            self.mode = Mode::Ended;
        }
    }

    fn is_past_deadline(&self) -> bool {
        self.config
            .deadline
            .is_some_and(|deadline| self.now >= deadline)
    }

    fn pause(&mut self, provider: ProviderId, until: Millis) {
        let now = self.now;
        self.change_provider(provider, |state| state.pause(now, until));
    }

    fn change_provider(&mut self, provider: ProviderId, change: impl FnOnce(&mut Provider)) {
        let state = self.providers.entry(provider).or_default();
        let before = state.paused_until.max(self.now);
        change(state);
        if state.paused_until > before && !state.down {
            self.out.actions.push(Action::Paused {
                provider,
                until: state.paused_until,
            });
        }
    }

    fn forget_recheck(&mut self) {
        if let Recheck::Running(ticket) = self.recheck {
            self.out.actions.push(Action::Cancel { ticket });
        }
        self.recheck = Recheck::Due;
    }

    fn reopen(&mut self, unit: UnitId) {
        self.plan.set_attempts_used(unit, 0);
        if !matches!(
            self.plan[unit].standing,
            Standing::Working | Standing::Proving | Standing::Skipped
        ) {
            self.plan.set(unit, Standing::Open);
            self.forget_recheck();
        }
    }

    fn drop_unit(&mut self, unit: UnitId) {
        if let Some(session) = self.sessions.get_mut(&unit) {
            session.dropped = true;
        } else if self.plan[unit].standing != Standing::Proving {
            self.plan.set(unit, Standing::Finished);
        } else if self.queue.remove(unit, &mut self.out) {
            self.settle(unit, Verdict::Dropped, Standing::Finished);
        } else {
            self.dropped_late.insert(unit);
        }
    }

    fn settle(&mut self, unit: UnitId, verdict: Verdict, standing: Standing) {
        self.plan.set(unit, standing);
        self.out.actions.push(Action::Settle { unit, verdict });
    }
}
