//! Issues in, pull requests out, and reviews back as work.
//!
//! Nothing here keeps a record of its own. What was taken in is in the job's decisions, and what was
//! said is on the forge, in comments with a hidden marker. So each step looks first, does what is
//! missing, and can be killed and repeated on any machine.

mod address;
mod api;
mod briefs;
mod connection;
mod conversation;
mod description;
mod incoming;
mod intake;
pub mod issues;
mod layers;
mod line_notes;
mod outgoing;
mod publish;
mod replies;
pub mod rounds;
mod stack;
mod survey;
mod token;
mod trust;
