//! Replaying a procedure, so that no consequential step is repeated while its outcome is in doubt.
//!
//! An attempt is `started` before the browser is. It turns `unknown` just before its first
//! consequential step, and stays so unless every check passes, which makes it `done`. One that
//! stopped earlier has `failed`. A crash therefore needs no recovery: the record is already right.

use std::time::Instant;

use base::digest;
use executors::outcome::{ExecResult, Fault, FaultKind};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::percent_encoded;
use super::{CAPABILITY_FILE, Effect, Procedure, files_named};
use crate::arguments::Object;
use crate::database::now;
use crate::error::{Result, ensure, err};
use crate::files;
use crate::skills::history::{RunRecord, is_worth_recording};
use crate::skills::{Skills, plain_text};

const HIDDEN: &str = "[hidden]";
/// The keys of a browser's result that can quote a secret input.
const FROM_THE_PAGE: &str = "reason error url results console_errors failed_requests app_output";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub name: String,
    pub inputs: Object,
    /// Where and how to run. The steps and origins are the procedure's.
    pub browser: browser::BrowserSpec,
    /// Names one purpose, such as a unit. Once that is achieved, the steps are not run for it again.
    pub once: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").args(["done", "not_done"]).required(true))]
pub struct Reconcile {
    /// The attempt whose outcome is unknown
    pub attempt: String,
    /// It had its effect, so its unit goes on without running it again
    #[arg(long)]
    pub done: bool,
    /// It had no effect, so it may be run again
    #[arg(long)]
    pub not_done: bool,
}

/// How a replay ended.
pub struct Replayed {
    /// A browser's result, with `attempt_id`, `replayed` and `unknown_outcome`.
    pub reply: Value,
    /// What a person has to find out before these steps can run again.
    pub question: Option<String>,
    pub summary: String,
}

impl Replayed {
    fn without_running(outcome: ExecResult, question: Option<String>, summary: String) -> Self {
        Self {
            reply: outcome.with("replayed", false).to_json(),
            question,
            summary,
        }
    }
}

struct Attempt {
    db: Connection,
    id: String,
    /// The hash of the filled-in steps: attempts that share it do the same thing.
    effect: String,
}

impl Skills {
    pub async fn replay(
        &self,
        replay: Replay,
        mut log: impl FnMut(&str) + Send,
        stop: impl Future<Output = Fault>,
    ) -> Result<Replayed> {
        let skill = self.open(&replay.name)?;
        let procedure = (self.procedure(&skill)?)
            .ok_or_else(|| err!("{} is no browser procedure", replay.name))?;
        let mut spec = replay.browser;
        spec.actions = procedure.actions(&replay.inputs)?;
        spec.allowed_origins = Some(procedure.capability.site.allowed_origins.clone());
        for path in spec.actions.iter().flat_map(files_named) {
            files::below(&spec.workdir, path)?;
        }
        let once = replay.once.as_deref();
        let mut attempt = Attempt::start(self.database()?, &procedure, &spec.actions, once)?;
        if spec.artifacts.as_os_str().is_empty() {
            let attempts = self.places.driver_home.join("toolbox/attempts");
            spec.artifacts = attempts.join(&attempt.id);
        }
        if let Some(answer) = attempt.settled_already(once)? {
            attempt.finish("skipped")?;
            return Ok(answer);
        }

        let secrets = procedure.secrets(&replay.inputs);
        let hide = |text: &str| {
            secrets
                .iter()
                .fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
        };
        let mut reached = None;
        let start = Instant::now();
        let mut guard = |index: usize| {
            if procedure.capability.steps[index].effect == Effect::Consequential {
                let fault = Fault::new(
                    FaultKind::BadCall,
                    "The step was not taken.",
                    "Run it again.",
                );
                attempt
                    .reserve(index + 1)
                    .map_err(|error| fault.caused_by(error))?;
                reached = Some(index + 1);
            }
            Ok(())
        };
        let report =
            browser::run_guarded(&spec, |line| log(&hide(line)), Some(&mut guard), stop).await;
        let (status, question) = match (&report.fault, reached) {
            (None, _) => ("done", None),
            (Some(_), None) => ("failed", None),
            (Some(_), Some(step)) => ("unknown", Some(question(&attempt.id, step))),
        };
        attempt.finish(status)?;
        let summary = hide(&report.summary());
        let outcome = ExecResult::from(report)
            .with("attempt_id", attempt.id)
            .with("replayed", true)
            .with("unknown_outcome", question.clone());
        if is_worth_recording(&outcome) {
            let hidden =
                |(name, value): (&String, &Value)| (name.clone(), json!(hide(&plain_text(value))));
            self.record(&RunRecord {
                folder: &skill.folder,
                entry: CAPABILITY_FILE,
                args: &replay.inputs.iter().map(hidden).collect(),
                duration: start.elapsed(),
                error: outcome.fault().map(|fault| hide(&fault.reason)).as_deref(),
            })?;
        }
        let mut reply = outcome.to_json();
        if let Some(question) = &question {
            // Replace the browser's own fix, which may say to run it again.
            reply["fix"] = json!(question);
        }
        for key in FROM_THE_PAGE.split(' ') {
            if let Some(value) = reply.get_mut(key) {
                base::json::rewrite_strings(value, hide);
            }
        }
        Ok(Replayed {
            reply,
            question,
            summary,
        })
    }

