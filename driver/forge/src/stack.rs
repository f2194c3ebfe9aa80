//! A stack: a branch for each unit or group, each on the one before, at the commits that were proven.
//!
//! A branch is named after its last unit and that one's commit, so the remote alone says where the
//! stack was cut. Once a layer is squashed or rebased into the base, those above it are put on top of
//! that, from what the remote has of them. So a commit that a reviewer has pushed to one stays.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use checkpoints::decision::Action;
use checkpoints::job::Unit;
use checkpoints::journal::{Journal, Purpose};
use checkpoints::name::safe_name;
use job::overview::Overview;
use job::{Project, account, base_branch, decisions};
use repo::git::{self, CommitRange, Oid, Repo};

use crate::api::{Request, State};
use crate::layers::{self, Facts, Layer};

/// How far back a unit's commit is looked for.
const MOST_COMMITS: &str = "--max-count=100000";
const RECHECK_FAILED: &str = "The job's recheck failed on these files";
const REVERTED_BY_HAND: &str = "Not checked: it ends in a revert that was made with git";

pub fn prefix(branch: &str) -> String {
    format!("{branch}-stack/")
}

/// A commit at which the stack can be cut.
pub struct Cut {
    pub branch: String,
    commit: Oid,
    units: Vec<String>,
    /// A sync in which an agent had to mend the work before it.
    is_mended_sync: bool,
    /// Its work has been taken out since. Only a layer that was offered before that ends here.
    is_reverted: bool,
    doubt: Option<&'static str>,
}

impl Cut {
    /// A revert that was made on the base, and came in with a sync.
    pub fn is_of_the_base(&self, facts: &Facts) -> Result<bool> {
        Ok(self.units.is_empty()
            && facts.request(&self.branch).is_none()
            && facts.leads_to(self.commit, facts.base_head)?)
    }
}

/// The commits on which a recheck has failed on this machine.
fn failed_rechecks(project: &Project) -> Result<BTreeSet<Oid>> {
    let journal = Journal::open_existing(&project.paths()?.journal())?;
    let checks = journal.map(|it| it.checks()).transpose()?;
    let failed = checks
        .into_iter()
        .flatten()
        .filter(|it| it.purpose == Purpose::Recheck && !it.passed);
    Ok(failed.map(|it| it.commit).collect())
}

/// In the order of landing.
pub fn cuts(project: &Project, branch: &str, tip: Oid) -> Result<Vec<Cut>> {
    let history = project
        .repo
        .git()
        .args(["rev-list", "--topo-order", "--reverse", MOST_COMMITS])
        .ids([tip])
        .text()?;
    let commits: Vec<Oid> = history.lines().filter_map(|it| it.parse().ok()).collect();
    let sessions = account::ledger_sessions(&project.file)?;
    let overview = Overview::new(&project.job, &sessions);
    let is_sync = |unit: &Unit| {
        unit.merge()
            .is_some_and(|it| matches!(it.action, Action::Sync { .. }))
    };
    let is_by_git = |unit: &Unit| {
        overview
            .rows
            .iter()
            .any(|row| row.unit.id == unit.id && row.is_by_git_alone())
    };
    let job = &*project.job;
    let mut landings = BTreeMap::from_iter(layers::landings(project, commits.iter().copied()));
    for (work, unit) in layers::reverted(job) {
        landings.entry(work.head).or_default().push(unit);
    }
    let by_hand = BTreeSet::from_iter(decisions::all(job).filter_map(|it| match it.action {
        Action::RevertByHand { commit, .. } => Some(commit),
        _ => None,
    }));
    let failed = failed_rechecks(project)?;
    // On any other machine, the repair after a commit says that its recheck failed.
    let doubt_last = |cuts: &mut [Cut]| {
        if let Some(last) = cuts.last_mut() {
            last.doubt = Some(RECHECK_FAILED);
        }
    };
    let mut cuts: Vec<Cut> = Vec::new();
    for commit in commits {
        let mut units = landings.remove(&commit).unwrap_or_default();
        // A plain merge of the base gives a reviewer nothing to read.
        units.retain(|unit| !(is_sync(unit) && is_by_git(unit)));
        let (name, doubt) = match units.first() {
            Some(first) => (
                first.id.as_str(),
                failed.contains(&commit).then_some(RECHECK_FAILED),
            ),
            None if by_hand.contains(&commit) => ("revert", Some(REVERTED_BY_HAND)),
            None => continue,
        };
        if units.iter().any(|it| it.is_repair) {
            doubt_last(&mut cuts);
        }
        cuts.push(Cut {
            branch: format!(
                "{}{}-{}",
                prefix(branch),
                safe_name(name),
                git::short(commit)
            ),
            commit,
            units: units.iter().map(|it| it.id.clone()).collect(),
            is_mended_sync: units.iter().any(|it| is_sync(it)),
            is_reverted: units.iter().any(|it| layers::landed_commit(it).is_none()),
            doubt,
        });
    }
    if (job.units.iter()).any(|it| it.is_repair && !it.status.is_terminal()) {
        doubt_last(&mut cuts);
    }
    Ok(cuts)
}

