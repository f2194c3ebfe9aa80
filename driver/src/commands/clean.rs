//! `driver clean`: removes the workspaces and logs that finished jobs left.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use base::{files, terminal, text};
use checkpoints::JobFile;
use checkpoints::job::Job;
use checkpoints::journal::{Journal, Outcome, Session, Stage};
use checkpoints::name::safe_name;
use job::lease::Leases;
use job::{Paths, entries, locate, refs, remarks};
use repo::git::Repo;
use repo::workspace::{Pool, ReachableObjects};
use run::housekeeping::size_of;
use run::lock::{Lock, Phase};
use run::pins;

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
        for paths in Paths::of_all_jobs(&repo.git_dir)? {
            lines.extend(clean(&repo, &paths, args.dry_run)?);
        }
        for folder in entries(&Paths::all_workspaces()?) {
            if let Some(state) = Paths::owner_of(&folder).filter(|state| !state.exists()) {
                let removed = remove_spare(&folder, &state.display().to_string(), args.dry_run)?;
                lines.extend(
                    removed.map(|size| format!("a repository that is gone: workspaces, {size}")),
                );
            }
        }
    }
    let listed = text::indent(&lines.join("\n"));
    terminal::out(&match lines[..] {
        [] => "There is nothing to remove.".into(),
        _ if args.dry_run => format!("This would be removed:\n{listed}"),
        _ => format!("Removed:\n{listed}"),
    });
    Ok(ExitCode::SUCCESS)
}

/// Cleans up after one job. It never removes what the job still needs, or the only copy of its work
/// or its record.
fn clean(repo: &Repo, paths: &Paths, dry_run: bool) -> Result<Option<String>> {
    let Some(place) = paths.job_file() else {
        return Ok(None);
    };
    let source = repo.root.join(&place);
    let name = place.display().to_string();
    let stays = |why: &str| {
        terminal::err(&format!("{name} {why}, and stays as it is."));
        Ok(None)
    };
    let Ok(_lock) = Lock::take(paths, Phase::Caller)? else {
        return stays("is running");
    };
    if !source.exists() {
        // The job file may be on another branch, or in a stash.
        terminal::err(&format!(
            "{name} is not in this checkout, so its journal, logs and refs stay."
        ));
        let removed = remove_spare(&paths.workspaces, &name, dry_run)?;
        return Ok(removed.map(|size| format!("{name}: workspaces, {size}")));
    }
    let job = JobFile::new(&source).read().map(|read| read.shared_job());
    let Some(job) = job.ok().filter(|job| remarks::finished_at(job).is_some()) else {
        return stays("is not finished");
    };
    let journal = Journal::open_existing(&paths.journal())?;
    let sessions = journal.as_ref().map_or(Ok(Vec::new()), Journal::sessions)?;
    if sessions.iter().any(|it| it.stage == Stage::Started) || !paths.task_folders().is_empty() {
        return stays("is not finished");
    }
    if let (Some(journal), false) = (&journal, dry_run) {
        remove_spent_refs(repo, paths, &job, &sessions)?;
        pins::release(repo, paths, journal, pins::InUse::No)?;
    }
    // Leased workspaces stay, since their files are nowhere else until a run has collected them.
    // The journal stays too: it is small, and the report reads it.
    let mut folders = entries(&paths.workspaces);
    let leased: Vec<PathBuf> = folders
        .extract_if(.., |it| Leases::is_workspace(it))
        .collect();
    if leased.is_empty() {
        folders = vec![paths.workspaces.clone()];
    } else {
        folders.retain(|folder| folder.is_dir() && !ReachableObjects::is_at(folder));
        tell_of_kept(&leased, &name);
    }
    folders.push(paths.logs());
    folders.extend([paths.run_log(), paths.run_log().with_added_extension("old")]);
    folders.retain(|folder| folder.exists());
    if folders.is_empty() {
        return Ok(None);
    }
    let size = remove(&folders, dry_run)?;
    Ok(Some(format!("{name}: workspaces and logs, {size}")))
}

/// For a job whose file is missing: removes only the workspaces that are marked as holding no work.
/// Gives their size.
fn remove_spare(workspaces: &Path, owner: &str, dry_run: bool) -> Result<Option<String>> {
    let folders = entries(workspaces).into_iter();
    let folders = folders.filter(|it| it.is_dir() && !ReachableObjects::is_at(it));
    let (mut spare, kept): (Vec<_>, Vec<_>) = folders.partition(|it| Pool::is_spare(it));
    if !kept.is_empty() {
        tell_of_kept(&kept, owner);
    } else if workspaces.exists() {
        spare = vec![workspaces.to_owned()];
    }
    if spare.is_empty() {
        return Ok(None);
    }
    remove(&spare, dry_run).map(Some)
}

fn tell_of_kept(folders: &[PathBuf], owner: &str) {
    for folder in folders {
        terminal::err(&format!(
            "{} stays: it may hold the only copy of work for {owner}.",
            folder.display()
        ));
    }
}

/// The refs of units whose latest work is on the job's branch.
fn remove_spent_refs(repo: &Repo, paths: &Paths, job: &Job, sessions: &[Session]) -> Result<()> {
    let branch = job.state.repo.as_ref().map_or("", |state| &state.branch);
    let Some(tip) = repo.resolve(&format!("refs/heads/{branch}"))? else {
        return Ok(());
    };
    let prefix = refs::recorded(paths, &job.id).unwrap_or_else(|| refs::by_id(&job.id));
    let latest: HashMap<String, &Session> = sessions
        .iter()
        .map(|session| (safe_name(&session.unit), session))
        .collect();
    let mut spent = Vec::new();
    for kind in refs::UNIT_KINDS {
        let folder = format!("{prefix}{kind}/");
        for (name, _) in repo.refs_under(&folder)? {
            if let Some(session) = latest.get(&name[folder.len()..])
                && let (Outcome::Landed, Some(landing)) = (session.outcome, &session.landing)
                && repo.is_ancestor(landing.commit, tip)?
            {
                spent.push((name, None));
            }
        }
    }
    repo.set_refs(spent)
}

fn remove(folders: &[PathBuf], dry_run: bool) -> Result<String> {
    let bytes = folders.iter().map(|folder| size_of(folder)).sum();
    if !dry_run {
        folders.iter().try_for_each(|it| files::remove(it))?;
    }
    Ok(indicatif::HumanBytes(bytes).to_string())
}
