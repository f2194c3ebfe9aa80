//! Finding the lines of a landed unit that no check depends on, by making the work wrong and
//! running its checks.
//!
//! Evidence is uneven. An edit that passes shows that all of its lines are unpinned. One that fails
//! shows that at most one line is pinned, and only if the failure is about what the code does.

mod change;
mod edits;
mod failure;
mod landed;
mod record;
mod search;

pub use change::Line;
pub use landed::LandedWork;
pub use record::{FileMarks, Lines, Mark, Measurement};
pub use search::{Pace, measurement, recorded, search};
