//! What the guard works on: a check that has passed, and a way to run it on other trees.

use std::sync::Arc;

use anyhow::Result;
use repo::git::Oid;

use crate::changes::TestChanges;
use crate::results::TestResults;

/// One run of a check.
#[derive(Clone, Debug, Default)]
pub struct TestRun {
    pub passed: bool,
    pub timed_out: bool,
    /// The end of what it printed.
    pub output: String,
    pub results: TestResults,
}

/// Runs one check. `None` means that it could not be run there.
pub trait CheckRunner {
    /// Runs the check on the branch's tip. Unless `exactly`, a run on the session's starting commit
    /// will do.
    fn on_tip(&self, exactly: bool) -> Result<Option<Arc<TestRun>>>;
    /// Runs the check on a tree. A cached pass may be given, but never a cached failure, which may
    /// be a flake.
    fn on_tree(&self, tree: Oid) -> Result<Option<Arc<TestRun>>>;
    /// The same, where a failure would speak for the work. Like one on the tip, it is then made sure
    /// not to be a [collision](crate::collision).
    fn confirmed_on_tree(&self, tree: Oid) -> Result<Option<Arc<TestRun>>>;
    /// Runs it on a tree whose code was made wrong, and gives up if it seems to hang there.
    fn on_mutant(&self, tree: Oid) -> Result<Option<Arc<TestRun>>>;
}

/// The guard's examination of one check that has passed on a unit's work.
pub struct GuardRun<'a> {
    pub check_runner: &'a dyn CheckRunner,
    pub changes: &'a TestChanges<'a>,
    pub command: &'a str,
    pub run: &'a TestRun,
    /// How often a failure must repeat before it counts.
    pub retries: u32,
}
