//! Telling a check that fails because the work is not done from one that cannot work in a
//! workspace.
//!
//! There are three kinds of evidence: what the command needs ([`unmet_needs`]), what it printed
//! ([`Case::complaint`]), and how it ends once it has the checkout's files ([`try_with_files`]).
//! Something that a unit may be meant to create never counts as an obstacle.

mod after_work;
mod agents;
mod case;
mod causes;
mod complaints;
mod intent;
mod needs;
mod probe;
mod progress;
mod survey;
mod trial;

pub use after_work::after_work;
pub use agents::{in_sandboxes, logins, trial};
pub use case::{Case, Certainty, Obstacle};
pub use probe::unmet_needs;
pub use survey::Survey;
pub use trial::try_with_files;
