//! The graph of units, and which of them are ready.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use crate::{Millis, ProviderId, Spend, Standing, Unit, UnitId};

/// Sorts the unit with the longest path ahead first.
pub(crate) type Rank = (Reverse<Millis>, usize, UnitId);

#[derive(Clone, Debug, Default)]
struct Links {
    dependants: Vec<UnitId>,
    unfinished_dependencies: usize,
    path_ahead: Millis,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    units: Vec<Unit>,
    links: Vec<Links>,
    /// By provider, so that a paused one's units need not be looked at.
    ready: BTreeMap<Option<ProviderId>, BTreeSet<Rank>>,
    unfinished: usize,
    by_path: bool,
}

impl Index<UnitId> for Plan {
    type Output = Unit;

    fn index(&self, id: UnitId) -> &Unit {
        &self.units[id.0]
    }
}

impl Plan {
    pub fn new(units: Vec<Unit>, by_path: bool) -> Self {
        let mut plan = Self {
            units,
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

    pub fn update(&mut self, changes: Vec<(UnitId, Unit)>) {
        for (id, unit) in changes {
            match self.units.get_mut(id.0) {
                Some(old) if matches!(old.standing, Standing::Working | Standing::Proving) => {}
                Some(old) => *old = unit,
                None => self.units.push(unit),
            }
        }
        self.link();
    }

    pub fn add_dependency(&mut self, id: UnitId, dependency: UnitId) {
        self.units[id.0].depends_on.push(dependency);
        self.link();
    }

    pub fn charge(&mut self, id: UnitId, spend: Spend) {
        self.units[id.0].spent = self[id].spent + spend;
    }

    pub fn set_attempts_used(&mut self, id: UnitId, attempts: u32) {
        self.units[id.0].attempts_used = attempts;
    }

    /// The one place where a unit's standing changes.
    pub fn set(&mut self, id: UnitId, standing: Standing) {
        let old = std::mem::replace(&mut self.units[id.0].standing, standing);
        self.refresh(id);
        self.unfinished += usize::from(old == Standing::Finished);
        self.unfinished -= usize::from(standing == Standing::Finished);
        let step = match (old.holds_dependants_up(), standing.holds_dependants_up()) {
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
        let (unit, links) = (&self.units[id.0], &self.links[id.0]);
        let rank = (
            Reverse(if self.by_path { links.path_ahead } else { 0 }),
            unit.order,
            id,
        );
        let ready = self.ready.entry(unit.provider).or_default();
        if unit.standing == Standing::Open && links.unfinished_dependencies == 0 {
            ready.insert(rank);
        } else {
            ready.remove(&rank);
        }
    }

    fn link(&mut self) {
        self.links = vec![Links::default(); self.units.len()];
        self.unfinished = 0;
        for (id, unit) in self.ids().zip(&self.units) {
            self.unfinished += usize::from(unit.standing != Standing::Finished);
            for &dependency in &unit.depends_on {
                self.links[dependency.0].dependants.push(id);
                let open = self.units[dependency.0].standing.holds_dependants_up();
                self.links[id.0].unfinished_dependencies += usize::from(open);
            }
        }
        self.measure_paths();
        self.ready.clear();
        self.ids().for_each(|id| self.refresh(id));
    }

    /// Works back from the units that nothing open depends on.
    fn measure_paths(&mut self) {
        let is_open = |id: &UnitId| self.units[id.0].standing != Standing::Finished;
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
