//! Who owns which workspace. A session owns one from its start until its work is collected.

use std::collections::{BTreeMap, BTreeSet};

use crate::UnitId;

#[derive(Clone, Debug, Default)]
pub(super) struct Workspaces {
    owned: BTreeMap<UnitId, usize>,
}

impl Workspaces {
    pub fn of(&self, unit: UnitId) -> Option<usize> {
        self.owned.get(&unit).copied()
    }

    /// Gives the lowest free number, whose workspace is the likeliest to be warm.
    pub fn give_free(&mut self, unit: UnitId) {
        let taken: BTreeSet<usize> = self.owned.values().copied().collect();
        let mut number = 0;
        while taken.contains(&number) {
            number += 1;
        }
        self.owned.insert(unit, number);
    }

    /// For a session of an earlier run that is still in its workspace.
    pub fn restore(&mut self, unit: UnitId, number: usize) {
        self.owned.insert(unit, number);
    }

    pub fn release(&mut self, unit: UnitId) {
        self.owned.remove(&unit);
    }
}
