//! The design's promises, as named invariants.
//!
//! The watcher knows what a run's core has been told and what it has asked for, and nothing of
//! the core's own state.

mod attempts;
mod endings;
mod landings;
mod leases;
mod races;
mod recheck;
mod reviews;
mod sessions;
mod steps;
mod stops;
mod workspaces;

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::{
    Action, CheckRequest, Event, Failure, Millis, Oid, ProviderId, RaceQuery, Reason,
    ScreenRequest, Start, Ticket, UnitId, UnitState,
};

use crate::progress::Progress;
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
    ended: BTreeMap<UnitId, sessions::Ended>,
    /// As the world's, but it also knows of this run's declined starts.
    progress: Vec<Progress>,
    /// How many of those were outdated, since the unit's last failure or question.
    outdated: BTreeMap<UnitId, u32>,
    /// The units whose examiner has handed in tests, with what came of confirming them.
    exams: BTreeMap<UnitId, Option<Result<(), Failure>>>,
    queue: Vec<landings::Candidate>,
    /// Actions that are neither answered nor cancelled.
    asked: BTreeMap<Ticket, Action>,
    is_landing: bool,
    /// Some check of this run has failed, so the queue may keep candidates out of its line.
    has_seen_failure: bool,
    /// The units that have lost a race in this run, whether or not that was free.
    losers: BTreeSet<UnitId>,
    tip: Oid,
    gate_binds: bool,
    /// The recheck's commit and result.
    rechecked: Option<(Oid, bool)>,
    dropped: BTreeSet<UnitId>,
    paused: BTreeMap<ProviderId, Millis>,
    refused: BTreeSet<ProviderId>,
    waiting: bool,
    /// What should have made the run stop.
    stops: Vec<Reason>,
    /// The tip, while it is someone else's.
    foreign_tip: Option<Oid>,
    /// Units whose start was declined for a lease that is still in force.
    leased: BTreeSet<UnitId>,
    /// Hand-ins that must be taken up in this step.
    handed_in: BTreeSet<UnitId>,
    repair: recheck::Repair,
    attempts: attempts::Attempts,
}

