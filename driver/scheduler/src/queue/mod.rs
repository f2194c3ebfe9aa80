//! The merge queue.
//!
//! Candidates in the *line* are each proven on top of those ahead, and land in order. A failure
//! there has all behind it checked again. So while failures are common, each candidate is first
//! *screened*: checked by itself on landed work, where it disturbs nobody.

mod aside;
mod line;
mod risk;

use std::collections::VecDeque;

use self::aside::Aside;
use self::line::InLine;
use self::risk::{Mishap, Risk};
use crate::outbox::Outbox;
use crate::{BranchMove, Config, Failure, FailureKind, Oid, Ticket, UnitId};

#[derive(Clone, Copy, Debug)]
struct Candidate {
    unit: UnitId,
    may_leave_gate_red: bool,
    /// The tip that its session started from, if this run started that.
    base: Option<Oid>,
    /// The most that it has passed, on any commit.
    passed: Passed,
    /// It has failed behind others, which may have been the cause.
    is_doubted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Passed {
    Nothing,
    Verify,
    Gate,
}

impl Candidate {
    fn is_untried(&self) -> bool {
        self.passed == Passed::Nothing && !self.is_doubted
    }

    fn note_pass(&mut self, passed: Passed, risk: &mut Risk) {
        if self.is_untried() {
            risk.note_candidate();
        }
        self.passed = self.passed.max(passed);
        self.is_doubted = false;
    }

    fn note_failure(&mut self, failure: &Failure, risk: &mut Risk) {
        if self.is_untried() {
            risk.note_candidate();
        }
        if !self.is_doubted && !self.has_passed(failure) {
            risk.note_failure(failure.kind);
        }
        self.is_doubted = matches!(failure.kind, FailureKind::Check | FailureKind::Gate);
    }

    fn has_passed(&self, failure: &Failure) -> bool {
        match failure.kind {
            FailureKind::Gate => self.passed == Passed::Gate,
            _ => self.passed >= Passed::Verify,
        }
    }
}

/// A candidate that has failed on top of landed work, and has left the queue.
#[derive(Clone, Debug)]
pub(crate) struct Failed {
    pub unit: UnitId,
    pub failure: Failure,
    /// If it only lost a race: the paths that it shares with the work that won.
    pub contested: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub tip: Oid,
    line: Vec<InLine>,
    /// They are about to join the line, unless they turn out to need a screen.
    waiting: VecDeque<Candidate>,
    unscreened: VecDeque<Candidate>,
    aside: Vec<Aside>,
    /// The move in progress. Its units stay in the line until it is answered.
    landing: Option<BranchMove>,
    pub gate_binds: bool,
    /// The latest tip that someone else made, on which no gate has run.
    pub foreign_tip: Option<Oid>,
    has_gate: bool,
    slots: usize,
    risk: Risk,
}

impl Queue {
    pub fn new(tip: Oid, gate_binds: bool, config: &Config) -> Self {
        let slots = config.verify_jobs.max(1);
        Self {
            tip,
            line: Vec::new(),
            waiting: VecDeque::new(),
            unscreened: VecDeque::new(),
            aside: Vec::new(),
            landing: None,
            gate_binds,
            foreign_tip: None,
            has_gate: config.has_gate,
            slots,
            risk: Risk::new(slots),
        }
    }

    pub fn len(&self) -> usize {
        self.line.len() + self.waiting.len() + self.unscreened.len() + self.aside.len()
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.place_in_line(ticket).is_some() || self.place_aside(ticket).is_some()
    }

    pub fn is_landing(&self) -> bool {
        self.landing.is_some()
    }

    pub fn push(&mut self, unit: UnitId, may_leave_gate_red: bool, base: Option<Oid>) {
        self.waiting.push_back(Candidate {
            unit,
            may_leave_gate_red,
            base: base.filter(|base| Some(*base) != self.foreign_tip),
            passed: Passed::Nothing,
            is_doubted: false,
        });
    }

    /// False if it is too late, because the unit is landing.
    pub fn remove(&mut self, unit: UnitId, out: &mut Outbox) -> bool {
        if self.landing.as_ref().is_some_and(|it| it.has(unit)) {
            return false;
        }
        self.leave_line(unit, out);
        self.recall(|it| it.unit == unit, out);
        self.waiting.retain(|it| it.unit != unit);
        self.unscreened.retain(|it| it.unit != unit);
        true
    }

    pub fn checked(&mut self, ticket: Ticket, result: Result<(), Failure>, out: &mut Outbox) {
        if let Some(index) = self.place_in_line(ticket) {
            self.checked_in_line(index, result, out);
        } else if let Some(index) = self.place_aside(ticket) {
            self.screened(index, result);
        }
    }

    /// Forgets every proof, and any landing, since they rest on another tip.
    pub fn restart(&mut self, tip: Oid, out: &mut Outbox) {
        self.tip = tip;
        self.landing = None;
        self.cancel_all(out);
    }

    /// The candidates keep their work, and a landing goes on.
    pub fn cancel_all(&mut self, out: &mut Outbox) {
        self.rebuild_from(0, out);
        self.recall(|_| true, out);
    }

    /// Call it once `take_failure` has nothing left.
    pub fn advance(&mut self, out: &mut Outbox) {
        self.admit();
        self.land(out);
        self.build(out);
        let busy = self.checks_in_line() + self.aside.iter().filter(|it| it.has_slot()).count();
        let mut free = self.slots.saturating_sub(busy);
        self.look_for_races(&mut free, out);
        self.check_line(&mut free, out);
        // Candidates join the line one build at a time, and must find their slots free.
        self.screen(free.saturating_sub(self.unchecked_in_line()), out);
    }

    /// The tip, if a failed check could be its fault rather than a candidate's.
    fn suspect_tip(&self) -> Option<Oid> {
        let is_foreign = self.foreign_tip.as_ref() == Some(&self.tip);
        (is_foreign && self.has_gate && self.gate_binds).then_some(self.tip)
    }

    fn must_pass_gate(&self, candidate: &Candidate) -> bool {
        self.has_gate && self.gate_binds && !candidate.may_leave_gate_red
    }

    /// How many checks a failure in the line would cancel. The queue's length stands in for that,
    /// since as many will arrive during a check as have during the last.
    fn followers(&self) -> usize {
        self.len().min(self.slots - 1)
    }

    fn needs_gate_screened(&self, candidate: &Candidate) -> bool {
        candidate.passed < Passed::Gate
            && self.must_pass_gate(candidate)
            && self.risk.is_high(Mishap::FailedGate, self.followers())
    }

    /// For a candidate that is in none of the queue's lists.
    fn needs_screen(&self, candidate: &Candidate) -> bool {
        let followers = self.followers();
        (candidate.is_doubted && followers > 0)
            || (candidate.passed == Passed::Nothing
                && self.risk.is_high(Mishap::FailedVerify, followers))
            || self.needs_gate_screened(candidate)
    }

    fn admit(&mut self) {
        // The risk may have fallen since they were queued.
        while let Some(candidate) = self.unscreened.pop_front() {
            if self.needs_screen(&candidate) {
                self.unscreened.push_front(candidate);
                break;
            }
            self.waiting.push_back(candidate);
        }
        while let Some(candidate) = self.waiting.pop_front() {
            if self.needs_screen(&candidate) {
                self.unscreened.push_back(candidate);
            } else {
                self.line.push(InLine::new(candidate));
            }
        }
    }
}
