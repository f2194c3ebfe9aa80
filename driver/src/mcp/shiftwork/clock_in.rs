//! `shiftwork_clock_in`

use checkpoints::Snapshot;
use checkpoints::graph::Graph;
use checkpoints::job::{Job, Unit};
use checkpoints::ledger::{Durability, Line};
use checkpoints::problem::quoted;
use serde_json::{Value, json};

use super::jobs::OpenJob;
use super::{Refused, Reply, checkpoint_argument, reply_schema, texts};
use crate::mcp::tool::{Call, Effect, Handler, Input, Tool};

const MOST_READY_NAMED: usize = 100;

pub fn tool(handler: Handler) -> Tool {
    let object = json!({"type": "object"});
    Tool {
        name: "shiftwork_clock_in",
        description: "Start a shift on a job. result is brief (do this one unit, run its verify, then clock out), \
                      success (the job is finished), escalate (stop and tell the user) or error. \
                      stale, if present, says how the checkout differs from the job's record.",
        effect: Effect::Appends,
        input: Input::new(
            &["checkpoint"],
            json!({
                "checkpoint": checkpoint_argument(),
                "unit_id": {"type": ["string", "null"], "description": "A ready unit; by default the cursor's"},
            }),
        ),
        output: reply_schema(
            &["brief", "success", "escalate"],
            json!({
                "unit": object,
                "role": {"type": "string"},
                "invariants": texts(),
                "agreements": texts(),
                "handoff": object,
                "do_not": texts(),
                "files": {"type": "array", "items": object},
                "open_questions": {"type": "array", "items": {"type": ["string", "object"]}},
                "stale": object,
            }),
        ),
        handler,
    }
}

pub(super) fn clock_in(open: &mut OpenJob, call: &Call) -> Reply {
    let snapshot = open.file.read()?;
    let job = snapshot.job();
    let questions = &job.handoff.open_questions;
    if let Some(first) = questions.first() {
        let reason = format!("open question: {}", first.text());
        return Ok(json!({"result": "escalate", "reason": reason, "open_questions": questions}));
    }
    if job.units.iter().all(|unit| unit.status.is_terminal()) {
        return Ok(json!({"result": "success", "reason": "every unit is done or dropped"}));
    }
    let asked = call.arguments["unit_id"].as_str();
    if asked.is_none() && job.unit(&job.cursor).is_none() {
        return Ok(escalate(format!(
            "the cursor {} names no unit",
            quoted(&job.cursor)
        )));
    }
    let place = ready_unit(job, asked.unwrap_or(&job.cursor))?;
    let unit = &job.units[place];
    if let Some(verb) = unit.irreversible.as_ref().filter(|_| !job.authorizes(unit)) {
        let (id, verb) = (quoted(&unit.id), quoted(verb));
        return Ok(escalate(format!(
            "unit {id} is irreversible, and waits for a person to add {verb} to job.authorized"
        )));
    }
    // A brief is worth more than its record, so a ledger that cannot be written does not stop it.
    let _ = open
        .file
        .ledger()
        .append(&Line::brief(&unit.id, unit.role), Durability::Buffered);
    let mut reply = brief(&snapshot, unit);
    if let Some(stale) = open.checkout.staleness(&open.file, job) {
        reply["stale"] = json!(stale);
    }
    Ok(reply)
}

fn escalate(reason: String) -> Value {
    json!({"result": "escalate", "reason": reason})
}

/// The unit's place in the plan.
fn ready_unit(job: &Job, id: &str) -> Result<usize, Refused> {
    let ready = Graph::of_job(job)?.plan().ready;
    let place = job.units.iter().position(|unit| unit.id == id);
    place.filter(|_| ready.contains(&id)).ok_or_else(|| {
        let named = ready[..ready.len().min(MOST_READY_NAMED)].join(", ");
        let more = if ready.len() > MOST_READY_NAMED {
            ", …"
        } else {
            ""
        };
        Refused(format!(
            "unit {} is not ready; ready now: {named}{more}",
            quoted(id)
        ))
    })
}

pub fn brief(snapshot: &Snapshot, unit: &Unit) -> Value {
    let (job, document) = (snapshot.job(), snapshot.document());
    let place = job.units.iter().position(|known| known.id == unit.id);
    let stored_unit = &document["plan"]["units"][place.unwrap_or(usize::MAX)];
    let stored_handoff = &document["handoff"];
    let unit_defaults = json!({"id": unit.id, "title": unit.title, "status": unit.status, "role": unit.role, "depends_on": []});
    let mut reply = json!({
        "result": "brief",
        "unit": with_defaults(stored_unit, unit_defaults),
        "role": unit.role,
        "invariants": job.constraints,
        "handoff": with_defaults(stored_handoff, json!({"open_questions": [], "do_not": []})),
        "do_not": job.handoff.do_not,
        "files": job.state.artifacts,
    });
    if !job.agreements.is_empty() {
        reply["agreements"] = json!(job.agreements);
    }
    reply
}

/// The object as it is stored, with the keys that the short form may leave out.
fn with_defaults(stored: &Value, defaults: Value) -> Value {
    let mut object = stored.as_object().cloned().unwrap_or_default();
    for (key, value) in defaults.as_object().into_iter().flatten() {
        object.entry(key).or_insert_with(|| value.clone());
    }
    object.into()
}
