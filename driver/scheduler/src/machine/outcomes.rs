//! What follows from a session's end or a failure.

use super::{Scheduler, Session};
use crate::provider::{LIMIT, OUTAGE};
use crate::{
    Action, Closing, Failure, FailureKind, Outcome, Reason, Resource, Scope, SessionEnd, Step,
    UnitId, UnitState, Verdict,
};
use base::checkout::Checkout;

/// This many unfinished sessions in a row cost an attempt, or the unit could run for ever.
const MOST_UNFINISHED: u32 = 5;

impl Scheduler {
    pub(super) fn session_ended(&mut self, end: SessionEnd) {
        let unit = end.unit;
        let Some(session) = self.sessions.remove(&unit) else {
            return;
        };
        self.plan.set_session_step(unit, end.step);
        if end.outcome == Outcome::Uncollected {
            // The unit keeps its workspace and stays `Working`, so that nothing overwrites its
            // work.
            let spend = end.spend.max(session.spend);
            self.plan.charge(Some(unit), end.step, spend);
            return self.stop(Reason::Uncollected(unit));
        }
        self.workspaces.remove(&unit);
        self.account_for(&end, &session);
        if self.config.checkout == Checkout::InPlace {
            self.occupant = end.left_changes.then_some(unit);
        }
        if end.is_on_branch {
            self.on_branch.insert(unit);
        }
        self.free.extend(end.is_free.then_some(unit));
        self.hinted.extend(end.has_hint.then_some(unit));
        match end.outcome {
            _ if self.dropping.contains(&unit) => {
                self.settle(unit, Verdict::Dropped, UnitState::Dropped);
            }
            Outcome::Limited { .. } | Outcome::Unavailable | Outcome::Refused => {
                self.settle(unit, Verdict::Postponed, UnitState::Open);
            }
            // A second reader gets one session, unless a stop or a kill has ended that.
            Outcome::Unfinished | Outcome::Uncollected
                if end.step != Step::Reading || session.told_to_stop || session.unheard =>
            {
                self.unfinished(unit, &session);
            }
            outcome if !end.step.is_attempt() => self.step_ended(unit, outcome),
            Outcome::Work | Outcome::Unfinished | Outcome::Uncollected => {
                self.contention.note_work(unit, end.paths);
                self.proposals.insert(unit, end.proposed_units);
                self.plan.set(unit, UnitState::Proving);
                let base = session.base.filter(|_| end.is_new_work);
                self.queue
                    .push(unit, self.plan[unit].may_leave_gate_red, base);
            }
            Outcome::Failed(failure) | Outcome::Objected(failure) => self.failed(unit, failure),
            Outcome::Disputed => self.disputed(unit, None),
            Outcome::Asked => self.settle(unit, Verdict::Asked, UnitState::Asking),
            Outcome::Unneeded => self.settle(unit, Verdict::Asked, UnitState::Unneeded),
            Outcome::Rejected { fix_refused } => self.review_rejected(unit, fix_refused),
        }
    }

    /// Counts the session's cost, and what its end says of its provider.
    fn account_for(&mut self, end: &SessionEnd, session: &Session) {
        let mut spend = end.spend;
        // The session's own clock may fall just short of the limit at which we stopped it. Charge
        // our figure, or the unit would start again for the difference.
        if session.told_to_stop {
            let stopped_at = session.spend[Resource::SessionMillis];
            spend[Resource::SessionMillis] = spend[Resource::SessionMillis].max(stopped_at);
        }
        self.plan.charge(Some(end.unit), end.step, spend);
        let was_cut_short = matches!(
            end.outcome,
            Outcome::Limited { .. }
                | Outcome::Unavailable
                | Outcome::Refused
                | Outcome::Unfinished
                | Outcome::Uncollected
        );
        if end.is_unpriced && !was_cut_short && self.has_dollar_limit(end.unit) {
            self.stop(Reason::CostUnknown(end.unit));
        }
        if let Some(list) = self.plan.provider(end.unit)
            && let Some(&provider) = self.providers.members(&list).get(end.fallback)
        {
            let now = self.now;
            self.change_provider(provider, |state| match end.outcome {
                Outcome::Limited { until } => state.faulted(now, until, LIMIT),
                Outcome::Unavailable => state.faulted(now, None, OUTAGE),
                Outcome::Refused => state.down = true,
                _ => state.worked(),
            });
        }
    }

