//! The job file and what is kept beside it.
//!
//! This crate is internal to `shiftwork-driver`: its items may change in any release.

pub mod job;
mod limits;
pub mod settings;
pub mod usage;
mod work;