impl Watcher {
    pub fn new(world: &World, start: &Start) -> Self {
        let open = world.rows.iter().filter(|row| row.verdict.is_none());
        let mut watcher = Self {
            running: open
                .map(|row| {
                    (
                        UnitId(row.unit),
                        sessions::Running::left_open(row.step, world.now),
                    )
                })
                .collect(),
            ended: BTreeMap::new(),
            progress: world.progress.clone(),
            outdated: BTreeMap::new(),
            exams: BTreeMap::new(),
            queue: Vec::new(),
            asked: BTreeMap::new(),
            is_landing: false,
            has_seen_failure: false,
            losers: BTreeSet::new(),
            tip: start.tip,
            gate_binds: start.gate_binds,
            rechecked: None,
            dropped: BTreeSet::new(),
            paused: BTreeMap::new(),
            refused: BTreeSet::new(),
            waiting: start.waiting,
            stops: Vec::new(),
            foreign_tip: None,
            leased: BTreeSet::new(),
            handed_in: BTreeSet::new(),
            repair: recheck::Repair::default(),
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

    pub fn hear(&mut self, world: &World, event: &Event) {
        self.progress.resize(world.units.len(), Progress::default());
        self.check_woken_in_time(world);
        match event {
            Event::Tick | Event::Slept(_) => {}
            Event::Spent { unit, .. } => self.reported(world, *unit),
            Event::StartDeclined { unit, why } => self.declined(world, *unit, *why),
            Event::SessionEnded(end) => self.session_ended(world, end),
            Event::Pause { provider, until } => self.pause(*provider, *until),
            Event::Built { ticket, result } => {
                self.answered(*ticket, result.as_ref().ok().copied(), result.is_ok())
            }
            Event::Checked { ticket, result } => self.checked(*ticket, result),
            Event::RaceJudged { ticket, contested } => self.race_judged(*ticket, contested),
            Event::ExamChecked { ticket, result } => self.exam_checked(*ticket, result),
            Event::CannotWork(failure) => self.attempts.hopeless.push(failure.clone()),
            Event::TipRed { ticket } => self.tip_is_red(*ticket),
            Event::Rechecked {
                ticket,
                checks,
                repair_was_dropped,
            } => {
                self.rechecked(world, *ticket, checks, *repair_was_dropped);
            }
            Event::Landed => self.is_landing = false,
            Event::NotLanded(moved) => {
                self.is_landing = false;
                self.outdate_from(0);
                if let Some(moved) = moved {
                    self.tip_moved(moved);
                }
            }
            Event::TipMoved(moved) => self.tip_moved(moved),
            Event::WaitOver => self.waiting = false,
            Event::Planned { .. } | Event::Restored(_) => self.rechecked = None,
            Event::Reopened(unit) => {
                self.rechecked = None;
                self.attempts.refusals.remove(unit);
                self.leased.remove(unit);
            }
            Event::Dropped(unit) => {
                self.dropped.extend(world.open_row(*unit).map(|_| *unit));
                self.leased.remove(unit);
            }
            Event::Leases(leases) => self.leases_seen(world, leases),
            Event::Stop(cause) => self.stops.push(Reason::Stopped(*cause)),
        }
    }

    /// Comes before the action is carried out.
    pub fn see(&mut self, world: &World, action: &Action) {
        self.progress.resize(world.units.len(), Progress::default());
        match action {
            Action::Start(start) => self.check_start(world, start),
            Action::Attach(start) => self.check_attach(world, start),
            Action::AdoptTip(tip) => {
                require!(
                    foreign_commits_obey_the_rules,
                    *tip == self.tip,
                    "{tip:?} is adopted"
                );
            }
            Action::ConfirmClaim { unit, .. } => self.check_claim(world, *unit, true),
            Action::RefuteClaim { unit } => self.check_claim(world, *unit, false),
            Action::AddRepair => self.repair.check_added(),
            Action::Stop { unit } => self.check_stop(world, *unit),
            Action::Build { ticket, .. }
            | Action::ConfirmExam { ticket, .. }
            | Action::Screen(ScreenRequest { ticket, .. })
            | Action::FindRace(RaceQuery { ticket, .. })
            | Action::Verify(CheckRequest { ticket, .. })
            | Action::Gate(CheckRequest { ticket, .. })
            | Action::Recheck { ticket, .. } => {
                self.check_question(world, action);
                self.asked.insert(*ticket, action.clone());
            }
            Action::Cancel { ticket } => drop(self.asked.remove(ticket)),
            Action::Land(landing) => self.check_landing(world, landing),
            Action::Settle { unit, verdict, .. } => self.check_verdict(world, *unit, verdict),
            Action::TurnedHot(_) => {}
            Action::Refund {
                unit,
                attempts,
                reopens,
            } => {
                let is_exhausted = *attempts > 0 && world.state(*unit) == UnitState::Exhausted;
                require!(
                    rules_hold_still,
                    *reopens == is_exhausted,
                    "{unit:?} reopens: {reopens}"
                );
                self.attempts.note_refund(*unit, *attempts);
            }
            Action::Paused { provider, until } => self.pause(*provider, *until),
            Action::Finish(reasons) => self.check_ending(world, reasons),
        }
    }

    /// Comes after a step's last action.
    pub fn check_rest(&mut self, world: &World) {
        self.note_failed_heads(world);
        self.repair.check_not_due();
        self.check_hand_ins_taken();
        self.check_nothing_waits(world);
        self.check_sessions_stopped(world);
        self.check_slots(world);
        self.check_exams_confirmed(world);
    }

    fn pause(&mut self, provider: ProviderId, until: Millis) {
        let paused = self.paused.entry(provider).or_default();
        *paused = until.max(*paused);
    }
}
