//! How many of the landed lines a person has to read.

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
