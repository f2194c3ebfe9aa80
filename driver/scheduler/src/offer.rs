//! Which units an agent outside a run may lease. The rules are those by which a run starts a unit.

use crate::plan::Plan;
use crate::{Limits, Overlap, SessionRecord, SpentBudget, Step, Unit, UnitId};

#[derive(Debug, Default)]
pub struct Offer {
    /// In the order of the units given.
    pub free: Vec<UnitId>,
    /// The budgets that keep ready units back.
    pub spent_budgets: Vec<SpentBudget>,
}

/// `limits` are the job's. `waiting` is as [`Start::waiting`](crate::Start::waiting).
pub fn offer(
    units: Vec<Unit>,
    history: &[SessionRecord],
    limits: Limits,
    waiting: bool,
    overlap: Overlap,
) -> Offer {
    let mut plan = Plan::new(units, false, overlap);
    for record in history {
        plan.count(record);
    }
    let mut offer = Offer::default();
    // An outside agent does the work itself, which would throw finished work away.
    let lanes = plan.ready().filter(|(lane, _)| !lane.has_finished_work());
    for &(.., id) in lanes.flat_map(|(_, ranks)| ranks) {
        let reached = plan.budgets_reached(id, Step::Work, limits, plan.spent, plan.used(id).spend);
        if reached.is_empty() && !waiting && !plan.has_rival(id, Step::Work) {
            offer.free.push(id);
        }
        offer.spent_budgets.extend(reached);
    }
    offer.free.sort();
    offer.spent_budgets.sort();
    offer.spent_budgets.dedup();
    offer
}
