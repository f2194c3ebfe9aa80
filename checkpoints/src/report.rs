//! The replies of `shiftwork_status` and `shiftwork_plan`, which the command line gives too.

use serde_json::{Map, Value, json};

use crate::graph::{Graph, GraphError};
use crate::job::Job;

pub fn status(job: &Job) -> Value {
    let mut counts = Map::new();
    for unit in &job.units {
        let count = counts.entry(unit.status.as_str()).or_insert(Value::Null);
        *count = (count.as_u64().unwrap_or(0) + 1).into();
    }
    json!({
        "result": "status",
        "cursor": job.cursor,
        "units": counts,
        "open_questions": job.handoff.open_questions.len(),
        "last_history": job.history.last(),
    })
}

pub fn plan(job: &Job) -> Result<Value, Vec<GraphError>> {
    let plan = Graph::of_job(job)?.plan();
    let mut reply = json!({
        "result": "plan",
        "batches": plan.batches,
        "ready": plan.ready,
        "sequence": plan.sequence,
        "width": plan.width,
        "cursor": job.cursor,
    });
    if let Some(held) = plan.held {
        reply["held"] = json!(held);
    }
    Ok(reply)
}
