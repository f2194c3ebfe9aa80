//! The graph of units, and which of them are ready.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use crate::{Limits, Millis, ProviderId, Spend, SpentBudget, Step, Unit, UnitId, UnitState};

/// Whether two entries of `touches` can name the same file.
pub type Overlap = fn(&str, &str) -> bool;

/// Sorts the unit with the longest path ahead first.
pub(crate) type Rank = (Reverse<Millis>, usize, UnitId);

#[derive(Clone, Debug, Default)]
struct Links {
    dependants: Vec<UnitId>,
    unfinished_dependencies: usize,
    path_ahead: Millis,
}

/// What a unit's sessions have used up. It outlasts a new definition of the unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Used {
    /// Attempts used since the unit last got a fresh set.
    pub attempts: u32,
    /// What the unit's ended sessions have spent.
    pub spend: Spend,
    /// How often a review has sent work back since it last ended or asked a person.
    pub review_rounds: u32,
    /// Sessions in a row that ended unfinished.
    pub unfinished: u32,
    /// Its step, once that is no longer the first.
    pub step: Option<Step>,
    /// Examiners in a row whose tests were no use.
    pub failed_exams: u32,
    pub has_been_ruled: bool,
    /// Its latest work was handed to a second reader.
    pub was_suspect: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    units: Vec<Unit>,
    used: Vec<Used>,
    /// What the job's ended sessions have spent.
    pub spent: Spend,
    links: Vec<Links>,
    /// Ready units by provider, so that those of a paused provider are skipped at once.
    ready: BTreeMap<Option<ProviderId>, BTreeSet<Rank>>,
    /// The ready units whose step is an exam or a second reading, and may be passed over.
    optional: BTreeSet<UnitId>,
    /// The ready units whose exam is behind them.
    examined: BTreeSet<UnitId>,
    /// In flight or leased.
    taken: BTreeSet<UnitId>,
    unfinished: usize,
    by_path: bool,
    overlap: Overlap,
}

impl Index<UnitId> for Plan {
    type Output = Unit;

    fn index(&self, id: UnitId) -> &Unit {
        &self.units[id.0]
    }
}

impl Plan {
    pub fn new(units: Vec<Unit>, by_path: bool, overlap: Overlap) -> Self {
        let mut plan = Self {
            used: vec![Used::default(); units.len()],
            units,
            spent: Spend::default(),
            taken: BTreeSet::new(),
            optional: BTreeSet::new(),
            examined: BTreeSet::new(),
            overlap,
            links: Vec::new(),
            ready: BTreeMap::new(),
            unfinished: 0,
            by_path,
        };
        plan.link();
        plan
    }

