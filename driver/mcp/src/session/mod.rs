//! The server of one session of `driver run`. It knows one unit, and only records what the agent reports.

mod pipes;
mod shift;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base::secrets::Secrets;
use parking_lot::Mutex;
use serde_json::{Value, json};
use work::scope::{SessionScope, Told};

use crate::project::ProjectRoot;
use crate::server::{Server, TOOLSETS};
use crate::{health, shiftwork};

/// Toolsets that would run a sandboxed agent's code on the host.
const NOT_FOR_SANDBOXES: [&str; 2] = ["executors", "skills"];
const MOST_TOLD_BYTES: usize = 1 << 20;

struct SessionState {
    scope: SessionScope,
    task: PathBuf,
    secrets: Secrets,
    told: Mutex<Told>,
    /// Held during a `unit_check`, since all such calls use one workspace.
    trying: tokio::sync::Mutex<()>,
}

/// Serves the session whose task has this folder, until its supervisor ends the process.
pub async fn serve_session(task: &Path) -> Result<()> {
    let scope = SessionScope::read(task)?;
    let project = Arc::new(ProjectRoot::of_session(&scope.workspace, &scope.checkout)?);
    let state = Arc::new(SessionState {
        secrets: Secrets::gather(std::env::vars_os(), &scope.secret_files),
        told: Told::read(task).into(),
        task: task.to_owned(),
        trying: tokio::sync::Mutex::default(),
        scope,
    });
    base::secrets::learn(&state.secrets);
    let scope = &state.scope;
    let mut names = vec!["unit"];
    let mut tools = Vec::from(tools::all(&state));
    tools.extend(shift::all(&state));
    for (name, make) in TOOLSETS {
        let is_barred = scope.session.sandboxed && NOT_FOR_SANDBOXES.contains(&name);
        if scope.toolsets.iter().any(|it| it == name) && !is_barred {
            names.push(name);
            tools.extend(match name {
                "shiftwork" => shiftwork::views_of(&scope.job),
                _ => make(&project),
            });
        }
    }
    tools.extend(health::tools(&project, names));
    let server = Server { tools, skills: &[] };
    pipes::serve(server, &state.scope.scratch).await
}

impl SessionState {
    /// Changes what the driver will be told. It is on disk before the agent hears that it is.
    fn tell(&self, change: impl FnOnce(&mut Told)) -> Result<Value> {
        let mut kept = self.told.lock();
        let mut told = kept.clone();
        change(&mut told);
        let told = self.secrets.mask_all(told);
        if serde_json::to_vec(&told)?.len() > MOST_TOLD_BYTES {
            return Ok(refused(
                "a session may hand in 1 MiB in all; keep long texts in files".into(),
            ));
        }
        told.write(&self.task)?;
        *kept = told;
        Ok(json!({"result": "ok"}))
    }

    fn brief(&self) -> Result<String> {
        let prompt = std::fs::read_to_string(&self.scope.prompt)?;
        Ok(self.secrets.mask(&prompt))
    }
}

fn refused(reason: String) -> Value {
    shiftwork::Refused(reason).into()
}
