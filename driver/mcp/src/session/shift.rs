//! Clock-in and clock-out inside a session, so that briefs which call for them work unchanged.
//! Whatever checkpoint a call names, it is about the session's own unit.

use std::sync::Arc;

use anyhow::Result;
use checkpoints::JobFile;
use checkpoints::problem::quoted;
use serde_json::{Value, json};
use work::scope::{add_new, joined};

use super::{SessionState, refused};
use crate::shiftwork::{Refused, claim, clock_in, clock_out};
use crate::tool::{Call, Effect, Tool, blocking};

pub fn all(state: &Arc<SessionState>) -> [Tool; 2] {
    let handler = |work: fn(&SessionState, &Call) -> Result<Value>| {
        let state = Arc::clone(state);
        blocking(move |call| {
            let own = &state.scope.unit.id;
            match call.optional_text("unit_id").filter(|asked| asked != own) {
                Some(other) => Ok(refused(format!(
                    "this session is for unit {}, and cannot act for {}",
                    quoted(own),
                    quoted(other)
                ))),
                None => work(&state, call),
            }
        })
    };
    [
        Tool {
            description: "Gives your unit's brief. Call it only if your instructions say so.",
            effect: Effect::Reads,
            ..clock_in::tool(handler(brief))
        },
        Tool {
            description: "Hands in your claim on your unit, which the driver then checks. \
                          Call it only if your instructions say so, and end your session after it.",
            effect: Effect::Appends,
            ..clock_out::tool(handler(hand_in))
        },
    ]
}

fn brief(state: &SessionState, _: &Call) -> Result<Value> {
    let unit = &state.scope.unit;
    if state.told.lock().has_clocked_out {
        let reason = "this session's one unit is handed in; end the session";
        return Ok(json!({"result": "success", "reason": reason}));
    }
    let snapshot = match JobFile::new(&state.scope.job).read() {
        Ok(snapshot) => snapshot,
        Err(problems) => return Ok(Refused::from(problems).into()),
    };
    let mut reply = crate::shiftwork::replies::brief(&snapshot, unit);
    // The job's open questions are other units', and must not hold this one up.
    reply["handoff"]["open_questions"] = json!([]);
    reply["brief_text"] = state.brief()?.into();
    reply["workspace"] = state.scope.workspace.to_string_lossy().into();
    Ok(state.secrets.mask_all(reply))
}

fn hand_in(state: &SessionState, call: &Call) -> Result<Value> {
    if let Some(violation) = call.violations.first() {
        return Ok(refused(format!("refused to write: {violation}")));
    }
    let claim = claim::of(call);
    let mut reply = state.tell(|told| {
        let said = &mut told.said;
        let new = claim.said;
        said.summary = new.summary;
        said.notes = joined(said.notes.take(), new.notes);
        add_new(&mut said.do_not, new.do_not);
        // A clock-out as done withdraws the question that the session asked earlier.
        said.question = match call.text("status") {
            "done" => new.question,
            _ => joined(said.question.take(), new.question),
        };
        told.usage = claim.usage;
        told.model = claim.model;
        told.is_unfinished = claim.is_unfinished;
        told.has_clocked_out = true;
    })?;
    if reply["result"] == "ok" {
        reply = clock_out::accepted(call, &state.scope.unit.id);
        reply["proof"] = "pending".into();
    }
    Ok(reply)
}
