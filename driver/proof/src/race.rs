//! Telling work that has lost a race from work that fails by itself.

use std::collections::BTreeSet;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::{FailureKind, KeptWork};
use job::checks::Check;
use job::decisions::merge;
use repo::git::{Oid, Repo};
use work::exam::Exam;
use work::{WorkContext, blocking};

use crate::prove::{self, Candidate};

/// A change of more paths than this says little about where it will clash.
const MOST_PATHS: usize = 200;

/// The files that the change touches, and the folders to which it adds one, each with a final slash.
/// Two new files can clash, as two migrations with one number do.
pub fn paths_of(repo: &Repo, from: Oid, to: Oid) -> Result<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for change in repo.objects.changes(from, to)? {
        let path = change.path.to_string_lossy();
        if let (None, Some((folder, _))) = (change.old, path.rsplit_once('/')) {
            paths.insert(format!("{folder}/"));
        }
        paths.insert(path.into_owned());
    }
    Ok(paths)
}

pub fn paths_of_work(repo: &Repo, work: &KeptWork) -> Result<Vec<String>> {
    let paths = paths_of(repo, work.base, work.head)?;
    Ok(paths.into_iter().take(MOST_PATHS).collect())
}

/// For a candidate that has failed in this way on its `onto`: the paths that it shares with what has
/// landed since its session began. `None` if nothing has, or if it fails without that too.
pub async fn contested(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    kind: FailureKind,
    needs_check: bool,
    cancel: &Cancel,
) -> Result<Option<Vec<String>>> {
    let repo = &cx.project.repo;
    let Some(work) = &candidate.session.work else {
        return Ok(None);
    };
    let began_at = blocking(|| match candidate.unit.merge() {
        Some(decision) => Ok(merge::started_on(repo, decision, work.base).unwrap_or(work.base)),
        None => branch_under(repo, work, candidate.session.exam),
    })?;
    let landed = blocking(|| paths_of(repo, began_at, candidate.onto))?;
    if landed.is_empty() {
        return Ok(None);
    }
    if kind == FailureKind::Conflict {
        let merged = blocking(|| prove::merge(cx, candidate))?;
        let conflicts = merged.map(|it| it.conflicts).unwrap_or_default();
        let paths = conflicts.iter().map(|path| path.to_string_lossy().into());
        return Ok(Some(paths.take(MOST_PATHS).collect()));
    }
    if needs_check {
        let mut alone = Candidate {
            onto: began_at,
            ..candidate.clone()
        };
        let with_gate = kind == FailureKind::Gate;
        let screened = prove::screen(cx, &mut alone, checks, with_gate, cancel).await?;
        if screened.is_err() {
            return Ok(None);
        }
    }
    let mut paths = blocking(|| paths_of_work(repo, work))?;
    paths.retain(|path| landed.contains(path));
    Ok(Some(paths))
}

/// The branch's tip when the work began. An examined unit starts from a commit of its tests on that.
fn branch_under(repo: &Repo, work: &KeptWork, exam: Option<Oid>) -> Result<Oid> {
    let base = repo.objects.commit(work.base)?;
    Ok(match base.parents[..] {
        [tip] if exam.is_some() && Exam::is_visible_commit(&base.message) => tip,
        _ => work.base,
    })
}
