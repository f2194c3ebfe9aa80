//! How a run stops early, and which sessions it ends.

use super::Scheduler;
use crate::{Action, Reason, StopCause, UnitId};

/// A run only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Running,
    /// No session starts. The running ones end by themselves, and their work is proven.
    Draining,
    /// The running sessions end by themselves, and their work is kept for a later run to prove.
    Collecting,
    /// Everything is ended now, and all work is kept.
    Aborting,
    Ended,
}

impl Mode {
    pub fn proves_work(self) -> bool {
        self <= Self::Draining
    }

    fn after(reason: &Reason) -> Self {
        match reason {
            // After a lost lock, another CI run may be starting the same units.
            Reason::Stopped(StopCause::Signal | StopCause::Error | StopCause::LockLost)
            | Reason::BranchRewritten(_)
            | Reason::ProtectedChanged { .. } => Self::Aborting,
            Reason::TipRed => Self::Collecting,
            _ => Self::Draining,
        }
    }
}

impl Scheduler {
    /// Once this is false, decline any [`Action::Start`] that has not been carried out yet,
    /// unless its work is handed in.
    pub fn starts_sessions(&self) -> bool {
        self.mode == Mode::Running && !self.streak.is_shared()
    }

    /// Whether something has made the run stop early.
    pub fn is_stopping(&self) -> bool {
        !self.stops.is_empty()
    }

    pub(super) fn stop(&mut self, reason: Reason) {
        self.mode = self.mode.max(Mode::after(&reason));
        if !self.stops.contains(&reason) {
            self.stops.push(reason);
        }
    }

    pub(super) fn is_past_deadline(&self) -> bool {
        self.config
            .deadline
            .is_some_and(|deadline| self.now >= deadline)
    }

    pub(super) fn stop_sessions(&mut self) {
        let spent = self.spent();
        let is_out_of_budget = |unit| {
            let reached = self.budgets_reached(unit, spent);
            reached.iter().any(|budget| budget.resource.is_metered())
        };
        let running = self.sessions.iter().filter(|(_, it)| !it.told_to_stop);
        let mut to_stop: Vec<UnitId> = running.map(|(unit, _)| *unit).collect();
        to_stop.retain(|unit| {
            self.mode == Mode::Aborting || self.dropping.contains(unit) || is_out_of_budget(*unit)
        });
        for unit in to_stop {
            if let Some(session) = self.sessions.get_mut(&unit) {
                session.told_to_stop = true;
                session.spend = session.spend_at(self.now);
            }
            self.out.actions.push(Action::Stop { unit });
        }
    }
}
