//! What is known of a unit's lines, and how far the search has come, as the journal keeps it.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use checkpoints::journal::Journal;
use repo::git::Oid;
use serde::{Deserialize, Serialize};

use super::change::Line;
use super::landed::LandedWork;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// A check fails when it is made wrong.
    Pinned,
    /// The checks pass when it is taken back or made wrong.
    Unpinned,
    Unmeasured,
}

/// Ranges of a file's lines, each with its first and its last.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lines {
    /// In the new text.
    pub added: Vec<[usize; 2]>,
    /// In the old text.
    pub deleted: Vec<[usize; 2]>,
}

impl Lines {
    fn push(&mut self, line: Line) {
        let (ranges, number) = match line {
            Line::Added(number) => (&mut self.added, number),
            Line::Deleted(number) => (&mut self.deleted, number),
        };
        match ranges.last_mut() {
            Some([_, last]) if *last + 1 == number => *last = number,
            _ => ranges.push([number, number]),
        }
    }

    fn contains(&self, line: Line) -> bool {
        let (ranges, number) = match line {
            Line::Added(number) => (&self.added, number),
            Line::Deleted(number) => (&self.deleted, number),
        };
        (ranges.iter()).any(|&[first, last]| (first..=last).contains(&number))
    }

    pub fn count(&self) -> usize {
        let ranges = self.added.iter().chain(&self.deleted);
        ranges.map(|&[first, last]| (first..=last).count()).sum()
    }
}

/// Such as `3-5, 9, deleted 12-14`.
impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let added = self.added.iter().map(|range| ("", range));
        let deleted = self.deleted.iter().map(|range| ("deleted ", range));
        for (place, (side, [first, last])) in added.chain(deleted).enumerate() {
            let comma = if place > 0 { ", " } else { "" };
            write!(f, "{comma}{side}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileMarks {
    pub path: String,
    pub pinned: Lines,
    pub unpinned: Lines,
    pub unmeasured: Lines,
}

impl FileMarks {
    pub(super) fn new(path: &str, lines: impl Iterator<Item = (Line, Mark)>) -> Self {
        let mut file = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        for (line, mark) in lines {
            match mark {
                Mark::Pinned => file.pinned.push(line),
                Mark::Unpinned => file.unpinned.push(line),
                Mark::Unmeasured => file.unmeasured.push(line),
            }
        }
        file
    }

    pub fn with(&self, mark: Mark) -> &Lines {
        match mark {
            Mark::Pinned => &self.pinned,
            Mark::Unpinned => &self.unpinned,
            Mark::Unmeasured => &self.unmeasured,
        }
    }

    /// `None` for a line that is not counted.
    pub fn of(&self, line: Line) -> Option<Mark> {
        let mut marks = [Mark::Pinned, Mark::Unpinned, Mark::Unmeasured].into_iter();
        marks.find(|mark| self.with(*mark).contains(line))
    }
}

/// The JSON of the report and of the audit have it in this form too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// No edit is left to try, so lines that are unmeasured will stay so.
    pub finished: bool,
    /// Why the search could not go on.
    pub obstacle: Option<String>,
    pub files: Vec<FileMarks>,
}

impl Measurement {
    pub fn count(&self, mark: Mark) -> usize {
        self.files.iter().map(|it| it.with(mark).count()).sum()
    }

    /// Such as `calc.py: 3-5, 9`, for each file that has lines with this mark.
    pub fn places(&self, mark: Mark) -> impl Iterator<Item = String> {
        let files = self
            .files
            .iter()
            .filter(move |it| it.with(mark).count() > 0);
        files.map(move |file| format!("{}: {}", file.path, file.with(mark)))
    }
}

/// How the checks took an edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Caught,
    /// A check failed, in a way that says nothing of a line.
    Unclear,
    /// The same, perhaps only because sessions ran beside it. An audit tries it again.
    Disturbed,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    base: Oid,
    commit: Oid,
    /// A digest of the checks that were run.
    pub checks: String,
    /// By each edit's id.
    pub outcomes: BTreeMap<String, Outcome>,
    /// What has been spent in idle slots.
    pub idle_runs: u32,
    pub idle_ms: u64,
    pub measurement: Measurement,
}

fn fact_of(work: &LandedWork) -> String {
    format!("unpinned-v1/{}", work.unit.id)
}

impl Record {
    pub fn new(work: &LandedWork, checks: String) -> Self {
        Self {
            base: work.range.base,
            commit: work.range.head,
            checks,
            ..Self::default()
        }
    }

    /// `None` unless there is one for these very commits.
    pub fn load(journal: &Journal, work: &LandedWork) -> Result<Option<Self>> {
        let stored = journal.fact::<Self>(&fact_of(work))?;
        Ok(stored.filter(|it| it.base == work.range.base && it.commit == work.range.head))
    }

    pub fn save(&self, journal: &Journal, work: &LandedWork) -> Result<()> {
        Ok(journal.set_fact(&fact_of(work), Some(self))?)
    }
}
