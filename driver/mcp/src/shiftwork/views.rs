//! The tools that only look: `shiftwork_status`, `shiftwork_plan` and `work_plan`.

use std::sync::Arc;

use anyhow::{Result, bail};
use checkpoints::graph::{Graph, GraphError, Node};
use checkpoints::report;
use job::account;
use job::overview::Overview;
use serde::Deserialize;
use serde_json::{Number, Value, json};

use super::jobs::{Jobs, LockedJob};
use super::{Refused, Reply, checkpoint_argument, reply_schema, texts};
use crate::tool::{Call, Effect, Input, Tool, blocking};
use crate::validate_json;

pub fn tools(jobs: &Arc<Jobs>) -> Vec<Tool> {
    let view = |name, description, output, work| Tool {
        name,
        description,
        effect: Effect::Reads,
        input: Input::new(
            &["checkpoint"],
            json!({"checkpoint": checkpoint_argument()}),
        ),
        output,
        handler: jobs.handler(work),
    };
    let count = json!({"type": "integer"});
    let status_keys = json!({
        "cursor": {"type": "string"},
        "units": {"type": "object", "additionalProperties": count},
        "open_questions": count,
        "proven": count,
        "weak": count,
        "last_history": {"type": ["object", "null"]},
        "leases": {"type": "array", "items": {"type": "object"}},
    });
    let mut plan_keys = batch_properties();
    plan_keys["ready"] = texts();
    plan_keys["cursor"] = json!({"type": "string"});
    plan_keys["held"] = json!({"type": "array", "items": {"type": "object"}});
    vec![
        view(
            "shiftwork_status",
            "Where a job stands: its cursor, units by status, open questions and latest result.",
            reply_schema(&["status"], status_keys),
            status,
        ),
        view(
            "shiftwork_plan",
            "A job's unfinished units in batches that can run side by side. Any unit in ready can be clocked in now.",
            reply_schema(&["plan"], plan_keys),
            |job, _| Ok(report::plan(job.file.read()?.job())?),
        ),
        work_plan_tool(),
        validate_json::tool(),
    ]
}

fn status(mut open: LockedJob, _: &Call) -> Reply {
    let snapshot = open.file.read()?;
    let job = snapshot.job();
    let mut reply = report::status(job);
    // Only a run records commits, and only then is there a proof to count.
    if job.units.iter().any(|unit| !unit.commits.is_empty()) {
        let sessions = account::ledger_sessions(&open.file).unwrap_or_default();
        if sessions.iter().any(|session| !session.id.is_empty()) {
            let proofs = Overview::new(job, &sessions).proofs();
            reply["proven"] = proofs.proven.into();
            reply["weak"] = proofs.weak.into();
        }
    }
    let leases = open.leases()?.json();
    if leases != json!([]) {
        reply["leases"] = leases;
    }
    Ok(reply)
}

fn work_plan_tool() -> Tool {
    let node = json!({
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "depends_on": {"type": ["array", "null"], "items": {"type": "string"}},
            "priority": {"type": ["integer", "null"]},
        },
        "required": ["id"],
    });
    Tool {
        name: "work_plan",
        description: "Sort any dependency graph into batches that can run side by side, higher priority first within each. Needs no file.",
        effect: Effect::Reads,
        input: Input::new(
            &["nodes"],
            json!({"nodes": {"type": "array", "items": node}}),
        )
        .judged_by_the_tool(),
        output: reply_schema(&["plan"], batch_properties()),
        handler: blocking(work_plan),
    }
}

fn batch_properties() -> Value {
    json!({"batches": {"type": "array", "items": texts()}, "sequence": texts(), "width": {"type": "integer"}})
}

fn work_plan(call: &Call) -> Result<Value> {
    #[derive(Deserialize)]
    struct NodeArgument {
        id: String,
        depends_on: Option<Vec<String>>,
        priority: Option<Number>,
    }
    if let Some(refusal) = refuse_shape(call)? {
        return Ok(refusal.into());
    }
    let given = Vec::<NodeArgument>::deserialize(&call.arguments["nodes"])?;
    let whole = |it: &Number| it.as_i64().or(it.as_f64().map(|it| it as i64));
    let nodes = given.iter().map(|node| Node {
        id: &node.id,
        depends_on: node.depends_on.as_deref().unwrap_or_default(),
        priority: node.priority.as_ref().and_then(whole).unwrap_or(0),
        touches: None,
        finished: false,
    });
    let plan = match Graph::new(nodes.collect()) {
        Ok(graph) => graph.plan(),
        Err(faults) => return Ok(Refused::from(faults).into()),
    };
    Ok(
        json!({"result": "plan", "batches": plan.batches, "sequence": plan.sequence, "width": plan.width}),
    )
}

/// A node that is no object, or has no id, is a bad call. A bad field is a refusal.
fn refuse_shape(call: &Call) -> Result<Option<Refused>> {
    const FIELDS: [(&str, &str); 3] = [
        ("id", "a string"),
        ("depends_on", "a list of strings"),
        ("priority", "an integer"),
    ];
    let faults = call.violations.iter().map(|violation| {
        let step = |at: usize| violation.path.get(at).map_or("", |step| step);
        let is_object = violation.path.len() > 2 || !violation.is_mistyped;
        let field = FIELDS.iter().position(|(name, _)| *name == step(2));
        ((is_object, step(1).parse::<usize>().ok(), field), violation)
    });
    match faults.min_by_key(|(rank, _)| *rank) {
        None => Ok(None),
        Some(((_, Some(index), Some(field)), _)) => {
            let (field, shape) = FIELDS[field];
            let reason = format!("nodes[{index}].{field} must be {shape}");
            Ok(Some(Refused(reason)))
        }
        Some((_, violation)) => bail!("bad arguments: {violation}"),
    }
}

impl From<Vec<GraphError>> for Refused {
    fn from(faults: Vec<GraphError>) -> Self {
        Self(faults.iter().take(1).map(GraphError::to_string).collect())
    }
}
