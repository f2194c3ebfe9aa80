//! Units that agents outside the run have leased, and the work that those hand in.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::clock;
use base::exit::Refusal;
use checkpoints::journal::{Outcome, Session};
use job::lease::{Leases, Turn};
use repo::git::{self, Oid};
use scheduler::{Event, UnitId};

use super::{Engine, Message};
use crate::site;

impl Engine<'_> {
    /// Answers the scheduler's wish to start a unit if a lease has a say in that. False if the
    /// unit is the run's own to start.
    pub(super) fn yield_to_lease(&mut self, id: UnitId, attempt: u32, tip: Oid) -> bool {
        match self.turn_of(id) {
            Ok(Turn::Free) if !self.options.hand_ins_only => return false,
            Ok(Turn::HandedIn(session, site)) => {
                let (cx, assignment) = (Arc::clone(&self.cx), self.assignment(id, attempt, tip));
                let (_, cancel) = self.watch(id, &assignment);
                let unit = &session.unit;
                self.display.note(&format!("{unit} is handed in"));
                if session.outcome == Outcome::Unproven {
                    self.begin_baseline(id, git::oid(session.tip.as_bytes()).unwrap_or(tip));
                }
                self.spawn(async move {
                    let received = site::receive(&cx, &assignment, *session, site, &cancel).await;
                    Message::Ended(id, received.map(Box::new))
                });
                return true;
            }
            Ok(Turn::Lent { until_ms }) => self.display.note(&format!(
                "{} is leased to another agent until {}",
                self.plan.unit(id).id,
                clock::moment(until_ms)
            )),
            Ok(Turn::Free) => {}
            Err(error) => self.guard(Err(error)),
        }
        self.events.push_back(Event::Lent(id));
        true
    }

    fn turn_of(&self, id: UnitId) -> Result<Turn> {
        let unit = self.plan.unit(id);
        let running = self.running.keys().map(|id| self.plan.unit(*id).id.clone());
        let turn = Leases::update(&self.cx.paths, |leases| {
            if self.cx.in_place && leases.lent.contains_key(&unit.id) {
                bail!(Refusal::needs_person(
                    format!("{} has been leased to another agent", unit.id),
                    "run the job without --in-place"
                ));
            }
            Ok(leases.take_for_run(&unit, running.collect()))
        })?;
        match &turn {
            Turn::HandedIn(session, _) if self.strike_if_received(session)? => self.turn_of(id),
            _ => Ok(turn),
        }
    }

    /// A run may have been killed between its journal and the table.
    fn strike_if_received(&self, hand_in: &Session) -> Result<bool> {
        let known = self.cx.journal.sessions_of(&hand_in.unit)?;
        let is_received = known.iter().any(|session| session.id == hand_in.id);
        if is_received {
            site::strike(&self.cx.paths, hand_in)?;
        }
        Ok(is_received)
    }

    /// Tells the scheduler of hand-ins, and of leases that have ended.
    pub(super) fn watch_leases(&mut self) -> Result<()> {
        let leases = Leases::read(&self.cx.paths)?;
        for (unit, lease) in &leases.lent {
            if let (Some(id), Some(hand_in)) = (self.plan.id_of(unit), &lease.hand_in)
                && !self.running.contains_key(&id)
                && !self.strike_if_received(hand_in)?
            {
                self.events.push_front(Event::HandedIn(id));
            }
        }
        let is_back = |id: &UnitId| {
            let lease = leases.lent.get(&self.plan.unit(*id).id);
            !lease.is_some_and(|lease| lease.holds())
        };
        let back: Vec<UnitId> = self.scheduler.lent().filter(is_back).collect();
        self.events.extend(back.into_iter().map(Event::Returned));
        Ok(())
    }
}
