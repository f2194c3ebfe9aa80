//! The tools of a shift-work job, with the contracts of bantamkit 0.36.

pub mod claim;
pub mod clock_in;
pub mod clock_out;
mod handing_in;
mod jobs;
mod leasing;
mod prover;
pub mod replies;
mod views;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::project::ProjectRoot;
use super::tool::{Skill, Toolset};
use super::validate_json;
use jobs::Jobs;

pub fn toolset(project: &Arc<ProjectRoot>) -> Toolset {
    let jobs = Arc::new(Jobs::new(project));
    Toolset {
        tools: vec![
            clock_in::tool(jobs.handler(clock_in::clock_in)),
            clock_out::tool(jobs.handler(clock_out::clock_out)),
            views::status_tool(&jobs),
            views::plan_tool(&jobs),
            views::work_plan_tool(),
            validate_json::tool(),
        ],
        skills: vec![
            Skill(include_str!("../../assets/skills/shiftwork/SKILL.md")),
            Skill(include_str!(
                "../../assets/skills/shiftwork-planning/SKILL.md"
            )),
        ],
    }
}

/// The tools that only look, for a session: whatever checkpoint a call names, they show `job`.
pub fn views_of(job: &Path) -> Toolset {
    let jobs = Arc::new(Jobs::only(job));
    Toolset {
        tools: vec![
            views::status_tool(&jobs),
            views::plan_tool(&jobs),
            views::work_plan_tool(),
            validate_json::tool(),
        ],
        skills: Vec::new(),
    }
}

/// The reason for `{"result": "error"}`, which to the protocol is a reply like any other.
pub struct Refused(pub String);

type Reply = Result<Value, Refused>;

impl From<Refused> for Value {
    fn from(Refused(reason): Refused) -> Self {
        json!({"result": "error", "reason": reason})
    }
}

impl From<anyhow::Error> for Refused {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

fn checkpoint_argument() -> Value {
    json!({"type": "string", "description": "Path of the job file"})
}

/// The schema of a reply that is one of `results`, or a refusal.
pub fn reply_schema(results: &[&str], mut properties: Value) -> Value {
    properties["result"] = json!({"type": "string", "enum": ([results, &["error"]].concat())});
    properties["reason"] = json!({"type": "string"});
    json!({"type": "object", "properties": properties, "required": ["result"]})
}

fn texts() -> Value {
    json!({"type": "array", "items": {"type": "string"}})
}
