//! A session's work on top of a commit, waiting for its checks.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Failure, Session};
use job::checks::Check;
use repo::git::Oid;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A session's work on top of `onto`.
#[derive(Clone)]
pub struct Candidate {
    pub unit: Arc<Unit>,
    pub session: Session,
    pub onto: Oid,
    /// `onto` itself if the work changes no tracked file.
    pub commit: Oid,
    pub baseline: Baseline,
    pub gate: Option<Check>,
}

/// The outer error is the machine's. The inner one is the work's, and costs an attempt.
pub type Proof<T = ()> = Result<Result<T, Failure>>;

/// A unit's checks on the commit that its session started from, run beside the session.
#[derive(Clone, Default)]
pub struct Baseline {
    /// The runs by [`Check::identity`]. The map is locked until all have ended.
    pub(crate) runs: Arc<Mutex<HashMap<String, CheckRun>>>,
    pub(crate) commit: Option<Oid>,
    pub(crate) began: Option<Instant>,
    pub cancel: Cancel,
}
