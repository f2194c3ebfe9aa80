//! Where sessions and checks run.

use std::any::Any;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::{CheckRun, KeptWork, Session};
use futures::future::BoxFuture;
use job::checks::Check;

use super::Context;
use super::check::{SetupFailed, Subject};
use super::session::{Assignment, Finished, Watcher};

pub trait Runner: Any + Send + Sync {
    fn session<'a>(
        &'a self,
        cx: &'a Context,
        assignment: &'a Assignment,
        earlier: &'a [Session],
        kept: Option<&'a KeptWork>,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>>;

    fn check<'a>(
        &'a self,
        cx: &'a Context,
        check: &'a Check,
        subject: &'a Subject,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Result<CheckRun, SetupFailed>>>;

    /// Cleans up after a run.
    fn sweep<'a>(&'a self, cx: &'a Context, is_complete: bool) -> BoxFuture<'a, ()>;
}
