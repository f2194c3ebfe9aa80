//! A person's decisions about landed work.
//!
//! Each of [`revert`], [`redo`] and [`sync`] makes an `Order`: the record of the decision, and a unit
//! that carries it out through the merge queue. [`give`] hands that to the job.

mod delivery;
mod order;
pub mod redo;
pub mod revert;
pub mod sync;

pub use delivery::{Given, deliver, give, open};
pub use order::merge_unit;
