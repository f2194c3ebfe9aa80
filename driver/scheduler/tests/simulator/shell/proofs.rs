//! The simulated builds, checks and landings.

use shiftwork_scheduler::{
    BranchMove, Event, FailureKind, FinalCheck, Oid, RaceQuery, ScreenRequest, Ticket, UnitId,
    UnitState,
};

use super::{Crash, Due, Shell};
use crate::invariants::require;
use crate::repository::Change;
use crate::world::MOST_PLANNED_UNITS;

impl Shell<'_> {
    pub(super) fn build(&mut self, ticket: Ticket, unit: UnitId, onto: Oid) {
        let id = self.row(unit);
        let change = self.world.rows[id].process().change;
        let built = self.world.repository.apply(id, unit, change, onto);
        let result = built.ok_or_else(|| self.world.failure(FailureKind::Conflict));
        self.within(100, Due::Event(Event::Built { ticket, result }));
    }

    pub(super) fn screen(&mut self, screen: ScreenRequest) {
        let id = self.row(screen.unit);
        let change = self.world.rows[id].process().change;
        let repository = &mut self.world.repository;
        let failure = match repository.apply(id, screen.unit, change, screen.onto) {
            None => Some(FailureKind::Conflict),
            Some(_) if !repository.passes_verify(change, screen.onto) => Some(FailureKind::Check),
            Some(commit) => self.gate(commit).filter(|_| screen.with_gate),
        };
        self.answer_check(screen.ticket, failure, screen.suspect_tip);
    }

    pub(super) fn find_race(&mut self, query: RaceQuery) {
        let change = self.world.rows[self.row(query.unit)].process().change;
        let contested = match change {
            Change::ConflictsWith(other) => Some(vec![format!("file-{}", other.0 % 3)]),
            Change::FailsVerifyWith(_) | Change::BreaksGateWith(_) => Some(Vec::new()),
            _ => (!query.needs_check).then(Vec::new),
        };
        let ticket = query.ticket;
        self.within(3_000, Due::Event(Event::RaceJudged { ticket, contested }));
    }

    pub(super) fn verify(&mut self, unit: UnitId, onto: Oid, commit: Oid) -> Option<FailureKind> {
        let row = &self.world.rows[self.row(unit)];
        let work = row.process();
        if !self.world.repository.passes_verify(work.change, onto) {
            return Some(FailureKind::Check);
        }
        match work.flaw {
            Some(FailureKind::TestChange | FailureKind::Dispute) if row.is_handed_in => {}
            Some(flaw) => return Some(flaw),
            None => {}
        }
        if work.is_suspect && !row.is_handed_in && self.core.has_second_reader(unit) {
            return Some(FailureKind::Suspect);
        }
        // Work that changes tests has the gate run with its `verify`.
        if self.world.random.percent(25) {
            return self.gate(commit);
        }
        None
    }

    pub(super) fn gate(&self, commit: Oid) -> Option<FailureKind> {
        let is_red = self.world.config.has_gate && self.world.repository.node(commit).gate_red;
        is_red.then_some(FailureKind::Gate)
    }

    /// A red gate may be the fault of an examiner's hidden tests.
    pub(super) fn blame(&mut self, unit: UnitId, kind: FailureKind) -> FailureKind {
        let is_examined = self.world.units[unit.0].examiner.is_some()
            && !self.world.rows[self.row(unit)].is_handed_in;
        if is_examined && self.world.random.percent(self.world.trouble / 2) {
            return FailureKind::Dispute;
        }
        kind
    }

    pub(super) fn confirm_exam(&mut self, ticket: Ticket) {
        let mut result = Ok(());
        if self.world.random.percent(self.world.trouble / 2) {
            result = Err(self.world.failure(FailureKind::Check));
        }
        self.within(3_000, Due::Event(Event::ExamChecked { ticket, result }));
    }

    pub(super) fn answer_check(
        &mut self,
        ticket: Ticket,
        failure: Option<FailureKind>,
        suspect_tip: Option<Oid>,
    ) {
        let is_tip_red = suspect_tip.is_some_and(|tip| self.gate(tip).is_some());
        let event = match failure {
            Some(_) if is_tip_red => Event::TipRed { ticket },
            Some(kind) => {
                let mut failure = self.world.failure(kind);
                if kind == FailureKind::Check && self.world.random.percent(10) {
                    failure.summary = "it cannot work".into();
                    self.answers.push_back(Event::CannotWork(failure.clone()));
                }
                let result = Err(failure);
                Event::Checked { ticket, result }
            }
            None => Event::Checked {
                ticket,
                result: Ok(()),
            },
        };
        self.within(3_000, Due::Event(event));
    }

    pub(super) fn recheck(&self, ticket: Ticket, commit: Oid) -> Event {
        let world = &*self.world;
        let mut checks = vec![FinalCheck {
            units: Vec::new(),
            passed: !world.repository.node(commit).regressed && self.gate(commit).is_none(),
        }];
        for unit in world.ids() {
            if matches!(world.state(unit), UnitState::Done | UnitState::Claimed) {
                checks.push(FinalCheck {
                    units: vec![unit],
                    passed: !world.false_claims.contains(&unit),
                });
            }
        }
        Event::Rechecked {
            ticket,
            checks,
            repair_was_dropped: world.ids().any(|unit| world.is_dropped_repair(unit)),
        }
    }

    /// Each planner adds its units, and has one other unit wait for them if it may.
    pub(super) fn adopt_proposals(&mut self, landing: &BranchMove) -> Result<(), Crash> {
        let mut changed = Vec::new();
        let other = self.world.any_unit();
        for (planner, _) in &landing.units {
            self.effect()?;
            changed.extend(self.world.adopt_proposal(self.row(*planner)));
        }
        let planned = self.world.planned_units;
        require!(
            planners_keep_to_their_limit,
            planned <= MOST_PLANNED_UNITS,
            "{planned} units are added"
        );
        if changed.is_empty() {
            return Ok(());
        }
        if self.core.may_redefine(other) {
            let state = self.world.state(other);
            let has_begun = state.is_in_flight()
                || state.is_finished()
                || self.watcher.has_begun(self.world, other);
            require!(
                rules_hold_still,
                !has_begun,
                "{other:?} is redefined while {state:?}"
            );
            self.world.write_checkpoint();
            self.world.units[other.0].depends_on.extend(&changed);
            changed.push(other);
        }
        self.answers.push_back(self.planned(&changed));
        Ok(())
    }
}
