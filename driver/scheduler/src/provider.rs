//! When a model's provider may be asked again.

use std::collections::BTreeMap;

use crate::{Millis, ProviderId};

const FIRST_WAIT: Millis = 2_000;
/// A provider that would be paused for longer than this at a stretch is given up for the run.
const LONGEST_PAUSE: Millis = 24 * 60 * 60_000;

/// How patient to be with one kind of fault.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    longest_wait: Millis,
    most_in_a_row: u32,
}

/// About eight hours, if the provider never names a reset.
pub(crate) const LIMIT: Patience = Patience {
    longest_wait: 15 * 60_000,
    most_in_a_row: 40,
};
/// About an hour.
pub(crate) const OUTAGE: Patience = Patience {
    longest_wait: 5 * 60_000,
    most_in_a_row: 20,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Provider {
    pub paused_until: Millis,
    pub down: bool,
    /// It is down because its pause is too long to wait for.
    pub is_paused_too_long: bool,
    /// When it was first paused since it last worked.
    paused_since: Option<Millis>,
    faults_in_a_row: u32,
}

impl Provider {
    pub fn is_open(&self, now: Millis) -> bool {
        !self.down && now >= self.paused_until
    }

    pub fn worked(&mut self) {
        self.faults_in_a_row = 0;
        self.paused_since = None;
    }

    pub fn pause(&mut self, now: Millis, until: Millis) {
        if until <= now {
            return;
        }
        self.paused_until = self.paused_until.max(until);
        let since = *self.paused_since.get_or_insert(now);
        if until - since > LONGEST_PAUSE && !self.down {
            self.down = true;
            self.is_paused_too_long = true;
        }
    }

    pub fn faulted(&mut self, now: Millis, reset: Option<Millis>, patience: Patience) {
        let reset = reset.filter(|reset| *reset > now);
        // Sessions that ran side by side all meet the same fault: count it once.
        if self.is_open(now) {
            let wait = (FIRST_WAIT << self.faults_in_a_row.min(20)).min(patience.longest_wait);
            self.faults_in_a_row += 1;
            self.down = self.faults_in_a_row > patience.most_in_a_row;
            self.pause(now, reset.unwrap_or(now + wait));
        } else if let Some(reset) = reset {
            self.pause(now, reset);
        }
    }
}

/// All providers. A unit's may stand for a list of others.
#[derive(Clone, Debug)]
pub(crate) struct Providers {
    pub states: BTreeMap<ProviderId, Provider>,
    pub fallbacks: BTreeMap<ProviderId, Vec<ProviderId>>,
}

impl Providers {
    /// In the order in which they are tried.
    pub fn members<'a>(&'a self, id: &'a ProviderId) -> &'a [ProviderId] {
        let list = self.fallbacks.get(id);
        list.map_or(std::slice::from_ref(id), Vec::as_slice)
    }

    /// The place of the first member that can work now. A session with no provider always can.
    pub fn first_open(&self, id: Option<ProviderId>, now: Millis) -> Option<usize> {
        let Some(id) = id else {
            return Some(0);
        };
        let is_open = |it: &ProviderId| self.states.get(it).is_none_or(|it| it.is_open(now));
        self.members(&id).iter().position(is_open)
    }

    pub fn is_down(&self, id: Option<ProviderId>) -> bool {
        let is_down = |it: &ProviderId| self.states.get(it).is_some_and(|it| it.down);
        id.is_some_and(|id| self.members(&id).iter().all(is_down))
    }
}