#[derive(Default)]
pub struct Stack {
    /// Those that are not merged, lowest first.
    pub layers: Vec<Layer>,
    /// Open requests whose work a later one holds too, with the conflicts resolved.
    pub replaced: Vec<Request>,
    /// Requests that were merged into a branch from which their work does not get to the base.
    pub strayed: Vec<Request>,
    pub closed: Option<Request>,
    pub has_conflict: bool,
}

/// What the next layer is to stand on.
#[derive(Default)]
struct Floor {
    /// `None` while any commit of the base will do.
    head: Option<Oid>,
    /// The same work on the job's branch.
    source: Option<Oid>,
    /// The heads that the lower layers had.
    former: Vec<Oid>,
}

impl Stack {
    pub fn plan(facts: &Facts, cuts: &[Cut], size: usize) -> Result<Self> {
        let mut stack = Self::default();
        let mut floor = Floor::default();
        let mut units = Vec::new();
        let mut count = 0;
        let is_cut = |cut: &Cut| {
            facts.branches.contains_key(&cut.branch) || facts.request(&cut.branch).is_some()
        };
        let last_made = cuts.iter().rposition(is_cut);
        // The work before such a sync conflicts with the base, and is proven only together with it.
        let restart = cuts.iter().rposition(|cut| cut.is_mended_sync);
        let whole = merged_whole(facts, cuts)?;
        for (place, cut) in cuts.iter().enumerate() {
            let request = facts.request(&cut.branch);
            let state = request.map(|it| it.state);
            units.extend(cut.units.iter().cloned());
            count += usize::from(!cut.is_reverted);
            let mut merged = request.filter(|it| it.state == State::Merged);
            if let Some((request, end)) = whole
                && facts.leads_to(cut.commit, end)?
            {
                merged = Some(request);
            } else if let Some(request) = merged
                && !stack.has_work_of(facts, &floor, request, &cuts[place..])?
            {
                // The layer of a later sync offers its work again.
                let lost = merged.take().filter(|_| Some(place) >= restart);
                stack.strayed.extend(lost.cloned());
            }
            if facts.leads_to(cut.commit, facts.base_head)? {
                floor.head = Some(cut.commit);
            } else if let Some(merged) = merged {
                stack.pass_merged(facts, &mut floor, merged, cut, &units)?;
            } else if Some(place) < restart {
                stack
                    .replaced
                    .extend(request.filter(|it| it.state == State::Open).cloned());
                continue;
            } else if state == Some(State::Closed) {
                stack.closed = request.cloned();
                break;
            } else if Some(place) == restart {
                floor = Floor::default();
                stack.add(facts, &mut floor, cut, &units)?;
            } else if is_cut(cut)
                || (Some(place) > last_made
                    && !cut.is_reverted
                    && (count >= size || place + 1 == cuts.len()))
            {
                if !stack.add(facts, &mut floor, cut, &units)? {
                    break;
                }
            } else {
                continue;
            }
            floor.source = Some(cut.commit);
            units.clear();
            count = 0;
        }
        let repo = &facts.project.repo;
        if let Some(top) = stack.layers.last()
            && let Some(base) = repo.merge_base(top.head, facts.base_head)?
        {
            let merged = repo.merge(
                CommitRange {
                    base,
                    head: top.head,
                },
                facts.base_head,
            )?;
            stack.has_conflict |= merged
                .conflicts
                .iter()
                .any(|it| !facts.own_files.contains(it));
        }
        Ok(stack)
    }

