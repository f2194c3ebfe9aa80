//! A job that has not been written yet.

use checkpoints::job::{Artifact, Status};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Default)]
pub struct JobDraft {
    pub id: String,
    pub goal: String,
    pub constraints: Vec<String>,
    pub artifacts: Vec<Artifact>,
    pub units: Vec<Value>,
    /// The branch that the source wants the work on.
    pub branch: Option<String>,
    /// What the user should know about how the draft was made.
    pub notes: Vec<String>,
    /// What the planning cost, as a sentence.
    pub cost: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct NewUnit {
    pub id: String,
    pub title: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    pub brief: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub weakly_proven: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub touches: Vec<String>,
}

impl JobDraft {
    pub(crate) fn document(&self) -> Value {
        let mut job = json!({"id": self.id, "goal": self.goal});
        if !self.constraints.is_empty() {
            job["constraints"] = json!(self.constraints);
        }
        let mut document = json!({"job": job, "plan": {"units": self.units}});
        if !self.artifacts.is_empty() {
            document["state"] = json!({"artifacts": self.artifacts});
        }
        document
    }
}
