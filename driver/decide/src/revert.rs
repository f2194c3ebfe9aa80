//! Taking landed work out with a new commit, and finding first what that does to other units.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::decision::{Action, Decision, UnitWork};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{Journal, Order, Purpose, Session};
use job::checks::{self, Check};
use job::decisions::{self, merge};
use job::{Project, account, rewritten};
use proof::merges::{self, Effect};
use repo::git::{Merged, Oid};
use serde::Serialize;
use work::check::CheckTarget;
use work::{WorkContext, base_commit};

use crate::order;

/// Past this many, the units that conflict are not narrowed down to those that must go.
const MOST_NARROWED: usize = 20;

#[derive(Default)]
pub struct Request {
    pub units: Vec<String>,
    /// Take the affected units out too.
    pub cascade: bool,
    /// Keep the affected units, and let an agent mend what breaks.
    pub keep: bool,
    pub by: Option<String>,
}

/// What a revert does. The lists of units are in the plan's order.
#[derive(Serialize)]
pub struct Preview {
    /// The landed units whose work is taken out.
    pub taken_out: Vec<String>,
    /// The units that have not landed, and are dropped.
    pub dropped: Vec<String>,
    /// Units that stay, although they depend on those.
    pub dependants: Vec<String>,
    /// Units that stay, and have changed the same lines since.
    pub conflicting: Vec<String>,
    /// The files in which the revert conflicts. No check is tried if there are any.
    pub conflicts: Vec<String>,
    pub failing: Vec<FailingCheck>,
}

/// A check that passes now, and fails without the work.
#[derive(Serialize)]
pub struct FailingCheck {
    /// The gate has none.
    pub units: Vec<String>,
    pub summary: String,
    pub output: String,
}

impl Preview {
    pub fn affects_others(&self) -> bool {
        !(self.dependants.is_empty() && self.conflicts.is_empty() && self.failing.is_empty())
    }
}

type Chosen = BTreeSet<String>;

struct Reverter<'a> {
    project: &'a Arc<Project>,
    branch: &'a str,
    tip: Oid,
    sessions: Vec<Session>,
}

/// There is no order if others are affected, and the request does not say what becomes of them.
pub async fn order(
    project: &Arc<Project>,
    request: &Request,
    cancel: &Cancel,
) -> Result<(Preview, Option<Order>)> {
    for id in &request.units {
        if order::landed_unit(project, id)?.merge().is_some() {
            bail!(Refusal::bad_input(
                format!("{id} is a revert or a sync, which cannot be reverted"),
                "`driver retry` has a reverted unit done anew"
            ));
        }
    }
    let (branch, tip) = decisions::branch(project)?;
    let journal = Journal::open_existing(&project.paths()?.journal())
        .ok()
        .flatten();
    let reverter = Reverter {
        project,
        branch,
        tip,
        sessions: account::sessions(&project.file, journal.as_ref())?,
    };
    let mut chosen = Chosen::from_iter(request.units.clone());
    let preview = loop {
        reverter.add_own_parts(&mut chosen);
        let (mut preview, merged) = reverter.preview(&chosen)?;
        let mut more = [preview.dependants.clone(), preview.conflicting.clone()].concat();
        if merged.conflicts.is_empty() && (more.is_empty() || !request.cascade) {
            preview.failing = reverter.failing(&chosen, merged.tree, cancel).await?;
            // A check that several units share does not tell which of them needs the work.
            let own = preview
                .failing
                .iter()
                .filter(|check| check.units.len() == 1);
            more.extend(own.flat_map(|check| check.units.clone()));
        }
        if more.is_empty() || !request.cascade {
            break preview;
        }
        chosen.extend(more);
    };
    if preview.affects_others() && !request.keep {
        return Ok((preview, None));
    }
    let order = reverter.order(request, &chosen, &preview)?;
    Ok((preview, Some(order)))
}

fn ids<'a>(units: impl Iterator<Item = &'a Unit>) -> Vec<String> {
    units.map(|unit| unit.id.clone()).collect()
}

