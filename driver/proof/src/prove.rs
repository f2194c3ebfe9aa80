//! Putting a session's work on top of a commit, and running its checks and the test guard there.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::text;
use checkpoints::decision::Decision;
use checkpoints::journal::{Evidence, Failure, FailureKind, Purpose, Strength};
use job::Project;
use job::checks::Check;
use repo::git::{CommitRange, Merged, Oid};
use repo::workspace::job_files;
use work::check::{self, CheckTarget};
use work::collect::ignored::is_ignored;
use work::exam::Exam;
use work::kept::{commits_of, notes_of};
use work::{WorkContext, base_commit, blocking};

pub use super::candidate::{Candidate, Proof};
use super::exam::hold::{self, HeldTo};
use super::guarded::{self, CandidateCheck};
use super::{merges, no_work, regenerate};

/// The work's files on top of `onto`, with an examiner's tests if it has any.
pub(crate) fn merge(cx: &WorkContext, candidate: &Candidate) -> Proof<Merged> {
    let work = candidate.work()?;
    let is_generated = |path: &Path| cx.project.is_generated(path);
    match candidate.exam(cx)? {
        Ok(Some(exam)) => exam.merge(work).map(Ok),
        Ok(None) => (cx
            .project
            .repo
            .merge_keeping_both(work, candidate.onto, is_generated))
        .map(Ok),
        Err(failure) => Ok(Err(failure)),
    }
}

/// The commit that would land. It fails if the work conflicts with `onto`.
pub async fn build(cx: &WorkContext, candidate: &Candidate, cancel: &Cancel) -> Proof<Oid> {
    if let Some(decision) = candidate.unit.merge() {
        return blocking(|| merges::build(cx, candidate, decision));
    }
    let Project { repo, job, .. } = &*cx.project;
    let Candidate { unit, onto, .. } = candidate;
    let merged = match blocking(|| merge(cx, candidate))? {
        Ok(merged) => merged,
        Err(failure) => return Ok(Err(failure)),
    };
    let mut tree = merged.tree;
    if !merged.conflicts.is_empty() {
        tree = match regenerate::settle(cx, candidate, &merged, cancel).await? {
            Ok(tree) => tree,
            Err(failure) => return Ok(Err(failure)),
        };
    }
    let work = candidate.work()?;
    blocking(|| repo.candidate(work, (*onto, tree), &job.id, &unit.id)).map(Ok)
}

/// Builds the candidate and runs its checks, with no test guard. Nothing may land on this result.
pub async fn screen(
    cx: &WorkContext,
    candidate: &mut Candidate,
    checks: &[Check],
    with_gate: bool,
    cancel: &Cancel,
) -> Proof {
    candidate.commit = match build(cx, candidate, cancel).await? {
        Ok(commit) => commit,
        Err(failure) => return Ok(Err(failure)),
    };
    let checked = verify_to(Depth::Checks, cx, candidate, checks, cancel).await?;
    match (checked, &candidate.gate) {
        (Ok(_), Some(check)) if with_gate => {
            Ok(gate(cx, candidate, check, cancel).await?.map(drop))
        }
        (checked, _) => Ok(checked.map(drop)),
    }
}

/// A candidate whose own checks have passed.
#[derive(Default)]
pub struct Verified {
    pub evidence: Evidence,
    /// The gate's failure on this commit, where the test guard needed it. A gate that passes on a
    /// later commit does not make up for it, since the gate's tests were then not guarded.
    pub red_gate: Option<Failure>,
}

/// Runs the unit's `checks` on the candidate, and its exam if it has one.
pub async fn verify(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    cancel: &Cancel,
) -> Proof<Verified> {
    verify_to(Depth::Guard, cx, candidate, checks, cancel).await
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Checks,
    Guard,
}

async fn verify_to(
    depth: Depth,
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    cancel: &Cancel,
) -> Proof<Verified> {
    if let Some(decision) = candidate.unit.merge() {
        return verify_merge(depth, cx, candidate, decision, checks, cancel).await;
    }
    let exam = match blocking(|| candidate.exam(cx))? {
        Ok(Some(exam)) => exam,
        Ok(None) => {
            return verify_guarded(depth, cx, candidate, checks, Tests::Users, cancel).await;
        }
        Err(failure) => return Ok(Err(failure)),
    };
    let seen = blocking(|| exam.as_seen(candidate))?;
    let checks = exam.with_visible_check(checks);
    let mut verified =
        match verify_guarded(depth, cx, &seen, &checks, Tests::Examiners, cancel).await? {
            Ok(verified) => verified,
            Err(failure) => return blocking(|| exam.explain(candidate, failure)).map(Err),
        };
    blocking(|| exam.note_changes(&mut verified.evidence))?;
    let flaky = exam.verify_hidden(candidate, &checks, cancel).await?;
    Ok(flaky.map(|flaky| Verified {
        evidence: verified.evidence.and(Evidence::of_flaky(flaky)),
        ..verified
    }))
}

