//! How the checkout that a session is about to work in differs from `state.repo`.
//!
//! This only reports, and reads through libgit2: a clock-in starts no program, and so none of the
//! repository's filters or hooks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use base::text;
use checkpoints::JobFile;
use checkpoints::job::{Job, RepoState, Unit};
use checkpoints::problem::quoted;
use git2::{Diff, DiffOptions, Oid, Repository};
use job::{Layout, Paths};
use run::staleness::dirty_difference;
use serde::Serialize;

#[derive(Serialize)]
pub struct Stale {
    differences: Vec<String>,
    expected: RepoState,
    actual: RepoState,
}

/// The repository around a job, opened once.
#[derive(Default)]
pub struct Checkout {
    repository: Option<Repository>,
    paths: Option<Paths>,
}

impl Checkout {
    fn repository(&mut self, file: &JobFile) -> Option<&Repository> {
        if (self.repository.as_ref()).is_none_or(|repository| !repository.path().exists()) {
            (self.repository, self.paths) = (Repository::discover(file.folder()).ok(), None);
        }
        self.repository.as_ref()
    }

    /// Where runs and leases keep the job's files.
    pub fn paths(&mut self, file: &JobFile) -> Option<&Paths> {
        self.repository(file)?;
        if let (Some(repository), None) = (&self.repository, &self.paths) {
            self.paths = Paths::in_checkout(file, repository.workdir()?, repository.path()).ok();
        }
        self.paths.as_ref()
    }

    pub fn head(&mut self, file: &JobFile) -> Option<Oid> {
        self.repository(file)?.refname_to_id("HEAD").ok()
    }

    /// `None` if nothing differs, the job records no repository, or none can be read.
    pub fn staleness(&mut self, file: &JobFile, job: &Job) -> Option<Stale> {
        let expected = job.state.repo.clone()?;
        let repository = self.repository(file)?;
        let root = repository.workdir()?;
        let own = OwnFiles(Layout { file, root }, job);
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
        let unexpected = |paths: &Vec<PathBuf>| dirty_difference(&expected, paths);
        differences.extend(changed.as_ref().and_then(unexpected));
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
        let old = expected.tree()?;
        let new = repository.find_commit(head)?.tree()?;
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
        Ok(((ahead, behind), changed)) if changed.is_empty() => {
            Some(format!("{moved}: {ahead} ahead and {behind} behind"))
        }
        Ok(((ahead, behind), changed)) => Some(format!(
            "{moved}: {ahead} ahead and {behind} behind, with changes to {}",
            text::list(changed.iter().map(|path| path.display()))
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

/// A job's files, as the staleness guard of a run knows them.
struct OwnFiles<'a>(Layout<'a>, &'a Job);

impl OwnFiles<'_> {
    fn others(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let names: HashSet<_> = paths.iter().filter_map(|path| path.file_name()).collect();
        if !names.is_empty() {
            // Each brief costs system calls to find, and most cannot be among these.
            let may_be_named = |unit: &&Unit| {
                let name = unit
                    .brief_path
                    .as_ref()
                    .and_then(|it| Path::new(it).file_name());
                name.is_some_and(|name| names.contains(name))
            };
            let own = self.0.own_files(self.1.units.iter().filter(may_be_named));
            paths.retain(|path| !own.contains(path));
        }
        paths
    }
}
