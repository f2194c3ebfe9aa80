//! A unit as the scheduler knows it: its kind, its state and its limits.

use crate::{Limits, Millis, ProviderId};

/// A unit's place in the list that the scheduler was given. A unit has one session at a time, so
/// this names its session too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(pub usize);

#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// Its id in the job.
    pub name: String,
    pub kind: UnitKind,
    pub state: UnitState,
    pub depends_on: Vec<UnitId>,
    /// `None` for a unit that needs no model.
    pub provider: Option<ProviderId>,
    /// Of its examiners. `None` if it has none.
    pub examiner: Option<ProviderId>,
    /// Of the second reader, if suspect work gets one.
    pub reader: Option<ProviderId>,
    pub touches: Vec<String>,
    /// The words of its brief that may be paths.
    pub mentions: Vec<String>,
    /// The names of what it must have to itself, from its start until its verdict.
    pub exclusive: Vec<String>,
    pub estimate: Millis,
    /// Breaks ties, and is the whole order when `jobs` is 1.
    pub order: usize,
    pub may_leave_gate_red: bool,
    /// It has effects outside the repository.
    pub is_irreversible: bool,
    /// The job does not authorize those effects, so reopening the unit leaves it `Held`.
    pub lacks_permission: bool,
    pub limits: Limits,
}

impl Unit {
    /// Whether its first attempt is its last. An agent can look at what its last attempt did, but
    /// a command would just do it again.
    pub fn is_single_shot(&self) -> bool {
        self.is_irreversible && self.provider.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnitKind {
    #[default]
    Task,
    /// It may add units to the plan, and redefine those that have not begun.
    Planner,
    /// It may send work back for a fix.
    Review,
    /// The run added it because the final recheck failed.
    Repair,
    /// A revert or a sync. Git does its work at no cost, so its first step is a reproof.
    Merge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnitState {
    /// It needs a session, once its dependencies have finished.
    #[default]
    Open,
    /// It has a session whose work has not been collected.
    Working,
    /// An agent outside the run has it.
    Leased,
    /// Its work is in the merge queue.
    Proving,
    Done,
    /// Someone marked it as done, and no check has confirmed that yet.
    Claimed,
    Dropped,
    /// It has asked a question.
    Asking,
    /// Its agent found the work done already. The unit waits for a person, but holds up no other
    /// unit.
    Unneeded,
    /// It needs a permission that the job does not give.
    Held,
    /// It has no attempts left.
    Exhausted,
    /// It is not part of this run.
    Skipped,
}

impl UnitState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Claimed | Self::Dropped)
    }

    /// Whether it has a session with no verdict yet.
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Working | Self::Proving)
    }

    pub fn holds_dependants_up(self) -> bool {
        !self.is_finished() && self != Self::Unneeded
    }
}