impl Reverter<'_> {
    fn units(&self) -> impl Iterator<Item = &Unit> {
        let all = self.project.job.units.iter();
        all.filter(|unit| unit.status != Status::Dropped)
    }

    /// The open reverts of any chosen unit. The new one takes their place.
    fn replaced(&self, chosen: &Chosen) -> Vec<(&Unit, &Decision)> {
        let open = self.units().filter(|unit| unit.status != Status::Done);
        let mut found = Vec::from_iter(open.filter_map(|unit| Some((unit, unit.merge()?))));
        found.retain(|(_, decision)| {
            let overlaps = decision
                .taken_out
                .iter()
                .any(|it| chosen.contains(&it.unit));
            overlaps && matches!(decision.action, Action::Revert { .. })
        });
        found
    }

    /// Adds what goes with the chosen units whatever the request says.
    fn add_own_parts(&self, chosen: &mut Chosen) {
        let replaced = self.replaced(chosen);
        let works = replaced
            .iter()
            .flat_map(|(_, decision)| &decision.taken_out);
        chosen.extend(works.map(|work| work.unit.clone()));
        let redos = ids(self
            .units()
            .filter(|it| it.redoes().is_some_and(|id| chosen.contains(id))));
        chosen.extend(redos);
    }

    /// Newest first.
    fn works(&self, chosen: &Chosen) -> Result<Vec<UnitWork>> {
        let Project { repo, job, .. } = &**self.project;
        let mut works = Vec::new();
        for unit in self
            .units()
            .filter(|it| it.status == Status::Done && chosen.contains(&it.id))
        {
            let Some(work) = rewritten::work_of(repo, job, unit, &self.sessions) else {
                if unit.done_before && self.sessions.iter().all(|it| it.unit != unit.id) {
                    let reason = format!("{} was done before the job began", unit.id);
                    bail!(Refusal::bad_input(reason, "revert its commits with git"));
                }
                bail!(Refusal::needs_person(
                    format!(
                        "this clone cannot tell which commits are the work of {}",
                        unit.id
                    ),
                    "fetch the job's branch in full, or revert them with git and set the unit's `status` to \"dropped\""
                ));
            };
            works.push((repo.commits_between(work.head, self.tip)?.len(), work));
        }
        works.sort_by_key(|(later_commits, _)| *later_commits);
        Ok(works.into_iter().map(|(_, work)| work).collect())
    }

    fn undo(&self, chosen: &Chosen) -> Result<Merged> {
        merge::undo_all(&self.project.repo, &self.works(chosen)?, self.tip)
    }

    /// All but the checks.
    fn preview(&self, chosen: &Chosen) -> Result<(Preview, Merged)> {
        let merged = self.undo(chosen)?;
        let (landed, open): (Vec<_>, Vec<_>) = (self.units().filter(|it| chosen.contains(&it.id)))
            .partition(|unit| unit.status == Status::Done);
        let preview = Preview {
            taken_out: ids(landed.into_iter()),
            dropped: ids(open.into_iter()),
            dependants: self.dependants(chosen),
            conflicting: self.conflicting(chosen, &merged)?,
            conflicts: merged
                .conflicts
                .iter()
                .map(|it| it.to_string_lossy().into())
                .collect(),
            failing: Vec::new(),
        };
        Ok((preview, merged))
    }

    fn dependants(&self, chosen: &Chosen) -> Vec<String> {
        let mut reached = chosen.clone();
        loop {
            let new = self.units().filter(|unit| !reached.contains(&unit.id));
            let new = ids(new.filter(|unit| unit.depends_on.iter().any(|id| reached.contains(id))));
            if new.is_empty() {
                return ids(self
                    .units()
                    .filter(|it| reached.contains(&it.id) && !chosen.contains(&it.id)));
            }
            reached.extend(new);
        }
    }

    /// The later units that would have to go too, for the revert to have no conflict.
    fn conflicting(&self, chosen: &Chosen, merged: &Merged) -> Result<Vec<String>> {
        let Project { repo, job, .. } = &**self.project;
        let Some(oldest) = self
            .works(chosen)?
            .pop()
            .filter(|_| !merged.conflicts.is_empty())
        else {
            return Ok(Vec::new());
        };
        let later = repo.commits_between(oldest.head, self.tip)?;
        let mut found = Vec::new();
        for unit in self
            .units()
            .filter(|it| !chosen.contains(&it.id) && it.merge().is_none())
        {
            if unit.status == Status::Done
                && let Some(work) = rewritten::work_of(repo, job, unit, &self.sessions)
                && later.contains(&work.head)
                && (repo.objects.changes(work.base, work.head)?.iter())
                    .any(|it| merged.conflicts.contains(&it.path))
            {
                found.push(unit.id.clone());
            }
        }
        if found.len() <= MOST_NARROWED {
            let conflicts_with = |others: &[String]| {
                let all = chosen.iter().chain(others).cloned().collect();
                anyhow::Ok(self.undo(&all)?.conflicts.len())
            };
            let fewest = conflicts_with(&found)?;
            for id in found.clone() {
                let mut without = found.clone();
                without.retain(|other| *other != id);
                if conflicts_with(&without)? <= fewest {
                    found = without;
                }
            }
        }
        Ok(found)
    }

    /// Tries the checks of the units that stay, and the gate, on the reverted files.
    async fn failing(
        &self,
        chosen: &Chosen,
        tree: Oid,
        cancel: &Cancel,
    ) -> Result<Vec<FailingCheck>> {
        let Project {
            repo,
            job,
            settings,
            ..
        } = &**self.project;
        let units = Vec::from_iter(&job.units);
        let leaving = decisions::leaving(&units, |unit| unit.status);
        let status = |unit: &Unit| {
            let leaves = chosen.contains(&unit.id) || leaving.contains(unit.id.as_str());
            if leaves { Status::Dropped } else { unit.status }
        };
        let (checks, owners): (Vec<Check>, Vec<_>) = checks::at_the_end(&units, settings, status)
            .into_iter()
            .unzip();
        if checks.is_empty() || tree == repo.objects.tree(self.tip)? {
            return Ok(Vec::new());
        }
        terminal::err(&format!(
            "trying {} without the work",
            text::count(checks.len(), "check")
        ));
        let (mut cx, _folder) = WorkContext::temporary(Arc::clone(self.project), self.branch)?;
        cx.workspace_config.refs.job_start = base_commit::job_start(repo, &self.sessions);
        let commit = repo.commit(tree, [self.tip], "A trial of a revert")?;
        let target = CheckTarget {
            base: base_commit::of_job(&cx, commit)?,
            ..CheckTarget::of(&cx, commit, Purpose::Verify)?
        };
        let effects = merges::effects(&cx, &checks, self.tip, &target, cancel).await?;
        let if_broken = |(effect, units): (Effect, Vec<&str>)| match effect {
            Effect::Breaks(failure) => Some(FailingCheck {
                units: units.into_iter().map(String::from).collect(),
                summary: failure.summary,
                output: failure.output,
            }),
            _ => None,
        };
        Ok(effects
            .into_iter()
            .zip(owners)
            .filter_map(if_broken)
            .collect())
    }

    fn order(&self, request: &Request, chosen: &Chosen, preview: &Preview) -> Result<Order> {
        let project = self.project;
        let action = Action::Revert {
            may_mend: request.keep,
        };
        let replaced = self.replaced(chosen).into_iter().map(|(unit, _)| unit);
        let decision = Decision {
            taken_out: self.works(chosen)?,
            dropped: [preview.dropped.clone(), ids(replaced)].concat(),
            ..decisions::new(&project.repo, action, request.by.as_deref(), self.tip)?
        };
        let units = text::list(&preview.taken_out);
        let title = match &preview.taken_out[..] {
            [only] => format!(
                "Revert \"{}\"",
                text::one_line(&project.unit(only)?.title, 120)
            ),
            _ => format!("Revert {units}"),
        };
        let brief = format!(
            "A person has decided to take the work of {units} out of the branch. All other work must go on working without it. Do not put the reverted work back, whole or under another name. If another unit cannot do without it, report this unit as blocked, and say why."
        );
        let first = request.units.first().map_or("", String::as_str);
        let unit = order::merge_unit(project, format!("revert-{first}"), title, brief);
        Ok(order::of(project, decision, unit))
    }
}
