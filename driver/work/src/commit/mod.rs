//! The repository's rules for commits: the form of their messages, and its hooks.

pub(crate) mod hooks;
pub mod message;
mod trial;

pub use trial::try_rules;
