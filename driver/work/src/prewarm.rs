//! Getting a workspace ready ahead of its use, so that a session or a check need not wait for it.

use base::cancel::{Cancel, Cancelled};
use checkpoints::job::Sandbox;
use repo::git::Oid;
use repo::workspace::{Contents, Idle, Prewarm, Scrubbed, Workspace};

use super::limiter::Needs;
use super::{WorkContext, blocking, setup};

/// Errors are dropped: whoever takes the workspace meets them again, and reports them.
pub async fn run(
    cx: &WorkContext,
    mut idle: Idle,
    tip: Oid,
    sandbox: Option<&Sandbox>,
    exclusive: &[String],
    cancel: &Cancel,
) {
    let workspace = Workspace::at(&cx.project.repo, &cx.workspace_config, idle.folder.clone())
        .prewarmed(idle.scrubbed.take().filter(Scrubbed::is_fresh));
    let prewarm = idle.prewarm;
    let scrubbed = async {
        let mut commit = tip;
        if let Prewarm::Scrub(collected) = prewarm {
            commit = collected;
        } else if cx.project.settings.setup.is_some() {
            // It must not wait: a session that has the turn may be waiting for this workspace.
            let _turn = cx.limiter.try_take(Needs::of(exclusive)).ok_or(Cancelled)?;
            let contents = Contents {
                head: tip,
                files: tip,
                job_files: &blocking(|| cx.job_files_now())?,
                sealed_at: sandbox.map(|_| tip),
                trunk_at: None,
            };
            cancel.check()?;
            blocking(|| workspace.reset(&contents))?;
            setup::run(cx, &workspace, &contents, sandbox, cancel).await?;
        }
        cancel.check()?;
        blocking(|| workspace.catch_up(commit))
    };
    *idle.scrubbed = scrubbed.await.ok();
}
