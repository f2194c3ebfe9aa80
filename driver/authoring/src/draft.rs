//! A job that has not been written yet.

use checkpoints::job::{Artifact, Status, Unit};
use checkpoints::journal::Session;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Default)]
pub struct JobDraft {
    pub id: String,
    pub goal: String,
    pub constraints: Vec<String>,
    pub artifacts: Vec<Artifact>,
    pub units: Vec<Value>,
    /// The units wait for each other only because the source lists them in that order.
    pub is_chain: bool,
    /// The branch that the source wants the work on.
    pub branch: Option<String>,
    /// What the user should know about how the draft was made.
    pub notes: Vec<String>,
    /// What the planning cost, as a sentence.
    pub cost: Option<String>,
    /// The planner's sessions.
    pub sessions: Vec<Session>,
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
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub done_before: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub touches: Vec<String>,
}

impl JobDraft {
    /// Sets `examine` on the units that an agent is to do, and that have no check of their own.
    pub fn examine_unchecked_units(&mut self, examine: bool) {
        let is_unchecked = |unit: &&mut Value| {
            let read = Unit::from_value(unit);
            read.is_ok_and(|it| it.weakly_proven && it.is_agents_task() && !it.status.is_terminal())
        };
        for unit in self.units.iter_mut().filter(is_unchecked) {
            unit["examine"] = examine.into();
        }
    }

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
