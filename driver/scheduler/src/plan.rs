//! The graph of units, and which of them are ready.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use crate::used::Used;
use crate::{
    Limits, Millis, ProviderId, RecordStage, SessionRecord, Spend, SpentBudget, Step, Unit, UnitId,
    UnitState,
};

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

/// What a session needs. Ready units are kept by lane, so that those of a paused provider or a
/// spent budget are skipped at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lane {
    pub step: Step,
    pub provider: Option<ProviderId>,
}

impl Lane {
    /// Those of `limits` that keep its sessions from spending more. A reproof costs nothing.
    pub fn reached(
        self,
        limits: Limits,
        spent: Spend,
        unit: Option<UnitId>,
    ) -> impl Iterator<Item = SpentBudget> {
        let limits = match self.step {
            Step::Reproof => Limits::default(),
            _ => limits,
        };
        limits.reached(spent, self.provider.is_some(), unit)
    }

    /// Whether the unit's work is finished, and waits for this step.
    pub fn has_finished_work(self) -> bool {
        !matches!(self.step, Step::Exam | Step::Work)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    units: Vec<Unit>,
    used: Vec<Used>,
    /// What the job's ended sessions have spent.
    pub spent: Spend,
    links: Vec<Links>,
    /// By provider and step.
    ready: BTreeMap<Option<ProviderId>, [BTreeSet<Rank>; Step::ALL.len()]>,
    /// By provider, the ready units whose exam is behind them, and that can afford their work.
    examined: BTreeMap<Option<ProviderId>, BTreeSet<UnitId>>,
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
            examined: BTreeMap::new(),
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

    pub fn ready(&self) -> impl Iterator<Item = (Lane, &BTreeSet<Rank>)> {
        self.ready.iter().flat_map(|(&provider, by_step)| {
            let lanes = by_step.iter().enumerate().filter(|(_, it)| !it.is_empty());
            lanes.map(move |(place, ranks)| {
                let step = Step::ALL[place];
                (Lane { step, provider }, ranks)
            })
        })
    }

    pub fn leased(&self) -> impl Iterator<Item = UnitId> {
        let taken = self.taken.iter().copied();
        taken.filter(|unit| self[*unit].state == UnitState::Leased)
    }

    /// The units whose own work is being done or proven.
    pub fn at_work(&self) -> impl Iterator<Item = (UnitId, &Unit)> {
        let taken = self.taken.iter().map(|id| (*id, &self[*id]));
        taken.filter(|(id, unit)| unit.state.is_in_flight() && self.step(*id).is_attempt())
    }

    /// How many examined units wait to be worked on by this provider.
    pub fn examined_and_ready(&self, provider: Option<ProviderId>) -> usize {
        self.examined.get(&provider).map_or(0, BTreeSet::len)
    }

    /// Whether a unit that is in flight or leased touches the same files as this step would, or has
    /// one of the same `exclusive` names. An examiner touches only tests of its own.
    pub fn has_rival(&self, id: UnitId, step: Step) -> bool {
        let is_examined = |it: UnitId| self[it].state.is_in_flight() && self.step(it) == Step::Exam;
        let is_touched = |ours: &String| {
            let working = self.taken.iter().filter(|it| !is_examined(**it));
            let mut in_use = working.flat_map(|it| &self[*it].touches);
            in_use.any(|theirs| (self.overlap)(ours, theirs))
        };
        let is_in_use = |name| {
            self.taken
                .iter()
                .any(|it| self[*it].exclusive.contains(name))
        };
        (step != Step::Exam && self[id].touches.iter().any(is_touched))
            || self[id].exclusive.iter().any(is_in_use)
    }

    /// The step of its session, or of its next one. A step is passed over if the unit has lost the
    /// role for it since an earlier run.
    pub fn step(&self, id: UnitId) -> Step {
        let unit = &self[id];
        let used = &self.used[id.0];
        if unit.state.is_in_flight() {
            return used.session_step;
        }
        match used.progress.step {
            Step::Ruling if unit.examiner.is_some() => Step::Ruling,
            Step::Reading if unit.reader.is_some() => Step::Reading,
            Step::Reading | Step::Reproof => Step::Reproof,
            _ if self.needs_exam(id) => Step::Exam,
            _ => Step::Work,
        }
    }

    /// An exam whose share of the unit's budget is spent is passed over.
    fn needs_exam(&self, id: UnitId) -> bool {
        self[id].examiner.is_some()
            && !self.used[id.0].progress.is_past_exam
            && self.affords(id, Step::Exam)
    }

    pub fn set_session_step(&mut self, id: UnitId, step: Step) {
        self.used[id.0].session_step = step;
    }

    pub fn lane(&self, id: UnitId, step: Step) -> Lane {
        let provider = match step {
            Step::Work => self[id].provider,
            Step::Exam | Step::Ruling => self[id].examiner,
            Step::Reading => self[id].reader,
            Step::Reproof => None,
        };
        Lane { step, provider }
    }

    /// Of the unit's step.
    pub fn provider(&self, id: UnitId) -> Option<ProviderId> {
        self.lane(id, self.step(id)).provider
    }

    /// The unit's own, for its step.
    pub fn limits(&self, id: UnitId) -> Limits {
        self[id].limits.for_step(self.step(id))
    }

    /// Whether the unit's own budget has room for this step.
    pub fn affords(&self, id: UnitId, step: Step) -> bool {
        let limits = self[id].limits.for_step(step);
        let mut reached = self
            .lane(id, step)
            .reached(limits, self.used[id.0].spend, Some(id));
        reached.next().is_none()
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

    /// Counts a session of an earlier run, as far as it has come.
    pub fn count(&mut self, record: &SessionRecord) {
        self.charge(record.unit, record.step, record.spend);
        let Some(id) = record.unit else {
            return;
        };
        self.change_used(id, |used| match record.stage {
            RecordStage::Closed(closing) => used.count(record.step, closing, record.next_step),
            _ => used.session_step = record.step,
        });
    }

    /// The budgets that keep this unit from spending more on `step`. `limits` are the job's.
    pub fn budgets_reached(
        &self,
        id: UnitId,
        step: Step,
        limits: Limits,
        by_job: Spend,
        by_unit: Spend,
    ) -> Vec<SpentBudget> {
        let lane = self.lane(id, step);
        let of_unit = lane.reached(self[id].limits.for_step(step), by_unit, Some(id));
        lane.reached(limits, by_job, None).chain(of_unit).collect()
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
        for ranks in self.ready.values_mut().flatten() {
            ranks.remove(&rank);
        }
        self.examined.entry(unit.provider).or_default().remove(&id);
        if unit.state != UnitState::Open || links.unfinished_dependencies > 0 {
            return;
        }
        let Lane { step, provider } = self.lane(id, self.step(id));
        self.ready.entry(provider).or_default()[step as usize].insert(rank);
        if step == Step::Work && unit.examiner.is_some() && self.affords(id, step) {
            self.examined.entry(provider).or_default().insert(id);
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
        self.examined.clear();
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
