//! Running one check on one commit, in a workspace that no agent has written to.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, bail};
use checkpoints::job::Sandbox;
use checkpoints::journal::{CheckRun, Purpose};

use super::cancel::Cancel;
use super::launch::{Launch, Program};
use super::{Context, Use, blocking};
use crate::exit::Refusal;
use crate::git::Oid;
use crate::job::checks::{Check, Probe};
use crate::workspace::carried::Files;
use crate::workspace::{Contents, Workspace};
use crate::{clock, digest, text};

/// What a check is run on, and for whom.
#[derive(Clone)]
pub struct Subject {
    pub commit: Oid,
    pub carried: Files,
    pub purpose: Purpose,
    pub unit: Option<String>,
    pub session: Option<String>,
}

impl Subject {
    /// A commit with the job's folder as it is now, for no unit in particular.
    pub fn of(cx: &Context, commit: Oid, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            commit,
            carried: cx.carried_now()?,
            purpose,
            unit: None,
            session: None,
        })
    }
}

/// `setup` failed. Whose fault that is depends on what the workspace held.
#[derive(Debug)]
pub struct SetupFailed {
    pub how: String,
    pub output: String,
}

impl SetupFailed {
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
    cx: &Context,
    workspace: &Workspace<'_>,
    contents: &Contents<'_>,
    sandbox: Option<&Sandbox>,
    cancel: &Cancel,
) -> Result<Result<(), SetupFailed>> {
    if workspace.is_in_place() {
        return workspace.clear_scratch().map(Ok);
    }
    cancel.check()?;
    blocking(|| workspace.reset(contents))?;
    let Some(command) = &cx.project.settings.setup else {
        return Ok(Ok(()));
    };
    let identity = digest::of([serde_json::json!([command, sandbox]).to_string()]);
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
pub fn inputs(cx: &Context, check: &Check, subject: &Subject) -> Result<String> {
    let repo = &cx.project.repo;
    let carried = subject
        .carried
        .iter()
        .map(|(path, entry)| format!("{path:?} {entry:?}"));
    let stamp = |meta: std::fs::Metadata| (meta.len(), meta.mtime(), meta.mtime_nsec());
    let copied = cx.furnishing.copies.iter().map(|path| {
        format!(
            "{path:?} {:?}",
            repo.root.join(path).metadata().ok().map(stamp)
        )
    });
    let rest = [
        repo.objects.tree(subject.commit)?.to_string(),
        check.identity(),
        format!("{:?} {}", cx.project.settings.setup, cx.in_place),
    ];
    Ok(digest::of(rest.into_iter().chain(carried).chain(copied)))
}

/// A check that has passed on the same inputs is not run again. A stored failure never counts,
/// and nor does anything in place, where the files are more than the commit.
pub async fn run(
    cx: &Context,
    check: &Check,
    subject: &Subject,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    match cx.journal.check_on(&inputs(cx, check, subject)?)? {
        Some(earlier) if earlier.passed && !cx.in_place => Ok(Ok(earlier)),
        _ => run_anew(cx, check, subject, cancel).await,
    }
}

pub async fn run_anew(
    cx: &Context,
    check: &Check,
    subject: &Subject,
    cancel: &Cancel,
) -> Result<Result<CheckRun, SetupFailed>> {
    let (commit, sandbox) = (subject.commit, check.sandbox.as_ref());
    let slot = cx.pool(Use::Check, sandbox.is_some()).take();
    let workspace = cx.workspace(&slot);
    let contents = Contents {
        head: commit,
        files: commit,
        carried: &subject.carried,
        sealed_at: sandbox.map(|_| commit),
    };
    let inputs = inputs(cx, check, subject)?;
    if let Err(failed) = prepare(cx, &workspace, &contents, sandbox, cancel).await? {
        return Ok(Err(failed));
    }
    let program = match &check.probe {
        Probe::Shell(command) => Program::Shell(command),
        Probe::Browser(steps) => Program::Browser(steps),
    };
    let started_ms = clock::now_ms();
    let ran = Launch::brief(cx, program, sandbox)
        .run(cx, &workspace, cancel)
        .await?;
    let run = CheckRun {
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
        output: ran.output,
    };
    cx.journal.add_check(&run)?;
    Ok(Ok(run))
}

/// For a commit that no attempt is to blame for, where a failed `setup` needs a person.
pub async fn run_on_tip(
    cx: &Context,
    check: &Check,
    subject: &Subject,
    cancel: &Cancel,
) -> Result<CheckRun> {
    match run(cx, check, subject, cancel).await? {
        Ok(run) => Ok(run),
        Err(failed) => bail!(failed.refusal()),
    }
}
