//! What the journal stores. A new field needs a default, so that older journals still open.

use base::checkout::Checkout;
pub use base::failure::{Failure, FailureKind};
use base::oid::Oid;
pub use base::step::Step;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Evidence;
use crate::decision::Decision;
use crate::job::{Role, Unit, is_zero};
use crate::usage::Usage;

/// One run of an agent or a command on one unit, and what became of its work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    /// Unique across machines, and sorts by time. The session's ledger line carries it too.
    pub id: String,
    pub unit: String,
    pub role: Role,
    pub step: Step,
    /// The unit's next step, if the verdict on this session changes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<Step>,
    /// The commit of the examiner's tests: those that it wrote, or that its work must pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exam: Option<Oid>,
    pub attempt: u32,
    /// The CLI's name, or `None` for a unit that needs no model.
    pub agent: Option<String>,
    /// The place of its agent in its role's list, from 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub fallback: usize,
    pub model: Option<String>,
    pub stage: Stage,
    /// The pool's slot; `None` in place, and for a session of another machine.
    pub workspace: Option<usize>,
    /// The fleet's worker that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(rename = "in_place")]
    pub checkout: Checkout,
    pub sandboxed: bool,
    /// The branch's tip at the start. A session that is known only from the ledger has none.
    pub tip: Oid,
    /// What the workspace's HEAD was at the start: `tip`, or an earlier session's commits on it.
    pub first_head: Oid,
    pub started_ms: u64,
    pub duration_ms: u64,
    pub usage: Usage,
    pub tool_uses: u64,
    pub denied_tools: Vec<String>,
    pub said: AgentReport,
    pub work: Option<KeptWork>,
    /// Its workspace was deleted before its work could be collected.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub workspace_lost: bool,
    /// Set at collection, and final once the session is closed.
    pub outcome: Outcome,
    pub failure: Option<Failure>,
    /// Whether the session counts as an attempt. False again after a refund, or a retry of the
    /// unit.
    pub costs_attempt: bool,
    /// If its work failed only because other work landed first: the paths that both change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_race: Option<Vec<String>>,
    /// Its work is to be checked once more, before another session is paid for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub check_again: bool,
    /// It is that check, so its failure costs no attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_free: bool,
    /// It used the unit's last attempt.
    pub exhausted: bool,
    /// Written before the ref moves: an intent while the session is open, and a fact once it is
    /// closed as landed.
    pub landing: Option<Landing>,
    /// Set once its checks have passed.
    pub evidence: Option<Evidence>,
}

impl Session {
    /// Whether it failed in a way that never counted as an attempt.
    pub fn is_excused(&self) -> bool {
        self.outcome == Outcome::Failed && (self.lost_race.is_some() || self.is_free)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The session may be running, and its work is in its workspace only.
    #[default]
    Started,
    /// The session has ended, and its work is in the repository.
    Collected,
    /// Its outcome is decided.
    Closed,
    /// The outcome is in the ledger and the checkpoint too.
    Recorded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its work awaits proof.
    #[default]
    Unproven,
    Landed,
    Failed,
    Asked,
    /// A review that demands changes. Its unit waits for a fix.
    SentBack,
    /// An examiner has written the unit's tests, found nothing to test, or ruled on a dispute.
    Examined,
    /// The work waits for a ruling on a test.
    Disputed,
    /// The work has passed its checks, and waits for a second reader.
    Suspect,
    /// A second reader has had its say.
    Reviewed,
    Interrupted,
    /// Too many turns, or a full context.
    OutOfRoom,
    RateLimited,
    Unavailable,
    Refused,
    Dropped,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unproven => "unproven",
            Self::Landed => "landed",
            Self::Failed => "failed",
            Self::Asked => "asked",
            Self::SentBack => "sent_back",
            Self::Examined => "examined",
            Self::Disputed => "disputed",
            Self::Suspect => "suspect",
            Self::Reviewed => "reviewed",
            Self::Interrupted => "interrupted",
            Self::OutOfRoom => "out_of_room",
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::Refused => "refused",
            Self::Dropped => "dropped",
        }
    }

    pub fn is_providers_fault(self) -> bool {
        matches!(self, Self::RateLimited | Self::Unavailable | Self::Refused)
    }
}

