//! The job file and what is kept beside it.
//!
//! This crate is internal to `shiftwork-driver`: its items may change in any release.

mod check;
pub mod checkout;
pub mod decision;
mod globs;
pub mod graph;
pub mod job;
pub mod journal;
pub mod ledger;
mod limits;
pub mod name;
pub mod problem;
mod read;
pub mod report;
pub mod schema;
pub mod settings;
pub mod store;
pub mod usage;
mod work;

pub use problem::{Error, Problem, Problems};
pub use read::ForeignFile;
pub use store::{Editor, JobFile, Snapshot};
