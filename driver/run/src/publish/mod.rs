//! The remote as a job's home, under `--ci`: the lock there, and the pushes of work and of the
//! job's files.
//!
//! The local branch takes only checked commits, as in any run. Bookkeeping commits are built beside
//! it and pushed, each joining its tip to what the remote had, so the merge queue never sees them
//! and repeats no check for them.

mod bookkeeping;
pub mod checkout;
mod kept;
mod link;
mod lock;
mod publisher;

pub use link::CiRemote;
pub use lock::RemoteLock;
pub use publisher::Publisher;
