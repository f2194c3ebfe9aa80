//! When the refs that keep a run's objects from `git gc` may go.

use anyhow::Result;
use base::clock;
use checkpoints::journal::{Journal, Stage};
use job::lease::Leases;
use job::{Paths, refs};
use repo::git::Repo;

/// A workspace is filled, and `setup` is run, before a session's recorded start.
const PREPARATION_MS: u64 = 6 * 60 * 60_000;

/// Whether a run is under way, whose candidates and checks need their pins too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InUse {
    Yes,
    No,
}

/// Removes the pins that are older than every session and lease that may still need one.
pub fn release(repo: &Repo, paths: &Paths, journal: &Journal, in_use: InUse) -> Result<()> {
    let now = clock::now_ms();
    let mut starts = Vec::new();
    let needed_until = match in_use {
        InUse::Yes => {
            starts.push(now);
            Stage::Closed
        }
        InUse::No => Stage::Collected,
    };
    let mut sessions = journal.sessions()?;
    sessions.retain(|it| it.stage < needed_until);
    starts.extend(sessions.iter().map(|it| it.started_ms));
    let leases = Leases::read(paths)?.lent.into_values();
    starts.extend(leases.map(|lease| {
        lease
            .workspace
            .map_or(now, |workspace| workspace.started_ms)
    }));
    let oldest = starts.into_iter().min();
    let before_ms = oldest.map_or(u64::MAX, |start| start.saturating_sub(PREPARATION_MS));
    repo.unpin(&refs::pins(paths), before_ms)
}
