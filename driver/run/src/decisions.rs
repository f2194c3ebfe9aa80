//! People's decisions on their way into the job store. The journal keeps each too, so that none is
//! lost when git takes the job file back in time.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use base::terminal;
use checkpoints::decision::Decision;
use checkpoints::job::{RetroEntry, Status};
use checkpoints::journal::{Journal, Order, UserCommand};
use job::Project;
use job::decisions::{self, by_hand, reverted, undone};
use repo::git::{Oid, Repo};

use super::job_store::{Edit, JobStore};

/// The journal's fact that holds every [`Order`] so far.
const ORDERS: &str = "decisions";

fn orders(journal: &Journal) -> Result<Vec<Order>> {
    Ok(journal.fact(ORDERS)?.unwrap_or_default())
}

pub fn forget_all(journal: &Journal) -> Result<()> {
    Ok(journal.set_fact::<Vec<Order>>(ORDERS, None)?)
}

impl JobStore {
    /// Notes the decision and its unit, unless the job has them. Gives the units to drop now.
    pub(crate) fn decide(&mut self, order: &Order) -> Result<Vec<String>> {
        let job = Arc::clone(&self.latest);
        let mut order = order.clone();
        let is_known = decisions::all(&job).any(|it| it.id == order.decision.id);
        if is_known || decisions::same_as(&job, &order.decision).is_some() {
            return Ok(Vec::new());
        }
        if let Some(unit) = &mut order.unit {
            // Another decision may have taken the id since this one was made.
            unit.id = decisions::free_id(&job, &unit.id);
            order.decision.unit = Some(unit.id.clone());
        }
        let is_open = |id: &String| job.unit(id).is_some_and(|it| !it.status.is_terminal());
        order.decision.dropped.retain(is_open);
        let mut all = orders(&self.journal)?;
        all.retain(|it| it.decision.id != order.decision.id);
        all.push(order.clone());
        self.journal.set_fact(ORDERS, Some(&all))?;
        self.note_order(&order);
        Ok(order.decision.dropped)
    }

    fn note_order(&mut self, order: &Order) {
        self.note(Edit::Retro(RetroEntry::of_decision(&order.decision)));
        if let Some(unit) = &order.unit {
            self.note(Edit::Add(Box::new(unit.clone())));
        }
    }

    fn note_dropped(&mut self, unit: &str) {
        self.note(Edit::Commanded {
            unit: unit.to_owned(),
            status: Status::Dropped,
        });
    }

    /// Drops the units whose work has left the branch by this decision.
    pub(crate) fn drop_taken_out(&mut self, decision: &Decision) {
        for work in &decision.taken_out {
            self.note_dropped(&work.unit);
            if self
                .latest
                .unit(&work.unit)
                .is_none_or(|it| it.merge().is_none())
            {
                self.note(Edit::DoNot(reverted::warning_about(&work.unit)));
            }
        }
    }

    /// Records the reverts that people have made or undone with git between these commits, and tells
    /// of each. Gives the units whose status that sets.
    pub(crate) fn record_reverts(
        &mut self,
        repo: &Repo,
        (from, to): (Oid, Oid),
        mut tell: impl FnMut(&str),
    ) -> Result<Vec<(String, Status)>> {
        let job = Arc::clone(&self.latest);
        let sessions = self.journal.sessions()?;
        let mut changed = Vec::new();
        for undone in undone::find(repo, &job, &sessions, from, to)? {
            tell(&format!(
                "{}; that work is checked again",
                undone.entry.trigger
            ));
            self.note(Edit::Retro(undone.entry));
            self.note(Edit::Unfinished);
            for (unit, commits) in undone.done {
                self.set_status(&unit, Status::Done, commits);
                changed.push((unit, Status::Done));
            }
            let asking = changed
                .iter()
                .flat_map(|(id, _)| reverted::asking_about(&job, id));
            for unit in Vec::from_iter(asking).into_iter().chain(undone.reopened) {
                changed.extend(self.apply_command(&UserCommand::Retry {
                    unit,
                    hint: None,
                    allow_test_changes: false,
                })?);
            }
        }
        for decision in by_hand::find(repo, &job, &sessions, from, to)? {
            let order = Order {
                decision,
                unit: None,
            };
            let mut dropped = self.decide(&order)?;
            dropped.iter().for_each(|unit| self.note_dropped(unit));
            let Decision { by, taken_out, .. } = &order.decision;
            let is_revert = |id: &str| job.unit(id).is_some_and(|it| it.merge().is_some());
            if taken_out.is_empty() || !taken_out.iter().all(|it| is_revert(&it.unit)) {
                let summary = order.decision.summary();
                tell(&format!(
                    "found a {summary}, by {by}; that work is not put back"
                ));
            }
            self.drop_taken_out(&order.decision);
            self.note(Edit::Unfinished);
            dropped.extend(taken_out.iter().map(|work| work.unit.clone()));
            changed.extend(dropped.into_iter().map(|unit| (unit, Status::Dropped)));
        }
        Ok(changed)
    }

    pub(crate) fn record_reverts_since_last_run(&mut self, project: &Project) -> Result<()> {
        if let Some(range) = by_hand::move_since_last_run(project, &self.latest)? {
            let tell = |words: &str| terminal::err(&format!("note: {words}"));
            self.record_reverts(&project.repo, range, tell)?;
        }
        self.flush_or_refuse()
    }

    /// Notes again the decisions that the file has lost, if they were made on the way to `tip`.
    pub(crate) fn restore_decisions(
        &mut self,
        repo: &Repo,
        tip: impl Fn() -> Result<Option<Oid>>,
        restored: &mut HashSet<String>,
    ) -> Result<()> {
        let known: HashSet<String> = decisions::all(&self.latest).map(|it| it.id).collect();
        for mut order in orders(&self.journal)? {
            let decision = &order.decision;
            if !known.contains(&decision.id)
                && let Some(tip) = tip()?
                && repo.is_ancestor(decision.tip, tip)?
                && restored.insert(decision.id.clone())
            {
                let was_dropped = |id: &str| {
                    let accepted = self.accepted.statuses.get(id);
                    accepted.is_some_and(|it| it.status == Status::Dropped)
                };
                let taken_out = decision.taken_out.iter().map(|work| &work.unit);
                let mut dropped = Vec::from_iter(taken_out.chain(&decision.dropped));
                dropped.retain(|id| was_dropped(id));
                if let Some(unit) = order.unit.as_mut().filter(|it| was_dropped(&it.id)) {
                    unit.status = Status::Dropped;
                }
                self.note_order(&order);
                dropped.into_iter().for_each(|unit| self.note_dropped(unit));
            }
        }
        Ok(())
    }
}
