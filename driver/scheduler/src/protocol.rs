//! What the scheduler is told, and what it asks for.

pub use base::checkout::Checkout;
pub use base::failure::{Failure, FailureKind};
pub use base::oid::Oid;
pub use base::step::Step;

use std::collections::BTreeMap;

use crate::{Limits, Overlap, SessionRecord, Spend, SpentBudget, Unit, UnitId};

/// Milliseconds since the epoch, or a span of them.
pub type Millis = u64;

/// Whoever serves a unit's model. Its limits hold for all its units at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderId(pub usize);

/// Pairs an action with its answer. An answer to a cancelled ticket is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug)]
pub struct Config {
    /// Sessions at once. With 1, each unit is settled before the next starts.
    pub jobs: usize,
    pub verify_jobs: usize,
    pub max_attempts: u32,
    /// How often a review may send work back before a person is asked.
    pub max_review_rounds: u32,
    pub limits: Limits,
    pub deadline: Option<Millis>,
    pub has_gate: bool,
    pub checkout: Checkout,
    pub scope: Scope,
    pub overlap: Overlap,
}

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Job,
    /// It proves and lands what outside agents have handed in, and starts no session of its own.
    HandIns,
}

/// Where a run starts from.
#[derive(Clone, Debug)]
pub struct Start {
    pub units: Vec<Unit>,
    /// The most units that can ever run at once.
    pub width: usize,
    /// The job's sessions, oldest first. The open ones are those that [`recover`](crate::recover)
    /// resumes.
    pub history: Vec<SessionRecord>,
    pub tip: Oid,
    /// Whether the gate must pass. False while it is allowed to be red.
    pub gate_binds: bool,
    /// No session starts before [`Event::WaitOver`].
    pub waiting: bool,
    /// The providers that stand for a list of others, of which the first that is open does the work.
    pub fallbacks: BTreeMap<ProviderId, Vec<ProviderId>>,
    /// Pauses that an earlier run learnt of.
    pub paused: Vec<(ProviderId, Millis)>,
    /// In place: the unit whose changes lie in the checkout.
    pub occupant: Option<UnitId>,
    /// How many more units planners may add.
    pub planning_allowance: usize,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Only time has passed: see [`Scheduler::next_wake`](crate::Scheduler::next_wake).
    Tick,
    /// The machine was asleep for so long, until just now.
    Slept(Millis),
    /// Answers [`Action::Start`] when no session came of it.
    StartDeclined {
        unit: UnitId,
        why: Declined,
    },
    /// A running session's total so far. Send one as it begins, to start its clock.
    Spent {
        unit: UnitId,
        spend: Spend,
    },
    SessionEnded(SessionEnd),
    /// The provider works, but should not be used before `until`.
    Pause {
        provider: ProviderId,
        until: Millis,
    },
    Built {
        ticket: Ticket,
        result: Result<Oid, Failure>,
    },
    /// Answers [`Action::Screen`], [`Action::Verify`] and [`Action::Gate`]. In answer to `Verify`, a
    /// [`FailureKind::Gate`] says that the `verify` has passed, and that the gate was run too and
    /// is red.
    Checked {
        ticket: Ticket,
        result: Result<(), Failure>,
    },
    RaceJudged {
        ticket: Ticket,
        /// The paths that the work shares with what has landed since it began. `None` if it fails
        /// by itself too.
        contested: Option<Vec<String>>,
    },
    ExamChecked {
        ticket: Ticket,
        result: Result<(), Failure>,
    },
    /// Replaces [`Event::Checked`] if the check failed, and the gate fails on the request's
    /// `suspect_tip` too.
    TipRed {
        ticket: Ticket,
    },
    /// Comes before the [`Event::Checked`] with this failure, if the check cannot work in a
    /// workspace whatever the work is.
    CannotWork(Failure),
    Landed,
    /// The landing did not happen: someone had moved the branch, or there was an error.
    NotLanded(Option<ForeignMove>),
    /// Ignored during a landing, which finds out for itself.
    TipMoved(ForeignMove),
    Rechecked {
        ticket: Ticket,
        checks: Vec<FinalCheck>,
        /// A person has dropped a repair of these very failures, or has caused them by a revert.
        repair_was_dropped: bool,
    },
    WaitOver,
    Planned {
        /// New units, numbered on from the last, and new definitions of units with no session.
        units: Vec<(UnitId, Unit)>,
        /// See [`Start::width`]. It never shrinks.
        width: usize,
    },
    /// The unit gets a fresh set of attempts.
    Reopened(UnitId),
    Dropped(UnitId),
    /// The work of a dropped unit is on the branch again.
    Restored(UnitId),
    /// All the leases that hold a unit now.
    Leases(Vec<(UnitId, LeaseState)>),
    Stop(StopCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// An agent outside the run has the unit.
    Leased,
    /// The run or the session was stopped before the session could begin.
    Stopped,
    /// What the step was to start from is gone or stale, so this step is due in its place.
    Outdated(Step),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    InForce,
    /// The lease's holder has left work to prove.
    HandedIn,
}

/// Something outside the scheduler that ends a run. The scheduler decides how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    Signal,
    Error,
    /// Under CI: another run has the job's lock, or could take it any moment.
    LockLost,
    /// Under CI: the remote takes no more work.
    RemoteRefuses,
    /// The job file has a question that belongs to no unit.
    JobQuestion,
    /// A session could not be started, for a reason that a person can mend.
    SessionUnavailable,
}

