//! Which commits are a unit's work, and what they change.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use checkpoints::job::Status;
use checkpoints::journal::{Journal, KeptWork};
use job::Project;
use job::lease::{self, Leases};
use job::overview::{Overview, Row};
use proof::unpinned::{self, LandedWork, Measurement};
use repo::git::{CommitRange, Oid};
use scheduler::UnitState;

use super::diff::Diff;

/// How far back the branch is searched for the commits at which units were clocked in.
const MOST_COMMITS: usize = 10_000;
/// How long one outline may spend on changes that it has not seen before. The user waits for the first.
const FIRST_COUNTING_TIME: Duration = Duration::from_millis(100);
const COUNTING_TIME: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct Change {
    pub diff: Diff,
    /// Only for work that has landed.
    pub lines: Option<Measurement>,
}

/// What landed, what is claimed or, for an open unit, the work of its last attempt.
pub struct Work<'a> {
    project: &'a Project,
    unit: &'a str,
    range: CommitRange,
    landed: Option<LandedWork<'a>>,
}

impl<'a> Work<'a> {
    /// `None` if there is none, or this clone lacks it. `claimed` is from [`claimed_ranges`].
    pub fn of(project: &'a Project, row: &Row<'a>, claimed: Option<CommitRange>) -> Option<Self> {
        let unit = row.unit;
        let mut landed = None;
        let range = if unit.status != Status::Done {
            open_range(project, row)?
        } else if let Some(range) = claimed {
            range
        } else {
            let work = LandedWork::of(project, unit, row.sessions.iter().copied(), None)?;
            landed.insert(work).range
        };
        Some(Self {
            project,
            unit: &unit.id,
            range,
            landed,
        })
    }

    pub fn change(&self, journal: Option<&Journal>, most_lines: usize) -> Result<Change> {
        let measure = |work| unpinned::measurement(self.project, journal, work);
        let lines = self.landed.as_ref().map(measure).transpose()?;
        let marks = lines.as_ref().map_or(&[][..], |it| &it.files);
        let diff = Diff::of(&self.project.repo.objects, self.range, marks, most_lines)?;
        Ok(Change { diff, lines })
    }
}

fn open_range(project: &Project, row: &Row) -> Option<CommitRange> {
    let mut own = row.sessions.iter().filter(|it| it.role == row.unit.role);
    let session = own.rfind(|it| it.work.is_some())?;
    let &KeptWork { base, head, .. } = session.work.as_ref()?;
    let base = lease::judged_against(session).unwrap_or(base);
    let is_here = |id| project.repo.objects.has_commit(id);
    (is_here(base) && is_here(head)).then_some(CommitRange { base, head })
}

/// For each unit that was clocked out over MCP and is not checked yet: the branch's commits from its
/// clock-in up to the next one.
pub fn claimed_ranges<'a>(
    project: &Project,
    overview: &Overview<'a>,
    leases: &Leases,
) -> Result<HashMap<&'a str, CommitRange>> {
    let mut starting_at: HashMap<Oid, Vec<&str>> = HashMap::new();
    for row in &overview.rows {
        let began = leases.began_at.get(&row.unit.id);
        if let Some(commit) = began.and_then(|id| id.parse().ok()) {
            let units = starting_at.entry(commit).or_default();
            units.extend((row.state == UnitState::Claimed).then_some(&*row.unit.id));
        }
    }
    let mut ranges = HashMap::new();
    if starting_at.values().all(Vec::is_empty) {
        return Ok(ranges);
    }
    let recorded = project.job.state.repo.as_ref();
    let branch = recorded.map_or("HEAD".into(), |it| format!("refs/heads/{}", it.branch));
    let Some(mut head) = project.repo.resolve(&branch)? else {
        return Ok(ranges);
    };
    let parent = |id: &Oid| {
        project
            .repo
            .objects
            .commit(*id)
            .ok()?
            .parents
            .first()
            .copied()
    };
    for base in std::iter::successors(Some(head), parent).take(MOST_COMMITS) {
        if let Some(units) = starting_at.remove(&base) {
            ranges.extend(units.into_iter().map(|it| (it, CommitRange { base, head })));
            head = base;
        }
        if starting_at.is_empty() {
            break;
        }
    }
    Ok(ranges)
}

/// Changes without their lines, kept from one outline to the next. Counting a change parses its
/// files, so a long job's are counted over several outlines, and none is slow.
#[derive(Default)]
pub struct Summaries {
    /// By unit, base and head, and whether the work has landed.
    known: HashMap<(String, Oid, Oid, bool), Change>,
    time_left: Duration,
    /// How many units of the latest outline are still to be counted.
    pub put_off: usize,
}

impl Summaries {
    pub fn begin_outline(&mut self) {
        self.time_left = if self.known.is_empty() {
            FIRST_COUNTING_TIME
        } else {
            COUNTING_TIME
        };
        self.put_off = 0;
    }

    /// `None` if it is put off.
    pub fn of(&mut self, work: &Work, journal: Option<&Journal>) -> Result<Option<Change>> {
        let CommitRange { base, head } = work.range;
        let key = (work.unit.to_owned(), base, head, work.landed.is_some());
        if let Some(known) = self.known.get_mut(&key) {
            // The search for unpinned lines may have gone on.
            if let (Some(journal), Some(landed)) = (journal, &work.landed)
                && let Some(lines) = unpinned::recorded(journal, landed)?
            {
                known.lines = Some(lines);
            }
            return Ok(Some(known.clone()));
        }
        if self.time_left.is_zero() {
            self.put_off += 1;
            return Ok(None);
        }
        let began = Instant::now();
        let change = work.change(journal, 0)?;
        self.time_left = self.time_left.saturating_sub(began.elapsed());
        self.known.insert(key, change.clone());
        Ok(Some(change))
    }
}