    pub fn ids(&self) -> impl Iterator<Item = UnitId> + use<> {
        (0..self.units.len()).map(UnitId)
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn ready(&self) -> impl Iterator<Item = (Option<ProviderId>, &BTreeSet<Rank>)> {
        self.ready
            .iter()
            .filter(|(_, ranks)| !ranks.is_empty())
            .map(|(provider, ranks)| (*provider, ranks))
    }

    pub fn leased(&self) -> impl Iterator<Item = UnitId> {
        let taken = self.taken.iter().copied();
        taken.filter(|unit| self[*unit].state == UnitState::Leased)
    }

    pub fn ready_for_optional_step(&self) -> Vec<UnitId> {
        self.optional.iter().copied().collect()
    }

    pub fn examined_and_ready(&self) -> usize {
        self.examined.len()
    }

    pub fn has_unit_in_flight(&self) -> bool {
        self.taken.iter().any(|it| self[*it].state.is_in_flight())
    }

    /// Whether a unit that is in flight or leased touches the same files, or has one of the same
    /// `exclusive` names. An examiner touches only tests of its own.
    pub fn has_rival(&self, id: UnitId) -> bool {
        let files_of = |id: UnitId| match self.step(id) {
            Step::Exam if self[id].state != UnitState::Leased => &[][..],
            _ => &self[id].touches,
        };
        let are_files_in_use = files_of(id).iter().any(|ours| {
            let mut in_use = self.taken.iter().flat_map(|other| files_of(*other));
            in_use.any(|theirs| (self.overlap)(ours, theirs))
        });
        let is_in_use = |name| {
            self.taken
                .iter()
                .any(|it| self[*it].exclusive.contains(name))
        };
        are_files_in_use || self[id].exclusive.iter().any(is_in_use)
    }

    /// The step of its session, or of its next one. A step is passed over if the unit has lost the
    /// role for it since an earlier run.
    pub fn step(&self, id: UnitId) -> Step {
        let unit = &self[id];
        let is_open = !unit.state.is_in_flight();
        match self.used(id).step {
            None if unit.examiner.is_some() => Step::Exam,
            None => Step::Work,
            Some(step) if is_open && step.is_examiners() && unit.examiner.is_none() => Step::Work,
            Some(Step::Reading) if is_open && unit.reader.is_none() => Step::Reproof,
            Some(step) => step,
        }
    }

    pub fn set_step(&mut self, id: UnitId, step: Step) {
        self.change_used(id, |used| used.step = Some(step));
    }

    /// Of the unit's step.
    pub fn provider(&self, id: UnitId) -> Option<ProviderId> {
        match self.step(id) {
            Step::Work => self[id].provider,
            Step::Exam | Step::Ruling => self[id].examiner,
            Step::Reading => self[id].reader,
            Step::Reproof => None,
        }
    }

    /// The unit's own, for its step.
    pub fn limits(&self, id: UnitId) -> Limits {
        self[id].limits.for_step(self.step(id))
    }

    pub fn used(&self, id: UnitId) -> Used {
        self.used[id.0]
    }

    pub fn change_used(&mut self, id: UnitId, change: impl FnOnce(&mut Used)) {
        change(&mut self.used[id.0]);
        self.refresh(id);
    }

    /// `None` is a unit that has left the job.
    pub fn charge(&mut self, unit: Option<UnitId>, step: Step, spend: Spend) {
        self.spent = self.spent + spend;
        if let Some(id) = unit {
            self.used[id.0].spend = self.used[id.0].spend + spend.of_unit(step);
        }
    }

    /// The budgets that keep this unit from spending more. `limits` are the job's.
    pub fn budgets_reached(
        &self,
        id: UnitId,
        limits: Limits,
        by_job: Spend,
        by_unit: Spend,
    ) -> Vec<SpentBudget> {
        let has_model = self.provider(id).is_some();
        let of_unit = self.limits(id).reached(by_unit, has_model, Some(id));
        limits
            .reached(by_job, has_model, None)
            .chain(of_unit)
            .collect()
    }

    /// A redefined unit keeps its state, unless the change brings it into the run.
    pub fn update(&mut self, changes: Vec<(UnitId, Unit)>) {
        for (id, unit) in changes {
            match self.units.get_mut(id.0) {
                Some(old) if old.state.is_in_flight() => {}
                Some(old) if old.state == UnitState::Skipped => *old = unit,
                Some(old) => {
                    *old = Unit {
                        state: old.state,
                        ..unit
                    }
                }
                None => self.units.push(unit),
            }
        }
        self.used.resize(self.units.len(), Used::default());
        self.link();
    }

    /// The one place where a unit's state changes.
    pub fn set(&mut self, id: UnitId, state: UnitState) {
        let old = std::mem::replace(&mut self.units[id.0].state, state);
        self.refresh(id);
        self.unfinished += usize::from(old.is_finished());
        self.unfinished -= usize::from(state.is_finished());
        let step = match (old.holds_dependants_up(), state.holds_dependants_up()) {
            (false, true) => 1,
            (true, false) => -1,
            _ => return,
        };
        for dependant in self.links[id.0].dependants.clone() {
            let count = &mut self.links[dependant.0].unfinished_dependencies;
            *count = count.saturating_add_signed(step);
            self.refresh(dependant);
        }
    }

    fn refresh(&mut self, id: UnitId) {
        let unit = &self.units[id.0];
        let links = &self.links[id.0];
        if unit.state.is_in_flight() || unit.state == UnitState::Leased {
            self.taken.insert(id);
        } else {
            self.taken.remove(&id);
        }
        let path_ahead = if self.by_path { links.path_ahead } else { 0 };
        let rank = (Reverse(path_ahead), unit.order, id);
        for ranks in self.ready.values_mut() {
            ranks.remove(&rank);
        }
        self.optional.remove(&id);
        self.examined.remove(&id);
        if unit.state == UnitState::Open && links.unfinished_dependencies == 0 {
            match self.step(id) {
                Step::Reading => self.optional.insert(id),
                // Only a limit of the unit's own makes an exam optional.
                Step::Exam => unit.limits.has_metered() && self.optional.insert(id),
                _ => unit.examiner.is_some() && self.examined.insert(id),
            };
            let provider = self.provider(id);
            self.ready.entry(provider).or_default().insert(rank);
        }
    }

    fn link(&mut self) {
        self.links = vec![Links::default(); self.units.len()];
        self.unfinished = 0;
        for (id, unit) in self.ids().zip(&self.units) {
            self.unfinished += usize::from(!unit.state.is_finished());
            for &dependency in &unit.depends_on {
                self.links[dependency.0].dependants.push(id);
                let open = self.units[dependency.0].state.holds_dependants_up();
                self.links[id.0].unfinished_dependencies += usize::from(open);
            }
        }
        self.measure_paths();
        self.ready.clear();
        self.ids().for_each(|id| self.refresh(id));
    }

    /// Works back from the units that nothing open depends on.
    fn measure_paths(&mut self) {
        let is_open = |id: &UnitId| !self.units[id.0].state.is_finished();
        let mut unmeasured: Vec<usize> = self
            .links
            .iter()
            .map(|links| links.dependants.iter().filter(|id| is_open(id)).count())
            .collect();
        let mut next: Vec<UnitId> = self
            .ids()
            .filter(|id| is_open(id) && unmeasured[id.0] == 0)
            .collect();
        while let Some(id) = next.pop() {
            let unit = &self.units[id.0];
            let path = self.links[id.0]
                .path_ahead
                .saturating_add(unit.estimate.max(1));
            self.links[id.0].path_ahead = path;
            for &dependency in unit.depends_on.iter().filter(|id| is_open(id)) {
                let ahead = &mut self.links[dependency.0].path_ahead;
                *ahead = path.max(*ahead);
                unmeasured[dependency.0] -= 1;
                if unmeasured[dependency.0] == 0 {
                    next.push(dependency);
                }
            }
        }
    }
}
