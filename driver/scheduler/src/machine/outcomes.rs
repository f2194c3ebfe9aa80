//! What follows from a session's end, a failure or a landing.

use std::collections::BTreeSet;

use super::{Mode, Scheduler};
use crate::provider::{LIMIT, OUTAGE};
use crate::{
    Action, Failure, FailureKind, Outcome, Reason, Resource, Spend, Standing, UnitId, Verdict,
};

/// So many unfinished sessions in a row cost an attempt, or such a unit would never end.
const MOST_UNFINISHED: u32 = 5;
/// So many different units in a row with one error show that the cause is not theirs.
const SAME_ERROR_UNITS: usize = 3;

/// The latest failures that share their text.
#[derive(Clone, Debug, Default)]
pub(super) struct Streak {
    output: String,
    units: BTreeSet<UnitId>,
    /// One entry for each attempt that has not been refunded.
    charged: Vec<UnitId>,
}

impl Streak {
    fn is_proven(&self) -> bool {
        self.units.len() >= SAME_ERROR_UNITS
    }

    fn interrupt(&mut self) {
        if !self.is_proven() {
            *self = Self::default();
        }
    }

    /// True if the failure is not the unit's own.
    fn absorbs(&mut self, unit: UnitId, failure: &Failure) -> bool {
        let output = failure.output.trim();
        let is_error_text = !output.is_empty()
            && matches!(
                failure.kind,
                FailureKind::Session | FailureKind::Check | FailureKind::Gate
            );
        if !is_error_text || output != self.output {
            self.interrupt();
            if !is_error_text || self.is_proven() {
                return false;
            }
            self.output = output.to_owned();
        }
        self.units.insert(unit);
        self.charged.push(unit);
        self.is_proven()
    }

    pub fn reason(&self) -> Option<Reason> {
        let units = self.units.iter().copied().collect();
        self.is_proven().then(|| Reason::SameError {
            units,
            output: self.output.clone(),
        })
    }
}

impl Scheduler {
    pub(super) fn session_ended(
        &mut self,
        unit: UnitId,
        outcome: Outcome,
        mut spend: Spend,
        left_changes: bool,
    ) {
        let Some(session) = self.sessions.remove(&unit) else {
            return;
        };
        // Its own clock may fall just short of the limit at which ours stopped it, and it must not
        // be started again for the difference.
        if session.told_to_stop {
            let stopped_at = session.spend[Resource::SessionMillis];
            spend[Resource::SessionMillis] = spend[Resource::SessionMillis].max(stopped_at);
        }
        self.spent = self.spent + spend;
        self.plan.charge(unit, spend);
        if self.config.in_place {
            self.occupant = left_changes.then_some(unit);
        }
        if let Some(provider) = self.plan[unit].provider {
            let now = self.now;
            self.change_provider(provider, |state| match outcome {
                Outcome::Limited { until } => state.faulted(now, until, LIMIT),
                Outcome::Unavailable => state.faulted(now, None, OUTAGE),
                Outcome::Refused => state.down = true,
                _ => state.worked(),
            });
        }
        let in_a_row = self.unfinished.remove(&unit).unwrap_or(0);
        match outcome {
            _ if session.dropped => self.settle(unit, Verdict::Dropped, Standing::Finished),
            Outcome::Work => {
                self.plan.set(unit, Standing::Proving);
                self.queue.push(unit, self.plan[unit].may_leave_gate_red);
            }
            Outcome::Failed(failure) => self.failed(unit, failure),
            Outcome::Asked => self.settle(unit, Verdict::Asked, Standing::Asking),
            Outcome::Unneeded => self.settle(unit, Verdict::Asked, Standing::Unneeded),
            Outcome::Needs(other) => {
                self.plan.add_dependency(unit, other);
                self.settle(unit, Verdict::Postponed, Standing::Open);
            }
            Outcome::Unfinished if !session.told_to_stop && in_a_row + 1 >= MOST_UNFINISHED => {
                let summary = format!(
                    "{MOST_UNFINISHED} sessions in a row ended before the work was finished"
                );
                self.failed(
                    unit,
                    Failure {
                        kind: FailureKind::Session,
                        summary,
                        output: String::new(),
                    },
                );
            }
            Outcome::Unfinished
            | Outcome::Limited { .. }
            | Outcome::Unavailable
            | Outcome::Refused => {
                self.unfinished
                    .insert(unit, in_a_row + u32::from(outcome == Outcome::Unfinished));
                self.settle(unit, Verdict::Postponed, Standing::Open);
            }
        }
    }

    pub(super) fn failed(&mut self, unit: UnitId, failure: Failure) {
        // A refund would run it again, and it may have taken effect.
        let not_its_own = !self.plan[unit].is_single_shot && self.streak.absorbs(unit, &failure);
        let used = self.plan[unit].attempts_used + 1;
        self.plan.set_attempts_used(unit, used);
        let has_no_more = used >= self.config.max_attempts || self.plan[unit].is_single_shot;
        let last = has_no_more && !not_its_own;
        self.settle(
            unit,
            Verdict::Failed { failure, last },
            if last {
                Standing::Exhausted
            } else {
                Standing::Open
            },
        );
        if not_its_own {
            self.mode = self.mode.max(Mode::Draining);
            for unit in std::mem::take(&mut self.streak.charged) {
                self.refund(unit);
            }
        }
    }

    fn refund(&mut self, unit: UnitId) {
        self.plan
            .set_attempts_used(unit, self.plan[unit].attempts_used.saturating_sub(1));
        if self.plan[unit].standing == Standing::Exhausted {
            self.plan.set(unit, Standing::Open);
        }
        self.out.actions.push(Action::Refund { unit });
    }

    pub(super) fn landed(&mut self) {
        let Some(landing) = self.queue.landed(&mut self.out) else {
            return;
        };
        self.streak.interrupt();
        self.occupant = None;
        self.dropped_late.clear();
        for (unit, commit) in landing.units {
            self.settle(
                unit,
                Verdict::Landed {
                    commit,
                    gate_red: landing.gate_red,
                },
                Standing::Finished,
            );
        }
    }
}