/// Someone else's move of the branch, compared with the tip that the scheduler knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignMove {
    pub tip: Oid,
    pub is_fast_forward: bool,
    /// The protected files that it changes.
    pub protected: Vec<String>,
}

/// One check of the final recheck.
#[derive(Clone, Debug)]
pub struct FinalCheck {
    /// The units whose check it is. The gate has none.
    pub units: Vec<UnitId>,
    pub passed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct SessionEnd {
    pub unit: UnitId,
    /// It differs from the step that was started if finished work was taken up in its place.
    pub step: Step,
    pub outcome: Outcome,
    pub spend: Spend,
    /// See [`SessionStart::fallback`].
    pub fallback: usize,
    pub left_changes: bool,
    /// The files that its work changes, and the folders to which it adds any.
    pub paths: Vec<String>,
    /// Its work began on [`SessionStart::tip`]: it was neither kept from earlier, nor handed in.
    pub is_new_work: bool,
    /// A person has retried the unit with a hint, and so holds its failures to be its own.
    pub has_hint: bool,
    /// It is kept work that is checked once more, so a failure costs no attempt.
    pub is_free: bool,
    /// Nobody reported what it cost in dollars.
    pub is_unpriced: bool,
    /// An outside agent committed this work on the branch itself.
    pub is_on_branch: bool,
    /// How many units a planner's work adds to the plan once it lands.
    pub proposed_units: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// There is work to prove, which may be no change at all.
    #[default]
    Work,
    Failed(Failure),
    Asked,
    /// Its agent found the work there already.
    Unneeded,
    /// Its agent holds a test to be wrong.
    Disputed,
    /// A second reader objects to the work, or a second examiner to the change of a test.
    Objected(Failure),
    /// A review demands changes.
    Rejected {
        /// Why the job file cannot take a unit that makes those changes.
        fix_refused: Option<String>,
    },
    /// The session was cut short through no fault of its own, and the next can go on from its work.
    Unfinished,
    /// The work is still in the workspace, and nowhere else. The session stays open for the next
    /// run.
    Uncollected,
    Limited {
        until: Option<Millis>,
    },
    Unavailable,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Start(SessionStart),
    /// Pick up the session that an earlier run left open. Answer at once, with [`Event::Spent`]
    /// or [`Event::SessionEnded`]: under a budget, no session starts until then.
    Attach(SessionStart),
    /// End the session early. It still reports with [`Event::SessionEnded`].
    Stop {
        unit: UnitId,
    },
    /// Put the unit's work on top of `onto`.
    Build {
        ticket: Ticket,
        unit: UnitId,
        onto: Oid,
    },
    /// Confirm that the examiner's tests run and fail. Answer with [`Event::ExamChecked`].
    ConfirmExam {
        ticket: Ticket,
        unit: UnitId,
    },
    Screen(ScreenRequest),
    /// Find out whether failed work only lost a race. Answer with [`Event::RaceJudged`].
    FindRace(RaceQuery),
    Verify(CheckRequest),
    Gate(CheckRequest),
    Recheck {
        ticket: Ticket,
        commit: Oid,
    },
    Cancel {
        ticket: Ticket,
    },
    Land(BranchMove),
    /// Record someone else's commit as the branch's tip.
    AdoptTip(Oid),
    /// The check of a claimed unit passes on the final commit.
    ConfirmClaim {
        unit: UnitId,
        commit: Oid,
    },
    /// The check of a claimed unit fails, so the unit is open again.
    RefuteClaim {
        unit: UnitId,
    },
    /// Add a unit that mends what the recheck found. Answer with [`Event::Planned`].
    AddRepair,
    /// Close the unit's session. Each session gets exactly one of these, in some run.
    Settle {
        unit: UnitId,
        verdict: Verdict,
        /// For [`SessionRecord::next_step`].
        next_step: Option<Step>,
    },
    /// The unit's latest failures were not its fault after all, so its work is to be checked again.
    Refund {
        unit: UnitId,
        /// How many of them had cost an attempt.
        attempts: u32,
        /// It had used its last attempt.
        reopens: bool,
    },
    /// Units that are likely to change these paths take turns from now on.
    TurnedHot(Vec<String>),
    Paused {
        provider: ProviderId,
        until: Millis,
    },
    /// The last action. No reason means that every unit is finished and the recheck has passed.
    Finish(Vec<Reason>),
}

/// A candidate to check: `commit` is its unit's work on top of `onto`. A gate's `onto` is the tip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckRequest {
    pub ticket: Ticket,
    pub unit: UnitId,
    pub onto: Oid,
    pub commit: Oid,
    /// Someone else's commit. If the check fails, run the gate there: see [`Event::TipRed`].
    pub suspect_tip: Option<Oid>,
}

