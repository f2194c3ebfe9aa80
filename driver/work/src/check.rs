//! Running one check on one commit, in a workspace that no agent has written to.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{clock, digest, text};
use checkpoints::job::Sandbox;
use checkpoints::journal::{CheckRun, Purpose};
use executors::agent::Exit;
use executors::supervisor::Cut;
use guard::{command, expected_failure};
use job::checks::{Check, Probe};
use repo::git::Oid;
use repo::workspace::carried::Files;
use repo::workspace::{Contents, Workspace};

use super::census::{self, Reports};
use super::launch::{Launch, Program};
use super::{Use, WorkContext, blocking};

/// All that a runner needs for one check.
#[derive(Clone, Copy)]
pub struct CheckSpec<'a> {
    pub check: &'a Check,
    pub subject: &'a CheckTarget,
}

/// What a check is run on, and for whom.
#[derive(Clone)]
pub struct CheckTarget {
    pub commit: Oid,
    pub carried: Files,
    pub purpose: Purpose,
    pub unit: Option<String>,
    pub session: Option<String>,
    /// In a workspace, even if the job runs in place.
    pub is_apart: bool,
    pub terms: CachePolicy,
}

/// How a check is to be run, and which stored result may stand in for it.
#[derive(Clone, Copy, Default)]
pub struct CachePolicy {
    /// With no build cache, and nothing of `setup`'s, that was made from other files.
    pub is_cold: bool,
    /// Nobody waits for it yet, so it may be cancelled for a check that lacks a slot.
    pub gives_way: bool,
}

impl CheckTarget {
    /// A commit with the job's folder as it is now, for no unit in particular.
    pub fn of(cx: &WorkContext, commit: Oid, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            commit,
            carried: cx.carried_now()?,
            purpose,
            unit: None,
            session: None,
            is_apart: false,
            terms: CachePolicy::default(),
        })
    }

    /// A check may depend on more than files, such as a database, so a result from before a
    /// session's work never stands in for one after it.
    fn accepts(&self, run: &CheckRun) -> bool {
        let is_recent = match self.purpose {
            Purpose::Verify | Purpose::Gate => run.session == self.session,
            Purpose::Recheck => false,
            Purpose::Baseline | Purpose::Guard => true,
        };
        is_recent && !(self.terms.is_cold && run.was_warm)
    }

    fn is_in_place(&self, cx: &WorkContext) -> bool {
        cx.checkout == Checkout::InPlace && !self.is_apart
    }
}

/// `setup` failed. Whose fault that is depends on what the workspace held.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct SetupFailed {
    pub how: String,
    pub output: String,
}

impl std::error::Error for SetupFailed {}

impl SetupFailed {
    /// Gives a failed `setup` its exit code and its fix. Any other error stays as it is.
    pub fn explain(error: anyhow::Error) -> anyhow::Error {
        match error.downcast::<Self>() {
            Ok(failed) => failed.refusal().into(),
            Err(other) => other,
        }
    }

    pub fn refusal(&self) -> Refusal {
        Refusal::needs_person(
            self.to_string(),
            "mend the `setup` command, or what it needs; no attempt was used",
        )
    }
}

impl std::fmt::Display for SetupFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            format!(
                "`setup` failed with {}\n{}",
                self.how,
                text::indent(&self.output)
            )
            .trim_end(),
        )
    }
}

/// Fills a workspace, and runs `setup` there if that is due.
pub async fn prepare(
    cx: &WorkContext,
    workspace: &Workspace<'_>,
    contents: &Contents<'_>,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<Result<(), SetupFailed>> {
    let reset = || workspace.reset(contents).map(drop);
    prepare_by(reset, cx, workspace, contents, sandbox, cancel).await
}

/// Gives what `reset` does. The user's checkout is neither reset nor set up.
async fn prepare_by<T: Default>(
    reset: impl FnOnce() -> Result<T>,
    cx: &WorkContext,
    workspace: &Workspace<'_>,
    contents: &Contents<'_>,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<Result<T, SetupFailed>> {
    if workspace.is_in_place() {
        workspace.clear_scratch()?;
        return Ok(Ok(T::default()));
    }
    cancel.check()?;
    let found = blocking(reset)?;
    if sandbox.is_none() {
        blocking(|| cx.environment.install(workspace, contents.files))?;
    }
    let set_up = set_up(cx, workspace, contents, sandbox, cancel).await?;
    if sandbox.is_none() {
        blocking(|| cx.environment.complete(workspace, contents.files))?;
    }
    Ok(set_up.map(|()| found))
}

