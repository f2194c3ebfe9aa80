//! Which of the job's untracked files go into workspaces, and the copy of them that is pushed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base::files;
use checkpoints::journal::{Journal, Outcome};
use checkpoints::settings;
use job::{Project, remarks};
use repo::git;
use repo::workspace::job_files::{self, Files, UntrackedFolder};
use serde_json::json;

use super::collect::leaks::Leaks;
use super::{WorkContext, kept};

/// A larger file is not searched for the names of others.
const LARGEST_TEXT: u64 = 256 << 10;
/// The name of the job's ref that holds that copy.
pub const JOB_FILES: &str = "carried";

pub fn job_files(project: &Arc<Project>) -> Result<Option<UntrackedFolder>> {
    let Some(folder) = untracked_folder(project)? else {
        return Ok(None);
    };
    restore_list_of_notes(project)?;
    let held_back = held_back(project);
    let project = Arc::clone(project);
    let top = folder.clone();
    Ok(Some(UntrackedFolder {
        folder,
        held_back,
        jobs_own: Some(Box::new(move || jobs_own(&project, &top))),
    }))
}

/// What neither goes from the job's folder to a workspace, nor comes back from one.
pub fn held_back(project: &Project) -> Vec<PathBuf> {
    [
        project.bookkeeping_files(),
        job::hidden::in_checkout(project),
    ]
    .concat()
}

/// Adds the notes of landed sessions to the checkout's list of what units wrote, if it lacks them.
/// They would otherwise pass for the user's files.
fn restore_list_of_notes(project: &Project) -> Result<()> {
    let repo = &project.repo;
    // A run rebuilds a journal that cannot be opened.
    let Ok(Some(journal)) = Journal::open_existing(&project.paths()?.journal()) else {
        return Ok(());
    };
    let listed = job_files::written(repo);
    let mut notes = Files::new();
    for session in journal.sessions()? {
        if session.outcome == Outcome::Landed {
            let mut changes = kept::notes_of(repo, session.work.as_ref())?;
            changes.retain(|change| change.old.is_none() || notes.contains_key(&change.path));
            notes = job_files::overlay(notes, &changes, |change| change.new);
        }
    }
    notes.retain(|path, entry| !listed.contains_key(path) && job_files::holds(repo, path, *entry));
    (notes.iter()).try_for_each(|(path, entry)| job_files::note_written(repo, path, *entry))
}

/// What is the job's in `folder`: its briefs and settings, and each file or folder that the job,
/// its settings or one of these files names. The rest is the user's, and stays where it is.
fn jobs_own(project: &Project, folder: &Path) -> BTreeSet<PathBuf> {
    let root = &project.repo.root;
    // Units may have been added since the run began.
    let latest = project.file.read().map(|snapshot| snapshot.shared_job());
    let job = latest.unwrap_or_else(|_| Arc::clone(&project.job));
    let mut own = project.own_files(job.units.iter().chain(&project.job.units));
    let bookkeeping = project.bookkeeping_files();
    own.retain(|path| !bookkeeping.contains(path));
    let read = |path: &PathBuf| {
        let whole = root.join(path);
        let is_small = |meta: &std::fs::Metadata| meta.is_file() && meta.len() <= LARGEST_TEXT;
        whole.metadata().ok().filter(is_small)?;
        std::fs::read_to_string(whole).ok()
    };
    let mut texts: Vec<String> = own.iter().filter_map(read).collect();
    let stated = json!([
        job.goal,
        job.done_definition,
        job.constraints,
        remarks::persons_notes(&job),
        job.state.artifacts,
        job.units,
        project.settings,
    ]);
    texts.push(stated.to_string().replace("\\n", " "));
    let beside_job = project.relative(project.file.folder()).unwrap_or_default();
    let mut seen = BTreeSet::new();
    while let Some(text) = texts.pop() {
        for word in path_words(&text).filter(|word| seen.insert((*word).to_owned())) {
            for path in [PathBuf::from(word), beside_job.join(word)] {
                // A mention of the job's own folder does not make every file in it the job's.
                let is_inside = path.starts_with(folder) && !beside_job.starts_with(&path);
                if is_inside && files::stays_inside(&path) && root.join(&path).exists() {
                    texts.extend(read(&path));
                    own.insert(path);
                }
            }
        }
    }
    own
}

