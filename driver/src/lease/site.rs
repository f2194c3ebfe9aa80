//! The workspace of a lease: filling it, and taking the work out of it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use checkpoints::job::Unit;
use checkpoints::journal::{Durability, Journal, KeptWork, Outcome, Session};
use serde::{Deserialize, Serialize};

use super::Leases;
use crate::git::Oid;
use crate::job::protect::Protection;
use crate::job::{Paths, Project};
use crate::run::land::HELD;
use crate::run::{Options, staleness};
use crate::work::cancel::Cancel;
use crate::work::collect::{Collected, Collector};
use crate::work::prompt::Resumed;
use crate::work::session::{self, Assignment, Finished};
use crate::work::verdict::ProviderNews;
use crate::work::{Context, blocking, new_id};
use crate::workspace::{Workspace, files};
use crate::{clock, crash};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// Holds the workspace, and the driver's own files for it.
    folder: PathBuf,
    pub workspace: PathBuf,
    pub sandboxed: bool,
    pub tip: String,
    pub first_head: String,
    pub started_ms: u64,
}

impl Site {
    /// Never one that was used before, since the holder of a lapsed lease may write on.
    pub fn new(paths: &Paths) -> Self {
        Self {
            folder: paths.workspaces.join(format!("lease-{}", new_id())),
            ..Self::default()
        }
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.folder)
    }

    fn open<'a>(&self, cx: &'a Context) -> Workspace<'a> {
        let (repo, furnishing) = (&cx.project.repo, &cx.furnishing);
        Workspace::around(repo, furnishing, &self.workspace).unwrap_or_else(|| {
            let folder = self.folder.canonicalize();
            let home = folder.as_ref().unwrap_or(&self.folder).join("w");
            Workspace::at(repo, furnishing, home)
        })
    }

    /// One that can work beside a run, and the commit that new work starts from.
    fn context(&self, project: &Arc<Project>) -> Result<(Context, Oid)> {
        let (branch, tip, _) = staleness::branch(project, &project.job, &Options::default())?;
        let held = project.repo.resolve(&project.reference(HELD))?;
        let tip = match held {
            Some(held) if !project.repo.is_ancestor(held, tip)? => held,
            _ => tip,
        };
        let (journal, paths) = (Journal::in_memory()?, Paths::within(&self.folder));
        let cx = Context::new(Arc::clone(project), journal.into(), paths, &branch, false)?;
        Ok((cx, tip))
    }

    /// Makes it hold the branch's tip with the `kept` work on top, as for a session of a run.
    pub async fn fill(
        &mut self,
        project: &Arc<Project>,
        unit: &Unit,
        kept: Option<&KeptWork>,
        cancel: &Cancel,
    ) -> Result<Resumed> {
        let (cx, tip) = self.context(project)?;
        let assignment = Assignment {
            unit: Arc::new(unit.clone()),
            attempt: 1,
            tip,
            latest: Arc::clone(&project.job),
            protection: Arc::new(Protection::new(project, &[])),
            max_usd: None,
            occupies: false,
            ordered: None,
        };
        let workspace = self.open(&cx);
        let (head, resumed) =
            session::furnish(&cx, &assignment, &workspace, kept, false, cancel).await?;
        self.workspace = workspace.folder().to_owned();
        self.sandboxed = project.settings.sandbox_for(unit).is_some();
        (self.tip, self.first_head) = (tip.to_string(), head.to_string());
        self.started_ms = clock::now_ms();
        Ok(resumed)
    }

    /// What the holder of a lapsed lease has left, unless its workspace is gone. No hook is run.
    pub async fn salvage(&self, project: &Arc<Project>, unit: &Unit) -> Result<Option<KeptWork>> {
        let (cx, _) = self.context(project)?;
        let session = Session {
            outcome: Outcome::Interrupted,
            ..super::session_on(unit, Some(self))
        };
        let protection = Protection::new(project, &project.job.units.iter().collect::<Vec<_>>());
        let collected = self
            .collect(&cx, unit, &session, &protection, &Cancel::default())
            .await?;
        Ok(collected.work)
    }

    async fn collect(
        &self,
        cx: &Context,
        unit: &Unit,
        session: &Session,
        protection: &Protection,
        cancel: &Cancel,
    ) -> Result<Collected> {
        let collector = Collector {
            cx,
            workspace: &self.open(cx),
            unit,
            session,
            protection,
        };
        collector.collect(cancel).await
    }
}

/// For a run: turns a hand-in into a session that has ended, and takes it off the table.
pub async fn receive(
    cx: &Context,
    assignment: &Assignment,
    mut session: Session,
    site: Option<Site>,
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
    let collected = match site {
        Some(site) => site.collect(cx, unit, &session, protection, cancel).await?,
        None => blocking(|| {
            let home = cx.paths.workspaces.clone();
            let collector = Collector {
                cx,
                workspace: &Workspace::in_place(&cx.project.repo, &cx.furnishing, home),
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
        strike(&cx.paths, &session)
    })?;
    Ok(Finished {
        session,
        news: ProviderNews::default(),
        trouble: None,
        warnings,
    })
}

/// Forgets a hand-in that the journal has. A lease that is in force outlasts it, for another try.
pub fn strike(paths: &Paths, session: &Session) -> Result<()> {
    Leases::update(paths, |leases| {
        if let Some(lease) = leases.lent.get_mut(&session.unit) {
            lease.hand_in.take_if(|waiting| waiting.id == session.id);
        }
        Ok(())
    })?;
    Leases::end(paths, |unit, lease| unit == session.unit && !lease.holds())
}
