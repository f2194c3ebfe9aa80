//! The tools that only look: `shiftwork_status`, `shiftwork_plan` and `work_plan`.

use std::sync::Arc;

use anyhow::{Result, bail};
use checkpoints::graph::{Graph, GraphError, Node};
use checkpoints::report;
use job::account;
use job::overview::Overview;
use serde::Deserialize;
use serde_json::{Value, json};

use super::jobs::Jobs;
use super::{Refused, checkpoint_argument, reply_schema, texts};
use crate::tool::{Call, Effect, Input, Tool, blocking};

pub fn status_tool(jobs: &Arc<Jobs>) -> Tool {
    let count = json!({"type": "integer"});
    Tool {
        name: "shiftwork_status",
        description: "Where a job stands: its cursor, units by status, open questions and latest result.",
        effect: Effect::Reads,
        input: Input::new(
            &["checkpoint"],
            json!({"checkpoint": checkpoint_argument()}),
        ),
        output: reply_schema(
            &["status"],
            json!({
                "cursor": {"type": "string"},
                "units": {"type": "object", "additionalProperties": count},
                "open_questions": count,
                "proven": count,
                "weak": count,
                "last_history": {"type": ["object", "null"]},
                "leases": {"type": "array", "items": {"type": "object"}},
            }),
        ),
        handler: jobs.handler(|mut job, _| {
            let snapshot = job.file.read()?;
            let mut reply = report::status(snapshot.job());
            // Only a run records commits, and only then is there a proof to count.
            if snapshot
                .job()
                .units
                .iter()
                .any(|unit| !unit.commits.is_empty())
            {
                let sessions = account::ledger_sessions(&job.file).unwrap_or_default();
                if sessions.iter().any(|session| !session.id.is_empty()) {
                    let proofs = Overview::new(snapshot.job(), &sessions).proofs();
                    reply["proven"] = proofs.proven.into();
                    reply["weak"] = proofs.weak.into();
                }
            }
            let leases = job.leases()?.json();
            if leases != json!([]) {
                reply["leases"] = leases;
            }
            Ok(reply)
        }),
    }
}

pub fn plan_tool(jobs: &Arc<Jobs>) -> Tool {
    let mut properties = batch_properties();
    properties["ready"] = texts();
    properties["cursor"] = json!({"type": "string"});
    properties["held"] = json!({"type": "array", "items": {"type": "object"}});
    Tool {
        name: "shiftwork_plan",
        description: "A job's unfinished units in batches that can run side by side. Any unit in ready can be clocked in now.",
        effect: Effect::Reads,
        input: Input::new(
            &["checkpoint"],
            json!({"checkpoint": checkpoint_argument()}),
        ),
        output: reply_schema(&["plan"], properties),
        handler: jobs.handler(|job, _| Ok(report::plan(job.file.read()?.job())?)),
    }
}

pub fn work_plan_tool() -> Tool {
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
        priority: Option<serde_json::Number>,
    }
    if let Some(refusal) = refuse_shape(call)? {
        return Ok(refusal.into());
    }
    let given = Vec::<NodeArgument>::deserialize(&call.arguments["nodes"])?;
    let whole = |number: &serde_json::Number| {
        number
            .as_i64()
            .or(number.as_f64().map(|number| number as i64))
    };
    let nodes = given.iter().map(|node| Node {
        id: &node.id,
        depends_on: node.depends_on.as_deref().unwrap_or_default(),
        priority: node.priority.as_ref().and_then(whole).unwrap_or(0),
        touches: None,
        finished: false,
    });
    Ok(
        match Graph::new(nodes.collect()).map(|graph| graph.plan()) {
            Ok(plan) => {
                json!({"result": "plan", "batches": plan.batches, "sequence": plan.sequence, "width": plan.width})
            }
            Err(faults) => Refused::from(faults).into(),
        },
    )
}

/// A node that is no object, or has no id, is a bad call. A bad field is a refusal.
fn refuse_shape(call: &Call) -> Result<Option<Refused>> {
    const FIELDS: [(&str, &str); 3] = [
        ("id", "a string"),
        ("depends_on", "a list of strings"),
        ("priority", "an integer"),
    ];
    let first = call.violations.iter().min_by_key(|violation| {
        let is_object = violation.path.len() > 2 || !violation.is_mistyped;
        let node = violation
            .path
            .get(1)
            .and_then(|index| index.parse::<usize>().ok());
        (
            is_object,
            node,
            FIELDS
                .iter()
                .position(|(name, _)| violation.path.get(2).is_some_and(|field| field == name)),
        )
    });
    let Some(violation) = first else {
        return Ok(None);
    };
    let [_, index, field, ..] = violation.path.as_slice() else {
        bail!("bad arguments: {violation}");
    };
    let shape = FIELDS
        .iter()
        .find(|(name, _)| name == field)
        .map_or("valid", |(_, shape)| shape);
    Ok(Some(Refused(format!(
        "nodes[{index}].{field} must be {shape}"
    ))))
}

impl From<Vec<GraphError>> for Refused {
    fn from(faults: Vec<GraphError>) -> Self {
        Self(
            faults
                .first()
                .map(GraphError::to_string)
                .unwrap_or_default(),
        )
    }
}
