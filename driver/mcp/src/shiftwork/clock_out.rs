//! `shiftwork_clock_out`: an agent hands its unit back. Its refusals come in the order that bantamkit's do.

use checkpoints::job::{Job, Question, Status, Unit};
use checkpoints::ledger::Line;
use checkpoints::problem::quoted;
use checkpoints::{Editor, Error, JobFile};
use job::lease::{ClockOut, Leases};
use run::lock::Holder;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::jobs::{LockedJob, OpenJob};
use super::{Refused, Reply, checkpoint_argument, claim, leasing, reply_schema};
use crate::project::tidy;
use crate::tool::{Call, Effect, Handler, Input, Tool};

const LEDGERS_OWN_KEYS: [&str; 5] = ["unit", "role", "status", "ts", "event"];

pub fn tool(handler: Handler) -> Tool {
    let text = json!({"type": "string"});
    let filled = json!({"type": "string", "minLength": 1});
    let list = json!({"type": "array", "items": filled});
    let count = json!({"type": "integer", "minimum": 0});
    let properties = json!({
        "checkpoint": checkpoint_argument(),
        "unit_id": text,
        "status": {"type": "string", "enum": ["todo", "in_progress", "done", "blocked", "dropped"]},
        "handoff_patch": {
            "type": "object",
            "description": "For the next session. Each key given replaces the old value whole. An open question halts the job.",
            "properties": {"next_action": filled, "open_questions": list, "do_not": list, "notes": text},
            "additionalProperties": false,
        },
        "history_entry": {
            "type": "object",
            "properties": {"unit": filled, "outcome": filled, "notes": text},
            "required": ["unit", "outcome"],
        },
        "accounting": {
            "type": ["object", "null"],
            "description": "What the shift cost. tokens leaves out cache reads. model is required if job.roles lists the unit's role.",
            "properties": {
                "tokens": count, "duration_ms": count, "cache_read_tokens": count, "tool_uses": count,
                "model": text, "note": text,
            },
            "required": ["tokens", "duration_ms"],
        },
        "lease": {"type": ["string", "null"], "description": "From clock-in, if it gave one"},
    });
    let required = [
        "checkpoint",
        "unit_id",
        "status",
        "handoff_patch",
        "history_entry",
    ];
    Tool {
        name: "shiftwork_clock_out",
        description: "End a shift on a unit that you clocked in, finished or not: sets its status, records the handoff \
                      and the cost, and moves the cursor. Say done only once its verify has passed.",
        effect: Effect::Overwrites,
        input: Input::new(&required, properties).judged_by_the_tool(),
        output: reply_schema(
            &["ok"],
            json!({"unit": text, "status": text, "cursor": text, "log": text, "proof": text, "commit": text, "output": text}),
        ),
        handler,
    }
}

pub(super) fn clock_out(mut held: LockedJob, call: &Call) -> Reply {
    let id = call.text("unit_id");
    let is_done = call.text("status") == "done";
    let lease = call.optional_text("lease");
    if let Some(earlier) = held.leases()?.clock_outs.get(id)
        && earlier.call == claim::digest_of(call)
        && let Some(reply) =
            leasing::LeaseService::open(&held.file, held.verifies)?.answer_again(earlier, call)?
    {
        return Ok(reply);
    }
    if lease.is_none() {
        held.require_unleased(id)?;
        if !(held.verifies && is_done) {
            return write_down(&held.file, call);
        }
    }
    admit(&held.file, held.file.read()?.job(), call)?;
    let lease_service = OpenJob::into_lease_service(held)?;
    // While a run has the job, only that run may write a status. It would take this server's write
    // for an agent's edit.
    let needs_a_run =
        is_done || lease_service.verifies || Holder::of(&lease_service.paths).is_some();
    let lease = match lease {
        Some(lease) if !needs_a_run => lease,
        _ => return Ok(lease_service.hand_in(call)?),
    };
    // The workspace stays, and whoever takes the unit next goes on from its work.
    Leases::update(&lease_service.paths, |leases| {
        let this = ClockOut {
            call: claim::digest_of(call),
            ..ClockOut::default()
        };
        let is_repeat = leases.clock_outs.get(id) == Some(&this);
        let held = leases.get_mut(id, lease).filter(|it| it.hand_in.is_none());
        let held = held.ok_or_else(|| leasing::lapsed(lease))?;
        if is_repeat && held.is_accounted_for {
            return Ok(Ok(accepted(call, &lease_service.project.job.cursor)));
        }
        let reply = write_down(&lease_service.project.file, call);
        if reply.is_ok() {
            (held.expires_ms, held.is_accounted_for) = (0, true);
            leases.clock_outs.insert(id.to_owned(), this);
        }
        Ok(reply)
    })?
}

