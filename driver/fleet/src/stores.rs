//! The toolbox's stores that travel with a session.

use std::path::{Path, PathBuf};

use checkpoints::job::Unit;
use checkpoints::name::safe_name;
use repo::workspace::job_files::UntrackedFolder;
use work::WorkContext;

/// The project's memory, if the unit's role may use it.
pub(super) fn memory_of(cx: &WorkContext, unit: &Unit) -> Option<UntrackedFolder> {
    let tools = &cx.project.settings.role(unit.role).tools;
    tools
        .iter()
        .any(|it| it == "memory")
        .then(|| UntrackedFolder {
            folder: ".bantamkit/memory".into(),
            held_back: Vec::new(),
            jobs_own: None,
        })
}

/// From the job's state folder.
pub(super) fn run_state_of(unit: &str) -> PathBuf {
    Path::new("run-state").join(safe_name(unit))
}
