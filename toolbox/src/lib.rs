//! What agents may call beside the job: run state, skills, memory and documents.
//!
//! This crate is internal to `shiftwork-driver`: its items may change in any release.
//!
//! Each operation is a method that takes one argument type. That type is both a tool's input schema
//! and a command's flags, so the MCP server and the command line cannot drift apart.

mod arguments;
mod child;
mod database;
pub mod documents;
mod error;
mod files;
pub mod memory;
pub mod places;
pub mod skills;
pub mod state;
#[cfg(test)]
mod tests;
pub mod text;

pub use child::run_within;
pub use error::{Error, ErrorKind, Result};
pub use files::PathScope;
pub use places::Places;
