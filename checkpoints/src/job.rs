//! A job as the rest of the program sees it: valid, and with every default filled in.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::decision::{Action, Decision};
pub use crate::limits::{Budget, Seconds};
pub use crate::work::{
    Browser, Code, Dockerfile, Env, Image, Memory, Network, Sandbox, SandboxChoice, Skill,
};

/// The file's `job` and `plan` objects in one struct, with its state, history and handoff.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: String,
    pub goal: String,
    pub done_definition: Option<String>,
    pub constraints: Vec<String>,
    /// The models that each role may use. A role that is not listed may use any.
    pub roles: BTreeMap<Role, Vec<String>>,
    pub budget: Option<JobBudget>,
    pub agreements: Vec<String>,
    /// The `irreversible` verbs that a person has granted.
    pub authorized: Option<Vec<String>>,
    /// As stored, so it may name no unit. Without one in the file, the first ready unit.
    pub cursor: String,
    pub units: Vec<Unit>,
    pub state: State,
    pub history: Vec<HistoryEntry>,
    pub retro: Vec<RetroEntry>,
    pub handoff: Handoff,
}

impl Job {
    /// Scans the plan: build an index to look many units up.
    pub fn unit(&self, id: &str) -> Option<&Unit> {
        self.units.iter().find(|unit| unit.id == id)
    }

    pub fn allows_model(&self, role: Role, model: &str) -> bool {
        let allowed = self.roles.get(&role);
        allowed.is_none_or(|models| models.iter().any(|allowed| allowed == model))
    }

