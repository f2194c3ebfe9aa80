//! `driver clean`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use checkpoints::JobFile;
use checkpoints::name::safe_name;

use crate::git::Repo;
use crate::job::{self, Paths, locate, remarks};
use crate::run::housekeeping::size_of;
use crate::run::lock::{Lock, Phase};
use crate::run::recover;
use crate::workspace::files;
use crate::{terminal, text};

#[derive(clap::Args)]
pub struct Args {
    /// The job file [default: every job that has run in this repository]
    job: Option<PathBuf>,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut lines = Vec::new();
    if let Some(path) = &args.job {
        let file = JobFile::new(path);
        file.read().map_err(job::refusal)?;
        let repo = locate::repository(&file)?;
        lines.extend(clean(&repo, &Paths::of(&file, &repo)?, args.dry_run)?);
    } else {
        let repo = Repo::discover(Path::new("."))?;
        for state in fs::read_dir(Paths::all_states(&repo.git_dir))
            .into_iter()
            .flatten()
            .flatten()
        {
            lines.extend(clean(&repo, &Paths::beside(state.path())?, args.dry_run)?);
        }
        // The workspaces of repositories that are no more.
        for folder in fs::read_dir(Paths::all_workspaces()?)
            .into_iter()
            .flatten()
            .flatten()
            .map(|folder| folder.path())
        {
            if Paths::owner_of(&folder).is_some_and(|state| !state.exists()) {
                lines.push(format!(
                    "a repository that is gone: workspaces, {}",
                    remove(&[folder], args.dry_run)?
                ));
            }
        }
    }
    let heading = if args.dry_run {
        "This would be removed:"
    } else {
        "Removed:"
    };
    terminal::out(&if lines.is_empty() {
        "There is nothing to remove.".into()
    } else {
        format!("{heading}\n{}", text::indent(&lines.join("\n")))
    });
    Ok(ExitCode::SUCCESS)
}

/// Never what a job still needs, and never work that has not landed.
fn clean(repo: &Repo, paths: &Paths, dry_run: bool) -> Result<Option<String>> {
    let Some(source) = paths.job_file().map(|place| repo.root.join(place)) else {
        return Ok(None);
    };
    let name = source
        .strip_prefix(&repo.root)
        .unwrap_or(&source)
        .display()
        .to_string();
    let Ok(_lock) = Lock::take(paths, Phase::Errand)? else {
        terminal::err(&format!("{name} is running, and stays as it is."));
        return Ok(None);
    };
    let job = JobFile::new(&source)
        .read()
        .ok()
        .map(|snapshot| snapshot.shared_job());
    let is_over = job
        .as_ref()
        .map_or(!source.exists(), |job| remarks::finished_at(job).is_some());
    if !is_over || !recover::task_folders(paths).is_empty() {
        terminal::err(&format!("{name} is not finished, and stays as it is."));
        return Ok(None);
    }
    // The journal is small, and the report reads it.
    let mut folders = vec![
        paths.workspaces.clone(),
        if job.is_some() {
            paths.logs()
        } else {
            paths.state.clone()
        },
    ];
    folders.retain(|folder| folder.exists());
    if let Some(job) = job.filter(|_| !dry_run) {
        let landed = job.units.iter().filter(|unit| !unit.commits.is_empty());
        let prefix = format!("refs/driver/{}/", safe_name(&job.id));
        let spent: std::collections::HashSet<String> = landed
            .flat_map(|unit| {
                ["work", "notes"].map(|kind| format!("{prefix}{kind}/{}", safe_name(&unit.id)))
            })
            .collect();
        repo.set_refs(
            repo.refs_under(&prefix)?
                .into_iter()
                .filter(|(name, _)| spent.contains(name))
                .map(|(name, _)| (name, None)),
        )?;
    }
    (!folders.is_empty())
        .then(|| {
            Ok(format!(
                "{name}: workspaces and logs, {}",
                remove(&folders, dry_run)?
            ))
        })
        .transpose()
}

fn remove(folders: &[PathBuf], dry_run: bool) -> Result<String> {
    let bytes = folders.iter().map(|folder| size_of(folder)).sum();
    folders
        .iter()
        .filter(|_| !dry_run)
        .try_for_each(|folder| files::remove(folder))?;
    Ok(indicatif::HumanBytes(bytes).to_string())
}
