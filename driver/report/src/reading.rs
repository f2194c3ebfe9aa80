//! How many of the landed lines a person has to read.

use checkpoints::job::Status;
use job::Project;
use proof::unpinned::Mark;

use super::model::{Reading, UnitReport};

impl Reading {
    pub fn of(project: &Project, units: &[UnitReport]) -> Self {
        let mut reading = Self::default();
        for unit in units {
            let Some(lines) = &unit.lines else { continue };
            let pinned = lines.count(Mark::Pinned);
            if unit.is_proven {
                reading.lines += pinned;
            } else {
                reading.unproven += pinned;
            }
            reading.unpinned += lines.count(Mark::Unpinned);
            reading.unmeasured += lines.count(Mark::Unmeasured);
            if !lines.finished {
                reading.command = Some(format!("driver audit {} --unpinned", project.shown()));
            }
        }
        reading.to_read = reading.unpinned + reading.unmeasured + reading.unproven;
        reading.lines += reading.to_read;
        reading
    }
}

impl UnitReport {
    /// How many of its lines no check vouches for.
    pub fn lines_to_read(&self) -> usize {
        match (&self.lines, &self.diff) {
            (Some(lines), _) => {
                let unproven = lines.count(Mark::Pinned) * usize::from(!self.is_proven);
                lines.count(Mark::Unpinned) + lines.count(Mark::Unmeasured) + unproven
            }
            (None, Some(diff)) if self.status == Status::Done => diff.added + diff.removed,
            _ => 0,
        }
    }
}
