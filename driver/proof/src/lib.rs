//! Proving a session's work: the commit that would land, its checks, and the runs on other trees
//! that say what those checks are worth.

mod candidate;
mod confirm;
pub mod exam;
pub mod guarded;
pub mod merges;
mod no_work;
pub mod prove;
mod put_back;
pub mod race;
mod regenerate;
pub mod standing;
pub mod try_checks;
pub mod turns;
pub mod unpinned;
