//! What an unattended run meets: crashes, signals, limits, hangs and budgets.

mod budgets;
mod claims;
mod crashes;
mod disk;
mod edits;
mod hangs;
mod housekeeping;
mod live;
mod merging;
mod providers;
mod resuming;
mod rig;
mod secrets;
mod signals;
mod stored;
