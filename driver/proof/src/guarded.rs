//! Running a check on the other trees that the test guard compares the work with.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::{Cancel, Cancelled};
use base::checkout::Checkout;
use base::text;
use checkpoints::job::Unit;
use checkpoints::journal::{
    CheckRun, EditedFile, Evidence, Failure, FailureKind, Outcome, Purpose,
};
use guard::{CheckRunner, GuardRun, TestChanges, TestRules, TestRun, language};
use job::checks::{Check, Probe};
use job::{Project, account};
use repo::git::Oid;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use work::check::{self, CachePolicy, CheckTarget, Try};
use work::collect::persons_touches;
use work::{WorkContext, base_commit, blocking, limiter, test_results};

pub use super::candidate::Baseline;
use super::candidate::{Candidate, Proof};

const MOST_DIFF_BYTES: usize = 6000;

impl Baseline {
    /// The future runs the checks. It drops errors, which come again when the guard asks for the
    /// run.
    pub fn begin(
        cx: Arc<work::RunContext>,
        unit: String,
        checks: Vec<Check>,
        commit: Oid,
    ) -> (Self, impl Future<Output = ()>) {
        let baseline = Self {
            commit: Some(commit),
            began: Some(Instant::now()),
            ..Self::default()
        };
        let runs = Arc::clone(&baseline.runs).try_lock_owned();
        let cancel = baseline.cancel.clone();
        let work = async move {
            let target = blocking(|| CheckTarget::of(&cx, commit, Purpose::Baseline));
            let (Ok(mut runs), Ok(mut target)) = (runs, target) else {
                return;
            };
            target.unit = Some(unit);
            target.cache_policy.gives_way = true;
            for check in checks {
                let run = check::reuse_or_run(&cx, &check, &target, Try::Baseline, &cancel);
                if let Ok(Ok(run)) = run.await {
                    runs.insert(check.identity(), run);
                }
            }
        };
        (baseline, work)
    }
}

/// One check of one candidate. Its methods block.
pub struct CandidateCheck<'a> {
    pub cx: &'a WorkContext,
    pub candidate: &'a Candidate,
    pub check: &'a Check,
    /// On the candidate's own commit.
    pub run: CheckRun,
    pub cancel: &'a Cancel,
}

impl CheckRunner for CandidateCheck<'_> {
    fn on_tip(&self, exactly: bool) -> Result<Option<Arc<TestRun>>> {
        let target = CheckTarget {
            commit: self.candidate.onto,
            job_files: self.cx.job_files_now()?,
            ..self.target(Purpose::Baseline)?
        };
        self.results_of(async {
            match self.run_on_tip(target.clone(), exactly).await? {
                // For work that has failed, the tip is no evidence.
                Some(run) if self.run.passed => self.confirm(run, target).await,
                run => Ok(run),
            }
        })
    }

    fn on_tree(&self, tree: Oid) -> Result<Option<Arc<TestRun>>> {
        self.results_of(self.run_on(&self.subject_of(tree)?, Try::First))
    }

    fn confirmed_on_tree(&self, tree: Oid) -> Result<Option<Arc<TestRun>>> {
        let target = self.subject_of(tree)?;
        self.results_of(async {
            match self.run_on(&target, Try::First).await? {
                Some(run) => self.confirm(run, target).await,
                None => Ok(None),
            }
        })
    }

    fn on_mutant(&self, tree: Oid) -> Result<Option<Arc<TestRun>>> {
        let mut target = self.subject_of(tree)?;
        target.cache_policy.time_limit = Some(limiter::patience(self.run.duration_ms));
        self.results_of(self.run_on(&target, Try::First))
    }
}

/// Lends the rules that say which of the unit's files are tests.
pub(crate) fn with_test_rules<T>(
    cx: &WorkContext,
    unit: &Unit,
    ask: impl FnOnce(TestRules) -> T,
) -> T {
    let settings = &cx.project.settings;
    ask(TestRules {
        tests: settings.tests.as_deref(),
        workdirs: &[Some(unit), None].map(|of| settings.workdir_for(of)),
        ..TestRules::default()
    })
}

