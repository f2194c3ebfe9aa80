//! What the merge queue may ask for, land and blame.

use shiftwork_scheduler::{
    Action, BranchMove, CheckRequest, Failure, FailureKind, Impasse, Oid, Outcome, Ticket, UnitId,
    Verdict,
};

use super::{Watcher, require, reviews};
use crate::world::World;

const LONGEST_BATCH: usize = 16;

/// What is known of a unit's work where it now stands in the queue.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub unit: UnitId,
    onto: Option<Oid>,
    commit: Option<Oid>,
    /// False after a conflict, too.
    verified: Option<bool>,
    gate: Option<bool>,
    /// A screen on this tip has failed, in a way that counts.
    failed_screen: Option<Oid>,
    /// It was found to have failed on the tip, when the gate was binding.
    is_blamed: bool,
    pub has_raced: bool,
    /// The landing that it is part of.
    landing: Option<BranchMove>,
}

impl Candidate {
    pub fn new(unit: UnitId) -> Self {
        Self {
            unit,
            onto: None,
            commit: None,
            verified: None,
            gate: None,
            failed_screen: None,
            is_blamed: false,
            has_raced: false,
            landing: None,
        }
    }
}

impl Watcher {
    pub(super) fn place(&self, unit: UnitId) -> usize {
        let place = self
            .queue
            .iter()
            .position(|candidate| candidate.unit == unit);
        place.unwrap_or_else(|| panic!("rules_hold_still: {unit:?} has no work that may be proven"))
    }

    pub(super) fn outdate_from(&mut self, place: usize) {
        for candidate in &mut self.queue[place..] {
            *candidate = Candidate::new(candidate.unit);
        }
    }

    /// Candidates that were built for the line stand first in `queue`, in the line's order.
    fn outdate_line_from(&mut self, place: usize) {
        for candidate in &mut self.queue[place..] {
            if candidate.onto.is_some() {
                *candidate = Candidate::new(candidate.unit);
            }
        }
    }

    /// Whether its failure is its own, or at least due to landed work.
    fn is_at_fault(&self, world: &World, candidate: &Candidate) -> bool {
        let is_gate_at_fault = candidate.gate == Some(false)
            && self.gate_binds
            && !world.units[candidate.unit.0].may_leave_gate_red;
        let has_failed = candidate.verified == Some(false) || is_gate_at_fault;
        let failed_on = candidate.onto.filter(|_| has_failed);
        let failed_on = failed_on.or(candidate.failed_screen);
        candidate.is_blamed || failed_on.is_some_and(|onto| world.repository.is_on_branch(onto))
    }

    /// The core takes a failed first candidate out of its line at once, and may say so only later.
    pub(super) fn note_failed_heads(&mut self, world: &World) {
        while !self.is_landing
            && let Some(place) = self.queue.iter().position(|it| it.onto.is_some())
            && self.is_at_fault(world, &self.queue[place])
        {
            if self.queue[place].verified != Some(false) {
                self.outdate_line_from(place + 1);
            }
            self.queue[place] = Candidate {
                is_blamed: true,
                ..Candidate::new(self.queue[place].unit)
            };
        }
    }

    pub(super) fn checked(&mut self, ticket: Ticket, result: &Result<(), Failure>) {
        let mut passed = result.is_ok();
        self.has_seen_failure |= !passed;
        // A check that is left running on failed work says nothing that counts.
        if let Some(Action::Verify(request)) = self.asked.get(&ticket)
            && self.queue[self.place(request.unit)].onto.is_none()
        {
            self.asked.remove(&ticket);
        }
        if let Some(Action::Screen(screen)) = self.asked.get(&ticket) {
            let place = self.place(screen.unit);
            self.queue[place].failed_screen = (!passed).then_some(screen.onto);
        }
        if let (Some(Action::Verify(CheckRequest { unit, .. })), Err(failure)) =
            (self.asked.get(&ticket), result)
            && failure.kind == FailureKind::Gate
        {
            let place = self.place(*unit);
            (self.queue[place].gate, passed) = (Some(false), true);
        }
        self.answered(ticket, None, passed);
    }

    pub(super) fn answered(&mut self, ticket: Ticket, built: Option<Oid>, passed: bool) {
        match self.asked.remove(&ticket) {
            Some(Action::Build { unit, .. } | Action::Verify(CheckRequest { unit, .. })) => {
                let place = self.place(unit);
                match built {
                    Some(commit) => self.queue[place].commit = Some(commit),
                    None => self.queue[place].verified = Some(passed),
                }
                if !passed {
                    self.outdate_line_from(place + 1);
                }
            }
            Some(Action::Gate(CheckRequest { unit, .. })) => {
                let place = self.place(unit);
                self.queue[place].gate = Some(passed);
            }
            _ => {}
        }
    }

