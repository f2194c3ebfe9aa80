//! Making generated files again, where the work and the branch have both changed them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::cancel::Cancel;
use base::text;
use checkpoints::journal::{Failure, FailureKind};
use repo::git::{Merged, Oid};
use repo::workspace::{Contents, Workspace};
use work::check::SetupFailed;
use work::collect::leaks::Leaks;
use work::launch::{Launch, Program};
use work::limiter::Needs;
use work::{Use, WorkContext, base_commit, blocking, setup};

use crate::candidate::{Candidate, Proof};

/// Gives the tree of `merged` with its conflicts made again, if `regenerate` names them all. The
/// commands start from the branch's version of each file, so that a lock file keeps what has landed.
pub async fn settle(
    cx: &WorkContext,
    candidate: &Candidate,
    merged: &Merged,
    cancel: &Cancel,
) -> Proof<Oid> {
    let repo = &cx.project.repo;
    let paths = &merged.conflicts;
    let commands = paths.iter().map(|it| cx.project.regenerating_command(it));
    // A fleet's code and tools are not for the driver's own machine.
    let (Some(commands), None) = (commands.collect(), &cx.fleet) else {
        return Ok(Err(conflict(paths, "")));
    };
    let maker = Maker {
        cx,
        candidate,
        paths,
        commands,
        cancel,
    };
    let tree = match maker.make(merged.tree, candidate.onto).await? {
        Ok(tree) => tree,
        failed => return Ok(failed),
    };
    // A line that the command does not make even for the work alone was a choice of the unit's,
    // such as a pinned version, and must not be lost in silence.
    let work = candidate.work()?;
    if blocking(|| maker.lacks_a_line(work.head, &[work.base, tree]))? {
        let alone = maker.make(work.head, work.base).await?.unwrap_or(work.base);
        if blocking(|| maker.lacks_a_line(work.head, &[work.base, tree, alone]))? {
            return Ok(Err(conflict(
                paths,
                ", and `regenerate` would lose its change",
            )));
        }
    }
    let changes = blocking(|| repo.objects.changes(merged.tree, tree))?;
    let leaks = blocking(|| Leaks::new(repo, &cx.secrets, candidate.onto).among(&changes))?;
    if !leaks.is_empty() {
        return Ok(Err(conflict(
            paths,
            ", and `regenerate` writes a secret there",
        )));
    }
    Ok(Ok(tree))
}

fn conflict(paths: &[PathBuf], why: &str) -> Failure {
    let paths = text::list(paths.iter().map(|path| path.display()));
    Failure {
        kind: FailureKind::Conflict,
        summary: format!("its work conflicts with the branch in {paths}{why}"),
        output: String::new(),
    }
}

struct Maker<'a> {
    cx: &'a WorkContext,
    candidate: &'a Candidate,
    paths: &'a [PathBuf],
    commands: BTreeSet<&'a str>,
    cancel: &'a Cancel,
}

impl Maker<'_> {
    /// `tree`, with the paths made from their versions in `start`.
    async fn make(&self, tree: Oid, start: Oid) -> Proof<Oid> {
        let Self { cx, cancel, .. } = *self;
        let settings = &cx.project.settings;
        let repo = &cx.project.repo;
        let sandbox = settings.sandbox_for(&self.candidate.unit);
        let holds_hidden_tests = self.candidate.session.exam.is_some();
        let _turn = (cx.limiter.take(Needs::of(&settings.exclusive), cancel)).await?;
        let usage = if holds_hidden_tests {
            Use::HiddenCheck
        } else {
            Use::Check
        };
        let slot = cx.pool(usage, sandbox.is_some()).take().await;
        let workspace = Workspace::at(repo, &cx.workspace_config, slot.folder());
        let before = blocking(|| repo.restore(tree, self.paths, start))?;
        let commit = blocking(|| repo.commit(before, [start], "The work, before `regenerate`"))?;
        let job_start = blocking(|| base_commit::of_job(cx, start))?;
        let contents = Contents {
            head: commit,
            files: commit,
            job_files: &cx.job_files_now()?,
            sealed_at: sandbox.map(|_| job_start),
            trunk_at: Some(job_start),
        };
        blocking(|| workspace.reset_for_check(&contents, false))?;
        // An install may well refuse a lock file that is behind its manifest.
        match setup::run(cx, &workspace, &contents, sandbox, cancel).await {
            Err(error) if !error.is::<SetupFailed>() => return Err(error),
            _ => {}
        }
        for command in &self.commands {
            let mut launch = Launch::brief(cx, Program::Shell(command), sandbox);
            launch.workdir = settings.workdir_for(None);
            let ran = launch.run(cx, &workspace, cancel).await?;
            if !ran.passed {
                let command = text::one_line(command, 200);
                let why = format!(", and `{command}` failed: {}", ran.how);
                let mut failure = conflict(self.paths, &why);
                if !holds_hidden_tests {
                    failure.output = ran.output;
                }
                return Ok(Err(failure));
            }
        }
        blocking(|| workspace.tree.with_changes_to(self.paths)).map(Ok)
    }

    /// Whether one of the paths has a line in `work` that it has in none of `others`.
    fn lacks_a_line(&self, work: Oid, others: &[Oid]) -> Result<bool> {
        for path in self.paths {
            let mut lines = self.lines_of(work, path)?;
            for other in others {
                let theirs = self.lines_of(*other, path)?;
                lines.retain(|line| !theirs.contains(line));
            }
            if !lines.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn lines_of(&self, tree: Oid, path: &Path) -> Result<HashSet<Vec<u8>>> {
        let objects = &self.cx.project.repo.objects;
        let entry = objects.entry(tree, path)?;
        let content = entry.map(|it| objects.blob(it.id)).transpose()?;
        let content = content.unwrap_or_default();
        let lines = content.split(|byte| *byte == b'\n');
        Ok(lines.filter(|it| !it.is_empty()).map(Vec::from).collect())
    }
}
