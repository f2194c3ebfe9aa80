//! Making an exam of what an examiner left: its tests, and nothing else.

use std::path::{Path, PathBuf};

use anyhow::Result;
use checkpoints::job::Unit;
use checkpoints::journal::{ExamChecks, KeptWork, Session};
use guard::scripts::scripts_of;
use repo::git::{Change, Oid};
use work::collect::refused;
use work::exam::Exam;
use work::{WorkContext, cache_path};

use super::files;
use crate::candidate::Proof;
use crate::guarded::with_test_rules;

/// Sets the session's `exam`, and takes the commands out of its report, which the ledger gets. True
/// if the exam differs from the one that the session began with. Safe to repeat.
pub fn seal(cx: &WorkContext, unit: &Unit, session: &mut Session) -> Proof<bool> {
    let repo = &cx.project.repo;
    let earlier = Exam::read(repo, session.exam)?;
    let mut checks = std::mem::take(&mut session.said.exam);
    if let Some(earlier) = earlier.as_ref().filter(|_| checks.hidden.is_empty()) {
        // Tests that were hidden stay so, even if a later examiner does not name them again.
        let known = earlier.checks.clone();
        checks = ExamChecks {
            verify: checks.verify.or(known.verify),
            hidden: known.hidden,
            hidden_verify: checks.hidden_verify.or(known.hidden_verify),
        };
    }
    let (Some(verify), Some(work)) = (checks.verify.clone(), &session.work) else {
        session.exam = None;
        return Ok(Ok(earlier.is_some()));
    };
    let changes = repo.objects.changes(work.base, work.head)?;
    let workdir = cx.project.settings.workdir_for(Some(unit));
    let mut hidden = Vec::new();
    for named in &checks.hidden {
        let files = files_named(named, &workdir, &changes);
        let is_mixed = |it: &&Change| {
            it.old.is_some() && with_test_rules(cx, unit, |rules| files::is_mixed(&it.path, rules))
        };
        if files.is_empty() || files.iter().any(is_mixed) {
            let summary = format!("`hidden` names {named}, which is no test file that it wrote");
            let advice = "Give each file of hidden tests by its path from the repository's root. \
                          It must hold only tests, and git must not ignore it.";
            return Ok(Err(refused(summary, advice)));
        }
        hidden.extend(
            files
                .iter()
                .map(|it| it.path.to_string_lossy().into_owned()),
        );
    }
    if hidden.is_empty() && checks.hidden_verify.is_some() {
        let summary = "it gave `hidden_verify`, and no files as `hidden`".to_owned();
        return Ok(Err(refused(summary, "")));
    }
    let checks = ExamChecks {
        hidden_verify: (!hidden.is_empty()).then(|| checks.hidden_verify.unwrap_or(verify)),
        verify: checks.verify,
        hidden,
    };
    let tree = tests_alone(cx, unit, work, &checks)?;
    let is_same = match &earlier {
        Some(old) => old.checks == checks && repo.merge(old.commits, work.base)?.tree == tree,
        None => false,
    };
    let exam = Exam::store(repo, work.base, tree, checks)?;
    repo.set_refs([(cx.project.exam_ref(&unit.id), Some(exam.commits.head))])?;
    session.exam = Some(exam.commits.head);
    Ok(Ok(!is_same))
}

/// The written files at or below a path, which starts from the root or else from `workdir`.
fn files_named<'a>(named: &str, workdir: &Path, changes: &'a [Change]) -> Vec<&'a Change> {
    let below = |top: PathBuf| {
        let is_named = |it: &&Change| it.new.is_some() && it.path.starts_with(&top);
        Vec::from_iter(changes.iter().filter(is_named))
    };
    let path = cache_path(named);
    let found = below(path.clone());
    if found.is_empty() {
        below(workdir.join(path))
    } else {
        found
    }
}

/// The tree that the work began with, plus its changes to tests and the new scripts that run them.
fn tests_alone(cx: &WorkContext, unit: &Unit, work: &KeptWork, checks: &ExamChecks) -> Result<Oid> {
    let repo = &cx.project.repo;
    let workdir = cx.project.settings.workdir_for(Some(unit));
    let commands = checks.verify.iter().chain(&checks.hidden_verify);
    let mut named = Vec::from_iter(commands.flat_map(|it| scripts_of(it, &workdir)));
    named.extend(checks.hidden.iter().map(PathBuf::from));
    let changes = repo.objects.changes(work.base, work.head)?;
    with_test_rules(cx, unit, |rules| {
        let mut edits = Vec::new();
        for Change { path, old, new } in &changes {
            if rules.is_test(&path.to_string_lossy()) || (old.is_none() && named.contains(path)) {
                edits.push((path.as_path(), *new));
            } else if let (Some(code), Some(_)) = (old, new)
                && files::is_mixed(path, rules)
            {
                edits.push((path, Some(files::with_tests_of(repo, path, *code, *new)?)));
            }
        }
        repo.edit_tree(Some(work.base), edits)
    })
}
