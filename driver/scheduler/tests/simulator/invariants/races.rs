//! What a lost race costs, and who waits for whom after one.

use shiftwork_scheduler::{Action, Ticket, UnitId, Verdict};

use super::{Watcher, require};
use crate::world::World;

const MOST_LOST_RACES: usize = 3;

impl Watcher {
    pub(super) fn race_judged(&mut self, ticket: Ticket, contested: &Option<Vec<String>>) {
        if let Some(Action::FindRace(query)) = self.asked.remove(&ticket) {
            let place = self.place(query.unit);
            self.queue[place].has_raced = contested.is_some();
            self.losers.extend(contested.iter().map(|_| query.unit));
        }
    }

    pub(super) fn has_raced(&self, unit: UnitId) -> bool {
        self.queue.iter().any(|it| it.unit == unit && it.has_raced)
    }

    pub(super) fn check_price(&self, world: &World, unit: UnitId, verdict: &Verdict) {
        let row = world.rows_of(unit).next_back().expect("it has a session");
        let is_free_race = self.has_raced(unit) && world.lost_races(unit).count() < MOST_LOST_RACES;
        let fits = match verdict {
            Verdict::LostRace { .. } => is_free_race,
            Verdict::StillFails(_) => row.is_free,
            Verdict::Failed { .. } => !is_free_race && !row.is_free,
            _ => true,
        };
        require!(
            only_its_own_faults_cost_attempts,
            fits,
            "{verdict:?} for {unit:?}"
        );
    }

    pub(super) fn check_losers_apart(&self, world: &World, unit: UnitId) {
        let contested = |unit| {
            let is_beyond_count = world.lost_races(unit).count() >= MOST_LOST_RACES;
            world.lost_races(unit).next().filter(|_| !is_beyond_count)
        };
        for other in self.in_flight().filter(|it| !self.leased.contains(it)) {
            let both = contested(unit).zip(contested(other));
            require!(
                units_that_clashed_go_one_at_a_time,
                both.is_none_or(|(ours, theirs)| ours != theirs)
                    || !self.step(world, other).is_attempt(),
                "{unit:?} starts beside {other:?}"
            );
        }
    }

    /// Whether the core has reason to keep the unit back until other work is proven.
    pub(super) fn may_wait_its_turn(&self, world: &World, unit: UnitId) -> bool {
        let has_lost = |it| self.losers.contains(&it) || world.lost_races(it).next().is_some();
        let is_free = |it| world.open_row(it).is_some_and(|id| world.rows[id].is_free);
        (self.in_flight().next().is_some()
            && (!self.losers.is_empty() || world.ids().any(has_lost)))
            || (self.attempts.has_failed_lately(unit) && self.in_flight().any(is_free))
    }
}
