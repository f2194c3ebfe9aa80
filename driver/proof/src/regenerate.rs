//! Making generated files again, where the work and the branch have both changed them.

use std::collections::BTreeSet;

use base::cancel::Cancel;
use base::text;
use checkpoints::job::Unit;
use checkpoints::journal::{Failure, FailureKind};
use repo::git::{Merged, Oid};
use repo::workspace::{Contents, Workspace};
use work::check::SetupFailed;
use work::collect::leaks::Leaks;
use work::launch::{Launch, Program};
use work::limiter::Needs;
use work::{Use, WorkContext, base_commit, blocking, setup};

use crate::candidate::Proof;

/// Gives the tree of `merged` with its conflicts made again, if `regenerate` names them all. The
/// commands start from the branch's version of each file, so that a lock file keeps what has landed.
pub async fn settle(
    cx: &WorkContext,
    unit: &Unit,
    merged: &Merged,
    onto: Oid,
    holds_hidden_tests: bool,
    cancel: &Cancel,
) -> Proof<Oid> {
    let project = &*cx.project;
    let repo = &project.repo;
    let paths = &merged.conflicts;
    let fail = |why: String, output| {
        let paths = text::list(paths.iter().map(|path| path.display()));
        Ok(Err(Failure {
            kind: FailureKind::Conflict,
            summary: format!("its work conflicts with the branch in {paths}{why}"),
            output,
        }))
    };
    let commands = paths.iter().map(|path| project.regenerating_command(path));
    // A fleet's code and tools are not for the driver's own machine.
    let (Some(commands), None) = (commands.collect::<Option<BTreeSet<_>>>(), &cx.fleet) else {
        return fail(String::new(), String::new());
    };
    let sandbox = project.settings.sandbox_for(unit);
    let _turn = (cx
        .limiter
        .take(Needs::of(&project.settings.exclusive), cancel))
    .await?;
    let usage = if holds_hidden_tests {
        Use::HiddenCheck
    } else {
        Use::Check
    };
    let slot = cx.pool(usage, sandbox.is_some()).take();
    let workspace = Workspace::at(repo, &cx.workspace_config, slot.folder());
    let before = blocking(|| repo.restore(merged.tree, paths, onto))?;
    let commit = blocking(|| repo.commit(before, [onto], "The work, before `regenerate`"))?;
    let job_start = blocking(|| base_commit::of_job(cx, onto))?;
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
    for command in commands {
        let mut launch = Launch::brief(cx, Program::Shell(command), sandbox);
        launch.workdir = project.settings.workdir_for(None);
        let ran = launch.run(cx, &workspace, cancel).await?;
        if !ran.passed {
            let command = text::one_line(command, 200);
            let why = format!(", and `{command}` failed: {}", ran.how);
            return fail(
                why,
                if holds_hidden_tests {
                    String::new()
                } else {
                    ran.output
                },
            );
        }
    }
    blocking(|| {
        let mut changes = repo
            .objects
            .changes(before, workspace.tree.with_changes_to(paths)?)?;
        changes.retain(|change| project.is_generated(&change.path));
        // The unit's change to such a file would be lost in silence.
        if paths
            .iter()
            .any(|path| changes.iter().all(|it| it.path != *path))
        {
            return fail(
                ", and `regenerate` does not make its change".into(),
                String::new(),
            );
        }
        if !Leaks::new(repo, &cx.secrets, onto)
            .among(&changes)?
            .is_empty()
        {
            return fail(
                ", and `regenerate` writes a secret there".into(),
                String::new(),
            );
        }
        let edits = changes.iter().map(|change| (&*change.path, change.new));
        repo.edit_tree(Some(before), edits).map(Ok)
    })
}
