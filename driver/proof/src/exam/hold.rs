//! Holding an implementer's work to its exam.
//!
//! The guard judges the work as the implementer saw it: on top of the visible tests, which thereby
//! count as tests that were there. Then the commit that would land, with the hidden tests in it, must
//! pass too. What a check prints there could give those away, so the retry is not told.

use anyhow::Result;
use base::cancel::Cancel;
use base::text;
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Evidence, Failure, FailureKind, Purpose};
use job::checks::{self, Check};
use job::permission;
use repo::git::{Change, CommitRange, Merged, Oid};
use work::check;
use work::exam::{Exam, ExamOnTip};
use work::{WorkContext, blocking, hidden, test_results};

use super::confirm::run_without_work;
use super::files;
use crate::candidate::{Candidate, Proof};
use crate::guarded::{CandidateCheck, changes_of, with_test_rules};

/// An exam, on the commit that a session's work is put on.
pub struct HeldTo<'a> {
    cx: &'a WorkContext,
    unit: &'a Unit,
    exam: Exam,
    on_tip: ExamOnTip,
}

impl<'a> HeldTo<'a> {
    /// `None` for work with no exam.
    pub fn new(
        cx: &'a WorkContext,
        unit: &'a Unit,
        exam: Option<Oid>,
        onto: Oid,
    ) -> Proof<Option<Self>> {
        let repo = &cx.project.repo;
        let stale = |summary: String| Failure {
            kind: FailureKind::Conflict,
            summary,
            output: String::new(),
        };
        let Some(found) = Exam::read(repo, exam)? else {
            let gone = exam.map(|_| stale("its examiner's tests are not in this clone".into()));
            return Ok(gone.map_or(Ok(None), Err));
        };
        Ok(match found.on(&cx.project, onto)? {
            Ok(on_tip) => Ok(Some(Self {
                cx,
                unit,
                exam: found,
                on_tip,
            })),
            Err(paths) => {
                let paths = text::list(paths.iter().map(|path| path.display()));
                Err(stale(format!(
                    "its examiner's tests conflict with the branch in {paths}"
                )))
            }
        })
    }

    /// The tree that would land: the work, and all the tests as the examiner wrote them.
    pub fn merge(&self, work: CommitRange) -> Result<Merged> {
        let repo = &self.cx.project.repo;
        let Merged {
            mut tree,
            mut conflicts,
        } = self.on_visible_tests(work)?;
        let mut edits = Vec::new();
        let changed = self.changed_tests(tree)?;
        for Change { path, old, new } in &changed {
            let is_mixed = with_test_rules(self.cx, self.unit, |it| files::is_mixed(path, it));
            match new {
                Some(code) if is_mixed && !conflicts.contains(path) => {
                    let entry = files::with_tests_of(repo, path, *code, *old)?;
                    edits.push((path.as_path(), Some(entry)));
                }
                _ if is_mixed => {}
                _ => {
                    edits.push((path, *old));
                    conflicts.retain(|it| it != path);
                }
            }
        }
        tree = repo.edit_tree(Some(tree), edits)?;
        tree = repo.restore(tree, &self.exam.hidden_paths(), self.on_tip.whole)?;
        Ok(Merged { tree, conflicts })
    }

    fn on_visible_tests(&self, work: CommitRange) -> Result<Merged> {
        let project = &self.cx.project;
        (project.repo).merge_keeping_both(work, self.on_tip.visible, |it| project.is_generated(it))
    }

    /// The changes from the visible tests to `tree` that are to be undone. Adding to a file that was
    /// there before the exam is no change to the examiner's tests.
    fn changed_tests(&self, tree: Oid) -> Result<Vec<Change>> {
        let repo = &self.cx.project.repo;
        if permission::is_granted(self.unit, self.cx.history.journal())? {
            return Ok(Vec::new());
        }
        let (visible, _) = self.exam.changes(repo)?;
        let mut changed = Vec::new();
        for change in repo.objects.changes(self.on_tip.visible, tree)? {
            let Some(written) = visible.iter().find(|it| it.path == change.path) else {
                continue;
            };
            let is_shared = written.old.is_some() && written.new.is_some();
            let has_conflict = files::text_of(repo, change.new)?.contains("\n<<<<<<< ");
            if !is_shared || has_conflict || !self.only_adds(&change)? {
                changed.push(change);
            }
        }
        Ok(changed)
    }

    fn only_adds(&self, Change { path, old, new }: &Change) -> Result<bool> {
        let repo = &self.cx.project.repo;
        with_test_rules(self.cx, self.unit, |rules| {
            files::only_adds(repo, path, rules, [*old, *new])
        })
    }

    /// The candidate as its implementer saw it: on the visible tests, and without the hidden ones.
    pub fn as_seen(&self, candidate: &Candidate) -> Result<Candidate> {
        let repo = &self.cx.project.repo;
        let onto = self.on_tip.visible;
        let tree = repo.restore(candidate.commit, &self.exam.hidden_paths(), onto)?;
        let mut commit = onto;
        if tree != repo.objects.tree(onto)? {
            commit = repo.commit(tree, [onto], "The work, without the hidden tests")?;
        }
        Ok(candidate.without_exam(onto, commit))
    }