    pub(super) fn check_question(&mut self, world: &World, action: &Action) {
        require!(
            stops_when_told,
            self.proves_work(world),
            "{action:?} after the run has stopped proving"
        );
        self.note_failed_heads(world);
        match action {
            Action::Screen(screen) => {
                let candidate = &self.queue[self.place(screen.unit)];
                require!(
                    a_screen_disturbs_nobody,
                    world.repository.is_on_branch(screen.onto) && candidate.onto.is_none(),
                    "{screen:?} is not beside the line"
                );
                require!(
                    nothing_is_screened_until_something_fails,
                    self.has_seen_failure,
                    "{screen:?}"
                );
            }
            Action::FindRace(query) => {
                let candidate = &self.queue[self.place(query.unit)];
                require!(
                    nothing_paid_for_is_lost,
                    self.is_at_fault(world, candidate),
                    "{query:?} is about another's fault"
                );
            }
            Action::Build { unit, onto, .. } => {
                let mut candidate = self.queue.remove(self.place(*unit));
                let before = candidate.onto.replace(*onto);
                let behind_line = self.queue.iter().rposition(|it| it.onto.is_some());
                (self.queue).insert(behind_line.map_or(0, |last| last + 1), candidate);
                require!(
                    only_those_behind_are_proven_again,
                    before.is_none(),
                    "{unit:?} is rebuilt for no reason"
                );
            }
            Action::Verify(CheckRequest {
                unit, onto, commit, ..
            }) => {
                let candidate = &self.queue[self.place(*unit)];
                let is_current = candidate.commit.as_ref() == Some(commit)
                    && candidate.onto.as_ref() == Some(onto);
                require!(
                    done_is_proven,
                    is_current,
                    "{unit:?} is verified on an outdated commit"
                );
                require!(
                    only_those_behind_are_proven_again,
                    candidate.verified.is_none(),
                    "{unit:?} is verified twice"
                );
            }
            Action::Gate(CheckRequest { unit, .. }) => self.check_gate(world, *unit),
            Action::ConfirmExam { unit, .. } => self.check_confirmation(*unit),
            _ => {
                let is_finished = world.ids().all(|unit| world.state(unit).is_finished());
                require!(
                    done_is_proven,
                    is_finished,
                    "the recheck starts before the work is done"
                );
            }
        }
    }

    fn check_gate(&self, world: &World, unit: UnitId) {
        require!(
            one_gate_for_a_batch,
            self.queue[self.place(unit)].gate.is_none(),
            "{unit:?} is gated twice"
        );
        let live: Vec<_> = self
            .queue
            .iter()
            .filter(|candidate| candidate.verified != Some(false) && !candidate.is_blamed)
            .collect();
        if self.has_seen_failure {
            return;
        }
        let vouched = live
            .iter()
            .rposition(|candidate| candidate.gate == Some(true))
            .map_or(0, |last| last + 1);
        let waiting = &live[vouched..];
        let batch = waiting
            .iter()
            .position(|candidate| candidate.unit == unit)
            .map_or(0, |last| last + 1);
        let least = if waiting.len() > world.config.verify_jobs {
            waiting.len().min(LONGEST_BATCH)
        } else {
            1
        };
        require!(
            one_gate_for_a_batch,
            batch >= least,
            "a gate for {batch} of {} candidates",
            waiting.len()
        );
    }

    pub(super) fn check_slots(&self, world: &World) {
        let checks = self
            .asked
            .values()
            .filter(|action| match action {
                Action::Build { .. } | Action::ConfirmExam { .. } => false,
                Action::FindRace(query) => query.needs_check,
                _ => true,
            })
            .count();
        require!(
            verify_jobs_bounds_the_checks,
            checks <= world.config.verify_jobs,
            "{checks} run at once"
        );
    }

    pub(super) fn check_landing(&mut self, world: &World, landing: &BranchMove) {
        require!(
            branch_only_moves_forward,
            !self.is_landing,
            "two landings at once"
        );
        require!(
            stops_when_told,
            self.proves_work(world),
            "a landing after the run has stopped proving"
        );
        let mut head = &landing.from;
        let mut last = None;
        for (unit, commit) in &landing.units {
            self.check_may_land(world, *unit);
            let place = self.place(*unit);
            self.queue[place].landing = Some(landing.clone());
            let candidate = &self.queue[place];
            let is_proven =
                candidate.verified == Some(true) && candidate.commit.as_ref() == Some(commit);
            require!(
                done_is_proven,
                is_proven,
                "{unit:?} was not verified on {commit:?}"
            );
            require!(
                branch_only_moves_forward,
                candidate.onto.as_ref() == Some(head),
                "{commit:?} is not on {head:?}"
            );
            require!(
                rules_hold_still,
                !self.dropped.contains(unit),
                "{unit:?} lands after it was dropped"
            );
            require!(
                done_is_proven,
                candidate.gate != Some(false) || landing.gate_red,
                "a later gate vouches for {unit:?}, whose own is red"
            );
            (head, last) = (commit, Some(candidate.gate));
        }
        require!(
            branch_only_moves_forward,
            *head == landing.to && last.is_some(),
            "{:?} is no unit's commit",
            landing.to
        );
        if world.config.has_gate {
            require!(
                done_is_proven,
                last == Some(Some(!landing.gate_red)),
                "the gate did not say so of {head:?}"
            );
            let may_be_red = |(unit, _): &(UnitId, Oid)| {
                !self.gate_binds || world.units[unit.0].may_leave_gate_red
            };
            require!(
                rules_hold_still,
                !landing.gate_red || landing.units.iter().all(may_be_red),
                "a red gate lands"
            );
        }
        self.is_landing = true;
    }