    fn unfinished(&mut self, unit: UnitId, session: &Session) {
        if self.plan[unit].is_single_shot() && self.plan.step(unit).is_attempt() {
            return self.settle(unit, Verdict::CutOff, UnitState::Exhausted);
        }
        self.plan.change_used(unit, |used| used.unfinished += 1);
        if session.told_to_stop || self.plan.used(unit).unfinished < MOST_UNFINISHED {
            return self.settle(unit, Verdict::Postponed, UnitState::Open);
        }
        let failure = Failure {
            kind: FailureKind::Session,
            summary: format!(
                "{MOST_UNFINISHED} sessions in a row ended before the work was finished"
            ),
            output: String::new(),
        };
        self.failed(unit, failure);
    }

    pub(super) fn attempt_failed(&mut self, unit: UnitId, failure: Failure) {
        let broke_a_rule = crate::breaks_a_rule(&failure);
        // The job must not build on such commits. A run for hand-ins builds nothing.
        if broke_a_rule && self.on_branch.contains(&unit) && self.config.scope == Scope::Job {
            self.stop(Reason::RefusedOnBranch(unit));
        }
        let is_free = self.free.contains(&unit);
        // A refund would run a single-shot unit again, and it may have taken effect.
        if !self.plan[unit].is_single_shot() && !self.hinted.contains(&unit) {
            let name = &self.plan[unit].name;
            (self.streak).note_failure(unit, name, &failure, u32::from(!is_free));
        }
        if is_free {
            let verdict = Verdict::StillFails(failure);
            self.settle_before(unit, verdict, UnitState::Open, Step::Work);
        } else {
            self.charge_attempt(unit, failure);
        }
    }

    pub(super) fn charge_attempt(&mut self, unit: UnitId, failure: Failure) {
        let last = self.is_refused_again(unit, &failure)
            || self.plan.used(unit).attempts + 1 >= self.config.max_attempts
            || self.hopeless.contains(&failure)
            || self.plan[unit].is_single_shot();
        let state = if last {
            UnitState::Exhausted
        } else {
            UnitState::Open
        };
        self.settle_before(unit, Verdict::Failed { failure, last }, state, Step::Work);
    }

    /// An agent that answers a refusal with the same work would do so a third time too.
    fn is_refused_again(&mut self, unit: UnitId, failure: &Failure) -> bool {
        let is_refusal = matches!(
            failure.kind,
            FailureKind::WeakenedTests | FailureKind::Unproven
        );
        // Where an examiner has found no proof, another implementer will not.
        (failure.kind == FailureKind::Unproven && self.plan[unit].examiner.is_some())
            || (is_refusal
                && !(self.refusals.entry(unit).or_default()).insert(failure.summary.clone()))
    }

    /// For a verdict that leaves the unit at its step.
    pub(super) fn settle(&mut self, unit: UnitId, verdict: Verdict, state: UnitState) {
        self.settle_before(unit, verdict, state, self.plan.step(unit));
    }

    /// The one place where a session gets its verdict. `next` is the unit's step after it.
    pub(super) fn settle_before(
        &mut self,
        unit: UnitId,
        verdict: Verdict,
        state: UnitState,
        next: Step,
    ) {
        let step = self.plan.step(unit);
        // The records of a job that has only work say nothing of steps.
        let next_step = Some(next).filter(|_| step != Step::Work || next != Step::Work);
        let closing = match verdict {
            Verdict::Landed { .. } => Closing::Landed,
            // Even the last attempt counts as `Charged` and not `Exhausted`, since it may yet be
            // refunded.
            Verdict::Failed { .. } | Verdict::CutOff => Closing::Charged,
            Verdict::Asked | Verdict::Escalated(_) => Closing::Asked,
            Verdict::SentBack => Closing::SentBack,
            Verdict::LostRace { .. } => Closing::LostRace,
            Verdict::Postponed | Verdict::StillFails(_) => Closing::Free,
            Verdict::Dropped => Closing::Dropped,
            Verdict::HandedOn | Verdict::Suspect | Verdict::Disputed(_) => Closing::HandedOn,
            Verdict::Discarded { .. } => Closing::Discarded,
        };
        (self.plan).change_used(unit, |used| used.count(step, closing, next_step));
        if let Some(Some(ticket)) = self.confirming.remove(&unit) {
            self.out.actions.push(Action::Cancel { ticket });
        }
        if state.is_finished() {
            self.contention.forget(unit);
        }
        self.free.remove(&unit);
        self.dropping.remove(&unit);
        self.on_branch.remove(&unit);
        self.proposals.remove(&unit);
        self.plan.set(unit, state);
        self.out.actions.push(Action::Settle {
            unit,
            verdict,
            next_step,
        });
    }
}
