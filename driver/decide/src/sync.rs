//! Bringing the base into the job's branch, by a merge commit.

use anyhow::Result;
use base::exit::Refusal;
use checkpoints::decision::{Action, Decision};
use checkpoints::journal::Order;
use job::decisions::{self, by_hand, merge};
use job::{Project, account, base_branch};
use repo::git::Oid;
use serde::Serialize;

use crate::order;

/// What a sync would bring in.
#[derive(Serialize)]
pub struct Preview {
    pub branch: String,
    pub base: String,
    pub commit: Oid,
    /// How many commits of the base the branch lacks.
    pub commits: usize,
    /// The files that an agent will have to resolve.
    pub conflicts: Vec<String>,
    /// Units that were merged into the base and reverted there. The sync drops them.
    pub taken_out: Vec<String>,
}

/// `onto` is a revision, in place of the job's base. There is no order if the branch has it already.
pub fn order(
    project: &Project,
    onto: Option<&str>,
    by: Option<&str>,
) -> Result<(Preview, Option<Order>)> {
    let Project {
        repo, job, file, ..
    } = project;
    let (branch, tip) = decisions::branch(project)?;
    let (base, commit) = match onto {
        Some(name) => {
            let unknown = Refusal::bad_input(
                format!("{name} names no commit"),
                "fetch it, or name another",
            );
            (name.to_owned(), repo.resolve(name)?.ok_or(unknown)?)
        }
        None => {
            let unknown = Refusal::bad_input(
                format!("{branch} has no base branch"),
                "name one with --onto",
            );
            let base = base_branch::find(repo, job, branch)?.ok_or(unknown)?;
            (base.name, base.commit)
        }
    };
    let mut preview = Preview {
        branch: branch.to_owned(),
        base: base.clone(),
        commit,
        commits: repo.commits_between(tip, commit)?.len(),
        conflicts: Vec::new(),
        taken_out: Vec::new(),
    };
    if preview.commits == 0 {
        return Ok((preview, None));
    }
    let sessions = account::ledger_sessions(file)?;
    let reverts = by_hand::find(repo, job, &sessions, tip, commit)?;
    let is_sync = |it: &Decision| matches!(it.action, Action::Sync { .. });
    let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
    let older = open.filter(|unit| unit.merge().is_some_and(is_sync));
    let brief = format!(
        "Bring {base} into the job's branch, so that both its changes and the job's work hold. `git log $DRIVER_BASE^1..$DRIVER_BASE^2` shows what it brings. Undo neither side."
    );
    let mut unit = order::merge_unit(
        project,
        "sync".into(),
        format!("Merge {base} into {branch}"),
        brief,
    );
    unit.depends_on = older.map(|unit| unit.id.clone()).collect();
    let decision = Decision {
        taken_out: reverts.iter().flat_map(|it| it.taken_out.clone()).collect(),
        dropped: reverts.iter().flat_map(|it| it.dropped.clone()).collect(),
        ..decisions::new(repo, Action::Sync { base, commit }, by, tip)?
    };
    let conflicts = merge::onto(project, &decision, tip)?.conflicts;
    preview.conflicts = conflicts
        .iter()
        .map(|it| it.to_string_lossy().into())
        .collect();
    preview.taken_out = decision
        .taken_out
        .iter()
        .map(|it| it.unit.clone())
        .collect();
    Ok((preview, Some(order::of(project, decision, unit))))
}
