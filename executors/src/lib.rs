//! Doing one piece of work: an agent session, a command or a snippet of code.
//!
//! This crate is internal to `shiftwork-driver`: its items may change in any release.

pub mod agent;
pub mod code;
pub mod disk;
pub mod json;
pub mod outcome;
pub mod process;
pub mod supervisor;
pub mod tail;
