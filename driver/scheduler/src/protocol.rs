//! What the scheduler is told, and what it asks for.

use std::sync::Arc;

use crate::{Limits, Resource, Spend};

/// Milliseconds since the epoch, or a span of them.
pub type Millis = u64;

/// A unit's place in the list that the scheduler was given. A unit has one session at a time, so
/// this names its session too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(pub usize);

/// Whoever serves a unit's model. Its limits hold for all its units at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderId(pub usize);

/// Pairs an action with its answer. An answer to a cancelled ticket is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Commit(pub Arc<str>);

#[derive(Clone, Debug)]
pub struct Config {
    /// Sessions at once. With 1, each unit is settled before the next starts.
    pub jobs: usize,
    pub verify_jobs: usize,
    pub max_attempts: u32,
    pub limits: Limits,
    pub deadline: Option<Millis>,
    pub has_gate: bool,
    /// Sessions share the user's checkout, so one unit's changes keep all others out.
    pub in_place: bool,
    /// Whether two entries of `touches` can name the same file: the rule that the plan is made by.
    pub overlap: fn(&str, &str) -> bool,
}

/// Where a run starts from.
#[derive(Clone, Debug)]
pub struct Start {
    pub units: Vec<Unit>,
    pub tip: Commit,
    /// False while the gate is red with permission.
    pub gate_binds: bool,
    /// By all sessions but the open ones, which report for themselves.
    pub spent: Spend,
    /// No session starts before [`Event::WaitOver`].
    pub waiting: bool,
    /// Pauses that an earlier run learnt of.
    pub paused: Vec<(ProviderId, Millis)>,
    /// In place: the unit whose changes lie in the checkout.
    pub occupant: Option<UnitId>,
}

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub depends_on: Vec<UnitId>,
    /// `None` for a unit that needs no model.
    pub provider: Option<ProviderId>,
    pub touches: Vec<String>,
    pub estimate: Millis,
    /// Breaks ties, and is the whole order when `jobs` is 1.
    pub order: usize,
    pub may_leave_gate_red: bool,
    /// Its first attempt is its last.
    pub is_single_shot: bool,
    pub limits: Limits,
    pub standing: Standing,
    pub attempts_used: u32,
    pub spent: Spend,
}

/// What is true of a unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It needs a session, once its dependencies have finished.
    #[default]
    Open,
    /// A session runs, or has ended and was not heard of yet.
    Working,
    /// Its work is in the merge queue.
    Proving,
    /// Done or dropped.
    Finished,
    /// It has asked a question.
    Asking,
    /// Its agent found the work there already. It waits for a person, and nothing waits for it.
    Unneeded,
    /// It needs a permission that the job does not give.
    Held,
    Exhausted,
    /// It is not part of this run.
    Skipped,
}

