//! The rules of a run: one owner, one revision at a time, and one effect in flight.

use base::text::clip;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::RunStates;
use super::calls::{
    ContextCall, HandoffCall, Open, RecordResult, ReserveCall, Unknown, UpdateCall, WriteAccess,
};
use super::definition::unit_definition;
use super::json::{self, PatchOperation};
use super::store::{Operation, OperationStatus, Run, RunStatus, check_id};
use crate::error::{ErrorKind, Result, bail, ensure};

const ACTION_LIMIT_BYTES: usize = 32_000;
const ORIGIN: &str = "agent_reported";
/// The id of the run that every unit has.
pub const UNIT_RUN: &str = "unit";

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl RunStates {
    pub fn open(&self, open: Open) -> Result<Value> {
        let definition = self.current_definition(&open.name)?;
        let id = open.run_id.filter(|id| !id.is_empty());
        let id = id.unwrap_or_else(new_id);
        let seen = Value::Object(open.observation);
        let run = self.transact(|db| Run::create(db, &id, &definition, &open.owner, &seen))?;
        Ok(json!(run))
    }

    pub fn context(&self, context: ContextCall) -> Result<Value> {
        self.transact(|db| {
            let run = Run::load(db, &context.run_id)?;
            let mut reply = json!({
                "run_id": run.run_id,
                "owner": run.owner,
                "revision": run.revision,
                "status": run.status,
                "pending_operation": run.pending_operation,
                "source_drift": self.drift(&run)?,
                "context": {
                    "instructions": run.skill.instructions,
                    "state_schema": run.skill.state_schema,
                    "state": run.state,
                    "observation": run.observation,
                    "tools": [],
                    "response_contract": {
                        "patch": [{"op": "set or delete", "path": "/field", "value": "set only"}],
                        "action": {"name": "registered tool", "arguments": {}},
                        "done": false,
                    },
                    "response_rules": "Send a patch with run_update, or with an action through run_reserve. Set done to finish.",
                },
            });
            if let Some(id) = &run.pending_operation {
                reply["pending"] = json!(Operation::load(db, id)?);
            }
            json::canonical("context", &reply, run.skill.limits.context_bytes)?;
            Ok(reply)
        })
    }

    /// How the run's frozen definition has fallen behind the project, if it has.
    fn drift(&self, run: &Run) -> Result<Option<String>> {
        if run.skill == unit_definition()? {
            return Ok(None);
        }
        let replaced =
            "the definition was generated anew; this run keeps the one that it was opened with";
        match self.current_definition(&run.skill.name) {
            Ok(current) => Ok((current != run.skill).then(|| replaced.to_owned())),
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::SourceChanged) => {
                Ok(Some(error.message))
            }
            Err(error) => Err(error),
        }
    }

    pub fn update(&self, update: UpdateCall) -> Result<Value> {
        self.transact(|db| {
            let mut run = writable(db, &update.access)?;
            run.state = next_state(&run, &update.patch)?;
            run.observation = json!(update.observation);
            let (status, event) = if update.done {
                (RunStatus::Completed, "completed")
            } else {
                (RunStatus::Ready, "updated")
            };
            run.status = status;
            run.advance(db, event, &json!({"patch": update.patch, "origin": ORIGIN}))?;
            Ok(json!(run))
        })
    }

    pub fn reserve(&self, reserve: ReserveCall) -> Result<Value> {
        json::canonical("action", &reserve.action, ACTION_LIMIT_BYTES)?;
        ensure!(!reserve.action.name.is_empty(), "an action needs a name");
        self.transact(|db| {
            let mut run = writable(db, &reserve.access)?;
            let id = new_id();
            let operation = Operation {
                operation_id: id.clone(),
                run_id: run.run_id.clone(),
                action: json!(reserve.action),
                status: OperationStatus::Pending,
                result: Value::Null,
                candidate: next_state(&run, &reserve.patch)?,
            };
            operation.save(db)?;
            run.status = RunStatus::Running;
            run.pending_operation = Some(id.clone());
            let details = json!({"operation_id": id, "action": operation.action});
            run.advance(db, "reserved", &details)?;
            Ok(json!({"operation_id": id, "run": run}))
        })
    }

    pub fn record_result(&self, record: RecordResult) -> Result<Value> {
        self.transact(|db| {
            let mut operation = Operation::load(db, &record.operation_id)?;
            let mut run = owned(db, &operation.run_id, &record.owner)?;
            run.skill.checked_observation(&record.observation)?;
            let mut result = json!({"success": record.success, "observation": record.observation, "origin": ORIGIN});
            if !operation.result.is_null() {
                ensure!(operation.result == result, Conflict, "another result is on record for this operation");
                return Ok(json!(run));
            }
            ensure!(
                operation.status == OperationStatus::Pending || record.reconcile,
                Conflict,
                "this operation's outcome is unknown; find out what happened, then record it with reconcile"
            );
            operation.result = result.clone();
            operation.status = OperationStatus::Failed;
            if record.success {
                operation.status = OperationStatus::Succeeded;
                run.state = operation.candidate.clone();
            }
            operation.save(db)?;
            run.observation = Value::Object(record.observation);
            run.status = RunStatus::Ready;
run.pending_operation = None;
            result["operation_id"] = json!(operation.operation_id);
            run.advance(db, "result", &result)?;
            Ok(json!(run))
        })
    }

    pub fn unknown(&self, unknown: Unknown) -> Result<Value> {
        self.transact(|db| {
            let operation = Operation::load(db, &unknown.operation_id)?;
            let mut run = owned(db, &operation.run_id, &unknown.owner)?;
            ensure!(
                operation.result.is_null(),
                Conflict,
                "this operation has a result already"
            );
            mark_unknown(db, &mut run, &unknown.operation_id, &unknown.reason)?;
            Ok(json!(run))
        })
    }

    pub fn handoff(&self, handoff: HandoffCall) -> Result<Value> {
        self.transact(|db| {
            if let Some(drift) = self.drift(&Run::load(db, &handoff.access.run_id)?)? {
                bail!(SourceChanged, "the run cannot be handed over: {drift}");
            }
            check_id("an owner", &handoff.target)?;
            let mut run = writable(db, &handoff.access)?;
            hand_over(db, &mut run, &handoff.target)?;
            Ok(json!(run))
        })
    }

    pub fn status(&self) -> Result<Value> {
        let row = |run: &Run| json!({"id": run.run_id, "revision": run.revision, "status": run.status, "owner": run.owner, "pending": run.pending_operation});
        self.transact(|db| Ok(Run::latest(db)?.iter().map(row).collect()))
    }
}