    /// Whether the unit may start without a person's approval.
    pub fn authorizes(&self, unit: &Unit) -> bool {
        let mut granted = self.authorized.iter().flatten();
        (unit.irreversible.as_ref()).is_none_or(|verb| granted.any(|granted| granted == verb))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobBudget {
    pub tokens: Option<u64>,
    /// Accounting lines in the ledger, that is, sessions.
    pub units: Option<u64>,
    /// The sum of the ledger's `duration_ms`.
    pub wallclock_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unit {
    pub id: String,
    pub title: String,
    pub brief: Option<String>,
    pub brief_path: Option<String>,
    pub status: Status,
    pub role: Role,
    pub depends_on: Vec<String>,
    /// Never blank: a `verify` of whitespace alone is read as none.
    #[serde(deserialize_with = "crate::work::command")]
    pub verify: Option<String>,
    pub verify_browser: Option<Browser>,
    pub commits: Vec<String>,
    pub run: Option<String>,
    pub code: Option<Code>,
    pub browser: Option<Browser>,
    pub skill: Option<Skill>,
    pub sandbox: Option<SandboxChoice>,
    /// On a fleet, the task queue for its sessions and checks.
    pub queue: Option<String>,
    pub workdir: Option<String>,
    /// `None` for the settings' list.
    pub exclusive: Option<Vec<String>>,
    pub touches: Option<Vec<String>>,
    pub may_change_tests: Option<bool>,
    /// The unit's check is a general one, which says nothing of the unit's own work.
    pub weakly_proven: bool,
    /// The task file that it came from had it as finished.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub done_before: bool,
    /// Whether an examiner writes its tests first. `None` leaves that to the settings.
    pub examine: Option<bool>,
    /// The checks of the examiner's tests that landed with it. Stored as a [`RetroEntry::exam`],
    /// not as a key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exam_checks: Vec<String>,
    pub hidden_tests: Option<HiddenTests>,
    pub protect: Vec<String>,
    pub recheck: Option<bool>,
    pub gate: Option<bool>,
    pub reviews: Vec<String>,
    /// The issue that its pull request closes.
    pub issue: Option<u64>,
    /// The planner that wrote the unit. A planner's `touches` gives no permission to change tests.
    pub planned_by: Option<String>,
    /// The driver added the unit after a failed recheck. Stored as a [`RetroEntry::repair`], not as
    /// a key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_repair: bool,
    /// Which of its role's agents does this session, from 0. It is no key of the job file.
    #[serde(skip_serializing_if = "is_zero")]
    pub fallback: usize,
    /// What the unit carries out. Stored as a [`RetroEntry::of_decision`], not as a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Box<Decision>>,
    pub irreversible: Option<String>,
    pub budget: Option<Budget>,
    pub tests_report: Option<String>,
}

/// The user's own tests, which the unit's sessions do not see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiddenTests {
    /// A folder whose files are laid over the tree for `verify` alone.
    pub files: String,
    pub verify: String,
}

/// What carries a unit out: an agent, a command, a snippet, a browser or a skill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work<'a> {
    Agent,
    Run(&'a str),
    Code(&'a Code),
    Browser(&'a Browser),
    Skill(&'a Skill),
}

impl Unit {
    pub fn work(&self) -> Work<'_> {
        (self.run.as_deref().map(Work::Run))
            .or(self.code.as_ref().map(Work::Code))
            .or(self.browser.as_ref().map(Work::Browser))
            .or(self.skill.as_ref().map(Work::Skill))
            .unwrap_or(Work::Agent)
    }

    /// Its decision, if it is a revert or a sync. Git does such a unit's work, and an agent only
    /// mends what is left.
    pub fn merge(&self) -> Option<&Decision> {
        let is_merge =
            |it: &&Decision| matches!(it.action, Action::Revert { .. } | Action::Sync { .. });
        self.decision.as_deref().filter(is_merge)
    }

    /// The id of the unit that it is a redo of.
    pub fn redoes(&self) -> Option<&str> {
        match &self.decision.as_ref()?.action {
            Action::Redo { of, .. } => Some(of),
            _ => None,
        }
    }

    /// Whether the driver added it to change landed work, so that it answers for other units' checks.
    pub fn changes_landed_work(&self) -> bool {
        self.is_repair || self.decision.is_some()
    }

    /// Whether an agent implements it: it is no plan, review or command.
    pub fn is_agents_task(&self) -> bool {
        self.role == Role::Implementer && self.work() == Work::Agent
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Todo,
    InProgress,
    Done,
    Blocked,
    Dropped,
}

impl Status {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Done | Self::Dropped)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Todo => "todo",
            Self::InProgress => "in_progress",
            Self::Done => "done",
            Self::Blocked => "blocked",
            Self::Dropped => "dropped",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Planner,
    #[default]
    Implementer,
    Reviewer,
    /// Only a session has this role, and never a unit.
    Examiner,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Planner => "planner",
            Self::Implementer => "implementer",
            Self::Reviewer => "reviewer",
            Self::Examiner => "examiner",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub repo: Option<RepoState>,
    pub artifacts: Vec<Artifact>,
    pub external: Vec<External>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepoState {
    pub branch: String,
    /// May be abbreviated, or a template's placeholder.
    pub head_sha: String,
    pub dirty: bool,
}

/// A file that every session should read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub path: String,
    pub role: String,
}

/// Something outside git that the job may have to wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct External {
    pub kind: ExternalKind,
    #[serde(rename = "ref")]
    pub reference: String,
    pub status: String,
    pub until_cmd: Option<String>,
}

impl External {
    /// The command to poll, while this entry holds the job up.
    pub fn awaited(&self) -> Option<&str> {
        if self.status != "running" {
            return None;
        }
        self.until_cmd.as_deref()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalKind {
    Process,
    Pr,
    Ci,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub unit: String,
    pub outcome: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetroEntry {
    pub trigger: String,
    pub patch_applied_to: String,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl RetroEntry {
    /// Marks a unit as a repair, in a way that a plain v1 checkpoint can hold.
    pub fn repair(unit: &str) -> Self {
        Self {
            trigger: "the final recheck failed".into(),
            patch_applied_to: unit.to_owned(),
            extra: Map::from_iter([("driver".to_owned(), "repair".into())]),
        }
    }

    pub(crate) fn repairing_unit(&self) -> Option<&str> {
        (self.extra.get("driver")? == "repair").then_some(&self.patch_applied_to)
    }

    pub fn of_decision(decision: &Decision) -> Self {
        let marks = [("driver", "decision".into()), ("version", 1.into())];
        let mut extra = Map::from_iter(marks.map(|(key, value)| (key.to_owned(), value)));
        if let Ok(Value::Object(fields)) = serde_json::to_value(decision) {
            extra.extend(fields);
        }
        Self {
            trigger: decision.summary(),
            patch_applied_to: decision.unit.as_deref().unwrap_or("job").to_owned(),
            extra,
        }
    }

    pub fn decision(&self) -> Option<Decision> {
        self.extra
            .get("driver")
            .filter(|kind| *kind == "decision")?;
        serde_json::from_value(self.extra.clone().into()).ok()
    }

    /// Names the checks of the examiner's tests that have landed with a unit.
    pub fn exam(unit: &str, checks: &[String]) -> Self {
        let extra = [("driver", "exam".into()), ("checks", checks.into())];
        Self {
            trigger: "an examiner's tests landed".into(),
            patch_applied_to: unit.to_owned(),
            extra: Map::from_iter(extra.map(|(key, value)| (key.to_owned(), value))),
        }
    }

    /// The unit and the checks of an entry that [`Self::exam`] made.
    pub fn exam_checks(&self) -> Option<(&str, Vec<String>)> {
        self.extra.get("driver").filter(|kind| *kind == "exam")?;
        let checks = Vec::deserialize(self.extra.get("checks")?).ok()?;
        Some((&self.patch_applied_to, checks))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handoff {
    pub next_action: Option<String>,
    pub open_questions: Vec<Question>,
    pub do_not: Vec<String>,
    pub notes: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Question {
    Text(String),
    Detailed {
        q: String,
        kind: QuestionKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        probe: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    Relay,
    Decision,
}

impl Question {
    /// The stored form of a question that blocks one unit only.
    pub fn from_unit(unit: &str, text: &str) -> Self {
        Self::Text(format!("[{unit}] {text}"))
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Detailed { q: text, .. } => text,
        }
    }

    /// The unit and the text of a question stored as `[UNIT] text`.
    ///
    /// An id may itself hold `]`, so the longest prefix that names a unit wins.
    pub fn split_unit(&self, is_unit: impl Fn(&str) -> bool) -> Option<(&str, &str)> {
        let rest = self.text().strip_prefix('[')?;
        rest.rmatch_indices(']')
            .map(|(end, _)| (&rest[..end], rest[end + 1..].trim_start()))
            .find(|(id, _)| is_unit(id))
    }
}

pub(crate) fn is_zero(number: &usize) -> bool {
    *number == 0
}
