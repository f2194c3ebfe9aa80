//! `shiftwork_clock_in`

use std::collections::HashSet;

use checkpoints::Snapshot;
use checkpoints::graph::Graph;
use checkpoints::job::Unit;
use checkpoints::ledger::{Durability, Line};
use checkpoints::problem::quoted;
use job::lease::Leases;
use serde_json::{Value, json};

use super::jobs::{Held, OpenJob};
use super::leasing::with;
use super::{Refused, Reply, checkpoint_argument, reply_schema, texts};
use crate::tool::{Call, Effect, Handler, Input, Tool};

const MOST_READY_NAMED: usize = 100;

pub fn tool(handler: Handler) -> Tool {
    let object = json!({"type": "object"});
    Tool {
        name: "shiftwork_clock_in",
        description: "Start a shift on a job. result is brief (do this one unit, run its verify, then clock out), \
                      success (the job is finished), wait (others hold all ready units), escalate (stop and tell the user) or error. \
                      stale, if present, says how the checkout differs from the job's record.",
        effect: Effect::Appends,
        input: Input::new(
            &["checkpoint"],
            json!({
                "checkpoint": checkpoint_argument(),
                "unit_id": {"type": ["string", "null"], "description": "A ready unit; by default the cursor's"},
                "claim": {"type": "boolean", "description": "Lease a unit that no other agent gets. Work only in the reply's workspace."},
                "lease": {"type": ["string", "null"], "description": "Renew this lease"},
            }),
        ),
        output: reply_schema(
            &["brief", "success", "wait", "escalate"],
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
                "lease": {"type": "string"},
                "expires_ms": {"type": "integer"},
                "workspace": {"type": "string"},
                "brief_text": {"type": "string"},
            }),
        ),
        handler,
    }
}

pub(super) fn clock_in(mut held: Held, call: &Call) -> Reply {
    let open = &mut *held;
    let snapshot = open.file.read()?;
    let job = snapshot.job();
    if call.arguments["claim"] == true || call.optional_text("lease").is_some() {
        let stale = open.checkout.staleness(&open.file, job);
        let reply = OpenJob::into_office(held)?.claim(call)?;
        let stale = stale.filter(|_| reply["result"] == "brief");
        return Ok(with(reply, json!({"stale": stale})));
    }
    let questions = &job.handoff.open_questions;
    if let Some(first) = questions.first() {
        let reason = format!("open question: {}", first.text());
        return Ok(json!({"result": "escalate", "reason": reason, "open_questions": questions}));
    }
    if job.units.iter().all(|unit| unit.status.is_terminal()) {
        return Ok(success());
    }
    let asked = call.arguments["unit_id"].as_str();
    if asked.is_none() && job.unit(&job.cursor).is_none() {
        return Ok(escalate(format!(
            "the cursor {} names no unit",
            quoted(&job.cursor)
        )));
    }
    let unit = ready_unit(&snapshot, asked.unwrap_or(&job.cursor))?;
    if let Some(verb) = unit.irreversible.as_ref().filter(|_| !job.authorizes(unit)) {
        let (id, verb) = (quoted(&unit.id), quoted(verb));
        return Ok(escalate(format!(
            "unit {id} is irreversible, and waits for a person to add {verb} to job.authorized"
        )));
    }
    open.require_unleased(&unit.id)?;
    note_beginning(open, unit)?;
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

/// The test guard will need to know which commits are this unit's. A second clock-in changes nothing.
fn note_beginning(open: &mut OpenJob, unit: &Unit) -> anyhow::Result<()> {
    let head = open.checkout.head(&open.file);
    let (Some(head), Some(paths)) = (head, open.checkout.paths(&open.file)) else {
        return Ok(());
    };
    Leases::update(paths, |leases| {
        let began_at = leases.began_at.entry(unit.id.clone());
        began_at.or_insert(head.to_string());
        Ok(())
    })
}

pub(super) fn success() -> Value {
    json!({"result": "success", "reason": "every unit is done or dropped"})
}

fn escalate(reason: String) -> Value {
    json!({"result": "escalate", "reason": reason})
}

fn ready_unit<'a>(snapshot: &'a Snapshot, id: &str) -> Result<&'a Unit, Refused> {
    let job = snapshot.job();
    let unit = job.unit(id);
    // Only `touches` can hold a unit back, so the others need no plan.
    let is_plainly_ready = |unit: &&Unit| {
        let needed: HashSet<&String> = unit.depends_on.iter().collect();
        let mut open = job.units.iter().filter(|other| !other.status.is_terminal());
        unit.touches.is_none()
            && !unit.status.is_terminal()
            && !open.any(|other| needed.contains(&other.id))
    };
    if let Some(unit) = unit
        .filter(|_| snapshot.has_order())
        .filter(is_plainly_ready)
    {
        return Ok(unit);
    }
    let ready = Graph::of_job(job)?.plan().ready;
    unit.filter(|_| ready.contains(&id)).ok_or_else(|| {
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
