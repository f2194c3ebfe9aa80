//! Finishing the search for the lines that no check depends on.

use anyhow::Result;
use base::cancel::Cancel;
use base::{files, terminal, text};
use checkpoints::journal::Journal;
use job::{account, checks};
use proof::unpinned::{self, LandedWork, Measurement, Pace};
use repo::workspace::job_files::Files;
use work::WorkContext;

/// By unit, in the plan's order. `None` for one that is not `confirmed`, or landed nothing.
///
/// One run at a time: two could collide, and a collision looks like a check that caught an edit.
pub async fn finish(
    cx: &WorkContext,
    confirmed: &[bool],
    job_files: &Files,
    cancel: &Cancel,
) -> Result<Vec<Option<Measurement>>> {
    let project = &*cx.project;
    let paths = project.paths()?;
    files::make_folder(&paths.state)?;
    let journal = Journal::open(&paths.journal())?;
    let sessions = account::sessions(&project.file, Some(&journal))?;
    let gate = checks::gate(&project.job.units, &project.settings);
    let mut all = Vec::new();
    for (unit, &is_confirmed) in project.job.units.iter().zip(confirmed) {
        let own = sessions.iter().filter(|session| session.unit == unit.id);
        let mut found = None;
        if is_confirmed && let Some(mut work) = LandedWork::of(project, unit, own, gate.clone()) {
            let name = text::one_line(&unit.id, 80);
            terminal::err(&format!("searching {name} for unpinned lines"));
            work.job_files.clone_from(job_files);
            found = Some(unpinned::search(cx, &journal, &work, Pace::Full, cancel).await?);
        }
        all.push(found);
    }
    Ok(all)
}
