//! Getting a workspace ready while sessions run, so that the next one need not wait for it.

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::job::Sandbox;
use repo::git::Oid;
use repo::workspace::{Contents, Idle, Prewarm, Workspace};

use super::{WorkContext, blocking, check};

/// What fails here is met again, and told, when a session needs the workspace.
pub async fn do_prewarm(
    cx: &WorkContext,
    mut idle: Idle,
    tip: Oid,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) {
    let workspace = Workspace::at(&cx.project.repo, &cx.workspace_config, idle.folder.clone());
    let files = match idle.prewarm {
        Prewarm::Scrub(collected) => Ok(collected),
        _ => set_up(cx, &workspace, tip, sandbox, cancel).await,
    };
    *idle.scrubbed = files
        .ok()
        .filter(|files| cancel.check().is_ok() && blocking(|| workspace.scrub(*files)).is_ok());
}

async fn set_up(
    cx: &WorkContext,
    workspace: &Workspace<'_>,
    tip: Oid,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<Oid> {
    if cx.project.settings.setup.is_some() {
        let contents = Contents {
            head: tip,
            files: tip,
            carried: &blocking(|| cx.carried_now())?,
            sealed_at: sandbox.map(|_| tip),
        };
        let prepared = check::prepare(cx, workspace, &contents, sandbox, cancel).await?;
        prepared.map_err(|failed| failed.refusal())?;
    }
    Ok(tip)
}