pub fn changes_of<'a>(cx: &'a WorkContext, candidate: &Candidate) -> Result<TestChanges<'a>> {
    let unit = &candidate.unit;
    with_rules(cx, unit, |rules| {
        let repo = &cx.project.repo;
        let mut changes = TestChanges::between(repo, candidate.onto, candidate.commit, rules)?;
        changes.brief = cx.brief_of(unit).unwrap_or_default();
        changes.hold(edited_earlier(cx, candidate, rules)?, rules);
        Ok(changes)
    })
}

/// The same rules, with what the unit may change.
fn with_rules<T>(
    cx: &WorkContext,
    unit: &Unit,
    then: impl FnOnce(TestRules) -> Result<T>,
) -> Result<T> {
    let settings = &cx.project.settings;
    let may_change_tests = job::permission::may_change_tests(unit, settings, cx.history.journal())?;
    with_test_rules(cx, unit, |rules| {
        then(TestRules {
            touches: persons_touches(unit),
            may_change_tests,
            ..rules
        })
    })
}

/// The files of tests that other units of the job have edited without permission, the oldest edit first.
fn edited_earlier(
    cx: &WorkContext,
    candidate: &Candidate,
    rules: TestRules,
) -> Result<Vec<EditedFile>> {
    let Project {
        repo, job, file, ..
    } = &*cx.project;
    // Reading all sessions for each unit would slow a long job down.
    let so_far = repo
        .objects
        .changes(base_commit::of_job(cx, candidate.onto)?, candidate.onto)?;
    let may_hold_tests = |path: &str| rules.is_test(path) || language::inline_tests(path).is_some();
    if !so_far
        .iter()
        .any(|it| may_hold_tests(&it.path.to_string_lossy()))
    {
        return Ok(Vec::new());
    }
    let mut landed = Vec::new();
    let mut queued = Vec::new();
    for session in account::sessions(file, cx.history.journal())? {
        if session.unit == candidate.unit.id {
            continue;
        }
        match (session.outcome, session.work, job.unit(&session.unit)) {
            (Outcome::Landed, ..) => {
                landed.extend(session.evidence.into_iter().flat_map(|it| it.edited_files))
            }
            // Work that is ahead in the queue may be under this one before it has any evidence.
            (Outcome::Unproven, Some(work), Some(unit)) if repo.objects.has_commit(work.head) => {
                let edits = |rules: TestRules| {
                    Ok(TestChanges::between(repo, work.base, work.head, rules)?.edited_files())
                };
                queued.extend(with_rules(cx, unit, edits)?);
            }
            _ => {}
        }
    }
    landed.extend(queued);
    Ok(landed)
}

