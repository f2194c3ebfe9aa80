//! The morning's decisions: revert, redo, sync and another round.

mod redos;
mod reverts;
mod rounds;
mod syncs;

use serde_json::{Value, json};

use crate::harness::{Output, Repo};

const KILLED: i32 = -9;

/// A unit that is done by a command, and so starts no agent.
fn command(id: &str, run: &str, verify: &str) -> Value {
    json!({"id": id, "run": run, "verify": verify})
}

impl Repo {
    #[track_caller]
    fn assert_audit_passes(&self) {
        self.driver(&["audit", &self.job]).exits(0);
    }

    fn files_on(&self, branch: &str) -> Vec<String> {
        let listing = self.git(&["ls-tree", "-r", "--name-only", branch]);
        listing.lines().map(String::from).collect()
    }

    fn driver_until_crash(&self, point: &str, args: &[&str]) -> Output {
        let mut command = self.driver_command(args);
        self.start(command.env("DRIVER_CRASH_AT", point)).wait()
    }
}