impl Standing {
    pub fn holds_dependants_up(self) -> bool {
        !matches!(self, Self::Finished | Self::Unneeded)
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Only time has passed: see [`Scheduler::next_wake`](crate::Scheduler::next_wake).
    Tick,
    /// A running session's total so far. Send one as it begins, to start its clock.
    Spent {
        unit: UnitId,
        spend: Spend,
    },
    SessionEnded {
        unit: UnitId,
        outcome: Outcome,
        spend: Spend,
        left_changes: bool,
    },
    /// The provider works, but should not be used before `until`.
    Pause {
        provider: ProviderId,
        until: Millis,
    },
    Built {
        ticket: Ticket,
        result: Result<Commit, Failure>,
    },
    /// Answers [`Action::Verify`] and [`Action::Gate`]. To the former, a [`FailureKind::Gate`] says
    /// that the `verify` has passed, and that the gate was run too and is red.
    Checked {
        ticket: Ticket,
        result: Result<(), Failure>,
    },
    Landed,
    /// The branch was not where the landing expected it, but at `tip`.
    NotLanded {
        tip: Commit,
    },
    /// Someone else moved the branch. Ignored during a landing, which finds out for itself.
    TipMoved {
        tip: Commit,
    },
    /// A failure that can be repaired is answered with `Planned` or `Reopened` instead.
    Rechecked {
        ticket: Ticket,
        passed: bool,
    },
    WaitOver,
    /// New units, numbered on from the last, and new definitions of units that have no session.
    Planned(Vec<(UnitId, Unit)>),
    /// The unit gets a fresh set of attempts.
    Reopened(UnitId),
    Dropped(UnitId),
    /// Answers [`Action::Start`] with no session: someone outside the run has the unit, or the
    /// run is stopping.
    Lent(UnitId),
    /// A lent unit is free again.
    Returned(UnitId),
    /// Its holder has work for it. It is answered with [`Action::Start`], if the unit is open.
    HandedIn(UnitId),
    /// Start no more sessions, but see the running ones through.
    Drain,
    /// End everything now, keeping all work.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// There is work to prove, which may be no change at all.
    Work,
    Failed(Failure),
    Asked,
    Unneeded,
    /// It needs this unit first, and then another session. That costs no attempt.
    Needs(UnitId),
    /// It was cut short through no fault of its own, and can go on from its work.
    Unfinished,
    Limited {
        until: Option<Millis>,
    },
    Unavailable,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// One line.
    pub summary: String,
    /// What the failing program printed, or what the retry should know.
    pub output: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Session,
    Timeout,
    /// The work broke a rule of the job.
    Refused,
    Conflict,
    Check,
    Gate,
    WeakenedTests,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        unit: UnitId,
        attempt: u32,
        tip: Commit,
    },
    /// Pick up the session that an earlier run left open. Answer at once, with [`Event::Spent`]
    /// or [`Event::SessionEnded`]: under a budget, no session starts until then.
    Attach {
        unit: UnitId,
    },
    /// End the session early. It still reports with [`Event::SessionEnded`].
    Stop {
        unit: UnitId,
    },
    /// Put the unit's work on top of `onto`.
    Build {
        ticket: Ticket,
        unit: UnitId,
        onto: Commit,
    },
    Verify {
        ticket: Ticket,
        unit: UnitId,
        onto: Commit,
        commit: Commit,
    },
    Gate {
        ticket: Ticket,
        unit: UnitId,
        commit: Commit,
    },
    Recheck {
        ticket: Ticket,
        commit: Commit,
    },
    Cancel {
        ticket: Ticket,
    },
    Land(Landing),
    /// Close the unit's session. Each session gets exactly one of these, in some run.
    Settle {
        unit: UnitId,
        verdict: Verdict,
    },
    /// The unit's latest failure that still counts was not its fault after all.
    Refund {
        unit: UnitId,
    },
    Paused {
        provider: ProviderId,
        until: Millis,
    },
    /// The last action. No reason means that every unit is finished and the recheck has passed.
    Finish(Vec<Reason>),
}

/// One move of the branch. Only the merge queue can make one, and only of proven commits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Landing {
    pub from: Commit,
    pub to: Commit,
    /// Each unit with the commit on which it was proven, in order.
    pub units: Vec<(UnitId, Commit)>,
    pub gate_red: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Landed {
        commit: Commit,
        gate_red: bool,
    },
    /// This costs an attempt; `last` if it was the last one.
    Failed {
        failure: Failure,
        last: bool,
    },
    Asked,
    /// This costs no attempt, and the next session goes on from the work so far.
    Postponed,
    Dropped,
}

/// Why a run ends with work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// By [`Event::Drain`] or [`Event::Abort`].
    Told,
    SameError {
        units: Vec<UnitId>,
        output: String,
    },
    ProviderDown(ProviderId),
    /// It is paused for longer than a run waits.
    PauseTooLong {
        provider: ProviderId,
        until: Millis,
    },
    Asking(UnitId),
    Held(UnitId),
    Deadline,
    /// The job's budget, or one unit's.
    Budget {
        resource: Resource,
        unit: Option<UnitId>,
    },
    Exhausted(UnitId),
    RecheckFailed,
    /// Some units were not part of this run.
    Skipped,
}