/// The words and the quoted phrases of a text that could be paths.
fn path_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/+@".contains(c));
    let phrases = text.split(['"', '\'', '`', '\\', '\n']);
    let all = words.chain(phrases.filter(|phrase| phrase.len() < 256));
    let all = all.map(|word| word.trim_end_matches('.'));
    let paths = all.filter(|word| word.contains(['.', '/']));
    paths.map(|word| word.trim_start_matches("PWD/").trim_start_matches("./"))
}

/// Those of `files` that may leave this machine: not the settings, a file of `copy`, or one that
/// holds a secret.
pub fn without_secrets(cx: &WorkContext, files: Files) -> Result<Files> {
    let project = &cx.project;
    let settings = (project.settings_file.path.as_ref()).and_then(|path| project.relative(path));
    let mut leaks = Leaks::since_head(&project.repo, &cx.secrets)?;
    let mut kept = Files::new();
    for (path, entry) in files {
        let is_settings = path.ends_with(settings::FILE_NAME) || Some(&path) == settings.as_ref();
        if !is_settings
            && !cx.workspace_config.copies.contains(&path)
            && !leaks.is_in_file(&path, entry)?
        {
            kept.insert(path, entry);
        }
    }
    Ok(kept)
}

/// The job's folder, if it lies below the root and git tracks nothing there but the job's own
/// files. A hidden folder above it, such as `.shiftwork` of `.shiftwork/jobs`, is taken whole.
fn untracked_folder(project: &Project) -> Result<Option<PathBuf>> {
    let Some(job) = project.relative(project.file.source_path()) else {
        return Ok(None);
    };
    let own = project.own_files(&project.job.units);
    let mut found = None;
    for folder in job.ancestors().skip(1) {
        let Some(name) = folder.file_name() else {
            break;
        };
        if folder.starts_with(".git") {
            break;
        }
        let tracked = project.repo.tracked_under(folder)?;
        if !tracked.iter().all(|path| own.contains(path)) {
            break;
        }
        if found.is_none() || name.as_encoded_bytes().starts_with(b".") {
            found = Some(folder.to_owned());
        }
    }
    Ok(found)
}

/// Keeps a copy of the job's untracked files under a ref, so that a push can take them along.
pub fn keep_job_files(cx: &WorkContext) -> Result<()> {
    let repo = &cx.project.repo;
    let name = cx.project.reference(JOB_FILES);
    let files = cx.job_files_now()?;
    if files.is_empty() {
        return Ok(());
    }
    let files = without_secrets(cx, files)?;
    let tree = repo.edit_tree(None, files.iter().map(|(path, it)| (&**path, Some(*it))))?;
    let last = repo.resolve(&name)?;
    if last.map(|last| repo.objects.tree(last)).transpose()? != Some(tree) {
        // With no parent, so that a file which has left the job's folder is no longer pushed.
        repo.set_refs([(name, Some(repo.commit(tree, None, "The job's folder")?))])?;
    }
    Ok(())
}

/// On a machine that is new to the job: the files of that copy that the checkout lacks.
pub fn restore_job_files(project: &Project) -> Result<()> {
    let mut missing = stored_job_files(project)?;
    let root = &project.repo.root;
    missing.retain(|change| root.join(&change.path).symlink_metadata().is_err());
    job_files::bring_back(&project.repo, &missing, "restored").map(drop)
}

/// The files of that copy, each as an addition.
pub fn stored_job_files(project: &Project) -> Result<Vec<git::Change>> {
    let repo = &project.repo;
    let copy = repo.resolve(&project.reference(JOB_FILES))?;
    let job = project.relative(project.file.source_path());
    let folder = job.as_ref().and_then(|job| job.parent()?.iter().next());
    let (Some(copy), Some(folder)) = (copy, folder) else {
        return Ok(Vec::new());
    };
    let mut changes = repo.objects.changes(None, copy)?;
    changes.retain(|it| it.path.starts_with(folder) && files::stays_inside(&it.path));
    Ok(changes)
}
