//! The tools of a shift-work job, with the contracts of bantamkit 0.36.

pub mod claim;
pub mod clock_in;
pub mod clock_out;
mod handing_in;
mod jobs;
mod leasing;

pub mod replies;
mod verdict;
mod views;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::project::ProjectRoot;
use super::tool::Tool;
use jobs::{AllowedJobs, Jobs};

pub fn tools(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let jobs = Jobs::new(AllowedJobs::Within(Arc::clone(project)));
    let mut tools = vec![
        clock_in::tool(jobs.handler(clock_in::clock_in)),
        clock_out::tool(jobs.handler(clock_out::clock_out)),
    ];
    tools.extend(views::tools(&jobs));
    tools
}

/// The tools that only look, for a session: whatever checkpoint a call names, they show `job`.
pub fn views_of(job: &Path) -> Vec<Tool> {
    views::tools(&Jobs::new(AllowedJobs::Only(job.to_owned())))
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