async fn set_up(
    cx: &WorkContext,
    workspace: &Workspace<'_>,
    contents: &Contents<'_>,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<Result<(), SetupFailed>> {
    let mut command = cx.project.settings.setup.clone();
    if command.is_none() && sandbox.is_none() {
        command = cx.environment.install_command(workspace)?;
    }
    let Some(command) = &command else {
        return Ok(Ok(()));
    };
    let environment = cx.environment.digest(sandbox.is_some())?;
    let identity = digest::of([serde_json::json!([command, sandbox, environment]).to_string()]);
    if !blocking(|| workspace.needs_setup(&identity, contents.files)) {
        return Ok(Ok(()));
    }
    workspace.begin_setup()?;
    let ran = Launch::brief(cx, Program::Shell(command), sandbox)
        .run(cx, workspace, cancel)
        .await?;
    if !ran.passed {
        return Ok(Err(SetupFailed {
            how: ran.how,
            output: ran.output,
        }));
    }
    blocking(|| workspace.set_up(&identity, contents)).map(Ok)
}

/// A digest of all that the check's result depends on.
pub fn inputs(cx: &WorkContext, check: &Check, subject: &CheckTarget) -> Result<String> {
    let repo = &cx.project.repo;
    let carried = subject
        .carried
        .iter()
        .map(|(path, entry)| format!("{path:?} {entry:?}"));
    let stamp = |meta: std::fs::Metadata| (meta.len(), meta.mtime(), meta.mtime_nsec());
    let copied = cx.workspace_config.copies.iter().map(|path| {
        format!(
            "{path:?} {:?}",
            repo.root.join(path).metadata().ok().map(stamp)
        )
    });
    let rest = [
        repo.objects.tree(subject.commit)?.to_string(),
        check.identity(),
        cx.environment.digest(check.sandbox.is_some())?,
        command::to_run(&check.describe(), |_| false),
        format!(
            "{:?} {}",
            cx.project.settings.setup,
            subject.is_in_place(cx)
        ),
    ];
    Ok(digest::of(rest.into_iter().chain(carried).chain(copied)))
}

/// A failure is tried `verify_retries` more times, and is flaky if it then passes.
pub async fn run(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    let mut failed: Option<CheckRun> = None;
    for _ in 0..cx.project.settings.verify_retries {
        match reuse_or_run(cx, check, subject, failed.as_ref(), |_| false, cancel).await? {
            Ok(run) if !run.passed => failed = Some(run),
            result => return Ok(result),
        }
    }
    reuse_or_run(cx, check, subject, failed.as_ref(), |_| false, cancel).await
}

pub async fn run_once(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    reuse_or_run(cx, check, subject, None, |_| false, cancel).await
}

/// For the tip, where a failure judges nobody. One from an earlier run may have been the machine's.
pub async fn run_or_recall(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    reuse_or_run(
        cx,
        check,
        subject,
        None,
        |failure| failure.started_ms >= cx.limiter.since_ms,
        cancel,
    )
    .await
}

