//! Sessions and checks on other machines.
//!
//! Each is a task. The driver pushes its order to a ref of its own on a git remote, and gives
//! Temporal a ticket that names it. A worker does it with the code of a local run, and moves that
//! ref to its answer. Nothing here decides what comes next, and nothing here lands.

mod bundle;
mod dispatch;
mod git_remote;
mod late;
mod protocol;
mod recall;
mod receive;
mod screen;
mod stores;
mod temporal;
mod temporal_client;
mod trial;
mod worker;
mod worker_config;

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::Session;
use futures::future::BoxFuture;
use job::Project;
use repo::git::Oid;
use run::fleet::sent::{self, Sent};
use run::fleet::{Backend, DEFAULT_QUEUE, WorkerOptions, remote_of};
use work::runner::Runner;
use work::session::{Finished, Watcher};
use work::{RunContext, blocking};

/// The fleet whose tasks go through Temporal.
pub struct Temporal;

impl Backend for Temporal {
    fn reach<'a>(&self, project: &'a Project) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let remote = remote_of(&project.settings)?;
            temporal::TemporalLink::connect(project.settings.temporal.as_deref()).await?;
            blocking(|| git_remote::probe(&project.repo, remote))
        })
    }

    fn try_workers<'a>(
        &self,
        cx: &'a work::WorkContext,
        tip: Oid,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(trial::try_workers(cx, tip, cancel))
    }

    fn open<'a>(
        &self,
        cx: &'a work::WorkContext,
        tip: Oid,
    ) -> BoxFuture<'a, Result<Arc<dyn Runner>>> {
        Box::pin(async move { Ok(Arc::new(dispatch::Fleet::open(cx, tip).await?) as _) })
    }

    fn attach<'a>(
        &self,
        cx: &'a RunContext,
        sent: Sent,
        session: Session,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>> {
        let runner = cx.fleet.as_deref().map(|it| it as &dyn Any);
        let fleet = runner.and_then(|it| it.downcast_ref::<dispatch::Fleet>());
        let own = fleet.map(|it| &it.line);
        Box::pin(async move {
            let finished = receive::attach(cx, own, sent, session, watcher, cancel).await?;
            work::assignment::stop_if_lost_too_often(cx, finished)
        })
    }

    fn recall<'a>(&self, all: &'a [Sent]) -> BoxFuture<'a, Result<usize>> {
        Box::pin(recall::recall(all))
    }

    fn serve(&self, options: WorkerOptions) -> Result<()> {
        run::block_on(async {
            let signals = run::system::Signals::listen()?;
            let remote = git_remote::from_here(remote_of(&options.settings)?);
            let link =
                temporal::TemporalLink::connect(options.settings.temporal.as_deref()).await?;
            link.serve(worker::start(options, remote, link.address(), signals)?)
                .await
        })
    }
}