    pub fn reconcile(&self, reconcile: &Reconcile) -> Result<Value> {
        let id = &reconcile.attempt;
        let status = if reconcile.done { "done" } else { "failed" };
        let changed = self.database()?.execute(
            "UPDATE attempts SET status = ? WHERE id = ? AND status = 'unknown'",
            [status, id],
        )?;
        ensure!(
            changed == 1,
            NotFound,
            "there is no attempt {id:?} whose outcome is unknown"
        );
        Ok(json!({"ok": true, "attempt_id": id, "status": status}))
    }
}

fn question(attempt: &str, step: usize) -> String {
    format!(
        "A run of this procedure got as far as step {step}, which is consequential, and did not pass its checks. \
         Look whether it had its effect, then run `driver skill reconcile {attempt}` with --done or --not-done."
    )
}

impl Procedure {
    /// The secret inputs' values, in each spelling that a log may show.
    fn secrets(&self, given: &Object) -> Vec<String> {
        let mut spellings = Vec::new();
        for input in self.capability.inputs.iter().filter(|it| it.is_secret()) {
            let value = given.get(&input.name).map(plain_text).unwrap_or_default();
            if !value.is_empty() {
                let quoted = json!(value).to_string();
                let in_json = quoted[1..quoted.len() - 1].to_owned();
                spellings.extend([in_json, percent_encoded(&value), value]);
            }
        }
        spellings
    }
}

impl Attempt {
    fn start(
        db: Connection,
        procedure: &Procedure,
        actions: &[Value],
        once: Option<&str>,
    ) -> Result<Self> {
        let id = format!("attempt-{}", uuid::Uuid::new_v4().simple());
        let effect = digest::sha256(json!([procedure.capability.site, actions]).to_string());
        db.execute(
            "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, NULL, 'started')",
            params![id, now(), procedure.process_id, effect, once],
        )?;
        Ok(Self { db, id, effect })
    }

    /// The reply to give, if an earlier attempt forbids this one or makes it needless.
    fn settled_already(&self, once: Option<&str>) -> Result<Option<Replayed>> {
        let earlier: Option<(String, u32, bool)> = (self.db.query_row(
            "SELECT id, step, status = 'done' FROM attempts WHERE effect = ? AND step IS NOT NULL
             AND (status = 'unknown' OR (status = 'done' AND once = ?)) ORDER BY status = 'done' DESC",
            params![self.effect, once],
            |row| row.try_into(),
        ))
        .optional()?;
        Ok(earlier.map(|(id, step, done)| {
            if done {
                let summary = format!("The steps were done in {id}, and are not repeated.");
                let outcome = ExecResult::success().with("attempt_id", id);
                return Replayed::without_running(outcome, None, summary);
            }
            let reason = "The outcome of an earlier run with these inputs is unknown.";
            let question = question(&id, step as usize);
            let outcome = ExecResult::from(Fault::new(FaultKind::BadCall, reason, &question));
            let outcome = outcome
                .with("attempt_id", id)
                .with("unknown_outcome", &*question);
            Replayed::without_running(outcome, Some(question), reason.to_owned())
        }))
    }

    /// Records that the step is about to be taken, unless a rival run has got that far.
    fn reserve(&mut self, step: usize) -> Result<()> {
        let changed = self.db.execute(
            "UPDATE attempts SET status = 'unknown', step = ?1 WHERE id = ?2
             AND NOT EXISTS (SELECT 1 FROM attempts WHERE effect = ?3 AND status = 'unknown' AND id != ?2)",
            params![step as i64, self.id, self.effect],
        )?;
        ensure!(
            changed == 1,
            Conflict,
            "another run with the same inputs is under way"
        );
        Ok(())
    }

    fn finish(&self, status: &str) -> Result<()> {
        let update = "UPDATE attempts SET status = ? WHERE id = ?";
        self.db.execute(update, [status, &self.id])?;
        Ok(())
    }
}