    /// Whether the work of a merged request is in the base, or in an open layer. `rest` starts with its cut.
    ///
    /// The head of the request below cannot tell: Gitea gives its branch's latest commit, even after
    /// the merge. So where history does not show it, the files must.
    fn has_work_of(
        &self,
        facts: &Facts,
        floor: &Floor,
        merged: &Request,
        rest: &[Cut],
    ) -> Result<bool> {
        if merged.base == facts.base {
            return Ok(true);
        }
        let repo = &facts.project.repo;
        let onto = floor.head.unwrap_or(facts.base_head);
        let lower = self.layers.last().and_then(|it| it.pushed);
        let own = rest.first().map(|it| it.commit);
        for end in own.into_iter().chain(merged.merged_as) {
            for holder in lower.into_iter().chain([facts.base_head]) {
                if facts.leads_to(end, holder)? {
                    return Ok(true);
                }
            }
        }
        // Later layers may have been merged into it first, and have changed its lines.
        let is_merged = |cut: &&Cut| {
            let request = facts.request(&cut.branch);
            request.is_some_and(|it| it.state == State::Merged && it.base != facts.base)
        };
        for head in rest.iter().filter(is_merged).map(|it| it.commit) {
            let Some(base) = floor.source.or(repo.merge_base(head, facts.base_head)?) else {
                continue;
            };
            let with = repo.merge(CommitRange { base, head }, onto)?;
            if with.conflicts.iter().all(|it| facts.own_files.contains(it))
                && !facts.differ(onto, with.tree)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn pass_merged(
        &mut self,
        facts: &Facts,
        floor: &mut Floor,
        merged: &Request,
        cut: &Cut,
        units: &[String],
    ) -> Result<()> {
        floor.former.push(merged.head);
        if let Some(lower) = self.layers.last_mut().filter(|_| merged.base != facts.base) {
            // It was merged out of turn, into a layer below.
            lower.units.extend_from_slice(units);
            lower.landed = Some(cut.commit);
            lower.checked = Some(cut.commit);
            lower.doubt = cut.doubt;
        } else if merged.base == facts.base && self.layers.is_empty() {
            floor.head = Some(facts.base_head);
            for end in merged.merged_as.into_iter().chain([merged.head]) {
                if facts.leads_to(end, facts.base_head)? {
                    floor.head = Some(end);
                }
            }
        }
        Ok(())
    }

    /// False if the layer is new, and conflicts with those below it as they are now.
    fn add(
        &mut self,
        facts: &Facts,
        floor: &mut Floor,
        cut: &Cut,
        units: &[String],
    ) -> Result<bool> {
        let repo = &facts.project.repo;
        let pushed = facts.branches.get(&cut.branch).copied();
        let mut head = pushed.unwrap_or(cut.commit);
        if let Some(onto) = floor.head
            && !repo.is_ancestor(onto, head)?
        {
            let mut lower = Vec::new();
            for &commit in floor.former.iter().chain(&floor.source) {
                // A branch into which this layer has strayed is not below it.
                if repo.objects.has_commit(commit)
                    && !repo.is_ancestor(cut.commit, commit)?
                    && !repo.is_ancestor(head, commit)?
                {
                    lower.push(commit);
                }
            }
            let base = repo
                .git()
                .arg("merge-base")
                .ids([head, facts.base_head])
                .ids(lower)
                .id()?;
            match rebase(repo, CommitRange { base, head }, onto)? {
                Some(moved) => head = moved,
                None => self.has_conflict = true,
            }
            if self.has_conflict && pushed.is_none() {
                return Ok(false);
            }
        }
        let lower = self.layers.last();
        self.layers.push(Layer {
            branch: cut.branch.clone(),
            base: lower.map_or(&facts.base, |it| &it.branch).clone(),
            base_head: lower.map_or(facts.base_head, |it| it.head),
            head,
            pushed,
            units: units.to_vec(),
            landed: Some(cut.commit),
            checked: Some(cut.commit),
            doubt: cut.doubt,
            request: facts
                .request(&cut.branch)
                .filter(|it| it.state == State::Open)
                .cloned(),
        });
        floor.head = Some(head);
        floor.former.extend(pushed);
        Ok(true)
    }
}

/// The last merged request for all of the job's branch, and the commit up to which the base has its work.
///
/// The base's files must show that, since Gitea gives the branch's latest commit as the head.
fn merged_whole<'a>(facts: &'a Facts, cuts: &[Cut]) -> Result<Option<(&'a Request, Oid)>> {
    let repo = &facts.project.repo;
    let is_it = |it: &&Request| {
        it.branch == facts.branch && it.base == facts.base && it.state == State::Merged
    };
    let Some(request) = facts.requests.iter().rfind(is_it) else {
        return Ok(None);
    };
    let head = Some(request.head).filter(|it| repo.objects.has_commit(*it));
    for end in head
        .into_iter()
        .chain(cuts.iter().rev().map(|it| it.commit))
    {
        if facts.leads_to(end, head.unwrap_or(end))?
            && base_branch::is_merged(repo, end, facts.base_head)?
        {
            return Ok(Some((request, end)));
        }
    }
    Ok(None)
}

/// The work's commits on top of `onto`, with their authors and messages. `None` if it conflicts.
fn rebase(repo: &Repo, work: CommitRange, onto: Oid) -> Result<Option<Oid>> {
    let mut parent = onto;
    for head in repo.line_of(work)?.unwrap_or(vec![work.head]) {
        let merged = repo.merge(CommitRange { head, ..work }, onto)?;
        if merged.conflicts.is_empty() {
            let commit = repo.objects.commit(head)?;
            parent =
                repo.commit_to_land(merged.tree, parent, &commit.message, Some(&commit.author))?;
        } else if head == work.head {
            return Ok(None);
        }
    }
    Ok(Some(parent))
}
