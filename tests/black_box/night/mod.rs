//! What an unattended run meets: crashes, signals, limits, hangs and budgets.

mod budgets;
mod claims;
mod cleaning;
mod crashes;
mod disk;
mod edits;
mod git_waits;
mod hangs;
mod housekeeping;
mod kills;
mod live;
mod merging;
mod providers;
mod resuming;
mod rig;
mod secrets;
mod signals;
mod stored;
mod users_git;
