//! Running one check on one commit, in a workspace that no agent has written to.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::{clock, digest, text};
use checkpoints::journal::{CheckRun, Purpose};
use executors::agent::Exit;
use executors::supervisor::{self, Cut};
use guard::{collision, command, expected_failure};
use job::checks::{Check, Probe};
use repo::git::Oid;
use repo::workspace::job_files::Files;
use repo::workspace::{Contents, Scrubbed, Workspace};

use super::launch::{self, Launch, Program, Ran};
use super::limiter::Needs;
pub use super::setup::SetupFailed;
use super::test_results::{self, Reports};
use super::{Use, WorkContext, base_commit, blocking, hidden, setup};

/// A check's run, whether it passed or not, unless `setup` failed before it.
pub type Checked = Result<CheckRun, SetupFailed>;

/// All that a runner needs for one check.
#[derive(Clone, Copy)]
pub struct CheckSpec<'a> {
    pub check: &'a Check,
    pub target: &'a CheckTarget,
}

/// What a check is run on, and for whom.
#[derive(Clone)]
pub struct CheckTarget {
    pub commit: Oid,
    /// What the work in `commit` starts from: `commit` itself if it holds none.
    pub base: Oid,
    pub job_files: Files,
    pub purpose: Purpose,
    pub unit: Option<String>,
    pub session: Option<String>,
    /// In a workspace, even if the job runs in place.
    pub is_apart: bool,
    /// The commit holds tests that implementers must not see, so it gets a workspace in which
    /// no check of a commit without them runs.
    pub holds_hidden_tests: bool,
    pub cache_policy: CachePolicy,
}

/// How a check is to be run, and which stored result may stand in for it.
#[derive(Clone, Copy, Default)]
pub struct CachePolicy {
    /// Build caches and outputs of `setup` that were made from another tree are removed first.
    pub is_cold: bool,
    /// Nobody waits for its result yet, so it may be cancelled to free its slot for another check.
    pub gives_way: bool,
    /// It waits until nothing else runs.
    pub is_alone: bool,
    /// It runs only while the run has nothing to check. It must give way too.
    pub is_idle: bool,
    /// It is cancelled this long after it got its turn.
    pub time_limit: Option<Duration>,
}

impl CheckTarget {
    /// A commit with the job's folder as it is now, for no unit in particular.
    pub fn of(cx: &WorkContext, commit: Oid, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            commit,
            base: commit,
            job_files: cx.job_files_now()?,
            purpose,
            unit: None,
            session: None,
            is_apart: false,
            holds_hidden_tests: false,
            cache_policy: CachePolicy::default(),
        })
    }

    /// Whether a stored run may stand in for a new one. A check may depend on more than files, such
    /// as a database, so a result from before a session's work never stands in for one after it.
    fn accepts(&self, run: &CheckRun) -> bool {
        let is_recent = match self.purpose {
            Purpose::Verify | Purpose::Gate => run.session == self.session,
            Purpose::Recheck | Purpose::Unpinned => false,
            Purpose::Baseline | Purpose::Guard => true,
        };
        is_recent && !(self.cache_policy.is_cold && run.was_warm)
    }

    fn workspace_use(&self, check: &Check) -> Use {
        let is_hidden = self.holds_hidden_tests || check.hidden.is_some();
        match (self.purpose, is_hidden) {
            (Purpose::Unpinned, true) => Use::HiddenWrongEdit,
            (Purpose::Unpinned, false) => Use::WrongEdit,
            (_, true) => Use::HiddenCheck,
            (_, false) => Use::Check,
        }
    }

    /// Hidden tests are never put in the checkout.
    fn is_in_place(&self, cx: &WorkContext, check: &Check) -> bool {
        cx.checkout == Checkout::InPlace
            && !self.is_apart
            && self.workspace_use(check) == Use::Check
    }
}

