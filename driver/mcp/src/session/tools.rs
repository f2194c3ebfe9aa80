//! The tools that only a session of `driver run` has.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use proof::try_checks::try_checks;
use serde_json::{Value, json};
use work::scope::{add_new, joined};

use super::{SessionState, refused};
use crate::shiftwork::reply_schema;
use crate::tool::{Call, Effect, Input, Tool, blocking};

pub fn all(state: &Arc<SessionState>) -> [Tool; 5] {
    let text = json!({"type": "string"});
    let words = |most: usize| json!({"type": "string", "minLength": 1, "maxLength": most});
    let list = |item: &Value| json!({"type": "array", "items": item, "maxItems": 50});
    let telling = |name, description, input, work: fn(&SessionState, &Call) -> Result<Value>| {
        let state = Arc::clone(state);
        Tool {
            name,
            description,
            effect: Effect::Appends,
            input,
            output: reply_schema(&["ok"], json!({})),
            handler: blocking(move |call| work(&state, call)),
        }
    };
    let texts = json!({"type": "array", "items": text});
    let unit = json!({
        "type": "object",
        "properties": {"id": words(200), "brief": text, "verify": text, "depends_on": texts, "touches": texts},
        "required": ["id", "brief", "verify"],
    });
    let trier = Arc::clone(state);
    [
        Tool {
            effect: Effect::Reads,
            output: reply_schema(&["brief"], json!({"unit": text, "text": text})),
            ..telling(
                "unit_brief",
                "Your instructions once more: the job, the rules, your unit and its check.",
                Input::new(&[], json!({})),
                brief,
            )
        },
        Tool {
            name: "unit_check",
            description: "Try your unit's check and the gate as the driver will run them: on a fresh checkout of \
                          your work as it is now. It marks nothing done.",
            effect: Effect::Appends,
            input: Input::new(&[], json!({})),
            output: reply_schema(&["passed", "failed"], json!({"output": text})),
            handler: Box::new(move |call| check(Arc::clone(&trier), call).boxed()),
        },
        telling(
            "unit_note",
            "Leave a note for later sessions, and traps to avoid. They are kept even if you are cut short.",
            Input::new(
                &[],
                json!({"note": words(8000), "do_not": list(&words(2000))}),
            ),
            note,
        ),
        telling(
            "unit_ask",
            "Ask a person a question that you cannot go on without, then end your session. \
             The unit waits, with your work, for the answer.",
            Input::new(&["question"], json!({"question": words(8000)})),
            ask,
        ),
        telling(
            "unit_propose",
            "Propose new units for the plan. Each needs a brief that stands alone, and a verify command that \
             fails until it is done. The driver judges them after your session.",
            Input::new(&["units"], json!({"units": list(&unit)})),
            propose,
        ),
    ]
}

fn brief(state: &SessionState, _: &Call) -> Result<Value> {
    Ok(json!({"result": "brief", "unit": state.scope.unit.id, "text": state.brief()?}))
}

async fn check(state: Arc<SessionState>, call: Call) -> Result<Value> {
    let _turn = state.trying.lock().await;
    call.progress.tell("running the check");
    Ok(match try_checks(&state.scope, &call.cancel).await {
        Ok(Ok(())) => json!({"result": "passed"}),
        Ok(Err(failure)) => {
            let failure = state.secrets.mask_all(failure);
            json!({"result": "failed", "reason": failure.summary, "output": failure.output})
        }
        Err(error) => refused(state.secrets.mask(&format!(
            "the check could not be tried, so run it yourself: {error:#}"
        ))),
    })
}

fn note(state: &SessionState, call: &Call) -> Result<Value> {
    let note = call.optional_text("note");
    let traps: Vec<String> =
        serde_json::from_value(call.arguments["do_not"].clone()).unwrap_or_default();
    if note.is_none() && traps.is_empty() {
        return Ok(refused("give a note, do_not, or both".into()));
    }
    state.tell(|told| {
        told.said.notes = joined(told.said.notes.take(), note.map(String::from));
        add_new(&mut told.said.do_not, traps);
    })
}

fn ask(state: &SessionState, call: &Call) -> Result<Value> {
    let question = Some(call.text("question").to_owned());
    state.tell(|told| told.said.question = joined(told.said.question.take(), question))
}

/// A unit that is proposed again replaces the earlier one.
fn propose(state: &SessionState, call: &Call) -> Result<Value> {
    state.tell(|told| {
        for unit in call.arguments["units"].as_array().into_iter().flatten() {
            told.said.units.retain(|old| old["id"] != unit["id"]);
            told.said.units.push(unit.clone());
        }
    })
}