/// Gives a stored result on the same inputs, where the subject accepts one. Nothing stored counts
/// in place, where the files are more than the commit.
async fn reuse_or_run(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    failed: Option<&CheckRun>,
    failure_counts: impl Fn(&CheckRun) -> bool,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    let inputs = inputs(cx, check, subject)?;
    let _turn = cx.limiter.on(&inputs, cancel).await?;
    let counts = |run: &CheckRun| {
        (run.passed || failure_counts(run))
            && subject.accepts(run)
            && !subject.is_in_place(cx)
            && census::is_kept(cx, run)
    };
    let earlier = cx.history.check_on(&inputs)?.filter(counts);
    let is_new = earlier.is_none();
    let mut run = match earlier {
        Some(earlier) => CheckRun {
            purpose: subject.purpose,
            flaky: Vec::new(),
            ..earlier
        },
        None => match execute(cx, check, subject, cancel).await? {
            Ok(run) => run,
            failed => return Ok(failed),
        },
    };
    if let Some(failed) = failed.filter(|_| run.passed) {
        let census = census::with(cx, failed).unwrap_or_default().results;
        run.flaky = census.failures().map(|(id, _)| id.clone()).collect();
        if run.flaky.is_empty() {
            run.flaky
                .push(format!("`{}`", text::one_line(&run.command, 200)));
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

/// Runs it once, whatever is known of it.
pub async fn execute(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    let _turn = cx.limiter.slot(subject.terms.gives_way, cancel).await?;
    cx.runner()
        .check(cx, CheckSpec { check, subject }, cancel)
        .await
}

pub(crate) async fn run_here(
    cx: &WorkContext,
    CheckSpec { check, subject }: CheckSpec<'_>,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    let commit = subject.commit;
    let sandbox = check.sandbox.as_ref();
    let slot = cx.pool(Use::Check, sandbox.is_some()).take();
    let workspace = if subject.is_apart {
        Workspace::at(&cx.project.repo, &cx.workspace_config, slot.folder())
    } else {
        cx.workspace(&slot)
    };
    let contents = Contents {
        head: commit,
        files: commit,
        carried: &subject.carried,
        sealed_at: sandbox.map(|_| commit),
    };
    let inputs = inputs(cx, check, subject)?;
    let reset = || workspace.reset_for_check(&contents, subject.terms.is_cold);
    let was_warm = match prepare_by(reset, cx, &workspace, &contents, sandbox, cancel).await? {
        Ok(was_warm) => was_warm,
        Err(failed) => return Ok(Err(failed)),
    };
    if sandbox.is_none() && !workspace.is_in_place() {
        cx.environment.redirect_links(&workspace)?;
    }
    let line = match &check.probe {
        Probe::Shell(line) => line,
        Probe::Browser(_) => "",
    };
    let has = |path: &Path| {
        let entry = cx.project.repo.objects.entry(commit, path);
        entry.is_ok_and(|entry| entry.is_some()) || subject.carried.contains_key(path)
    };
    let script = command::to_run(line, has);
    let program = match &check.probe {
        Probe::Shell(_) => Program::Shell(&script),
        Probe::Browser(steps) => Program::Browser(steps),
    };
    let reports = blocking(|| Reports::before(line, check.report.as_deref(), workspace.folder()));
    let started_ms = clock::now_ms();
    let ran = Launch::brief(cx, program, sandbox)
        .run(cx, &workspace, cancel)
        .await?;
    let mut run = CheckRun {
        has_census: blocking(|| census::take(cx, &ran.id, line, &reports))?,
        id: ran.id,
        purpose: subject.purpose,
        unit: subject.unit.clone(),
        session: subject.session.clone(),
        command: cx.secrets.mask(&check.describe()),
        commit: commit.to_string(),
        inputs,
        started_ms,
        duration_ms: ran.ended.duration_ms,
        passed: ran.passed,
        how: ran.how,
        output: command::without_passes(&ran.output),
        exit_code: match ran.ended.exit {
            Ok(Exit::Code(code)) => Some(code),
            _ => None,
        },
        timed_out: ran.ended.cut == Some(Cut::TimeLimit),
        was_warm,
        flaky: Vec::new(),
    };
    if run.passed {
        let census = census::with(cx, &run).unwrap_or_default().results;
        let exists = |path: &Path| {
            has(path) || (subject.is_in_place(cx) && workspace.folder().join(path).exists())
        };
        if let Some(why) = expected_failure::violation(line, &census, &run.output, exists) {
            run.passed = false;
            run.how = why.into();
        }
    }
    Ok(Ok(run))
}

/// For a commit that no attempt is to blame for, where a failed `setup` needs a person.
pub async fn run_on_tip(
    cx: &WorkContext,
    check: &Check,
    subject: &CheckTarget,
    cancel: &Cancel,
) -> Result<CheckRun> {
    match run(cx, check, subject, cancel).await? {
        Ok(run) => Ok(run),
        Err(failed) => bail!(failed.refusal()),
    }
}

/// Whether the shell could not find or start a program.
pub fn could_not_start(run: &CheckRun) -> bool {
    matches!(run.exit_code, Some(126 | 127))
}