/// What the agent reported about its work. None of it has been verified.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentReport {
    pub summary: Option<String>,
    pub notes: Option<String>,
    pub do_not: Vec<String>,
    pub question: Option<String>,
    pub units: Vec<Value>,
    pub findings: Vec<String>,
    /// The agent found the work done already. Its question holds up no other unit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unneeded: bool,
    /// The agent holds a test to be wrong. Its question says why.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dispute: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Opinion>,
    #[serde(skip_serializing_if = "ExamChecks::is_empty")]
    pub exam: ExamChecks,
}

/// What a second reader says of suspect work, or a second examiner of a change to a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opinion {
    Approve,
    Object,
}

/// How an examiner's tests are run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExamChecks {
    /// Runs the tests that the implementer sees.
    pub verify: Option<String>,
    /// The files that the implementer does not see.
    pub hidden: Vec<String>,
    pub hidden_verify: Option<String>,
}

impl ExamChecks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Commit ids of a session's work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptWork {
    pub base: Oid,
    /// The last of the agent's own commits, or `base`.
    pub committed: Oid,
    /// `committed`, or the driver's commit of what the agent left uncommitted.
    pub head: Oid,
    /// A commit whose difference from its parent is the change to the job's untracked files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Oid>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// A file or folder that a session left, and that is no part of its kept work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    pub path: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Landing {
    /// The commit that the work was put on.
    pub onto: Oid,
    /// The commit on which the work was proven: `onto` if the work changed nothing.
    pub commit: Oid,
    /// The commits that the landing adds to the branch, oldest first.
    pub commits: Vec<Oid>,
    pub gate_red: bool,
    pub at_ms: u64,
}

/// One run of one check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckRun {
    pub id: String,
    pub purpose: Purpose,
    /// `None` for a check of the whole job.
    pub unit: Option<String>,
    pub session: Option<String>,
    pub command: String,
    pub commit: Oid,
    /// A digest of all that the result depends on.
    pub inputs: String,
    pub started_ms: u64,
    pub duration_ms: u64,
    pub passed: bool,
    /// How it ended, such as `exit code 1`.
    pub how: String,
    pub exit_code: Option<i32>,
    /// The start and the end of what it printed. The whole is in its log, until that is pruned.
    pub output: String,
    pub timed_out: bool,
    /// The workspace held build caches or `setup` output that were made from another tree.
    pub was_warm: bool,
    /// The check's test results are in a file beside its log.
    #[serde(rename = "has_census")]
    pub has_test_results: bool,
    /// Tests, or the whole check, that failed just before on the same inputs.
    pub flaky: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Verify,
    Gate,
    Recheck,
    /// On the tip, before any work.
    Baseline,
    /// On a mix of the work and the tip, for the guard against weakened tests.
    Guard,
    /// On landed work with a wrong edit, to find the lines that no check depends on. Never stored.
    Unpinned,
}

/// A time in which sessions could not start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// A provider's name, or an external's `ref`.
    pub what: String,
    pub is_provider: bool,
    pub from_ms: u64,
    pub until_ms: u64,
}

/// A person's command. The holder of the job's lock carries it out, so that the change is not taken
/// for an edit of the job file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum UserCommand {
    /// `question` is the text as the checkpoint stores it.
    Answer {
        question: String,
        text: String,
    },
    Retry {
        unit: String,
        hint: Option<String>,
        #[serde(default)]
        allow_test_changes: bool,
    },
    Drop {
        unit: String,
    },
    Decide {
        order: Box<Order>,
    },
}

/// A decision, with the unit that is added to carry it out if it needs one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub decision: Decision,
    pub unit: Option<Unit>,
}