fn write_down(file: &JobFile, call: &Call) -> Reply {
    let ((), after) = file.update(|job, editor| record(file, job, editor, call))?;
    Ok(accepted(call, &after.job().cursor))
}

pub fn accepted(call: &Call, cursor: &str) -> Value {
    json!({
        "result": "ok",
        "unit": call.text("unit_id"),
        "status": call.text("status"),
        "cursor": cursor,
        "log": format!("{}.log.jsonl", tidy(call.text("checkpoint")).display()),
    })
}

/// The call's unit, and whether it was clocked in.
fn admit<'a>(file: &JobFile, job: &'a Job, call: &Call) -> Result<(&'a Unit, bool), Refused> {
    let id = call.text("unit_id");
    let unit = job
        .unit(id)
        .ok_or_else(|| Refused(format!("unit {} is not in the plan", quoted(id))))?;
    // If the ledger cannot be read, the append says why.
    let briefed =
        call.optional_text("lease").is_some() || file.ledger().is_briefed(id).unwrap_or(false);
    if id != job.cursor && !briefed {
        let id = quoted(id);
        let cursor = quoted(&job.cursor);
        return Err(Refused(format!(
            "unit {id} is not the cursor unit {cursor}, and was not clocked in"
        )));
    }
    if let Some(fault) = accounting_fault(job, unit, call) {
        let reason = format!("unit {} in role {} reported {fault}", quoted(id), unit.role);
        return Err(Refused(reason));
    }
    if let Some(violation) = call.violations.first() {
        return Err(Error::Refused(violation.to_string()).into());
    }
    Ok((unit, briefed))
}

fn record(file: &JobFile, job: &Job, editor: &mut Editor, call: &Call) -> Result<(), Refused> {
    let (unit, briefed) = admit(file, job, call)?;
    let id = &unit.id;
    let status = Status::deserialize(&call.arguments["status"])
        .map_err(|error| Error::Refused(error.to_string()))?;
    editor.set_status(id, status)?;
    editor.advance_cursor(id);
    editor.tolerate_graph_faults();
    let mut patch = entries(&call.arguments["handoff_patch"]);
    // Other holders of leases write these lists too, and a question holds up only its own unit.
    if call.optional_text("lease").is_some() {
        patch.retain(|key, _| key != "open_questions" && key != "do_not");
        let said = claim::of(call).said;
        said.do_not.iter().for_each(|it| editor.add_do_not(it));
        if status != Status::Dropped
            && let Some(question) = said.question
        {
            editor.add_question(&Question::from_unit(id, &question));
        }
    }
    for (key, value) in patch {
        editor.set_handoff(&key, value);
    }
    editor.push_history_value(call.arguments["history_entry"].clone());
    let mut line = Line(entries(&call.arguments["accounting"]));
    line.0
        .extend(Line::accounting(id, unit.role, status, briefed).0);
    editor.log(line);
    Ok(())
}

fn accounting_fault(job: &Job, unit: &Unit, call: &Call) -> Option<String> {
    let accounting = &call.arguments["accounting"];
    let role = unit.role;
    let model = &accounting["model"];
    if let Some(allowed) = job.roles.get(&role)
        && !model.as_str().is_some_and(|it| job.allows_model(role, it))
    {
        let allowed = allowed.join(", ");
        let name = quoted(&model.as_str().map_or(model.to_string(), String::from));
        return Some(if model.is_null() {
            format!("no model, and job.roles.{role} allows only {allowed}")
        } else {
            format!("the model {name}, which job.roles.{role} does not allow; use one of {allowed}")
        });
    }
    if let Some(violation) = call.violations.iter().find(|it| it.path[0] == "accounting") {
        return Some(format!("accounting that the schema refuses {violation}"));
    }
    let mut forged = LEDGERS_OWN_KEYS.to_vec();
    forged.retain(|key| accounting.get(key).is_some());
    let keys = forged.join(", ");
    (!forged.is_empty())
        .then(|| format!("accounting that sets the runtime's own keys; leave out {keys}"))
}

fn entries(object: &Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}