/// A digest of all that the check's result depends on.
pub fn inputs(cx: &WorkContext, check: &Check, target: &CheckTarget) -> Result<String> {
    let repo = &cx.project.repo;
    let job_files = target.job_files.iter();
    let job_files = job_files.map(|(path, entry)| format!("{path:?} {entry:?}"));
    let copied = cx.workspace_config.copies.iter().map(|path| {
        let meta = repo.root.join(path).metadata().ok();
        let stamp = meta.map(|meta| (meta.len(), meta.mtime(), meta.mtime_nsec()));
        format!("{path:?} {stamp:?}")
    });
    let settings = &cx.project.settings;
    let setup = (&settings.setup, settings.workdir_for(None));
    let rest = [
        repo.objects.tree(target.commit)?.to_string(),
        check.identity(),
        base_commit::as_input(cx, check, target.base, target.commit, &target.job_files),
        cx.environment.digest(check.sandbox.is_some())?,
        command::to_run(check.line(), |_| false, &[]),
        format!("{setup:?} {}", target.is_in_place(cx, check)),
    ];
    let hidden = hidden::files_of(cx, check)?.map(|it| it.digest.clone());
    let all = rest
        .into_iter()
        .chain(job_files)
        .chain(copied)
        .chain(hidden);
    Ok(digest::of(all))
}

/// A failure is tried `verify_retries` more times, and is flaky if it then passes.
pub async fn run(
    cx: &WorkContext,
    check: &Check,
    target: &CheckTarget,
    cancel: &Cancel,
) -> Result<Checked> {
    let mut checked = reuse_or_run(cx, check, target, Try::First, cancel).await?;
    for _ in 0..cx.project.settings.verify_retries {
        if let Ok(failed) = &checked
            && !failed.passed
        {
            checked = reuse_or_run(cx, check, target, Try::After(failed), cancel).await?;
        }
    }
    Ok(checked)
}

#[derive(Clone, Copy)]
pub enum Try<'a> {
    First,
    /// A retry after this failure.
    After(&'a CheckRun),
    /// On the commit before a unit's work, where failures are expected. So a stored failure is
    /// reused too, unless it is from an earlier run, whose machine may have been at fault.
    Baseline,
}

/// Runs it once, unless a stored run on the same inputs will do. None will in place, where the
/// check also sees files that the commit lacks.
pub async fn reuse_or_run(
    cx: &WorkContext,
    check: &Check,
    target: &CheckTarget,
    this_try: Try<'_>,
    cancel: &Cancel,
) -> Result<Checked> {
    let inputs = inputs(cx, check, target)?;
    let _lock = cx.limiter.lock_inputs(&inputs, cancel).await?;
    let counts = |run: &CheckRun| {
        let is_known_failure =
            matches!(this_try, Try::Baseline) && run.started_ms >= cx.limiter.since_ms;
        (run.passed || is_known_failure)
            && target.accepts(run)
            && !target.is_in_place(cx, check)
            && test_results::is_kept(cx, run)
    };
    let earlier = cx.history.check_on(&inputs)?.filter(counts);
    let is_new = earlier.is_none();
    let mut run = match earlier {
        Some(earlier) => CheckRun {
            purpose: target.purpose,
            flaky: Vec::new(),
            ..earlier
        },
        None => match execute(cx, check, target, cancel).await? {
            Ok(run) => run,
            failed => return Ok(failed),
        },
    };
    if let Try::After(failed) = this_try
        && run.passed
    {
        let results = test_results::load(cx, failed).unwrap_or_default().results;
        run.flaky = results.failures().map(|(id, _)| id.clone()).collect();
        if run.flaky.is_empty() {
            run.flaky = vec![format!("`{}`", text::one_line(&run.command, 200))];
        }
    }
    if !run.timed_out {
        cx.limiter.took(run.duration_ms);
    }
    tracing::debug!(id = %run.id, purpose = ?run.purpose, commit = %run.commit, passed = run.passed, is_new, "check: {}", run.how);
    if is_new {
        cx.history.add_check(&run)?;
    }
    Ok(Ok(run))
}

