//! No workspace is given to a session while another session's work is in it.

use shiftwork_scheduler::SessionStart;

use super::{Watcher, require};
use crate::world::World;

/// Goes by where uncollected work really is, whatever the core believes.
pub(super) fn check_workspace(world: &World, start: &SessionStart) {
    let Some(number) = start.workspace else {
        return;
    };
    for row in &world.rows {
        let holds_work = row.verdict.is_none() && !row.is_collected;
        require!(
            a_workspace_has_one_owner,
            !holds_work || row.workspace != Some(number) || row.unit == start.unit.0,
            "{:?} is given workspace {number}, which holds the work of unit {}",
            start.unit,
            row.unit
        );
    }
}

impl Watcher {
    pub(super) fn check_attach(&self, world: &World, start: &SessionStart) {
        let unit = start.unit;
        require!(
            nothing_paid_for_is_lost,
            self.is_running(unit),
            "{unit:?} has no session to attach to"
        );
        check_workspace(world, start);
        let row = world.rows_of(unit).next_back().expect("it has a session");
        require!(
            nothing_paid_for_is_lost,
            row.is_collected || start.workspace == row.workspace,
            "{unit:?} does not get its workspace back"
        );
    }
}
