//! The description of one session.

use std::sync::Arc;

use checkpoints::job::Unit;
use checkpoints::journal::{KeptWork, Session};
use job::protect::Protection;
use repo::git::Oid;

/// All that a runner needs for one session. Nothing in it refers to the job's history.
pub struct SessionSpec {
    pub unit: Arc<Unit>,
    /// Its record before it has a workspace.
    pub session: Session,
    /// The one that the scheduler has given it. Without one, it takes any that is free.
    pub workspace: Option<usize>,
    pub start: Start,
    /// For an agent.
    pub prompt: String,
    /// Its share of the budget, for a CLI that tells its cost only at the end.
    pub max_usd: Option<f64>,
    /// The id of the unit's first session since it last landed, under which a replay notes its steps.
    pub first_id: String,
    /// `None` if only its report is wanted: its files are thrown away, and it ends with the driver.
    pub protection: Option<Arc<Protection>>,
}

/// What a workspace holds when a session begins.
pub struct Start {
    pub tip: Oid,
    /// The unit's work so far.
    pub kept: Option<KeptWork>,
    /// In place: the checkout holds that work.
    pub occupies: bool,
}
