//! Which units would race each other for the same files, going by the races that were lost.
//!
//! A *path* here is a file that work changes, or a folder to which it adds one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{Unit, UnitId};

/// Stands for the paths of a race in which the two sides changed none in common.
const UNKNOWN_PATH: &str = "";
/// One lost race is bad luck.
const FEWEST_LOSSES: u32 = 2;
/// A path turns hot if one in so many of its changes loses a race.
const HOT_AT_ONE_IN: u32 = 3;
/// No race is lost over a path whose units take turns, so it cools down only slowly.
const COOL_AT_ONE_IN: u32 = 8;
const RECENT_WORKS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    changes: u32,
    losses: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Contention {
    records: BTreeMap<String, Record>,
    hot: BTreeSet<String>,
    /// The paths of the latest works, newest first.
    recent: VecDeque<Vec<String>>,
    /// The paths of each unit's latest work, until it lands.
    footprints: BTreeMap<UnitId, Vec<String>>,
    /// The paths over which each unit has lost a race, until it lands.
    contested: BTreeMap<UnitId, Vec<String>>,
}

impl Contention {
    pub fn note_work(&mut self, unit: UnitId, paths: Vec<String>) {
        for path in &paths {
            let record = self.records.entry(path.clone()).or_default();
            record.changes += 1;
            if record.changes > record.losses * COOL_AT_ONE_IN && self.hot.remove(path) {
                *record = Record::default();
            }
        }
        self.recent.push_front(paths.clone());
        self.recent.truncate(RECENT_WORKS);
        self.footprints.insert(unit, paths);
    }

    /// Gives the paths that turn hot by it.
    pub fn note_loss(&mut self, unit: UnitId, paths: &[String]) -> Vec<String> {
        self.keep_apart(unit, paths);
        let mut turned_hot = Vec::new();
        for path in paths {
            let record = self.records.entry(path.clone()).or_default();
            record.losses += 1;
            if record.losses >= FEWEST_LOSSES
                && record.losses * HOT_AT_ONE_IN >= record.changes
                && self.hot.insert(path.clone())
            {
                turned_hot.push(path.clone());
            }
        }
        turned_hot
    }

    /// The unit takes turns with all that change these paths, or have lost over them too.
    pub fn keep_apart(&mut self, unit: UnitId, paths: &[String]) {
        let mut paths = paths.to_vec();
        paths.extend(paths.is_empty().then(|| UNKNOWN_PATH.to_owned()));
        self.contested.insert(unit, paths);
    }

    pub fn forget(&mut self, unit: UnitId) {
        self.footprints.remove(&unit);
        self.contested.remove(&unit);
    }

    /// Whether work on `ours` would probably lose a race with one of `others`, or make it lose one.
    pub fn has_rival<'a>(
        &self,
        ours: (UnitId, &Unit),
        mut others: impl Iterator<Item = (UnitId, &'a Unit)>,
    ) -> bool {
        if self.hot.is_empty() && self.contested.is_empty() {
            return false;
        }
        let claims = self.claims(ours);
        if claims.is_empty() && !self.footprints.contains_key(&ours.0) {
            return false;
        }
        others.any(|other| {
            let theirs = self.claims(other);
            claims
                .iter()
                .any(|path| theirs.contains(path) || self.has_changed(other.0, path))
                || theirs.iter().any(|path| self.has_changed(ours.0, path))
        })
    }

    fn has_changed(&self, unit: UnitId, path: &String) -> bool {
        let paths = self.footprints.get(&unit);
        paths.is_some_and(|paths| paths.contains(path))
    }

    /// The paths that the unit needs to itself.
    fn claims(&self, (id, unit): (UnitId, &Unit)) -> Vec<&String> {
        let is_likely = |path: &&String| match self.footprints.get(&id) {
            Some(paths) => paths.contains(path),
            None => names(unit, path) || (unit.touches.is_empty() && self.is_common(path)),
        };
        let contested = self.contested.get(&id).into_iter().flatten();
        contested.chain(self.hot.iter().filter(is_likely)).collect()
    }

    /// Whether most work changes it, so that a unit of which nothing is known will too.
    fn is_common(&self, path: &String) -> bool {
        let changing = self.recent.iter().filter(|paths| paths.contains(path));
        changing.count() * 2 > self.recent.len()
    }
}

fn names(unit: &Unit, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut words = unit.touches.iter().chain(&unit.mentions);
    words.any(|word| word == name || word.starts_with(path))
}
