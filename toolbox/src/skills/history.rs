//! The record of skills' runs.

use std::path::Path;
use std::time::Duration;

use base::text::clip;
use executors::outcome::{ExecResult, FaultKind};
use rusqlite::{Row, params};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Skills;
use crate::arguments::{Object, constant};
use crate::database::now;
use crate::error::Result;
use crate::files;
use crate::text::is_secret_field;

const KEPT_RUNS_PER_SKILL: u32 = 1000;

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Runs {
    /// Only this skill's runs
    #[arg(value_name = "NAME")]
    pub slug: Option<String>,
    /// Runs at most
    #[arg(long, default_value_t = 50)]
    #[serde(default = "constant::<50>")]
    pub limit: usize,
    /// Only runs that failed
    #[arg(long)]
    #[serde(default)]
    pub only_failed: bool,
}

/// One run, for the record.
pub struct RunRecord<'a> {
    pub folder: &'a Path,
    pub entry: &'a str,
    pub args: &'a Object,
    pub duration: Duration,
    /// `None` for a success.
    pub error: Option<&'a str>,
}

impl Skills {
    pub fn record(&self, run: &RunRecord) -> Result<()> {
        let kept = |(key, value): (&String, &Value)| {
            let text = if is_secret_field(key) {
                "[hidden]".to_owned()
            } else {
                super::plain_text(value)
            };
            (key.clone(), json!(clip(&text, 120)))
        };
        let args: Object = run.args.iter().take(32).map(kept).collect();
        let db = self.database()?;
        let folder = run.folder.to_string_lossy();
        db.execute(
            "INSERT INTO runs (time, folder, entry, args, duration_ms, error) VALUES (?, ?, ?, ?, ?, ?)",
            params![now(), folder, run.entry, json!(args).to_string(), run.duration.as_millis() as i64, run.error.map(|it| clip(it, 500))],
        )?;
        db.execute(
            "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE folder = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            params![folder, KEPT_RUNS_PER_SKILL],
        )?;
        Ok(())
    }

    /// Another project's skill of the same name has a history of its own.
    pub fn runs(&self, query: Runs) -> Result<Value> {
        let folders = match &query.slug {
            Some(name) => vec![self.folder(name)?],
            None => self.folders()?,
        };
        let folders: Value = folders.iter().map(|it| it.to_string_lossy()).collect();
        let db = self.database()?;
        let mut select = db.prepare(
            "SELECT * FROM runs WHERE folder IN (SELECT value FROM json_each(?)) AND (error IS NOT NULL OR NOT ?)
             ORDER BY id DESC LIMIT ?",
        )?;
        let limit = query.limit.min(KEPT_RUNS_PER_SKILL as usize) as u32;
        let rows = select.query_map(
            params![folders.to_string(), query.only_failed, limit],
            run_of,
        )?;
        let runs: Vec<Value> = rows.collect::<rusqlite::Result<_>>()?;
        let total = runs.len();
        let passed = runs.iter().filter(|run| run["ok"] == true).count();
        let spent_ms: u64 = runs.iter().flat_map(|it| it["duration_ms"].as_u64()).sum();
        let summary = json!({
            "total": total,
            "ok": passed,
            "failed": total - passed,
            "success_rate": (total > 0).then(|| (1000.0 * passed as f64 / total as f64).round() / 1000.0),
            "avg_ms": spent_ms.checked_div(total as u64),
            "last_ts": runs.first().map(|run| &run["ts"]),
        });
        Ok(
            json!({"ok": true, "slug": query.slug, "count": total, "runs": runs, "summary": summary}),
        )
    }
}

fn run_of(row: &Row) -> rusqlite::Result<Value> {
    let text = |column| row.get::<_, String>(column);
    let error: Option<String> = row.get("error")?;
    Ok(json!({
        "ts": row.get::<_, f64>("time")?,
        "slug": files::name_of(Path::new(&text("folder")?)),
        "entry": text("entry")?,
        "args": serde_json::from_str::<Value>(&text("args")?).ok(),
        "ok": error.is_none(),
        "duration_ms": row.get::<_, i64>("duration_ms")?,
        "error": error,
        "backend": super::BACKEND,
    }))
}

/// Whether the result says anything about the skill, and not only about the call or the machine.
pub fn is_worth_recording(outcome: &ExecResult) -> bool {
    use FaultKind::{BadCall, Interrupted, Unavailable};
    outcome
        .fault()
        .is_none_or(|fault| !matches!(fault.kind, BadCall | Unavailable | Interrupted))
}
