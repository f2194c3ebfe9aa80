//! The workspace of a lease: filling it, and taking the work out of it.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::{clock, crash};
use checkpoints::job::Unit;
use checkpoints::journal::{Durability, KeptWork, Outcome, Session};
use job::lease::{self, LeaseWorkspace, Leases};
use job::protect::Protection;
use job::refs::HELD;
use job::staleness::{self, Tolerance};
use job::{Paths, Project};
use repo::git::Oid;
use repo::workspace::Workspace;
use work::Assignment;
use work::collect::{Collected, Collector};
use work::prompt::Resumed;
use work::session::{self, Finished};
use work::verdict::ProviderNews;
use work::{RunContext, WorkContext, blocking};

fn open<'a>(leased: &LeaseWorkspace, cx: &'a WorkContext) -> Workspace<'a> {
    let repo = &cx.project.repo;
    let workspace_config = &cx.workspace_config;
    Workspace::around(repo, workspace_config, &leased.path).unwrap_or_else(|| {
        let folder = leased.folder.canonicalize();
        let home = folder.as_ref().unwrap_or(&leased.folder).join("w");
        Workspace::at(repo, workspace_config, home)
    })
}

/// One that can work beside a run, and the commit that new work starts from.
fn context(leased: &LeaseWorkspace, project: &Arc<Project>) -> Result<(WorkContext, Oid)> {
    let (branch, tip, _) = staleness::branch(project, &project.job, &Tolerance::default())?;
    let held = project.repo.resolve(&project.reference(HELD))?;
    let tip = match held {
        Some(held) if !project.repo.is_ancestor(held, tip)? => held,
        _ => tip,
    };
    let paths = Paths::within(&leased.folder);
    let mut cx = WorkContext::new(Arc::clone(project), paths, &branch, Checkout::Pooled)?;
    cx.environment.do_without_view();
    Ok((cx, tip))
}

/// Makes it hold the branch's tip with the `kept` work on top, as for a session of a run.
pub async fn fill(
    leased: &mut LeaseWorkspace,
    project: &Arc<Project>,
    unit: &Unit,
    kept: Option<&KeptWork>,
    cancel: &Cancel,
) -> Result<Resumed> {
    let (cx, tip) = context(leased, project)?;
    let start = blocking(|| session::WorkspaceStart::new(&cx, tip, kept.cloned(), false))?;
    let workspace = open(leased, &cx);
    session::fill_workspace(&cx, unit, &start, &workspace, cancel)
        .await
        .map_err(work::check::SetupFailed::explain)?;
    leased.path = workspace.folder().to_owned();
    leased.sandboxed = project.settings.sandbox_for(unit).is_some();
    leased.tip = tip;
    leased.first_head = start.head;
    leased.started_ms = clock::now_ms();
    Ok(start.resumed)
}

/// What the holder of a lapsed lease has left, unless its workspace is gone. No hook is run.
pub async fn salvage(
    leased: &LeaseWorkspace,
    project: &Arc<Project>,
    unit: &Unit,
) -> Result<Option<KeptWork>> {
    let (cx, _) = context(leased, project)?;
    let session = Session {
        outcome: Outcome::Interrupted,
        ..lease::session_on(unit, Some(leased))
    };
    let protection = Protection::new(project, &project.job.units.iter().collect::<Vec<_>>());
    let collected = collect(leased, &cx, unit, &session, &protection, &Cancel::default()).await?;
    Ok(collected.work)
}

async fn collect(
    leased: &LeaseWorkspace,
    cx: &WorkContext,
    unit: &Unit,
    session: &Session,
    protection: &Protection,
    cancel: &Cancel,
) -> Result<Collected> {
    let collector = Collector {
        cx,
        workspace: &open(leased, cx),
        unit,
        session,
        protection,
    };
    collector.collect(drop, cancel).await
}

/// For a run: turns a hand-in into a session that has ended, and takes it off the table.
pub async fn receive(
    cx: &RunContext,
    assignment: &Assignment,
    mut session: Session,
    leased: Option<LeaseWorkspace>,
    cancel: &Cancel,
) -> Result<Finished> {
    let Assignment {
        unit, protection, ..
    } = assignment;
    session.attempt = assignment.attempt;
    session.said = cx.secrets.mask_all(session.said);
    session.usage = session::priced(
        session.usage,
        [session.model.as_deref(), None],
        &cx.project.settings,
    );
    let collected = match leased {
        Some(leased) => collect(&leased, cx, unit, &session, protection, cancel).await?,
        None => blocking(|| {
            let home = cx.paths.workspaces.clone();
            let collector = Collector {
                cx,
                workspace: &Workspace::in_place(&cx.project.repo, &cx.workspace_config, home),
                unit,
                session: &session,
                protection,
            };
            collector.judge_commits()
        })?,
    };
    let warnings = collected.enter(&mut session);
    blocking(|| {
        cx.journal.save([&session], Durability::Synced)?;
        crash::point("after-hand-in-record");
        clear_hand_in(&cx.paths, &session)
    })?;
    Ok(Finished {
        session,
        news: ProviderNews::default(),
        trouble: None,
        warnings,
    })
}

/// Forgets a hand-in that the journal has. A lease that is in force outlasts it, for another try.
pub fn clear_hand_in(paths: &Paths, session: &Session) -> Result<()> {
    Leases::update(paths, |leases| {
        if let Some(lease) = leases.lent.get_mut(&session.unit) {
            lease.hand_in.take_if(|waiting| waiting.id == session.id);
        }
        Ok(())
    })?;
    Leases::end(paths, |unit, lease| unit == session.unit && !lease.holds())
}
