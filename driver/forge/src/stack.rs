//! A stack: a branch for each unit or group, each on the one before, at the commits that were proven.
//!
//! A branch is named after its last unit and that one's commit, so the remote alone says where the
//! stack was cut. Once a layer is squashed or rebased into the base, those above it are put on top of
//! that, from what the remote has of them. So a commit that a reviewer has pushed to one stays.

use anyhow::Result;
use checkpoints::decision::Action;
use checkpoints::job::Unit;
use checkpoints::name::safe_name;
use job::overview::Overview;
use job::{Project, account};
use repo::git::{self, CommitRange, Oid, Repo};

use crate::api::{Request, State};
use crate::layers::{self, Facts, Layer};

/// How far back a unit's commit is looked for.
const MOST_COMMITS: &str = "--max-count=100000";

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
}

/// In the order of landing.
pub fn cuts(project: &Project, branch: &str, tip: Oid) -> Result<Vec<Cut>> {
    let history = project
        .repo
        .git()
        .args(["rev-list", "--topo-order", "--reverse", MOST_COMMITS])
        .ids([tip])
        .text()?;
    let commits = history.lines().filter_map(|line| line.parse().ok());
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
    let mut cuts = Vec::new();
    for (commit, mut units) in layers::landings(project, commits) {
        // A plain merge of the base gives a reviewer nothing to read.
        units.retain(|unit| !(is_sync(unit) && is_by_git(unit)));
        let Some(first) = units.first() else { continue };
        cuts.push(Cut {
            branch: format!(
                "{}{}-{}",
                prefix(branch),
                safe_name(&first.id),
                git::short(commit)
            ),
            commit,
            units: units.iter().map(|it| it.id.clone()).collect(),
            is_mended_sync: units.iter().any(|it| is_sync(it)),
        });
    }
    Ok(cuts)
}

#[derive(Default)]
pub struct Stack {
    /// Those that are not merged, lowest first.
    pub layers: Vec<Layer>,
    /// Open requests whose work a later one holds too, with the conflicts resolved.
    pub replaced: Vec<Request>,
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
        for (place, cut) in cuts.iter().enumerate() {
            let request = facts.request(&cut.branch);
            let state = request.map(|it| it.state);
            units.extend(cut.units.iter().cloned());
            count += 1;
            if facts.leads_to(cut.commit, facts.base_head)? {
                floor.head = Some(cut.commit);
            } else if let Some(merged) = request.filter(|it| it.state == State::Merged) {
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
                || (Some(place) > last_made && (count >= size || place + 1 == cuts.len()))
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

    fn pass_merged(
        &mut self,
        facts: &Facts,
        floor: &mut Floor,
        merged: &Request,
        cut: &Cut,
        units: &[String],
    ) -> Result<()> {
        floor.former.push(merged.head);
        if let Some(lower) = self.layers.last_mut().filter(|it| it.branch == merged.base) {
            // It was merged out of turn, into the layer below.
            lower.units.extend_from_slice(units);
            lower.landed = Some(cut.commit);
            lower.checked = Some(cut.commit);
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
            let lower = floor
                .former
                .iter()
                .chain(&floor.source)
                .filter(|it| repo.objects.has_commit(**it));
            let base = repo
                .git()
                .arg("merge-base")
                .ids([head, facts.base_head])
                .ids(lower.copied())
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
            request: facts.request(&cut.branch).cloned(),
        });
        floor.head = Some(head);
        floor.former.extend(pushed);
        Ok(true)
    }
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
