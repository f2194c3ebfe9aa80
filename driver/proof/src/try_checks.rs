//! Running a session's checks on its work so far, when its agent asks. Nothing is stored, and the
//! result is no evidence.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::{digest, files};
use checkpoints::job::Unit;
use checkpoints::journal::Session;
use job::checks::{self, Verifies};
use job::protect::Protection;
use job::{LoadFor, Paths, Project};
use repo::workspace::Workspace;
use sandbox::Engine;
use work::collect::Collector;
use work::scope::SessionScope;
use work::{WorkContext, blocking, needs_person};

use super::prove::{self, Candidate, Proof};

/// Collects a copy of the work so far, and runs on it what the driver would.
pub async fn try_checks(scope: &SessionScope, cancel: &Cancel) -> Proof {
    let (cx, owner) = blocking(|| context(scope))?;
    let project = &cx.project;
    let settings = &cx.project.settings;
    let units: Vec<&Unit> = project.job.units.iter().collect();
    let tip = scope.session.tip;
    let mut session = scope.session.clone();
    let is_pooled = session.checkout == Checkout::Pooled;
    if is_pooled {
        // A sandbox that ran on could swap its files for links while the host reads them.
        let engine = if session.sandboxed {
            Some(Engine::connect().await.map_err(needs_person)?)
        } else {
            None
        };
        let pause = async |paused| match &engine {
            Some(engine) => engine.set_paused(&owner, &scope.session.id, paused).await,
            None => Ok(()),
        };
        let previewed = match pause(true).await {
            Ok(()) => blocking(|| preview(&cx, scope, &units)),
            Err(fault) => Err(needs_person(fault)),
        };
        let resumed = pause(false).await;
        session = match previewed? {
            Ok(session) => session,
            Err(failure) => return Ok(Err(failure)),
        };
        resumed.map_err(needs_person)?;
        // The tip has the visible tests, and the hidden ones are not to be tried.
        session.exam = None;
    }
    // These runs fall within the session's turn, which does not cover the names of other units.
    let own_names = checks::exclusive_of(&scope.unit, settings);
    let gate = checks::gate(units.iter().copied(), settings)
        .filter(|gate| gate.exclusive.iter().all(|name| own_names.contains(name)));
    let mut candidate = Candidate {
        unit: Arc::new(scope.unit.clone()),
        session,
        onto: tip,
        commit: tip,
        baseline: Default::default(),
        gate,
    };
    if is_pooled {
        candidate.commit = match prove::build(&cx, &candidate, cancel).await? {
            Ok(commit) => commit,
            Err(failure) => return Ok(Err(failure)),
        };
    }
    let mut to_pass = checks::to_pass(&scope.unit, &units, settings, |unit| unit.status);
    // Even their bare verdict, asked for often enough, would tell what they hold.
    to_pass.retain(|check| check.hidden.is_none());
    let verified = prove::verify(&cx, &candidate, &to_pass, cancel).await?;
    let may_be_red = Verifies::of(units, settings).may_leave_gate_red(&scope.unit);
    Ok(match (verified.map(|it| it.red_gate), &candidate.gate) {
        (Err(failure), _) => Err(failure),
        (_, None) => Ok(()),
        _ if may_be_red => Ok(()),
        (Ok(Some(red_gate)), _) => Err(red_gate),
        (Ok(None), Some(gate)) => prove::gate(&cx, &candidate, gate, cancel).await?.map(drop),
    })
}

/// A context with workspaces of its own, which stay warm for the next try. Also gives the owner's
/// label of the run's containers.
fn context(scope: &SessionScope) -> Result<(WorkContext, String)> {
    let project = Project::open(&scope.job, scope.config.as_deref(), LoadFor::Read, |_| {})?;
    let of_run = project.paths()?;
    let name = digest::short([scope.home.as_os_str().as_encoded_bytes()]);
    let paths = Paths::within(&of_run.workspaces.join(name));
    files::remove(&paths.logs())?;
    let checkout = scope.session.checkout;
    let mut cx = WorkContext::new(Arc::new(project), paths, &scope.branch, checkout)?;
    cx.environment.add_checkout(scope.workspace.clone());
    Ok((cx, of_run.key()))
}

fn preview(cx: &WorkContext, scope: &SessionScope, units: &[&Unit]) -> Proof<Session> {
    let mut workspace = Workspace::at(&cx.project.repo, &cx.workspace_config, scope.home.clone());
    // The session's own index must not change. Git replaces an index whole, so a hard link is as
    // good as a copy.
    let index = workspace.private_file("index-of-try");
    files::remove(&index)?;

    std::fs::hard_link(&workspace.tree.index, &index)
        .or_else(|_| files::copy(&workspace.tree.index, &index))?;
    workspace.tree.index = index;
    workspace.tree.unlock_index()?;
    let collector = Collector {
        cx,
        workspace: &workspace,
        unit: &scope.unit,
        session: &scope.session,
        protection: &Protection::new(&cx.project, units),
    };
    Ok(collector.preview()?.map(|work| Session {
        work: Some(work),
        ..scope.session.clone()
    }))
}
