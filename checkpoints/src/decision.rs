//! What a person has decided about landed work. The job file keeps each as a `retro` entry, so that
//! it travels with the file and a plain v1 checkpoint can hold it.

use base::oid::Oid;
use base::text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub id: String,
    #[serde(flatten)]
    pub action: Action,
    pub by: String,
    pub at_ms: u64,
    /// The job's branch as it was decided on.
    pub tip: Oid,
    /// The unit that carries it out. Without one, it is in effect at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Landed work that leaves the branch, newest first. Its units are dropped once it has left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taken_out: Vec<UnitWork>,
    /// Units that had not landed, and are dropped at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Revert {
        /// An agent may mend what the revert breaks.
        may_mend: bool,
    },
    RevertByHand {
        commit: Oid,
        /// Work of which only some commits were reverted. Its units stay done.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        in_part: Vec<UnitWork>,
    },
    Redo {
        of: String,
        hint: String,
    },
    Sync {
        base: String,
        commit: Oid,
    },
    /// What came back on a pull request.
    Feedback(Feedback),
    /// The job's branch was merged, and the job goes on from `tip`.
    Merged,
    /// The job starts anew from `tip`.
    Round {
        number: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feedback {
    /// The pull request's number.
    pub request: u64,
    /// From 1, for each pull request.
    pub round: u32,
    /// The ids of the comments, or else the names of the red checks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comments: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
}

/// The commits before and after one unit's landed work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitWork {
    pub unit: String,
    pub base: Oid,
    pub head: Oid,
}

impl Decision {
    /// Such as `revert of api`.
    pub fn summary(&self) -> String {
        let whole = self.taken_out.iter().map(|work| work.unit.clone());
        match &self.action {
            Action::Revert { .. } => format!("revert of {}", text::list(whole)),
            Action::RevertByHand { commit, in_part } => {
                let parts = in_part.iter().map(|it| format!("part of {}", it.unit));
                let units = text::list(whole.chain(parts));
                format!("revert of {units} with git, in {commit:.7}")
            }
            Action::Redo { of, .. } => format!("redo of {of}"),
            Action::Sync { base, commit } => format!("sync with {base} at {commit:.7}"),
            Action::Feedback(it) => format!(
                "round {} of feedback on pull request {}",
                it.round, it.request
            ),
            Action::Merged => format!("merge of the branch, taken up at {:.7}", self.tip),
            Action::Round { number } => format!("round {number}, from {:.7}", self.tip),
        }
    }
}
