//! What people and outside agents do during a run.

use shiftwork_scheduler::{Event, ProviderId, StopCause, UnitState};

use super::{Due, Shell};
use crate::chance::PROVIDERS;
use crate::repository::Foreign;

impl Shell<'_> {
    pub(super) fn leases(&self) -> Event {
        let leases = self
            .world
            .ids()
            .filter_map(|unit| Some((unit, self.world.lease(unit)?)));
        Event::Leases(leases.collect())
    }

    /// Has the leases looked at as each ends.
    pub(super) fn watch_leases(&mut self) {
        for lease in self.world.leases.clone().values() {
            if lease.until > self.world.now {
                self.after(lease.until - self.world.now, Due::LookAtLeases);
            }
        }
    }

    pub(super) fn meddle(&mut self) -> Option<Event> {
        let unit = self.world.any_unit();
        let random = &mut self.world.random;
        match random.below(18) {
            0 | 1 => Some(Event::Stop(random.pick(&[
                StopCause::Signal,
                StopCause::Error,
                StopCause::LockLost,
                StopCause::RemoteRefuses,
                StopCause::JobQuestion,
                StopCause::SessionUnavailable,
            ]))),
            2 => Some(Event::Pause {
                provider: ProviderId(random.below(PROVIDERS)),
                until: self.world.now + random.within(0..=30_000),
            }),
            3 | 4 => {
                let added = self.world.add_unit(20);
                Some(self.planned(&[added]))
            }
            5 | 6 if self.world.state(unit) != UnitState::Skipped => {
                let is_asking = |it: &_| self.world.state(*it) == UnitState::Asking;
                let unit = self
                    .world
                    .ids()
                    .skip(unit.0)
                    .find(is_asking)
                    .unwrap_or(unit);
                self.world.retry(unit);
                Some(Event::Reopened(unit))
            }
            7..=9 => {
                self.world.set_state(unit, UnitState::Dropped);
                Some(Event::Dropped(unit))
            }
            10..=13 => {
                self.world.lease_out(unit);
                self.watch_leases();
                None
            }
            _ => {
                self.commit();
                None
            }
        }
    }

    fn commit(&mut self) {
        let foreign = self.world.random.pick(&[
            Foreign::Harmless,
            Foreign::Harmless,
            Foreign::Harmless,
            Foreign::BreaksGate,
            Foreign::BreaksGate,
            Foreign::ChangesProtected,
            Foreign::Rewrites,
        ]);
        self.world.repository.commit_as_someone_else(foreign);
        if self.world.random.percent(50) {
            self.within(2_000, Due::LookAtBranch);
        }
    }
}
