//! Passing a unit's runs from one attempt to the next.

use base::text::clip;
use serde_json::Value;

use super::RunStates;
use super::runs::{UNIT_RUN, hand_over, mark_unknown, open_unit_run};
use super::store::{Operation, OperationStatus, Run, RunStatus};
use crate::error::Result;

const VALUE_LIMIT_BYTES: usize = 600;

impl RunStates {
    /// Gives every run to a new session, and says where they stand in at most `budget_bytes`.
    ///
    /// The session before it has ended, so an effect that it left reserved becomes unknown.
    pub fn take_over(&self, owner: &str, budget_bytes: usize) -> Result<String> {
        let (runs, operations) = self.transact(|db| {
            for mut run in Run::latest(db)?.into_iter().rev() {
                if run.status == RunStatus::Running
                    && let Some(id) = run.pending_operation.clone()
                {
                    let reason = "its session ended without recording a result";
                    mark_unknown(db, &mut run, &id, reason)?;
                }
                // A unit that is tried again is not finished, whatever its session thought.
                let reopened = run.run_id == UNIT_RUN && run.status == RunStatus::Completed;
                if reopened {
                    run.status = RunStatus::Ready;
                }
                if reopened || run.owner != owner {
                    hand_over(db, &mut run, owner)?;
                }
            }
            open_unit_run(db, owner)?;
            Ok((Run::latest(db)?, Operation::all(db)?))
        })?;

        // What must not be missed comes first, since the end may be cut.
        let with = |status| operations.iter().filter(move |it| it.status == status);
        let mut lines = Vec::new();
        lines.extend(with(OperationStatus::Unknown).map(|it| {
            format!(
                "- UNKNOWN whether this happened: {}. Do not repeat it. Find out, then call run_record_result \
                 with operation_id {:?} and reconcile; if you cannot find out, ask.",
                excerpt(&it.action),
                it.operation_id
            )
        }));
        lines.extend(runs.iter().map(|run| {
            format!(
                "- Run {:?}: owner {owner:?}, revision {}, state {}",
                run.run_id,
                run.revision,
                excerpt(&run.state)
            )
        }));
        lines.extend(with(OperationStatus::Succeeded).map(|it| {
            format!(
                "- Already done, not to be repeated: {} gave {}",
                excerpt(&it.action),
                excerpt(&it.result["observation"])
            )
        }));
        Ok(within(&lines, budget_bytes))
    }
}

fn excerpt(value: &Value) -> String {
    clip(&value.to_string(), VALUE_LIMIT_BYTES).into_owned()
}

fn within(lines: &[String], budget_bytes: usize) -> String {
    const NOTE_BYTES: usize = 100;
    let mut text = String::new();
    for (shown, line) in lines.iter().enumerate() {
        if text.len() + line.len() + NOTE_BYTES > budget_bytes {
            let left = lines.len() - shown;
            return format!(
                "{text}- {left} older entries are left out; run_context has each run's state."
            );
        }
        text.push_str(line);
        text.push('\n');
    }
    text.trim_end().to_owned()
}
