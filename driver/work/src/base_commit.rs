//! `DRIVER_BASE`, the commit that a unit's work starts from, and what else a check can see of history.

use std::collections::BTreeMap;

use anyhow::Result;
use checkpoints::journal::Session;
use guard::scripts::scripts_of;
use job::checks::Check;
use repo::git::{Entry, Oid, Repo};
use repo::workspace::job_files::Files;

use crate::WorkContext;

pub const VARIABLE: &str = "DRIVER_BASE";

pub fn variable(base: Oid) -> BTreeMap<String, String> {
    [(VARIABLE.to_owned(), base.to_string())].into()
}

/// The commit that the first of the job's `sessions` started from, if this clone has it.
pub fn job_start(repo: &Repo, sessions: &[Session]) -> Option<Oid> {
    let starts = sessions.iter().flat_map(|session| {
        let worked_on = session.work.as_ref().map(|work| &work.base);
        let landed_on = session.landing.as_ref().map(|landing| &landing.onto);
        [Some(&session.tip), worked_on, landed_on]
    });
    let is_here = |id: &Oid| repo.objects.has_commit(*id);
    starts.flatten().copied().find(is_here)
}

/// The base for a check of all the job's work up to `commit`.
pub fn of_job(cx: &WorkContext, commit: Oid) -> Result<Oid> {
    (cx.workspace_config.refs).job_start_before(&cx.project.repo, commit)
}

/// What a check's result may depend on beside its files. `base` counts only if something names its
/// variable, so that the run which proved one unit can still be the baseline of the next.
pub(crate) fn as_input(
    cx: &WorkContext,
    check: &Check,
    base: Oid,
    commit: Oid,
    job_files: &Files,
) -> String {
    let repo = &cx.project.repo;
    let config = &cx.workspace_config;
    let names_it = |entry: &Entry| {
        let content = repo.objects.small_blob(entry.id).unwrap_or_default();
        String::from_utf8_lossy(&content).contains(VARIABLE)
    };
    let entry_of = |path| repo.objects.entry(commit, path).ok().flatten();
    let command = check.line();
    let scripts = scripts_of(command, &check.workdir);
    let is_read = base != commit
        && (command.contains(VARIABLE)
            || check.hidden.is_some()
            || scripts
                .iter()
                .filter_map(|it| entry_of(it))
                .any(|it| names_it(&it))
            || job_files.values().any(names_it)
            || repo.has_text(VARIABLE));
    let branches = config.refs.base_branches(&config.branch);
    format!("{branches:?} {:?}", is_read.then_some(base))
}
