//! Asking workers whether they can make the job's workspaces, for `driver check`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::{digest, files};
use checkpoints::job::Unit;
use checkpoints::journal::Purpose;
use job::checks;
use repo::git::Oid;
use work::check::CheckTarget;
use work::{WorkContext, blocking};

use super::DEFAULT_QUEUE;
use super::dispatch::{CLONE_FILE, Fleet};
use super::protocol::{self, SentKind};

/// A worker that has just gone still counts as listening, and nobody would take its task.
const PATIENCE: Duration = Duration::from_secs(120);

/// `cx` is a temporary one. Gives a warning for each queue of which nothing could be learnt.
pub async fn try_workers(cx: &WorkContext, tip: Oid, cancel: &Cancel) -> Result<Vec<String>> {
    let project = &cx.project;
    // The same name each time, so that workers keep one clone for all these trials.
    let name = digest::short([project.repo.root.as_os_str().as_encoded_bytes()]);
    files::make_folder(&cx.paths.state)?;
    files::write(&cx.paths.state.join(CLONE_FILE), format!("check-{name}"))?;
    let fleet = Fleet::open(cx, tip).await?;
    let tried = try_queues(&fleet, cx, tip, cancel).await;
    let remote = &fleet.line.git_remote;
    let left = remote
        .list(format!("{}*", protocol::prefix(&fleet.job)))
        .await?;
    blocking(|| remote.delete(left.into_keys()))?;
    tried
}

async fn try_queues(
    fleet: &Fleet,
    cx: &WorkContext,
    tip: Oid,
    cancel: &Cancel,
) -> Result<Vec<String>> {
    let settings = &cx.project.settings;
    let open = cx
        .project
        .job
        .units
        .iter()
        .filter(|it| !it.status.is_terminal());
    let queues: BTreeMap<&str, &Unit> = open
        .map(|unit| (settings.queue_for(unit).unwrap_or(DEFAULT_QUEUE), unit))
        .collect();
    let mut warnings = Vec::new();
    for (queue, unit) in queues {
        let idle = Unit {
            id: unit.id.clone(),
            verify: Some("true".into()),
            queue: Some(queue.into()),
            sandbox: settings.sandbox_choice(unit).cloned(),
            ..Unit::default()
        };
        fleet.learn(cx, &idle);
        let check = checks::of_unit(&idle, settings).remove(0);
        let mut target = CheckTarget::of(cx, tip, Purpose::Baseline)?;
        target.unit = Some(idle.id);
        let listens = fleet
            .line
            .temporal
            .link
            .has_listener(SentKind::Check.task_queue(queue))
            .await;
        if listens.unwrap_or(false) {
            let answer = tokio::time::timeout(PATIENCE, fleet.check(cx, &check, &target, cancel));
            if let Ok(checked) = answer.await {
                checked?.map_err(|failed| failed.refusal())?;
                continue;
            }
            fleet.abandon_checks(cx).await;
        }
        warnings.push(format!(
            "no worker of the queue {queue} has shown that it has the files of `copy`; start each with --copy-from FOLDER"
        ));
    }
    Ok(warnings)
}
