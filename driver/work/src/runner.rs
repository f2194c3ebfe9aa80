//! Where sessions and checks run: on this machine, or on a fleet.

use std::any::Any;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::Session;
use futures::future::BoxFuture;

use super::check::{self, CheckSpec, Checked};
use super::session::{self, Finished, SessionSpec, Watcher};
use super::{RunContext, WorkContext};

pub trait Runner: Any + Send + Sync {
    fn session<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: &'a SessionSpec,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>>;

    fn check<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: CheckSpec<'a>,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Checked>>;

    /// What a session that was given up for lost has sent since.
    fn late_answer<'a>(
        &'a self,
        _cx: &'a RunContext,
        _lost: &'a Session,
    ) -> BoxFuture<'a, Result<Option<Session>>> {
        Box::pin(async { Ok(None) })
    }

    /// Cleans up after a run.
    fn sweep<'a>(&'a self, _cx: &'a RunContext, _is_complete: bool) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }
}

pub struct Local;

impl Runner for Local {
    fn session<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: &'a SessionSpec,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>> {
        Box::pin(session::run_here(cx, spec, watcher, cancel))
    }

    fn check<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: CheckSpec<'a>,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Checked>> {
        Box::pin(check::run_here(cx, spec, cancel))
    }
}