async fn verify_merge(
    depth: Depth,
    cx: &WorkContext,
    candidate: &Candidate,
    decision: &Decision,
    checks: &[Check],
    cancel: &Cancel,
) -> Proof<Verified> {
    let unguarded = blocking(|| merges::Unguarded::of(cx, decision, candidate))?;
    let verified = if unguarded.commit == candidate.commit {
        let target = blocking(|| candidate.target(cx, Purpose::Verify))?;
        let evidence = merges::verify(cx, candidate, checks, &target, cancel).await?;
        evidence.map(|evidence| Verified {
            evidence,
            red_gate: None,
        })
    } else {
        let agents_part = candidate.without_exam(unguarded.commit, candidate.commit);
        verify_guarded(depth, cx, &agents_part, checks, Tests::Users, cancel).await?
    };
    Ok(verified.map(|mut verified| {
        unguarded.weaken(cx, &candidate.unit, &mut verified.evidence);
        verified
    }))
}

/// Whose tests wait for the work.
#[derive(PartialEq)]
enum Tests {
    Users,
    /// Like any that a model wrote, they must fail for wrong code too, and not only for none.
    Examiners,
}

/// Runs the checks on the candidate, and has the test guard judge each.
async fn verify_guarded(
    depth: Depth,
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    tests: Tests,
    cancel: &Cancel,
) -> Proof<Verified> {
    let mut passed = Vec::new();
    for check in checks {
        match run_check(cx, candidate, check, Purpose::Verify, cancel).await? {
            Ok(run) => passed.push(run),
            Err(failure) => return Ok(Err(failure)),
        }
    }
    if depth == Depth::Checks {
        return Ok(Ok(Verified::default()));
    }
    let changes = blocking(|| guarded::changes_of(cx, candidate))?;
    // The gate may run tests that the unit's own check does not.
    let mut red_gate = None;
    if let Some(gate) = &candidate.gate
        && !checks.contains(gate)
        && !blocking(|| changes.only_adds_tests())?
    {
        match run_check(cx, candidate, gate, Purpose::Gate, cancel).await? {
            Ok(run) => passed.push(run),
            Err(failure) => red_gate = Some(failure),
        }
    }
    let mut all: Option<Evidence> = None;
    for run in &passed {
        match blocking(|| run.judge(&changes))? {
            Ok(evidence) => all = all.into_iter().chain([evidence]).reduce(Evidence::and),
            Err(failure) => return Ok(Err(failure)),
        }
    }
    let mut evidence = all.unwrap_or_default();
    if !evidence.is_proof() && no_work::applies(cx, candidate, checks, cancel).await? {
        return Ok(Err(no_work::failure()));
    }
    if tests == Tests::Examiners && evidence.is_proof() {
        let mut noticed = passed.iter().map(|run| run.notices_wrong_code(&changes));
        if blocking(|| noticed.find(|it| !matches!(it, Ok(false))).transpose())?.is_none() {
            evidence.strength = Strength::Weak;
            let why = "its examiner's tests pass for wrong code too";
            evidence.unchecked.push(why.into());
        }
    }
    if red_gate.is_some() {
        let why = "the gate is red, so the tests that only it runs were not compared";
        evidence.unchecked.push(why.into());
    }
    Ok(Ok(Verified { evidence, red_gate }))
}

pub async fn gate(
    cx: &WorkContext,
    candidate: &Candidate,
    gate: &Check,
    cancel: &Cancel,
) -> Proof<Evidence> {
    let failure = match run_check(cx, candidate, gate, Purpose::Gate, cancel).await? {
        Ok(checked) => return Ok(Ok(Evidence::of_flaky(checked.run.flaky))),
        Err(failure) => failure,
    };
    let seen = blocking(|| candidate.without_hidden_tests(cx))?;
    if seen.commit == candidate.commit {
        return Ok(Err(failure));
    }
    // The output may hold hidden tests, so the retry gets that of a run without them.
    let without = run_check(cx, &seen, gate, Purpose::Gate, cancel).await?;
    Ok(Err(without.err().unwrap_or_else(|| {
        hold::blame_hidden_tests("the gate", gate)
    })))
}

