//! What a pull request holds, or is to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use checkpoints::decision::UnitWork;
use checkpoints::job::{Job, Status, Unit};
use job::{Project, decisions};
use repo::git::Oid;

use crate::api::{Request, State};

/// The job's one pull request, or one of its stack.
pub struct Layer {
    pub branch: String,
    /// The branch that it is to be merged into, and that one's commit.
    pub base: String,
    pub base_head: Oid,
    pub head: Oid,
    /// The branch as the remote has it.
    pub pushed: Option<Oid>,
    /// In the order in which they landed.
    pub units: Vec<String>,
    /// The last unit's commit on the job's branch.
    pub landed: Option<Oid>,
    /// The commit of the job's branch whose checks speak for the head, if it has the same files.
    pub checked: Option<Oid>,
    /// Why those checks do not vouch for it, unless the job was finished on its files.
    pub doubt: Option<&'static str>,
    /// It is open.
    pub request: Option<Request>,
}

/// The job's branch, and what the remote and the forge have of it.
pub struct Facts<'a> {
    pub project: &'a Project,
    pub own_files: BTreeSet<PathBuf>,
    /// The job's branch by its name on the remote, and by its commit here.
    pub branch: String,
    pub tip: Oid,
    pub base: String,
    pub base_head: Oid,
    /// The remote's branches.
    pub branches: BTreeMap<String, Oid>,
    /// Oldest first.
    pub requests: Vec<Request>,
}

impl Facts<'_> {
    /// The branch's open request, else its last.
    pub fn request(&self, branch: &str) -> Option<&Request> {
        let own = self.requests.iter().filter(|it| it.branch == branch);
        own.max_by_key(|it| (it.state == State::Open, it.number))
    }

    /// False too for a commit that this clone lacks.
    pub fn leads_to(&self, commit: Oid, later: Oid) -> Result<bool> {
        let repo = &self.project.repo;
        Ok(repo.objects.has_commit(commit) && repo.is_ancestor(commit, later)?)
    }

    /// Whether the two differ in more than the job's own files.
    pub fn differ(&self, one: Oid, other: Oid) -> Result<bool> {
        let objects = &self.project.repo.objects;
        if !objects.has_commit(one) {
            return Ok(true);
        }
        Ok(objects
            .changes(one, other)?
            .iter()
            .any(|it| !self.own_files.contains(&it.path)))
    }
}

/// The last commit of a unit that has landed.
pub fn landed_commit(unit: &Unit) -> Option<Oid> {
    unit.commits
        .last()
        .filter(|_| unit.status == Status::Done)?
        .parse()
        .ok()
}

/// The work that had landed, and has been taken out again.
pub fn reverted(job: &Job) -> impl Iterator<Item = (UnitWork, &Unit)> {
    let works = decisions::all(job).flat_map(|it| it.taken_out);
    works.filter_map(move |work| {
        let unit = job.unit(&work.unit)?;
        (unit.status == Status::Dropped).then_some((work, unit))
    })
}

/// Those of `commits` in which units landed, in that order, each with its units.
pub fn landings(
    project: &Project,
    commits: impl IntoIterator<Item = Oid>,
) -> Vec<(Oid, Vec<&Unit>)> {
    let mut units: BTreeMap<Oid, Vec<&Unit>> = BTreeMap::new();
    for unit in &project.job.units {
        if let Some(commit) = landed_commit(unit) {
            units.entry(commit).or_default().push(unit);
        }
    }
    commits
        .into_iter()
        .filter_map(|commit| units.remove_entry(&commit))
        .collect()
}