    pub(super) fn check_verdict(&mut self, world: &World, unit: UnitId, verdict: &Verdict) {
        let Some(ended) = self.ended.remove(&unit) else {
            panic!("nothing_paid_for_is_lost: {unit:?} has no ended session to settle");
        };
        let outcome = &ended.outcome;
        let step = self.step(world, unit);
        let was_dropped = self.dropped.remove(&unit);
        let is_single_shot = world.units[unit.0].is_single_shot();
        let fits = match (verdict, outcome) {
            (Verdict::Landed { .. }, Outcome::Work) => step.is_attempt(),
            (verdict, _) if was_dropped => *verdict == Verdict::Dropped,
            _ if !step.is_attempt() => {
                self.check_judgement(unit, step, &ended, verdict);
                true
            }
            (verdict, Outcome::Rejected { fix_refused }) => {
                let due = reviews::verdict_on_rejection(world, unit, fix_refused.as_ref());
                require!(
                    reviews_have_their_rounds,
                    *verdict == due,
                    "{verdict:?} for {unit:?}, not {due:?}"
                );
                true
            }
            (verdict, Outcome::Unfinished) if is_single_shot => *verdict == Verdict::CutOff,
            (
                Verdict::Failed { .. } | Verdict::StillFails(_),
                Outcome::Work | Outcome::Failed(_) | Outcome::Unfinished,
            ) => true,
            (Verdict::Asked, Outcome::Asked | Outcome::Unneeded) => true,
            (Verdict::Suspect | Verdict::LostRace { .. }, Outcome::Work) => true,
            (Verdict::Disputed(failure) | Verdict::Escalated(Impasse::Dispute(failure)), _) => {
                match failure {
                    Some(_) => *outcome == Outcome::Work,
                    None => *outcome == Outcome::Disputed,
                }
            }
            (Verdict::Postponed, outcome) => {
                matches!(
                    outcome,
                    Outcome::Unfinished
                        | Outcome::Limited { .. }
                        | Outcome::Unavailable
                        | Outcome::Refused
                )
            }
            _ => false,
        };
        require!(
            nothing_paid_for_is_lost,
            fits,
            "{verdict:?} for {unit:?} after {outcome:?}"
        );
        if step.is_attempt() {
            self.check_dispute(world, unit, verdict);
        }
        self.check_price(world, unit, verdict);
        // Neither a single-shot unit's failure nor a lost race is ever taken for a shared one.
        let is_failure = matches!(verdict, Verdict::Failed { .. } | Verdict::StillFails(_));
        if !is_failure || !(is_single_shot || self.has_raced(unit)) {
            self.attempts.settled(unit, outcome, verdict);
        }
        if let Verdict::Failed { last, failure } = verdict {
            self.check_failure(world, unit, failure);
            let lacks_an_exam =
                failure.kind == FailureKind::Unproven && world.units[unit.0].examiner.is_some();
            let is_refused_again = self.attempts.is_refused_again(unit, failure) || lacks_an_exam;
            require!(
                a_refusal_is_not_paid_for_a_third_time,
                *last || !is_refused_again,
                "{unit:?} goes on after {failure:?}"
            );
            let has_more = !is_single_shot
                && !is_refused_again
                && world.attempts_used(unit) + 1 < world.config.max_attempts
                && !self.attempts.hopeless.contains(failure);
            require!(
                rules_hold_still,
                *last != has_more,
                "{unit:?} has attempts left: {has_more}"
            );
        }
        if *outcome == Outcome::Work && step.is_attempt() {
            self.leave_queue(world, unit, verdict);
        }
        self.advance(world, unit, verdict);
    }

    fn leave_queue(&mut self, world: &World, unit: UnitId, verdict: &Verdict) {
        let place = self.place(unit);
        let candidate = self.queue.remove(place);
        match verdict {
            Verdict::Landed { commit, gate_red } => {
                let has_landed = candidate.commit.as_ref() == Some(commit)
                    && world.repository.is_on_branch(*commit);
                let landing = candidate.landing.filter(|_| has_landed);
                self.tip = landing
                    .unwrap_or_else(|| panic!("done_is_proven: {unit:?} is not on the branch"))
                    .to;
                self.gate_binds = !gate_red;
                return;
            }
            Verdict::Dropped => {}
            _ => require!(
                nothing_paid_for_is_lost,
                self.is_at_fault(world, &candidate),
                "{unit:?} is blamed for another's fault"
            ),
        }
        if candidate.onto.is_some() && candidate.verified != Some(false) {
            self.outdate_line_from(place);
        }
    }
}
