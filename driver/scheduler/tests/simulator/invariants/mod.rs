//! The design's promises, as named invariants.
//!
//! The watcher knows what a run's core has been told and what it has asked for, and nothing of
//! the core's own state.

mod attempts;
mod endings;
mod landings;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::{
    Action, Commit, Event, Millis, Outcome, ProviderId, Start, Ticket, UnitId,
};

use crate::world::World;

macro_rules! require {
    ($invariant:ident, $holds:expr, $($detail:tt)+) => {
        assert!($holds, "{}: {}", stringify!($invariant), format_args!($($detail)+))
    };
}
pub(crate) use require;

pub struct Watcher {
    running: BTreeMap<UnitId, sessions::Running>,
    /// Of the sessions that have ended, and have no verdict yet.
    outcomes: BTreeMap<UnitId, Outcome>,
    queue: Vec<landings::Candidate>,
    /// Actions that are neither answered nor cancelled.
    asked: BTreeMap<Ticket, Action>,
    is_landing: bool,
    tip: Commit,
    gate_binds: bool,
    /// The recheck's commit and result.
    rechecked: Option<(Commit, bool)>,
    dropped: BTreeSet<UnitId>,
    paused: BTreeMap<ProviderId, Millis>,
    refused: BTreeSet<ProviderId>,
    waiting: bool,
    drained: bool,
    aborted: bool,
    attempts: attempts::Attempts,
}

impl Watcher {
    pub fn new(world: &World, start: &Start) -> Self {
        let open = world.ids().filter(|unit| world.open_row(*unit).is_some());
        let mut watcher = Self {
            running: open
                .map(|unit| (unit, sessions::Running::left_open(world.now)))
                .collect(),
            outcomes: BTreeMap::new(),
            queue: Vec::new(),
            asked: BTreeMap::new(),
            is_landing: false,
            tip: start.tip.clone(),
            gate_binds: start.gate_binds,
            rechecked: None,
            dropped: BTreeSet::new(),
            paused: BTreeMap::new(),
            refused: BTreeSet::new(),
            waiting: start.waiting,
            drained: false,
            aborted: false,
            attempts: attempts::Attempts::default(),
        };
        start
            .paused
            .iter()
            .for_each(|(provider, until)| watcher.pause(*provider, *until));
        watcher
    }

    pub fn is_running(&self, unit: UnitId) -> bool {
        self.running.contains_key(&unit)
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.asked.contains_key(&ticket)
    }

    pub fn hear(&mut self, world: &World, event: &Event) {
        self.check_woken_in_time(world);
        match event {
            Event::Tick => {}
            Event::Spent { unit, .. } => self.reported(world, *unit),
            Event::SessionEnded { unit, outcome, .. } => self.session_ended(world, *unit, outcome),
            Event::Pause { provider, until } => self.pause(*provider, *until),
            Event::Built { ticket, result } => {
                self.answered(*ticket, result.as_ref().ok(), result.is_ok())
            }
            Event::Checked { ticket, result } => self.checked(*ticket, result),
            Event::Rechecked { ticket, passed } => self.answered(*ticket, None, *passed),
            Event::Landed => self.is_landing = false,
            Event::TipMoved { tip } if self.is_landing || *tip == self.tip => {}
            Event::TipMoved { tip } | Event::NotLanded { tip } => {
                (self.tip, self.is_landing) = (tip.clone(), false);
                self.outdate_from(0);
            }
            Event::WaitOver => self.waiting = false,
            Event::Planned(_) | Event::Reopened(_) => self.rechecked = None,
            Event::Dropped(unit) => self.dropped.extend(world.open_row(*unit).map(|_| *unit)),
            Event::Drain => self.drained = true,
            Event::Abort => self.aborted = true,
            Event::Lent(_) | Event::Returned(_) | Event::HandedIn(_) => {
                unreachable!("no simulated unit is lent out")
            }
        }
    }

    /// Comes before the action is carried out.
    pub fn see(&mut self, world: &World, action: &Action) {
        match action {
            Action::Start { unit, attempt, tip } => self.check_start(world, *unit, *attempt, tip),
            Action::Attach { unit } => {
                require!(
                    nothing_paid_for_is_lost,
                    self.is_running(*unit),
                    "{unit:?} has no session to attach to"
                );
            }
            Action::Stop { unit } => self.check_stop(world, *unit),
            Action::Build { ticket, .. }
            | Action::Verify { ticket, .. }
            | Action::Gate { ticket, .. }
            | Action::Recheck { ticket, .. } => {
                self.check_question(world, action);
                self.asked.insert(*ticket, action.clone());
            }
            Action::Cancel { ticket } => drop(self.asked.remove(ticket)),
            Action::Land(landing) => self.check_landing(world, landing),
            Action::Settle { unit, verdict } => self.check_verdict(world, *unit, verdict),
            Action::Refund { unit } => self.attempts.refunded(*unit),
            Action::Paused { provider, until } => self.pause(*provider, *until),
            Action::Finish(reasons) => self.check_ending(world, reasons),
        }
    }

    /// Comes after a step's last action.
    pub fn check_rest(&self, world: &World) {
        self.attempts.check_all_refunded();
        self.check_nothing_waits(world);
        self.check_sessions_stopped(world);
        self.check_slots(world);
    }

    fn pause(&mut self, provider: ProviderId, until: Millis) {
        let paused = self.paused.entry(provider).or_default();
        *paused = until.max(*paused);
    }

    fn is_aborting(&self, world: &World) -> bool {
        self.aborted
            || world
                .config
                .deadline
                .is_some_and(|deadline| world.now >= deadline)
    }
}