impl Candidate {
    pub(crate) fn work(&self) -> Result<CommitRange> {
        let kept = self.session.work.as_ref();
        Ok(commits_of(kept.context("the session kept no work")?))
    }

    fn exam<'a>(&'a self, cx: &'a WorkContext) -> Proof<Option<HeldTo<'a>>> {
        HeldTo::new(cx, &self.unit, self.session.exam, self.onto)
    }

    /// The candidate without any hidden tests, for a run whose output its implementer may read.
    pub fn without_hidden_tests(&self, cx: &WorkContext) -> Result<Self> {
        let repo = &cx.project.repo;
        let Some(exam) = Exam::read(repo, self.session.exam)? else {
            return Ok(self.clone());
        };
        let tree = repo.restore(self.commit, &exam.hidden_paths(), self.onto)?;
        let mut commit = self.commit;
        if tree != repo.objects.tree(commit)? {
            commit = repo.commit(tree, [self.onto], "The work, without the hidden tests")?;
        }
        Ok(self.without_exam(self.onto, commit))
    }

    pub(crate) fn without_exam(&self, onto: Oid, commit: Oid) -> Self {
        let mut candidate = self.clone();
        (candidate.onto, candidate.commit) = (onto, commit);
        candidate.session.exam = None;
        candidate
    }

    pub(crate) fn target(&self, cx: &WorkContext, purpose: Purpose) -> Result<CheckTarget> {
        let mut target = CheckTarget::of(cx, self.commit, purpose)?;
        let notes = notes_of(&cx.project.repo, self.session.work.as_ref())?;
        target.job_files = job_files::overlay(target.job_files, &notes, |change| change.new);
        target.base = self.onto;
        target.holds_hidden_tests = self.session.exam.is_some();
        if self.unit.changes_landed_work() {
            target.base = base_commit::of_job(cx, self.onto)?;
        }
        // A repair must mend what the recheck found, which ran without caches.
        target.cache_policy.is_cold = self.unit.is_repair;
        target.unit = Some(self.unit.id.clone());
        target.session = Some(self.session.id.clone());
        Ok(target)
    }
}

/// Gives the run if it passes.
async fn run_check<'a>(
    cx: &'a WorkContext,
    candidate: &'a Candidate,
    check: &'a Check,
    purpose: Purpose,
    cancel: &'a Cancel,
) -> Proof<CandidateCheck<'a>> {
    let target = blocking(|| candidate.target(cx, purpose))?;
    let (kind, name) = match purpose {
        Purpose::Gate => (FailureKind::Gate, "the gate"),
        _ => (FailureKind::Check, "the check"),
    };
    let fail = |summary, output| Failure {
        kind,
        summary,
        output,
    };
    let run = match check::run(cx, check, &target, cancel).await? {
        Ok(run) => run,
        Err(failed) if cx.setup_differs(candidate.onto, candidate.commit)? => {
            let what = "`setup` fails on its change to the dependencies or to a script of `setup`";
            return Ok(Err(fail(format!("{what}: {}", failed.how), failed.output)));
        }
        Err(failed) => bail!(failed.refusal()),
    };
    let checked = CandidateCheck {
        cx,
        candidate,
        check,
        run,
        cancel,
    };
    if checked.run.passed {
        return Ok(Ok(checked));
    }
    let command = text::one_line(&checked.run.command, 200);
    let mut summary = format!("{name} `{command}` failed: {}", checked.run.how);
    if purpose == Purpose::Verify {
        let red = blocking(|| checked.red_before())?;
        if !red.is_empty() {
            summary += "; also red without this work: ";
            summary += &text::one_line(&guard::some_of(&red), 600);
        }
    }
    let left_out = candidate.session.work.iter().flat_map(|it| &it.left_out);
    let missed = left_out.filter(|it| is_ignored(it) && checked.run.output.contains(&it.path));
    let missed = text::list(missed.map(|it| &it.path));
    if !missed.is_empty() && cx.checkout == Checkout::Pooled {
        summary += &format!("; git ignores {missed}, so the check did not get it");
    }
    Ok(Err(fail(summary, checked.run.output)))
}