/// Runs it once, and neither reads nor stores results.
pub async fn execute(
    cx: &WorkContext,
    check: &Check,
    target: &CheckTarget,
    cancel: &Cancel,
) -> Result<Checked> {
    let cache_policy = target.cache_policy;
    let needs = Needs {
        is_check: !cache_policy.is_idle,
        is_idle: cache_policy.is_idle,
        is_alone: cache_policy.is_alone,
        gives_way: cache_policy.gives_way.then(|| cancel.clone()),
        ..Needs::of(&check.exclusive)
    };
    let turn = cx.limiter.take(needs, cancel).await?;
    let spec = CheckSpec { check, target };
    let checked = match cache_policy.time_limit {
        Some(limit) => execute_within(cx, spec, limit, cancel).await?,
        None => cx.runner().check(cx, spec, cancel).await?,
    };
    if let Ok(run) = &checked
        && !run.passed
        && !turn.had_company()
        && !collision::is_suggested_by(&run.output)
    {
        cx.limiter.true_failures.lock().insert(run.id.clone());
    }
    Ok(checked)
}

async fn execute_within(
    cx: &WorkContext,
    spec: CheckSpec<'_>,
    limit: Duration,
    cancel: &Cancel,
) -> Result<Checked> {
    let own_cancel = Cancel::default();
    let mut run = pin!(cx.runner().check(cx, spec, &own_cancel));
    tokio::select! {
        checked = &mut run => return checked,
        () = tokio::time::sleep(limit) => {}
        () = cancel.cancelled() => {}
    }
    own_cancel.cancel();
    run.await
}