impl CandidateCheck<'_> {
    fn target(&self, purpose: Purpose) -> Result<CheckTarget> {
        Ok(CheckTarget {
            is_apart: true,
            cache_policy: CachePolicy::default(),
            ..self.candidate.target(self.cx, purpose)?
        })
    }

    fn subject_of(&self, tree: Oid) -> Result<CheckTarget> {
        let repo = &self.cx.project.repo;
        let message = "Work and tests, mixed for the guard";
        Ok(CheckTarget {
            commit: repo.commit(tree, [self.candidate.onto], message)?,
            ..self.target(Purpose::Guard)?
        })
    }

    fn results_of(
        &self,
        run: impl Future<Output = Result<Option<CheckRun>>>,
    ) -> Result<Option<Arc<TestRun>>> {
        let run = Handle::current().block_on(run)?;
        Ok(run.and_then(|run| test_results::load(self.cx, &run).map(Arc::new)))
    }

    /// `None` if `setup` fails there, or if the subject's time limit ends it.
    pub(crate) async fn run_on(
        &self,
        target: &CheckTarget,
        this_try: Try<'_>,
    ) -> Result<Option<CheckRun>> {
        match check::reuse_or_run(self.cx, self.check, target, this_try, self.cancel).await {
            Err(error) if error.is::<Cancelled>() && target.cache_policy.time_limit.is_some() => {
                self.cancel.check()?;
                Ok(None)
            }
            checked => Ok(checked?.ok()),
        }
    }

    async fn run_on_tip(&self, mut target: CheckTarget, exactly: bool) -> Result<Option<CheckRun>> {
        let Candidate { baseline, onto, .. } = self.candidate;
        // A baseline from an older tip will do, unless the work changes nothing on this one: a
        // unit that landed meanwhile may have done it.
        let baseline_will_do = baseline.commit == Some(*onto)
            || (baseline.commit.is_some() && !exactly && self.candidate.commit != *onto);
        // Unless the baseline is needed `exactly`, as for work that touches tests, wait for it no
        // longer than this.
        let patience = limiter::patience(self.run.duration_ms);
        if baseline_will_do {
            let deadline = baseline.began.unwrap_or_else(Instant::now) + patience;
            let found = tokio::select! {
                biased;
                runs = baseline.runs.lock() => runs.get(&self.check.identity()).cloned(),
                () = sleep_until(deadline), if !exactly => return Ok(None),
                () = self.cancel.cancelled() => None,
            };
            if let Some(run) = found.filter(|run| test_results::is_kept(self.cx, run)) {
                return Ok(Some(run));
            }
        }
        if baseline.cancel.is_cancelled() && !exactly {
            target.cache_policy.time_limit = Some(patience);
        }
        self.run_on(&target, Try::Baseline).await
    }

    fn with_guard<T>(&self, changes: &TestChanges, then: impl FnOnce(GuardRun) -> T) -> T {
        let command = match &self.check.probe {
            Probe::Shell(command) => command,
            Probe::Browser(_) => "",
        };
        then(GuardRun {
            check_runner: self,
            changes,
            command,
            run: &test_results::load(self.cx, &self.run).unwrap_or_default(),
            retries: self.cx.project.settings.verify_retries,
        })
    }

    /// For a check that has passed.
    pub fn judge(&self, changes: &TestChanges) -> Proof<Evidence> {
        let why_not = self.why_not_comparable(changes)?;
        let judged = self.with_guard(changes, |guard| match why_not {
            Some(why) => guard.unchecked(why).map(Ok),
            None if self.run.purpose == Purpose::Gate => guard.judge_for_gate(),
            None => guard.judge(),
        })?;
        let flaky = Evidence::of_flaky(self.run.flaky.clone());
        Ok(judged
            .map(|evidence| evidence.and(flaky))
            .map_err(|violation| {
                let (kind, output) = match &violation.test_diff {
                    Some(diff) => (
                        FailureKind::TestChange,
                        text::clip(&self.cx.secrets.mask(diff), MOST_DIFF_BYTES).into_owned(),
                    ),
                    None => (FailureKind::WeakenedTests, violation.advice()),
                };
                let summary = text::one_line(&violation.summary, 1000);
                Failure {
                    kind,
                    summary,
                    output,
                }
            }))
    }

    /// For a check that has passed: whether a test fails once the new code is made wrong. True also
    /// if it cannot be made so.
    pub fn notices_wrong_code(&self, changes: &TestChanges) -> Result<bool> {
        self.with_guard(changes, |guard| guard.notices_wrong_code())
    }

    /// For a check that has passed: whether it left out tests that were red in the `earlier` run.
    pub fn leaves_out_red_tests(&self, changes: &TestChanges, earlier: &CheckRun) -> Result<bool> {
        let earlier = test_results::load(self.cx, earlier).unwrap_or_default();
        self.with_guard(changes, |guard| guard.leaves_out_red_tests(&earlier))
    }

    /// Why the check cannot be run on other trees. That takes a workspace, which lacks the
    /// untracked files that a job in place may need.
    fn why_not_comparable(&self, changes: &TestChanges) -> Result<Option<&'static str>> {
        if self.cx.checkout == Checkout::Pooled {
            return Ok(None);
        }
        if changes.is_empty() {
            return Ok(Some(
                "in place, a check is run on the tip only for work that changes tests",
            ));
        }
        let control = self.on_tree(self.cx.project.repo.objects.tree(self.candidate.commit)?)?;
        Ok((!control.is_some_and(|run| run.passed))
            .then_some("its check passes only in the checkout, so it cannot be run on other trees"))
    }

    /// For a check that has failed: its failing tests that were red before the work too.
    pub fn red_before(&self) -> Result<Vec<String>> {
        if self.cx.checkout == Checkout::Pooled
            && let Some(run) = test_results::load(self.cx, &self.run)
            && run.results.is_red()
            && let Some(tip) = self.on_tip(false)?
        {
            return Ok(guard::red_before(&run, &tip));
        }
        Ok(Vec::new())
    }
}
