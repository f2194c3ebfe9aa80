//! The tools of a shift-work job, with the contracts of bantamkit 0.36.

mod clock_in;
mod clock_out;
mod jobs;
mod staleness;
mod views;

use std::sync::Arc;

use serde_json::{Value, json};

use super::json_schema;
use super::project::Project;
use super::tool::{Skill, Toolset};
use jobs::Jobs;

pub fn toolset(project: &Arc<Project>) -> Toolset {
    let jobs = Arc::new(Jobs::new(project));
    Toolset {
        tools: vec![
            clock_in::tool(&jobs),
            clock_out::tool(&jobs),
            views::status_tool(&jobs),
            views::plan_tool(&jobs),
            views::work_plan_tool(),
            json_schema::validate_json(),
        ],
        skills: vec![
            Skill(include_str!("../../../../assets/skills/shiftwork/SKILL.md")),
            Skill(include_str!(
                "../../../../assets/skills/shiftwork-planning/SKILL.md"
            )),
        ],
    }
}

/// The reason for `{"result": "error"}`, which to the protocol is a reply like any other.
struct Refused(String);

type Reply = Result<Value, Refused>;

impl From<Refused> for Value {
    fn from(Refused(reason): Refused) -> Self {
        json!({"result": "error", "reason": reason})
    }
}

fn checkpoint_argument() -> Value {
    json!({"type": "string", "description": "Path of the job file"})
}

/// The schema of a reply that is one of `results`, or a refusal.
fn reply_schema(results: &[&str], mut properties: Value) -> Value {
    properties["result"] = json!({"type": "string", "enum": ([results, &["error"]].concat())});
    properties["reason"] = json!({"type": "string"});
    json!({"type": "object", "properties": properties, "required": ["result"]})
}

fn texts() -> Value {
    json!({"type": "array", "items": {"type": "string"}})
}
