//! The rows of runs and operations, in skillstate-kit's tables.

use base::digest::sha256;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::definition::Definition;
use super::json::{self, LIMIT_BYTES};
use crate::database::now;
use crate::error::{Result, ensure, err};

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS runs (
        id TEXT PRIMARY KEY,
        skill TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        state TEXT NOT NULL,
        observation TEXT NOT NULL,
        revision INTEGER NOT NULL,
        status TEXT NOT NULL,
        owner TEXT NOT NULL,
        pending TEXT,
        created REAL NOT NULL,
        updated REAL NOT NULL);
    CREATE TABLE IF NOT EXISTS operations (
        id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs,
        action TEXT NOT NULL,
        candidate TEXT NOT NULL,
        status TEXT NOT NULL,
        result TEXT,
        created REAL NOT NULL);
    CREATE TABLE IF NOT EXISTS events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id TEXT NOT NULL REFERENCES runs,
        kind TEXT NOT NULL,
        payload TEXT NOT NULL,
        created REAL NOT NULL);";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Ready,
    /// An effect is reserved.
    Running,
    /// Nobody knows whether the reserved effect happened.
    Unknown,
    #[serde(alias = "cancelled")]
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperationStatus {
    Pending,
    Unknown,
    Succeeded,
    Failed,
}

/// Serialised, this is the snapshot that most tools reply with.
#[derive(Debug, Serialize)]
pub struct Run {
    pub run_id: String,
    pub skill: Definition,
    pub state: Value,
    pub observation: Value,
    pub revision: i64,
    pub status: RunStatus,
    pub owner: String,
    pub pending_operation: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Operation {
    pub operation_id: String,
    pub run_id: String,
    pub action: Value,
    pub status: OperationStatus,
    pub result: Value,
    /// The run's state if the effect succeeds.
    #[serde(skip)]
    pub candidate: Value,
}

/// A column of JSON. SQL's NULL is JSON's.
fn document<T: DeserializeOwned>(row: &Row, name: &str) -> rusqlite::Result<T> {
    let text: Option<String> = row.get(name)?;
    serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(damaged)
}

fn status<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    T::deserialize(Value::String(row.get("status")?)).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::types::FromSqlError::Other(error.into()).into()
}

fn stored(value: &impl Serialize) -> Result<String> {
    json::canonical("record", value, LIMIT_BYTES)
}

pub fn check_id(what: &str, id: &str) -> Result<()> {
    ensure!(
        (1..=128).contains(&id.chars().count()),
        "{what} takes 1 to 128 characters"
    );
    Ok(())
}

impl Run {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            run_id: row.get("id")?,
            skill: document(row, "skill")?,
            state: document(row, "state")?,
            observation: document(row, "observation")?,
            revision: row.get("revision")?,
            status: status(row)?,
            owner: row.get("owner")?,
            pending_operation: row.get("pending")?,
        })
    }

    pub fn find(db: &Connection, id: &str) -> Result<Option<Self>> {
        let row = db.query_row("SELECT * FROM runs WHERE id = ?", [id], Self::from_row);
        Ok(row.optional()?)
    }

    pub fn load(db: &Connection, id: &str) -> Result<Self> {
        Self::find(db, id)?
            .ok_or_else(|| err!(NotFound, "there is no run {id:?}; run_status lists them"))
    }

    /// The most recently changed first.
    pub fn latest(db: &Connection) -> Result<Vec<Self>> {
        let mut query = db.prepare("SELECT * FROM runs ORDER BY updated DESC LIMIT 100")?;
        let rows = query.query_map([], Self::from_row)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub fn create(
        db: &Connection,
        id: &str,
        skill: &Definition,
        owner: &str,
        observation: &Value,
    ) -> Result<Self> {
        check_id("a run's id", id)?;
        check_id("an owner", owner)?;
        let observation = skill.checked_observation(observation)?;
        ensure!(
            Self::find(db, id)?.is_none(),
            Conflict,
            "the run {id:?} exists already; go on with it through run_context"
        );
        let frozen = stored(skill)?;
        let state = stored(&skill.initial_state)?;
        db.execute(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, 0, 'ready', ?6, NULL, ?7, ?7)",
            params![
                id,
                frozen,
                sha256(&frozen),
                state,
                observation,
                owner,
                now()
            ],
        )?;
        let run = Self::load(db, id)?;
        run.log(db, "created", &json!({"skill": skill.name, "owner": owner}))?;
        Ok(run)
    }

    /// Writes the run as its next revision, and logs why.
    pub fn advance(&mut self, db: &Connection, event: &str, details: &Value) -> Result<()> {
        self.revision += 1;
        db.execute(
            "UPDATE runs SET state = ?, observation = ?, revision = ?, status = ?, owner = ?, pending = ?, updated = ?
             WHERE id = ?",
            params![
                stored(&self.state)?,
                self.skill.checked_observation(&self.observation)?,
                self.revision,
                json!(self.status).as_str(),
                self.owner,
                self.pending_operation,
                now(),
                self.run_id
            ],
        )?;
        self.log(db, event, details)
    }

    fn log(&self, db: &Connection, event: &str, details: &Value) -> Result<()> {
        db.execute(
            "INSERT INTO events (run_id, kind, payload, created) VALUES (?, ?, ?, ?)",
            params![self.run_id, event, stored(details)?, now()],
        )?;
        Ok(())
    }
}

impl Operation {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            operation_id: row.get("id")?,
            run_id: row.get("run_id")?,
            action: document(row, "action")?,
            status: status(row)?,
            result: document(row, "result")?,
            candidate: document(row, "candidate")?,
        })
    }

    pub fn load(db: &Connection, id: &str) -> Result<Self> {
        let query = "SELECT * FROM operations WHERE id = ?";
        db.query_row(query, [id], Self::from_row)
            .optional()?
            .ok_or_else(|| {
                err!(
                    NotFound,
                    "there is no operation {id:?}; run_context shows the pending one"
                )
            })
    }

    /// Those of every run, the newest first.
    pub fn all(db: &Connection) -> Result<Vec<Self>> {
        let mut query = db.prepare("SELECT * FROM operations ORDER BY rowid DESC")?;
        let rows = query.query_map([], Self::from_row)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub fn save(&self, db: &Connection) -> Result<()> {
        let result = (!self.result.is_null())
            .then(|| stored(&self.result))
            .transpose()?;
        db.execute(
            "INSERT INTO operations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (id) DO UPDATE SET status = ?5, result = ?6",
            params![
                self.operation_id,
                self.run_id,
                stored(&self.action)?,
                stored(&self.candidate)?,
                json!(self.status).as_str(),
                result,
                now()
            ],
        )?;
        Ok(())
    }
}