    /// The check of the visible tests, and then `own`.
    pub fn with_visible_check(&self, own: &[Check]) -> Vec<Check> {
        let verify = self.exam.checks.verify.iter().map(|it| self.check(it));
        let mut all = Vec::from_iter(verify.filter(|it| !own.contains(it)));
        all.extend_from_slice(own);
        all
    }

    fn check(&self, command: &str) -> Check {
        checks::of_command(command, self.unit, &self.cx.project.settings)
    }

    /// Says so in a failure if the work changed the examiner's tests, since that was undone.
    pub fn explain(&self, candidate: &Candidate, mut failure: Failure) -> Result<Failure> {
        if let Some(work) = &candidate.session.work {
            let merged = self.on_visible_tests(work::kept::commits_of(work))?;
            let changed = self.changed_tests(merged.tree)?;
            let paths = text::list(changed.iter().map(|it| it.path.display()));
            if !paths.is_empty() {
                failure.summary += &format!("; its change to the examiner's {paths} was undone");
            }
        }
        Ok(failure)
    }

    /// Names the existing tests that the examiner changed, which a person may want to read.
    pub fn note_changes(&self, evidence: &mut Evidence) -> Result<()> {
        let (visible, hidden) = self.exam.changes(&self.cx.project.repo)?;
        for change in visible.iter().chain(&hidden) {
            let path = change.path.to_string_lossy().into_owned();
            if !self.only_adds(change)? && !evidence.permitted_changes.contains(&path) {
                evidence.permitted_changes.push(path);
            }
        }
        Ok(())
    }

    /// Runs the hidden tests on the commit that would land, and then the checks that have `passed`
    /// without them. Gives the tests that were flaky.
    pub async fn verify_hidden(
        &self,
        candidate: &Candidate,
        passed: &[Check],
        cancel: &Cancel,
    ) -> Proof<Vec<String>> {
        let Some(command) = &self.exam.checks.hidden_verify else {
            return Ok(Ok(Vec::new()));
        };
        let hidden_check = self.check(command);
        let target = blocking(|| candidate.target(self.cx, Purpose::Verify))?;
        let mut flaky = Vec::new();
        let others = passed.iter().filter(|it| **it != hidden_check);
        for check in [&hidden_check].into_iter().chain(others) {
            let run = check::run_on_tip(self.cx, check, &target, cancel).await?;
            let fail = |output| Failure {
                kind: FailureKind::Check,
                summary: "it passes the tests that it sees, but not the hidden ones".into(),
                output,
            };
            if *check != hidden_check && !run.passed {
                return Ok(Err(blame_hidden_tests("its check", check)));
            } else if !run.passed {
                return Ok(Err(fail(blocking(|| self.screen(&run))?)));
            } else if *check == hidden_check
                && self.is_cut_short(candidate, check, &run, cancel).await?
            {
                let why = "The hidden tests are skipped, or the process ends before they do.";
                return Ok(Err(fail(why.into())));
            }
            // A test's id may hold its values.
            if flaky.is_empty() && !run.flaky.is_empty() {
                flaky.push("a check with the hidden tests".to_owned());
            }
        }
        Ok(Ok(flaky))
    }

    /// Whether a run of the hidden tests has passed without running them.
    async fn is_cut_short(
        &self,
        candidate: &Candidate,
        check: &Check,
        run: &CheckRun,
        cancel: &Cancel,
    ) -> Result<bool> {
        let Self { cx, unit, exam, .. } = self;
        let red = run_without_work(cx, unit, exam, check, exam.commits.head, cancel).await?;
        blocking(|| {
            let seen = self.as_seen(candidate)?;
            let checked = CandidateCheck {
                cx,
                candidate: &seen,
                check,
                run: run.clone(),
                cancel,
            };
            let results = test_results::load(cx, run).unwrap_or_default().results;
            Ok(results.ran.or(results.ran_in_part) == Some(0)
                || checked.leaves_out_red_tests(&changes_of(cx, &seen)?, &red)?)
        })
    }

    fn screen(&self, run: &CheckRun) -> Result<String> {
        let repo = &self.cx.project.repo;
        let (_, changes) = self.exam.changes(repo)?;
        let text_of = |it: Change| Ok((it.path, files::text_of(repo, it.new)?));
        let texts = changes.into_iter().map(text_of).collect::<Result<_>>()?;
        Ok(hidden::screen(self.cx, run, &texts))
    }
}

/// For a check that passes without the hidden tests, and fails once they are added although they
/// pass, as a linter may. The implementer could not mend that.
pub fn blame_hidden_tests(name: &str, check: &Check) -> Failure {
    let command = text::one_line(&check.describe(), 200);
    Failure {
        kind: FailureKind::Dispute,
        summary: format!("{name} `{command}` fails only with the examiner's hidden tests in place"),
        output: String::new(),
    }
}
