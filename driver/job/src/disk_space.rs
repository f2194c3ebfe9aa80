//! A full disk is the machine's fault: it stops the run, and is no verdict on any work.

use std::path::{Path, PathBuf};

use base::exit::{Code, Refusal};
use executors::disk;

use crate::Project;

pub fn refusal(folder: &Path) -> Refusal {
    Refusal::new(
        Code::Error,
        format!("the disk is full at {}", folder.display()),
        "make room; the last good state is kept, and the job resumes from it",
    )
}

/// Fails if a disk that the job writes to is full.
pub fn require(project: &Project) -> Result<(), Refusal> {
    let mut folders: Vec<PathBuf> = vec![project.repo.root.clone(), project.file.folder().into()];
    if let Ok(paths) = project.paths() {
        folders.extend([paths.state, paths.workspaces]);
    }
    let full = folders.iter().find(|folder| disk::is_full(folder));
    full.map_or(Ok(()), |folder| Err(refusal(folder)))
}
