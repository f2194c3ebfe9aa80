//! An examiner's tests on their way from its session to the branch.

pub mod confirm;
mod files;
pub(crate) mod hold;
pub mod seal;
