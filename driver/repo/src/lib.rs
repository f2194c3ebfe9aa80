//! The user's git repository, and the workspaces that are cloned from it.

pub mod git;
pub mod workspace;
