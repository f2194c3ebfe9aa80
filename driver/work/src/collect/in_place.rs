//! A session in the user's own checkout, under `--in-place`. Its files are never reset, and the
//! user's untracked files lie among them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::files;
use checkpoints::journal::KeptWork;
use repo::git::{self, Change};
use repo::workspace::{Workspace, clone, submodules};

use super::{Collector, Source, Taken};
use crate::WorkContext;
use crate::spec::SessionSpec;

/// A `-z` listing of the user's untracked files, which would otherwise pass for the unit's work.
/// It is in the job's state folder, to outlast `driver clean`. Earlier releases kept it in the
/// workspace's.
const UNTRACKED_FILE: &str = "untracked";

pub(super) struct InPlace;

impl Source for InPlace {
    fn was_deleted(&self, _: &Collector, _missing: usize, _all: usize) -> Result<bool> {
        Ok(false)
    }

    fn find_commits(&self, collector: &Collector) -> Result<Taken> {
        let Collector { cx, workspace, .. } = collector;
        let repo = &cx.project.repo;
        let tip = collector.session.tip;
        let committed = collector.commits_up_to(repo.resolve("HEAD")?)?;
        let branch = &cx.workspace_config.branch;
        if committed.base != tip || repo.current_branch()?.as_ref() != Some(branch) {
            let reason = format!(
                "the session of {} took the checkout away from {branch} at {}",
                collector.unit.id,
                git::short(tip)
            );
            let fix = "check that branch out at that commit again";
            bail!(Refusal::needs_person(reason, fix));
        }
        let mut private = users_files(cx, workspace);
        private.extend(cx.project.own_files([collector.unit]));
        Ok(Taken {
            committed,
            unfinished: clone::unfinished_operation(&repo.git_dir),
            submodules: submodules::declared(&workspace.tree)?,
            private,
            ..Taken::default()
        })
    }

    /// The stash, the job's folder and the submodules are the user's, and stay where they are.
    fn take_the_rest(&self, _: &Collector, _: &mut Taken) -> Result<()> {
        Ok(())
    }

    /// The check runs in the checkout, so it sees whatever the session left there.
    fn check_sees_unlanded(
        &self,
        collector: &Collector,
        taken: &Taken,
        path: &Path,
    ) -> Result<bool> {
        if !collector.workspace.folder().join(path).exists() {
            return Ok(false);
        }
        for part in path.ancestors() {
            let entry = collector.repo().objects.entry(taken.tree, part)?;
            if entry.is_some_and(|entry| part == path || entry.is_submodule()) {
                return Ok(false);
            }
        }
        let is_users = taken.private.iter().any(|it| path.starts_with(it));
        Ok(!is_users && path.file_name().is_some())
    }

    /// Takes the agent's commits off the branch, since they are not proven yet.
    fn take_commits_off(
        &self,
        collector: &Collector,
        git::CommitRange { base, head }: git::CommitRange,
    ) -> Result<()> {
        if head == base || collector.repo().resolve("HEAD")? == Some(base) {
            return Ok(());
        }
        let branch = &collector.cx.workspace_config.branch;
        collector.repo().reseat_branch(branch, head, base)
    }
}

/// What is untracked and no part of the unit's work.
fn users_files(cx: &WorkContext, workspace: &Workspace) -> Vec<PathBuf> {
    let listing = std::fs::read(cx.paths.state.join(UNTRACKED_FILE))
        .or_else(|_| std::fs::read(workspace.private_file(UNTRACKED_FILE)))
        .unwrap_or_default();
    git::records(&listing).map(git::path).collect()
}

/// Resets the driver's index, and records which untracked files are the user's.
pub fn begin_session(cx: &WorkContext, workspace: &Workspace, spec: &SessionSpec) -> Result<()> {
    workspace.clear_scratch()?;
    workspace.tree.track(spec.start.tip)?;
    let known = users_files(cx, workspace);
    let kept = spec.start.kept.as_ref();
    let mut paths = match kept {
        _ if !spec.start.resumed.has_work => workspace.tree.untracked()?,
        None => return Ok(()),
        Some(kept) => {
            let mut added = added_by_user(kept, workspace, spec)?;
            added.retain(|path| !known.iter().any(|known| path.starts_with(known)));
            [known.clone(), added].concat()
        }
    };
    // A file that was left out of the unit's work is still the unit's, and may land once mended.
    for left_out in kept.iter().flat_map(|kept| &kept.left_out) {
        let left_out = Path::new(&left_out.path);
        paths.retain(|path| {
            known.contains(path) || !(path.starts_with(left_out) || left_out.starts_with(path))
        });
    }
    files::replace(&cx.paths.state.join(UNTRACKED_FILE), files::listing(&paths))
}

/// The new files in the checkout that the unit's `kept` work does not account for.
fn added_by_user(
    kept: &KeptWork,
    workspace: &Workspace,
    spec: &SessionSpec,
) -> Result<Vec<PathBuf>> {
    let changes = workspace.tree.repo.objects.changes(kept.base, kept.head)?;
    let units_own: HashSet<_> = changes.into_iter().map(|change| change.path).collect();
    let mut added = workspace.tree.new_files()?;
    added.retain(|path| !units_own.contains(path));
    // A protected file that the unit made is not in its kept work, and must still be undone.
    if let Some(protection) = spec.wanted.protection() {
        let as_change = |path: &PathBuf| Change {
            path: path.clone(),
            old: None,
            new: None,
        };
        let changes: Vec<Change> = added.iter().map(as_change).collect();
        let protected = protection.broken_by(&spec.unit, false, &changes);
        let protected: HashSet<_> = protected.into_iter().map(|(path, _)| path).collect();
        added.retain(|path| !protected.contains(path.as_path()));
    }
    Ok(added)
}
