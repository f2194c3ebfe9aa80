//! Every decision of a run: an [`Event`] goes in, and [`Action`]s come out.
//!
//! It does no I/O, reads no clock and draws no random numbers, so the same code runs under the
//! real driver and under the simulator. It is internal to `shiftwork-driver`: its items may
//! change in any release.

mod budget;
mod claims;
mod contention;
mod machine;
mod offer;
mod outbox;
mod plan;
mod protocol;
mod provider;
mod queue;
mod recovery;
mod unit;
mod used;

pub use budget::{Limits, Resource, Spend, SpentBudget};
pub use claims::{ClaimFate, ClaimedUnit, breaks_a_rule, judge_claim};
pub use machine::Scheduler;
pub use offer::{Offer, offer};
pub use plan::Overlap;
pub use protocol::*;
pub use recovery::{Closing, Fate, GitFacts, RecordStage, SessionRecord, recover};
pub use unit::{Unit, UnitId, UnitKind, UnitState};
