//! People's decisions on their way into the job store. The journal keeps each too, so that none is
//! lost when git takes the job file back in time.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use checkpoints::decision::Decision;
use checkpoints::job::{RetroEntry, Status};
use checkpoints::journal::{Journal, Order};
use job::decisions;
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

/// What the user is told of a revert that was made with git.
pub fn notice_of(by_hand: &Decision) -> String {
    let Decision { by, .. } = by_hand;
    format!(
        "found a {}, by {by}; that work is not put back",
        by_hand.summary()
    )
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
            self.note(Edit::DoNot(decisions::warning_about(&work.unit)));
        }
    }

    /// Records a revert that a person has made with git. Gives the units that it drops.
    pub(crate) fn record_revert(&mut self, decision: Decision) -> Result<Vec<String>> {
        let order = Order {
            decision,
            unit: None,
        };
        let mut dropped = self.decide(&order)?;
        dropped.iter().for_each(|unit| self.note_dropped(unit));
        self.drop_taken_out(&order.decision);
        self.note(Edit::Unfinished);
        dropped.extend(order.decision.taken_out.into_iter().map(|work| work.unit));
        Ok(dropped)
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
