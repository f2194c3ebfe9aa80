//! How the checkout that a session is about to work in differs from `state.repo`.
//!
//! This only reports, and reads through libgit2: a clock-in starts no program, and so none of the
//! repository's filters or hooks.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use checkpoints::JobFile;
use checkpoints::job::{Job, RepoState};
use checkpoints::problem::quoted;
use checkpoints::settings;
use git2::{Diff, DiffOptions, Oid, Repository};
use serde::Serialize;

const MOST_FILES_NAMED: usize = 10;

#[derive(Serialize)]
pub struct Stale {
    differences: Vec<String>,
    expected: RepoState,
    actual: RepoState,
}

/// The repository around a job, opened once.
#[derive(Default)]
pub struct Checkout(Option<Repository>);

impl Checkout {
    /// `None` if nothing differs, the job records no repository, or none can be read.
    pub fn staleness(&mut self, file: &JobFile, job: &Job) -> Option<Stale> {
        let expected = job.state.repo.clone()?;
        if self
            .0
            .as_ref()
            .is_none_or(|repository| !repository.path().exists())
        {
            self.0 = Repository::discover(file.folder()).ok();
        }
        let repository = self.0.as_ref()?;
        let own = OwnFiles::new(repository.workdir()?, file, job)?;
        let head = repository.find_reference("HEAD").ok()?;
        let target = head.symbolic_target_bytes().map(String::from_utf8_lossy);
        let branch = target
            .as_deref()
            .map_or("HEAD", |name| name.trim_start_matches("refs/heads/"));
        let commit = head.resolve().ok().and_then(|head| head.target());
        let changed = uncommitted(repository, commit)
            .ok()
            .map(|paths| own.others(paths));

        let mut differences = Vec::new();
        if branch != expected.branch {
            differences.push(format!(
                "the branch is {}, not {}",
                quoted(branch),
                quoted(&expected.branch)
            ));
        }
        differences.extend(head_difference(
            repository,
            commit,
            &expected.head_sha,
            &own,
        ));
        match &changed {
            Some(paths) if !paths.is_empty() && !expected.dirty => {
                differences.push(format!(
                    "there are uncommitted changes to {}",
                    listed(paths)
                ));
            }
            Some(paths) if paths.is_empty() && expected.dirty => {
                differences.push("the job expects uncommitted changes, but there are none".into());
            }
            _ => {}
        }
        let actual = RepoState {
            branch: branch.to_owned(),
            head_sha: commit.map(|commit| commit.to_string()).unwrap_or_default(),
            dirty: changed.map_or(expected.dirty, |paths| !paths.is_empty()),
        };
        (!differences.is_empty()).then_some(Stale {
            differences,
            expected,
            actual,
        })
    }
}

fn head_difference(
    repository: &Repository,
    head: Option<Oid>,
    recorded: &str,
    own: &OwnFiles,
) -> Option<String> {
    let Some(head) = head else {
        return Some("the branch has no commit yet".into());
    };
    let Ok(expected) = repository.find_commit_by_prefix(recorded) else {
        return Some(format!(
            "head_sha {} is no commit here; HEAD is {head:.12}",
            quoted(recorded)
        ));
    };
    if expected.id() == head {
        return None;
    }
    let compare = || -> Result<_, git2::Error> {
        let (old, new) = (expected.tree()?, repository.find_commit(head)?.tree()?);
        let changed = own.others(paths(&repository.diff_tree_to_tree(
            Some(&old),
            Some(&new),
            None,
        )?));
        Ok((repository.graph_ahead_behind(head, expected.id())?, changed))
    };
    let moved = format!("HEAD is {head:.12}, not {:.12}", expected.id());
    match compare() {
        Ok(((_, 0), changed)) if changed.is_empty() => None,
        Ok(((ahead, behind), changed)) => Some(format!(
            "{moved}: {ahead} ahead and {behind} behind, with changes to {}",
            listed(&changed)
        )),
        Err(_) => Some(moved),
    }
}

/// Tracked files that differ from the commit, staged or not.
fn uncommitted(repository: &Repository, head: Option<Oid>) -> Result<Vec<PathBuf>, git2::Error> {
    let tree = head
        .map(|head| repository.find_commit(head)?.tree())
        .transpose()?;
    let mut index = repository.index()?;
    index.read(false)?;
    let mut options = DiffOptions::new();
    options.ignore_submodules(true);
    let mut changed = paths(&repository.diff_index_to_workdir(Some(&index), Some(&mut options))?);
    // libgit2 takes the files that a sparse checkout leaves out for deleted.
    let skipped = git2::IndexEntryExtendedFlag::SKIP_WORKTREE.bits();
    changed.retain(|path| {
        index
            .get_path(path, 0)
            .is_none_or(|entry| entry.flags_extended & skipped == 0)
    });
    changed.extend(paths(&repository.diff_tree_to_index(
        tree.as_ref(),
        Some(&index),
        Some(&mut options),
    )?));
    changed.sort();
    changed.dedup();
    Ok(changed)
}

fn paths(diff: &Diff<'_>) -> Vec<PathBuf> {
    diff.deltas()
        .filter_map(|delta| delta.new_file().path().map(Path::to_owned))
        .collect()
}

fn listed(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths
        .iter()
        .take(MOST_FILES_NAMED)
        .map(|path| quoted(&path.to_string_lossy()))
        .collect();
    match paths.len() - names.len() {
        0 if names.is_empty() => "no other file".into(),
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// The job's checkpoint, ledger, settings and briefs, whose changes do not count.
struct OwnFiles<'a> {
    /// The job's folder, from the repository's root.
    folder: PathBuf,
    file: &'a JobFile,
    job: &'a Job,
}

impl<'a> OwnFiles<'a> {
    fn new(root: &Path, file: &'a JobFile, job: &'a Job) -> Option<Self> {
        let folder = fs::canonicalize(file.folder())
            .ok()?
            .strip_prefix(root)
            .ok()?
            .to_owned();
        Some(Self { folder, file, job })
    }

    fn others(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        paths.retain(|path| {
            let name = path.strip_prefix(&self.folder).map(Path::as_os_str);
            let is_beside = name
                .is_ok_and(|name| name == settings::FILE_NAME || self.file.owns_file_name(name));
            !is_beside && path != Path::new(settings::FILE_NAME)
        });
        if !paths.is_empty() {
            let briefs = self
                .job
                .units
                .iter()
                .filter_map(|unit| unit.brief_path.as_deref());
            let briefs: HashSet<_> = briefs
                .map(|brief| Path::new(brief.trim_start_matches("./")))
                .collect();
            let is_brief = |path: &Path| briefs.contains(path);
            paths.retain(|path| {
                !is_brief(path) && !path.strip_prefix(&self.folder).is_ok_and(is_brief)
            });
        }
        paths
    }
}