pub(crate) async fn run_here(
    cx: &WorkContext,
    CheckSpec { check, target }: CheckSpec<'_>,
    cancel: &Cancel,
) -> Result<Checked> {
    let commit = target.commit;
    let sandbox = check.sandbox.as_ref();
    let usage = target.workspace_use(check);
    let slot = cx.pool(usage, sandbox.is_some()).take().await;
    let is_in_place = target.is_in_place(cx, check);
    let workspace = if is_in_place {
        cx.workspace(&slot)
    } else {
        Workspace::at(&cx.project.repo, &cx.workspace_config, slot.folder())
            .prewarmed(slot.scrubbed().await.filter(Scrubbed::is_fresh))
    };
    let job_start = blocking(|| base_commit::of_job(cx, target.base))?;
    let contents = Contents {
        head: commit,
        files: commit,
        job_files: &target.job_files,
        sealed_at: sandbox.map(|_| job_start),
        trunk_at: Some(job_start),
    };
    let inputs = inputs(cx, check, target)?;
    let mut was_warm = false;
    if workspace.is_in_place() {
        workspace.clear_scratch()?;
    } else {
        cancel.check()?;
        was_warm = blocking(|| workspace.reset_for_check(&contents, target.cache_policy.is_cold))?;
        if let Err(error) = setup::run(cx, &workspace, &contents, sandbox, cancel).await {
            return error.downcast::<SetupFailed>().map(Err);
        }
        if sandbox.is_none() {
            cx.environment.redirect_links(&workspace)?;
        }
    }
    // After `setup`, whose output is not screened.
    let hidden_files = hidden::files_of(cx, check)?;
    if let Some(files) = &hidden_files {
        blocking(|| files.lay_over(workspace.folder()))?;
    }
    let line = check.line();
    let has = |path: &Path| {
        let entry = cx.project.repo.objects.entry(commit, path);
        entry.is_ok_and(|entry| entry.is_some())
            || target.job_files.contains_key(path)
            || (hidden_files.iter().flat_map(|it| it.files.keys())).any(|it| it.starts_with(path))
    };
    let workdir = &check.workdir;
    // Tools look for their project's files in the folders above, too.
    let is_above = |name: &Path| workdir.ancestors().any(|it| has(&it.join(name)));
    let wrappers = command::wrappers_of(line, workdir).into_iter();
    let wrappers = wrappers.filter_map(|path| {
        let objects = &cx.project.repo.objects;
        String::from_utf8(objects.small_blob(objects.entry(commit, &path).ok()??.id)?).ok()
    });
    let script = command::to_run(line, is_above, &Vec::from_iter(wrappers));
    let program = match &check.probe {
        Probe::Shell(_) => Program::Shell(&script),
        Probe::Browser(steps) => Program::Browser(steps),
    };
    let mut launch = Launch::brief(cx, program, sandbox);
    launch.is_background = target.cache_policy.is_idle;
    if job::workdir::is_in(workspace.folder(), workdir) {
        launch.workdir.clone_from(workdir);
    } else {
        launch.program = Program::Script(fail_for_want_of(workdir));
    }
    let reports = blocking(|| Reports::before(line, check, workspace.folder()));
    let started_ms = clock::now_ms();
    launch.env.extend(base_commit::variable(target.base));
    let ran = launch.run(cx, &workspace, cancel).await.and_then(|ran| {
        let has_test_results = blocking(|| test_results::store(cx, &ran.id, line, &reports))?;
        Ok((ran, has_test_results))
    });
    if matches!(usage, Use::HiddenCheck | Use::HiddenWrongEdit) {
        hidden::remove_from(&workspace, target.base);
    }
    let (ran, has_test_results) = ran?;
    let output = blocking(|| without_passes(cx, &ran, &workspace));
    let mut run = CheckRun {
        has_test_results,
        id: ran.id,
        purpose: target.purpose,
        unit: target.unit.clone(),
        session: target.session.clone(),
        command: cx.secrets.mask(&check.describe()),
        commit,
        inputs,
        started_ms,
        duration_ms: ran.ended.duration_ms,
        passed: ran.passed,
        how: ran.how,
        output,
        exit_code: match ran.ended.exit {
            Ok(Exit::Code(code)) => Some(code),
            _ => None,
        },
        timed_out: ran.ended.cut == Some(Cut::TimeLimit),
        was_warm,
        flaky: Vec::new(),
    };
    if run.passed {
        let results = test_results::load(cx, &run).unwrap_or_default().results;
        let is_pooled_on_host = sandbox.is_none() && !is_in_place;
        let shared = if is_pooled_on_host {
            cx.environment.shared_paths()?
        } else {
            &[]
        };
        let exists = |path: &Path| {
            let is_users = is_in_place || shared.iter().any(|it| path.starts_with(it));
            has(path) || (is_users && cx.project.repo.root.join(path).exists())
        };
        if let Some(why) = expected_failure::violation(line, workdir, &results, &run.output, exists)
        {
            run.passed = false;
            run.how = why.into();
        }
    }
    if let Some(files) = &hidden_files {
        blocking(|| hidden::conceal(cx, &mut run, files))?;
    }
    Ok(Ok(run))
}

/// A failure's excerpt is cut from the log again, since the lines of passing tests can push its
/// traceback out.
fn without_passes(cx: &WorkContext, ran: &Ran, workspace: &Workspace) -> String {
    if !ran.passed
        && let Ok(log) = std::fs::read(cx.paths.log(&ran.id))
    {
        let output = launch::tidy(cx, &String::from_utf8_lossy(&log), workspace);
        return supervisor::excerpt(&command::without_passes(&output));
    }
    command::without_passes(&ran.output)
}

/// Shell text that stands in for a check whose folder is missing. In an empty folder, or behind a
/// link, the check could pass by the tests of another project.
fn fail_for_want_of(workdir: &Path) -> String {
    let why = format!(
        "the check starts in {}, which is not a folder",
        workdir.display()
    );
    format!("printf '%s\\n' {}; exit 1", text::shell_word(&why))
}

/// For a commit that no attempt is to blame for, where a failed `setup` needs a person.
pub async fn run_on_tip(
    cx: &WorkContext,
    check: &Check,
    target: &CheckTarget,
    cancel: &Cancel,
) -> Result<CheckRun> {
    let checked = run(cx, check, target, cancel).await?;
    checked.map_err(|failed| failed.refusal().into())
}

/// Whether the shell could not find or start a program.
pub fn could_not_start(run: &CheckRun) -> bool {
    matches!(run.exit_code, Some(126 | 127))
}