/// Put the unit's work on `onto`, which has landed, and run its checks there. Nothing lands on the result, so
/// the test guard need not judge it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScreenRequest {
    pub ticket: Ticket,
    pub unit: UnitId,
    pub onto: Oid,
    pub with_gate: bool,
    /// See [`CheckRequest::suspect_tip`].
    pub suspect_tip: Option<Oid>,
}

/// The unit's work has failed in this way on `onto`, which has landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RaceQuery {
    pub ticket: Ticket,
    pub unit: UnitId,
    pub onto: Oid,
    pub kind: FailureKind,
    /// The work is not known to pass, so it must be checked on the commit that it started from.
    pub needs_check: bool,
}

/// What a session is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionStart {
    pub unit: UnitId,
    pub step: Step,
    pub attempt: u32,
    /// The place of its agent in its provider's list, from 0.
    pub fallback: usize,
    pub tip: Oid,
    /// No other session has this workspace. `None` for an attached session that is in none.
    pub workspace: Option<usize>,
    /// Its share of the dollar limits, for a CLI that tells its cost only at the end.
    pub max_micro_usd: Option<u64>,
    /// In place: the checkout holds this unit's earlier work.
    pub occupies_checkout: bool,
}

/// One move of the branch. Only the merge queue can make one, and only of proven commits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BranchMove {
    pub from: Oid,
    pub to: Oid,
    /// Each unit with the commit on which it was proven, in order.
    pub units: Vec<(UnitId, Oid)>,
    pub gate_red: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Landed {
        commit: Oid,
        gate_red: bool,
    },
    /// This costs an attempt; `last` if it was the last one.
    Failed {
        failure: Failure,
        last: bool,
    },
    /// The work passes by itself, and not with what landed meanwhile. This costs no attempt.
    LostRace {
        failure: Failure,
        contested: Vec<String>,
    },
    /// Kept work was checked once more, and fails as before. This costs no attempt.
    StillFails(Failure),
    /// A single-shot unit was interrupted, and may have taken effect. It gets no other attempt.
    CutOff,
    Asked,
    /// Add a unit that makes the review's changes, and have the review depend on it. Answer with
    /// [`Event::Planned`].
    SentBack,
    /// A review or a dispute calls for changes that the run cannot make, so a person is asked.
    Escalated(Impasse),
    /// An examiner or a second reader has done its part.
    HandedOn,
    /// The examiner's tests are no use; `last` if the unit goes on without any.
    Discarded {
        failure: Failure,
        last: bool,
    },
    /// The work waits for a second reader.
    Suspect,
    /// The work waits for a second examiner. There is no failure if its agent raised the dispute.
    Disputed(Option<Failure>),
    /// This costs no attempt, and the next session goes on from the work so far.
    Postponed,
    Dropped,
}

/// What the run cannot settle by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Impasse {
    OutOfRounds(u32),
    /// In place: the review's own changes keep every other unit out of the checkout.
    CheckoutOccupied,
    FixRefused(String),
    /// Whether a test is wrong. The failure is the work's, or the second examiner's own.
    Dispute(Option<Failure>),
}

/// Why a run ends with work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Stopped(StopCause),
    /// The run was for [`Scope::HandIns`].
    HandInsOnly,
    /// There is a limit in dollars, and this unit's agent reports no cost.
    CostUnknown(UnitId),
    Uncollected(UnitId),
    /// Someone moved the branch to a commit that leaves the known tip behind.
    BranchRewritten(Oid),
    /// Someone moved the branch to a commit that changes protected files.
    ProtectedChanged {
        tip: Oid,
        paths: Vec<String>,
    },
    /// The gate fails on someone else's commit, so nothing can be proven on top of it.
    TipRed,
    /// This unit's work broke a rule, and is on the branch already.
    RefusedOnBranch(UnitId),
    SameError {
        units: Vec<UnitId>,
        output: String,
    },
    ProviderDown(ProviderId),
    /// A provider is paused for longer than a run waits.
    PauseTooLong {
        provider: ProviderId,
        until: Millis,
    },
    Asking(UnitId),
    Held(UnitId),
    Deadline,
    Budget(SpentBudget),
    Exhausted(UnitId),
    RecheckFailed,
    /// Some units were not part of this run.
    Skipped,
}
