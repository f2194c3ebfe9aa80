//! The guard: a unit cannot pass by weakening the tests that were there.
//!
//! It judges a check that has passed, by running the same check on other trees: the tip, the work
//! with the tip's tests put back, and the tip with the work's tests. Reading source text never
//! refuses work by itself; it explains what those runs show.

mod canary;
mod changes;
pub mod collision;
pub mod command;
pub mod expected_failure;
mod guard_run;
mod judge;
pub mod language;
mod losses;
mod old_form;
mod paths;
pub mod results;
mod runners;
pub mod scripts;
mod shell;
mod source;
mod strength;
mod violation;

pub use changes::{TestChanges, TestRules};
pub use guard_run::{CheckRunner, GuardRun, TestRun};
pub use judge::red_before;
pub use results::TestResults;
pub use source::DeclaredTests;
pub use violation::{Violation, some_of};