/// Records that nobody knows what became of the run's operation `id`.
pub fn mark_unknown(db: &Connection, run: &mut Run, id: &str, reason: &str) -> Result<()> {
    db.execute(
        "UPDATE operations SET status = 'unknown' WHERE id = ?",
        [id],
    )?;
    run.status = RunStatus::Unknown;
    let details = json!({"operation_id": id, "reason": clip(reason, 1000)});
    run.advance(db, "unknown", &details)
}

pub fn open_unit_run(db: &Connection, owner: &str) -> Result<()> {
    if Run::find(db, UNIT_RUN)?.is_none() {
        Run::create(db, UNIT_RUN, &unit_definition()?, owner, &Value::Null)?;
    }
    Ok(())
}

pub fn hand_over(db: &Connection, run: &mut Run, target: &str) -> Result<()> {
    let from = std::mem::replace(&mut run.owner, target.to_owned());
    run.advance(db, "handoff", &json!({"from": from, "to": target}))
}

fn owned(db: &Connection, run_id: &str, owner: &str) -> Result<Run> {
    let run = Run::load(db, run_id)?;
    ensure!(
        run.owner == owner,
        Conflict,
        "the run's owner is {:?}, who can pass it on with run_handoff",
        run.owner
    );
    Ok(run)
}

/// The run, if the caller may write to it now.
fn writable(db: &Connection, access: &WriteAccess) -> Result<Run> {
    // Outside a job no session has opened the run that needs no definition.
    if access.run_id == UNIT_RUN {
        open_unit_run(db, &access.owner)?;
    }
    let run = owned(db, &access.run_id, &access.owner)?;
    ensure!(
        run.revision == access.revision,
        Conflict,
        "revision {} is stale, for the run is at {}; read run_context and decide again",
        access.revision,
        run.revision
    );
    if let Some(id) = &run.pending_operation {
        bail!(
            Conflict,
            "the operation {id} is pending; record what became of it with run_record_result first"
        );
    }
    ensure!(
        run.status != RunStatus::Completed,
        Conflict,
        "the run is finished"
    );
    Ok(run)
}

fn next_state(run: &Run, patch: &[PatchOperation]) -> Result<Value> {
    let state = json::patched(run.state.clone(), patch)?;
    run.skill.checked_state(&state)?;
    Ok(state)
}
