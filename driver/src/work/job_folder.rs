//! Which folder is carried for a job, and the copy of it that travels with a push.

use std::path::PathBuf;

use anyhow::Result;

use super::Context;
use crate::git;
use crate::job::Project;
use crate::workspace::carried::{self, Carried};

/// The job's ref with a copy of its carried folder.
pub const CARRIED: &str = "carried";

pub fn carried(project: &Project) -> Result<Option<Carried>> {
    Ok(carried_folder(project)?.map(|folder| Carried {
        folder,
        held_back: project.bookkeeping_files(),
    }))
}

/// The job's folder, if it lies below the root and git tracks nothing there but the job's own
/// files. A hidden folder above it, such as `.shiftwork` of `.shiftwork/jobs`, is taken whole.
fn carried_folder(project: &Project) -> Result<Option<PathBuf>> {
    let Some(job) = project.relative(project.file.source_path()) else {
        return Ok(None);
    };
    let own = project.own_files(&project.job.units);
    let mut carried = None;
    for folder in job
        .ancestors()
        .skip(1)
        .filter(|folder| !folder.as_os_str().is_empty() && !folder.starts_with(".git"))
    {
        if !project
            .repo
            .tracked_under(folder)?
            .iter()
            .all(|path| own.contains(path))
        {
            break;
        }
        if carried.is_none()
            || folder
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        {
            carried = Some(folder.to_owned());
        }
    }
    Ok(carried)
}

/// Keeps a copy of the carried folder under a ref, so that it can travel with a push.
pub fn keep_carried(cx: &Context) -> Result<()> {
    let (repo, files, name) = (
        &cx.project.repo,
        cx.carried_now()?,
        cx.project.reference(CARRIED),
    );
    if files.is_empty() {
        return Ok(());
    }
    let tree = repo.edit_tree(
        None,
        files
            .iter()
            .map(|(path, entry)| (path.as_path(), Some(*entry))),
    )?;
    let last = repo.resolve(&name)?;
    if last.map(|last| repo.objects.tree(last)).transpose()? != Some(tree) {
        repo.set_refs([(name, Some(repo.commit(tree, last, "The job's folder")?))])?;
    }
    Ok(())
}

/// On a machine that is new to the job: the files of that copy that the checkout lacks.
pub fn restore_carried(project: &Project) -> Result<()> {
    let mut missing = carried_copy(project)?;
    missing.retain(|change| {
        project
            .repo
            .root
            .join(&change.path)
            .symlink_metadata()
            .is_err()
    });
    carried::bring_back(&project.repo, &missing, "restored").map(drop)
}

/// The files of that copy, each as an addition.
pub fn carried_copy(project: &Project) -> Result<Vec<git::Change>> {
    let repo = &project.repo;
    let Some(copy) = repo.resolve(&project.reference(CARRIED))? else {
        return Ok(Vec::new());
    };
    let Some(folder) = project
        .relative(project.file.source_path())
        .and_then(|job| Some(job.parent()?.iter().next()?.to_owned()))
    else {
        return Ok(Vec::new());
    };
    let is_plain = |change: &git::Change| {
        change.path.starts_with(&folder)
            && change
                .path
                .iter()
                .all(|part| part != ".." && part != ".git")
    };
    let mut files = repo.objects.changes(None, copy)?;
    files.retain(is_plain);
    Ok(files)
}
