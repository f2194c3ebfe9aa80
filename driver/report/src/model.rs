//! What a report holds. `--format json` prints exactly this, so a field is never renamed.

use checkpoints::job::{Role, Status};
use checkpoints::journal::Purpose;
use checkpoints::usage::Usage;
use job::overview::decided::Decided;
use job::overview::proofs::Proofs;
use job::remarks::Guidance;
use proof::unpinned::Measurement;
use repo::git::Oid;
use serde::Serialize;

use super::cost::{Costs, Spending};
use super::diff::Diff;
use super::tools::Tools;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub written_ms: u64,
    pub job: JobFacts,
    /// The agents on which the running job starts no session for now.
    pub paused: Vec<Pause>,
    pub read: Reading,
    pub needs_you: Vec<Need>,
    pub look_here_first: Vec<Concern>,
    #[serde(flatten)]
    pub decided: Decided,
    /// The user's answers and hints, oldest first.
    pub answers: Vec<Guidance>,
    pub cost: Costs,
    pub timeline: Timeline,
    pub units: Vec<UnitReport>,
}

#[derive(Serialize)]
pub struct JobFacts {
    pub id: String,
    pub goal: String,
    pub branch: Option<String>,
    pub head: Option<String>,
    pub standing: JobState,
    #[serde(flatten)]
    pub proofs: Proofs,
    /// Without the journal there are no times, attempts or outputs to show.
    pub has_journal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    NotStarted,
    Running,
    Stopped,
    /// Every unit is finished, but this machine has no record of the final recheck.
    Unconfirmed,
    /// Rechecked, with units that are weak or only claimed.
    Finished,
    Proven,
}

#[derive(Serialize)]
pub struct Pause {
    pub agent: String,
    pub until_ms: u64,
}

#[derive(Default, Serialize)]
pub struct Reading {
    /// Landed lines that are counted.
    pub lines: usize,
    /// The sum of the next three.
    pub to_read: usize,
    pub unpinned: usize,
    pub unmeasured: usize,
    /// Pinned, but in a unit that is not proven.
    pub unproven: usize,
    /// What finishes the search, if some of it is left.
    pub command: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Need {
    pub unit: Option<String>,
    /// More units that are blocked by the same error.
    pub others: Vec<String>,
    pub reason: String,
    /// The agent's question, in its own words.
    pub question: Option<String>,
    /// The end of what the failing check or program printed.
    pub output: Option<String>,
    /// How many open units wait for this one.
    pub holds_up: usize,
    /// What to do, where the command alone does not say.
    pub fix: Option<String>,
    pub command: String,
}

#[derive(Serialize)]
pub struct Concern {
    pub kind: ConcernKind,
    pub unit: String,
    pub detail: String,
}

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConcernKind {
    Claimed,
    Suspect,
    NotApproved,
    ChangedByReviewer,
    WeaklyProven,
    Unpinned,
    TestsChanged,
    NotFullyGuarded,
    OutsideTouches,
    CiOrDependencies,
    ChangedNothing,
    FlakyCheck,
    PlannedByAgent,
}

#[derive(Default, Serialize)]
pub struct Timeline {
    pub spans: Vec<TimeSpan>,
    /// The chain of dependencies that ended last, first unit first.
    pub critical_path: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct TimeSpan {
    pub kind: SpanKind,
    pub unit: Option<String>,
    pub label: String,
    pub from_ms: u64,
    pub until_ms: u64,
    pub failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanKind {
    Session,
    Check,
    /// A check on the tip or on a mix of trees, for comparison. It may fail with no harm.
    #[serde(rename = "trial")]
    Comparison,
    Wait,
}

#[derive(Serialize)]
pub struct UnitReport {
    pub id: String,
    pub title: String,
    pub brief: Option<String>,
    pub status: Status,
    /// Finer than `status`, as in `driver status`.
    pub state: &'static str,
    pub weakly_proven: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub done_before: bool,
    #[serde(skip)]
    pub is_proven: bool,
    /// What looks like a shortcut, and no second reader has cleared.
    pub suspect: Vec<String>,
    /// What looked like one, until a second reader approved the work.
    pub cleared: Vec<String>,
    pub role: Role,
    pub depends_on: Vec<String>,
    pub verify: Option<String>,
    pub commits: Vec<String>,
    pub cost: Spending,
    /// What landed, what is claimed or, for an open unit, the work of its last attempt.
    pub diff: Option<Diff>,
    /// Which of the landed lines a check depends on.
    pub lines: Option<Measurement>,
    pub attempts: Vec<Attempt>,
}

#[derive(Serialize)]
pub struct Attempt {
    pub session: String,
    /// Only where it is not the unit's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// No session ran: work that was there already was checked.
    pub check_only: bool,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub usage: Usage,
    pub tools: Tools,
    pub measured: Measured,
    pub said: Said,
}

/// What the driver saw for itself.
#[derive(Default, Serialize)]
pub struct Measured {
    pub outcome: &'static str,
    pub started_ms: u64,
    pub duration_ms: u64,
    pub failure: Option<String>,
    /// Empty where a check below holds the same.
    pub failure_output: String,
    pub checks: Vec<CheckReport>,
    pub screenshots: Vec<Screenshot>,
}

/// The agent's own words, which nothing has checked.
#[derive(Serialize)]
pub struct Said {
    pub summary: Option<String>,
    pub notes: Option<String>,
    pub question: Option<String>,
    pub findings: Vec<String>,
    pub do_not: Vec<String>,
    /// The ids of the units that it proposed.
    pub proposed: Vec<String>,
}

#[derive(Serialize)]
pub struct CheckReport {
    pub purpose: Purpose,
    pub command: String,
    pub commit: Oid,
    pub passed: bool,
    pub duration_ms: u64,
    pub output: String,
}

#[derive(Serialize)]
pub struct Screenshot {
    pub path: String,
}
