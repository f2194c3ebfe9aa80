//! Failures that several units share, and for which no unit is therefore to blame.

use std::collections::BTreeMap;

use base::cause::Cause;

use super::Scheduler;
use crate::{Action, Failure, Reason, UnitId, UnitState};

/// This many different units in a row with the same error show that the cause lies elsewhere.
const SAME_ERROR_UNITS: usize = 3;

/// The latest failures that have one cause.
#[derive(Clone, Debug, Default)]
pub(super) struct Streak {
    /// With the output of the first.
    cause: Option<(Cause, String)>,
    /// Each with the attempts that it has paid.
    units: BTreeMap<UnitId, u32>,
    /// The units that have landed since the cause looked shared. Each outweighs one that has failed.
    landed: usize,
}

impl Streak {
    /// No session starts while this holds. If it still does when all work is proven, the run ends.
    pub fn is_shared(&self) -> bool {
        self.units.len() >= SAME_ERROR_UNITS + self.landed
    }

    pub fn has(&self, unit: UnitId) -> bool {
        self.units.contains_key(&unit)
    }

    pub fn note_landed(&mut self, unit: UnitId) {
        self.units.remove(&unit);
        self.landed += 1;
        if !self.is_shared() {
            *self = Self::default();
        }
    }

    pub fn note_failure(&mut self, unit: UnitId, name: &str, failure: &Failure, attempts: u32) {
        let cause = Cause::of(failure, name);
        let both = cause.as_ref().zip(self.cause.as_ref());
        if !both.is_some_and(|(cause, (known, _))| cause.is_same_as(known)) {
            if self.is_shared() {
                return;
            }
            *self = Self::default();
            self.cause = cause.map(|cause| (cause, failure.output.trim().to_owned()));
        }
        if self.cause.is_some() {
            *self.units.entry(unit).or_default() += attempts;
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        let (_, output) = self.cause.as_ref().filter(|_| self.is_shared())?;
        Some(Reason::SameError {
            units: self.units.keys().copied().collect(),
            output: output.clone(),
        })
    }
}

impl Scheduler {
    /// For a run that ends.
    pub(super) fn refund_shared_failures(&mut self) {
        if !self.streak.is_shared() {
            return;
        }
        for (&unit, &attempts) in &self.streak.units {
            let reopens = attempts > 0 && self.plan[unit].state == UnitState::Exhausted;
            if reopens {
                self.plan.set(unit, UnitState::Open);
            }
            self.out.actions.push(Action::Refund {
                unit,
                attempts,
                reopens,
            });
        }
    }
}
