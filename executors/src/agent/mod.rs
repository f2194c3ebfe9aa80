//! Agent CLIs: how to start one, and how to read what it prints.

mod report;

pub use report::{Claim, ClaimStatus, Ending, Report};
