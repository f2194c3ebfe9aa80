//! `shiftwork_clock_in`: gives an agent the brief of a ready unit.

use std::collections::HashSet;

use checkpoints::Snapshot;
use checkpoints::graph::{Graph, Node};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::ledger::{Durability, Line};
use checkpoints::problem::quoted;
use job::account;
use job::lease::Leases;
use job::overview::{self, Questions};
use run::readiness;
use scheduler::UnitState;
use serde_json::{Value, json};

use super::jobs::{LockedJob, OpenJob};
use super::replies::{brief, success, with};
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

pub(super) fn clock_in(mut held: LockedJob, call: &Call) -> Reply {
    let open = &mut *held;
    let snapshot = open.file.read()?;
    let job = snapshot.job();
    if call.arguments["claim"] == true || call.optional_text("lease").is_some() {
        let (_, stale) = open.look_at_checkout(job).unwrap_or_default();
        let reply = OpenJob::into_lease_service(held)?.lend(call)?;
        if reply["result"] != "brief" {
            return Ok(reply);
        }
        return Ok(with(reply, json!({"stale": stale})));
    }
    // The ledger may be long, and matters only where a unit has asked something.
    let sessions = match job.handoff.open_questions[..] {
        [] => Vec::new(),
        _ => account::sessions(&open.file, None)?,
    };
    let questions = Questions::new(job, &sessions);
    let is_unneeded = |asker: Option<&str>| asker.is_some_and(|it| questions.is_unneeded(it));
    let mut askers = overview::questions(job).into_iter();
    if let Some(place) = askers.position(|(asker, _)| !is_unneeded(asker)) {
        return Ok(escalate_question(job, place));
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
    let ready = ready_units(&snapshot, &questions)?;
    let mut wanted = asked.unwrap_or(&job.cursor);
    // The cursor may rest on an unneeded unit until a person has answered.
    if asked.is_none() && questions.is_unneeded(wanted) {
        match ready.iter().find(|unit| unit.status != Status::Blocked) {
            Some(next) => wanted = &next.id,
            None => return Ok(escalate_question(job, 0)),
        }
    }
    let Some(unit) = ready.iter().find(|unit| unit.id == wanted) else {
        return Err(not_ready(wanted, &ready));
    };
    if let Some(verb) = unit.irreversible.as_ref().filter(|_| !job.authorizes(unit)) {
        let id = quoted(&unit.id);
        let verb = quoted(verb);
        return Ok(escalate(format!(
            "unit {id} is irreversible, and waits for a person to add {verb} to job.authorized"
        )));
    }
    open.require_unleased(&unit.id)?;
    let (head, stale) = open.look_at_checkout(job).unwrap_or_default();
    if !head.is_empty()
        && let Some(paths) = open.project().and_then(|it| it.paths().ok())
    {
        // The test guard needs to know which commits are this unit's. The first clock-in counts.
        Leases::update(&paths, |leases| {
            leases.began_at.entry(unit.id.clone()).or_insert(head);
            Ok(())
        })?;
    }
    // The agent gets its brief even if the ledger cannot be written.
    let line = Line::brief(&unit.id, unit.role);
    let _ = open.file.ledger().append(&line, Durability::Lazy);
    Ok(with(brief(&snapshot, unit), json!({"stale": stale})))
}

fn escalate(reason: String) -> Value {
    json!({"result": "escalate", "reason": reason})
}

fn escalate_question(job: &Job, place: usize) -> Value {
    let questions = &job.handoff.open_questions;
    let reason = format!("open question: {}", questions[place].text());
    json!({"result": "escalate", "reason": reason, "open_questions": questions})
}

/// Without a lease an agent may take up a blocked unit too, as it may with bantamkit.
fn ready_units<'a>(
    snapshot: &'a Snapshot,
    questions: &Questions,
) -> Result<Vec<&'a Unit>, Refused> {
    let job = snapshot.job();
    let state_of = |unit: &Unit| match overview::state_by_status(unit) {
        state if state.is_finished() => state,
        _ if questions.is_unneeded(&unit.id) => UnitState::Unneeded,
        _ => UnitState::Open,
    };
    let mut ready = readiness::free_units(job, state_of);
    // No lease says which files are in use, so only the plan's first batch may be worked on at
    // once. Making that plan also reports a graph that has no order.
    if !snapshot.has_order() || ready.iter().any(|unit| unit.touches.is_some()) {
        let nodes = job.units.iter().map(|unit| Node {
            finished: !state_of(unit).holds_dependants_up(),
            ..Node::from(unit)
        });
        let batch = HashSet::<&str>::from_iter(Graph::new(nodes.collect())?.plan().ready);
        ready.retain(|unit| batch.contains(unit.id.as_str()));
    }
    Ok(ready)
}

fn not_ready(id: &str, ready: &[&Unit]) -> Refused {
    let mut named: Vec<&str> = ready.iter().map(|unit| unit.id.as_str()).collect();
    if named.len() > MOST_READY_NAMED {
        named.splice(MOST_READY_NAMED.., ["…"]);
    }
    let named = named.join(", ");
    Refused(format!(
        "unit {} is not ready; ready now: {named}",
        quoted(id)
    ))
}
