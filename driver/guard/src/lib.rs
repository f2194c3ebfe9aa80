//! The guard: a unit cannot pass by weakening the tests that were there.
//!
//! It judges a check that has passed, by running the same check on other trees: the tip, the work
//! with the tip's tests put back, and the tip with the work's tests. Reading source text never
//! refuses work by itself; it explains what those runs show, and finds what a second reader should see.

mod assertions;
mod canary;
mod changes;
pub mod collision;
pub mod command;
mod declared;
mod examples;
pub mod expected_failure;
mod extension;
mod guard_run;
mod held;
mod judge;
pub mod language;
pub mod lines;
mod losses;
pub mod mutants;
mod old_form;
mod old_rules;
mod paths;
mod product;
pub mod results;
mod runners;
pub mod scripts;
mod shell;
mod strength;
mod suppressions;
mod suspicion;
mod syntax;
mod violation;
mod wrong_code;

pub use changes::{TestChanges, TestRules};
pub use declared::{DeclaredTests, lines_of_tests};
pub use guard_run::{CheckRunner, GuardRun, TestRun};
pub use judge::red_before;
pub use results::TestResults;
pub use violation::{Violation, some_of};
