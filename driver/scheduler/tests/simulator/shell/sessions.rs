//! Starting, following and stopping the simulated sessions.

use shiftwork_scheduler::Checkout;
use shiftwork_scheduler::{
    Declined, Event, FailureKind, LeaseState, Outcome, SessionEnd, SessionStart, Step, StopCause,
    UnitId,
};

use super::{Crash, Due, Shell};
use crate::invariants::require;
use crate::progress::provider_of;
use crate::repository::Change;
use crate::world::{Row, TURN};

impl Shell<'_> {
    pub(super) fn start(&mut self, start: &SessionStart) -> Result<(), Crash> {
        let unit = start.unit;
        let lease = self.world.lease(unit);
        if let Some(why) = self.why_not_start(start, lease) {
            self.answers.push_back(Event::StartDeclined { unit, why });
            return Ok(());
        }
        self.effect()?;
        let is_allowed = self.world.allowed.remove(&unit);
        let step = match lease {
            Some(_) => Step::Work,
            None if is_allowed && self.world.finished_work(unit).is_some() => Step::Reproof,
            None => start.step,
        };
        let id = self.world.rows.len();
        self.world.sessions[unit.0].push(id);
        self.world.rows.push(Row {
            unit: unit.0,
            step,
            has_model: provider_of(&self.world.units[unit.0], step).is_some(),
            is_handed_in: lease.is_some(),
            is_free: is_allowed && step == Step::Reproof,
            fallback: start.fallback,
            is_collected: step == Step::Reproof,
            workspace: start.workspace.filter(|_| lease.is_none()),
            ..Row::default()
        });
        if lease.is_some() {
            self.receive_hand_in(id);
        } else if step == Step::Reproof {
            self.world.spawn(id);
        } else {
            self.effect()?;
            if step == Step::Work && self.world.units[unit.0].is_single_shot() {
                let is_first = self.world.fired.insert(unit);
                require!(a_single_shot_runs_once, is_first, "{unit:?} runs again");
            }
            self.world.spawn(id);
        }
        self.after(0, Due::Poll(id));
        Ok(())
    }

    fn why_not_start(
        &mut self,
        start: &SessionStart,
        lease: Option<LeaseState>,
    ) -> Option<Declined> {
        match lease {
            Some(LeaseState::InForce) => return Some(Declined::Leased),
            Some(LeaseState::HandedIn) => return None,
            None => {}
        }
        if self.world.random.percent(self.world.trouble / 30) {
            self.answers.push_front(Event::Stop(StopCause::Error));
        }
        let has_failed = matches!(self.answers.front(), Some(Event::Stop(_)));
        if has_failed || !self.core.starts_sessions() {
            return Some(Declined::Stopped);
        }
        if !self.world.random.percent(self.world.trouble / 4) {
            return None;
        }
        match start.step {
            Step::Exam => None,
            Step::Work => {
                let is_stale = self.world.fresh_exams.remove(&start.unit);
                is_stale.then_some(Declined::Outdated(Step::Exam))
            }
            _ => Some(Declined::Outdated(Step::Work)),
        }
    }

    fn receive_hand_in(&mut self, id: usize) {
        let world = &mut *self.world;
        world.leases.remove(&UnitId(world.rows[id].unit));
        world.spawn(id);
        let is_on_branch = world.random.percent(30);
        let is_refused = world.random.percent(world.trouble);
        let refusal = world.failure(FailureKind::Refused);
        let process = world.rows[id].process.as_mut().expect("it was spawned");
        process.ends = world.now;
        process.is_on_branch = is_on_branch;
        if is_refused {
            process.outcome = Outcome::Failed(refusal);
        }
    }

    pub(super) fn stop(&mut self, unit: UnitId) -> Result<(), Crash> {
        self.effect()?;
        // Its start may just have been declined.
        let Some(id) = self.world.open_row(unit) else {
            return Ok(());
        };
        let delay = self.world.random.within(0..=TURN);
        let end = self.world.now + delay;
        if let Some(process) = &mut self.world.rows[id].process
            && process.ends > end
        {
            process.ends = end;
            process.outcome = Outcome::Unfinished;
            self.after(delay, Due::Poll(id));
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, id: usize) -> Option<Event> {
        let row = self.world.rows[id].clone();
        let now = self.world.now;
        let unit = UnitId(row.unit);
        let spend = row.spend_at(now);
        let process = row.process();
        if row.verdict.is_some() || !self.watcher.is_running(unit) {
            return None;
        }
        if now < process.ends {
            let next_turn = TURN - (now - process.started) % TURN;
            self.after(next_turn.min(process.ends - now), Due::Poll(id));
            return Some(Event::Spent { unit, spend });
        }
        let mut end = SessionEnd {
            unit,
            step: row.step,
            outcome: process.outcome.clone(),
            spend,
            fallback: row.fallback,
            left_changes: process.change != Change::Nothing,
            paths: vec![format!("file-{}", row.unit % 3)],
            is_new_work: row.step == Step::Work && !row.is_handed_in,
            has_hint: false,
            is_free: row.is_free,
            is_unpriced: process.is_unpriced,
            is_on_branch: process.is_on_branch,
            proposed_units: process.proposed_units,
        };
        if !row.is_collected && self.world.random.percent(self.world.trouble / 20) {
            end.outcome = Outcome::Uncollected;
            return Some(Event::SessionEnded(end));
        }
        self.world.rows[id].is_collected = true;
        if self.world.config.checkout == Checkout::InPlace {
            self.world.occupant = end.left_changes.then_some(unit);
        }
        if end.outcome == Outcome::Work && end.proposed_units > self.core.planning_allowance() {
            end.outcome = Outcome::Failed(self.world.failure(FailureKind::Refused));
        }
        Some(Event::SessionEnded(end))
    }
}
