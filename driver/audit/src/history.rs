//! The job's range of commits, and those in it that no unit made.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use base::exit::Refusal;
use base::text;
use checkpoints::JobFile;
use checkpoints::job::Status;
use checkpoints::settings::FILE_NAME;
use job::{Project, decisions, remarks, rewritten};
use repo::git::{self, Change, Oid, trailers};
use serde::Serialize;
use serde_json::Value;

#[derive(clap::Args)]
pub struct RangeArgs {
    /// The commit before the job's first [default: the one below its first landing]
    #[arg(long, value_name = "REV")]
    from: Option<String>,
    /// The last commit that the job must account for [default: the head that the job records]
    #[arg(long, value_name = "REV")]
    to: Option<String>,
}

#[derive(Serialize)]
pub struct ForeignCommit {
    pub commit: String,
    pub author: String,
    pub subject: String,
    /// The unit that its trailer names, although that unit does not record it.
    pub claims_unit: Option<String>,
}

pub struct BranchHistory<'a> {
    project: &'a Project,
    pub tip_name: String,
    /// The branch's commits, oldest first.
    line: Vec<Oid>,
    on_branch: HashSet<Oid>,
    /// The commits that units made.
    accounted: HashSet<Oid>,
    /// Those of them that a decision has taken out again.
    reverted: HashSet<Oid>,
    range: Option<(Oid, Oid)>,
}

impl<'a> BranchHistory<'a> {
    pub fn of(project: &'a Project, bounds: &RangeArgs) -> Result<Self> {
        let repo = &project.repo;
        let named = |name: &String| -> Result<Oid> {
            let reason = format!("{name} names no commit");
            let unknown = Refusal::bad_input(reason, "fetch it, or name another");
            Ok(repo.resolve(name)?.ok_or(unknown)?)
        };
        let from = bounds.from.as_ref().map(named).transpose()?;
        let to = bounds.to.as_ref().map(named).transpose()?;
        let (tip_name, tip) = match bounds.to.clone().zip(to) {
            Some(given) => given,
            None => branch_tip(project)?,
        };
        let listing = repo
            .git()
            .args(["rev-list", "--reverse", "--topo-order"])
            .ids([tip])
            .arg("--")
            .text()?;
        let line = listing
            .lines()
            .map(|id| git::oid(id.as_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let on_branch = line.iter().copied().collect();
        let mut history = Self {
            project,
            tip_name,
            line,
            on_branch,
            accounted: HashSet::new(),
            reverted: HashSet::new(),
            range: None,
        };
        history.find_reverted(tip)?;
        history.account()?;
        history.range = from.or(history.start()?).zip(to.or(history.end()));
        Ok(history)
    }

    pub fn commit(&self, recorded: &str) -> Option<Oid> {
        self.project.recorded_commit(recorded).ok()?
    }

    pub fn holds(&self, commit: Oid) -> bool {
        self.on_branch.contains(&commit)
    }

    fn recorded(&self) -> HashSet<Oid> {
        let all = self.project.job.units.iter().flat_map(|unit| &unit.commits);
        let of_units = all.filter_map(|id| self.commit(id));
        of_units.chain(self.reverted.iter().copied()).collect()
    }

    pub fn has_reverted_work(&self) -> bool {
        !self.reverted.is_empty()
    }

    /// Goes by trailers, so that a decision cannot account for a commit that its unit did not make.
    fn find_reverted(&mut self, tip: Oid) -> Result<()> {
        let Project { repo, job, .. } = self.project;
        let in_effect = decisions::all(job).filter(|it| decisions::is_in_effect(job, it));
        for work in in_effect.flat_map(|decision| decision.taken_out) {
            // After a rebase, the work is in other commits than those recorded.
            let last = if self.holds(work.head) {
                work.head
            } else {
                tip
            };
            let mut landings = rewritten::by_trailer(repo, &job.id, None, last)?;
            let commits = landings.remove(&work.unit).unwrap_or_default();
            (self.reverted).extend(commits.iter().filter_map(|id| id.parse::<Oid>().ok()));
        }
        Ok(())
    }

    fn landed_by(&self, commit: Oid) -> Result<Option<String>> {
        let message = self.project.repo.objects.commit(commit)?.message;
        Ok(trailers::unit_of(&message, &self.project.job.id))
    }

    /// Finds the commits that units made, by their trailers: a unit that changed nothing records
    /// someone else's commit. If no commit has a trailer, another tool ran the job, and its record counts.
    fn account(&mut self) -> Result<()> {
        let job = &self.project.job;
        for unit in job.units.iter().filter(|unit| unit.status == Status::Done) {
            let commits = Vec::from_iter(unit.commits.iter().filter_map(|id| self.commit(id)));
            if let Some(&last) = commits.last()
                && self.landed_by(last)?.as_ref() == Some(&unit.id)
            {
                self.accounted.extend(commits);
                // A sync answers for the commits of the base that it brought in.
                let repo = &self.project.repo;
                if let ([onto, base], Some(_)) =
                    (&repo.objects.commit(last)?.parents[..], unit.merge())
                {
                    self.accounted.extend(repo.commits_between(*onto, *base)?);
                }
            }
        }
        if self.accounted.is_empty() {
            self.accounted = self.recorded();
        }
        self.accounted.extend(&self.reverted);
        self.accounted
            .extend(decisions::by_hand::plain_reverts(self.project, job));
        Ok(())
    }

    /// Where the job last started anew, or went on after a merge. Else below the first recorded
    /// commit, and below any landings of this job just before it.
    fn start(&self) -> Result<Option<Oid>> {
        if let Some(start) = decisions::latest_start(&self.project.job).filter(|it| self.holds(*it))
        {
            return Ok(Some(start));
        }
        let recorded = self.recorded();
        let Some(mut start) = self.line.iter().copied().find(|id| recorded.contains(id)) else {
            return Ok(None);
        };
        let is_unit = |id: String| self.project.job.unit(&id).is_some();
        while (self.accounted.contains(&start) || self.landed_by(start)?.is_some_and(is_unit))
            && let Some(&below) = self.project.repo.objects.commit(start)?.parents.first()
            && self.holds(below)
        {
            start = below;
        }
        Ok(Some(start))
    }

    fn end(&self) -> Option<Oid> {
        let job = &self.project.job;
        let heads = remarks::finished_at(job)
            .into_iter()
            .chain(job.state.repo.as_ref().map(|repo| &*repo.head_sha));
        let mut known = self.recorded();
        known.extend(heads.filter_map(|id| self.commit(id)));
        self.line.iter().rfind(|id| known.contains(id)).copied()
    }

    pub fn range(&self) -> Option<String> {
        self.range.map(|(from, to)| format!("{from}..{to}"))
    }

    /// The commits that no unit made: first those that the job must account for, which lie in its
    /// range or name it in a trailer, and then the later ones.
    pub fn foreign(&self) -> Result<[Vec<ForeignCommit>; 2]> {
        let between = |ends: Option<(Oid, Oid)>| {
            ends.map_or(Ok(Vec::new()), |(from, to)| self.strays(from, to))
        };
        let end = self.range.map(|(_, to)| to).or(self.end());
        let mut unaccounted = between(self.range)?;
        let mut later = between(end.zip(self.line.last().copied()))?;
        unaccounted.extend(later.extract_if(.., |it| it.claims_unit.is_some()));
        Ok([unaccounted, later])
    }

    /// The job's own files, if this change is to its checkpoint. That is told by its content, since
    /// the job may be audited from a copy at another path.
    fn job_files_at(&self, change: &Change) -> Option<[PathBuf; 4]> {
        let Project {
            repo, job, file, ..
        } = self.project;
        let path = &change.path;
        if path.extension()? != "json" {
            return None;
        }
        let content = repo.objects.blob(change.new?.id).ok()?;
        let document: Value = serde_json::from_slice(&content).ok()?;
        let is_this_job = document["job"]["id"] == *job.id && document["plan"]["units"].is_array();
        let source = path.with_file_name(file.source_path().file_name()?);
        let ledger = |job: &PathBuf| JobFile::new(job).ledger().path().to_owned();
        let settings = path.with_file_name(FILE_NAME);
        is_this_job.then(|| [path.clone(), settings, ledger(path), ledger(&source)])
    }

    fn strays(&self, from: Oid, to: Oid) -> Result<Vec<ForeignCommit>> {
        let repo = &self.project.repo;
        let job = &self.project.job;
        let mut own: BTreeSet<PathBuf> = self.project.own_files(&job.units);
        let mut strays = Vec::new();
        let mut commits = repo.commits_between(from, to)?;
        commits.retain(|id| !self.accounted.contains(id));
        for id in commits {
            let commit = repo.objects.commit(id)?;
            let changes = repo.objects.changes(commit.parents.first().copied(), id)?;
            own.extend(
                changes
                    .iter()
                    .flat_map(|it| self.job_files_at(it))
                    .flatten(),
            );
            if changes.is_empty() || changes.iter().any(|change| !own.contains(&change.path)) {
                strays.push(ForeignCommit {
                    commit: id.to_string(),
                    author: commit.author[0].clone(),
                    subject: text::one_line(commit.message.lines().next().unwrap_or_default(), 200),
                    claims_unit: trailers::unit_of(&commit.message, &job.id),
                });
            }
        }
        Ok(strays)
    }
}

/// Of the refs that may be the job's branch here, the first that holds the job's head.
fn branch_tip(project: &Project) -> Result<(String, Oid)> {
    let repo = &project.repo;
    let state = project.job.state.repo.as_ref();
    let mut names = Vec::new();
    if let Some(state) = state {
        names.push(format!("refs/heads/{}", state.branch));
        let remote = repo.refs_under("refs/remotes/")?.into_iter().map(|it| it.0);
        names.extend(remote.filter(|name| name.splitn(4, '/').nth(3) == Some(&state.branch)));
    }
    names.extend([project.reference(job::refs::HELD), "HEAD".into()]);
    let head = remarks::finished_at(&project.job).or(state.map(|state| &*state.head_sha));
    let head = head.map(|head| repo.resolve(head)).transpose()?.flatten();
    let mut first = None;
    for name in names {
        let Some(tip) = repo.resolve(&name)? else {
            continue;
        };
        let short = name
            .trim_start_matches("refs/heads/")
            .trim_start_matches("refs/remotes/")
            .to_owned();
        if head.map_or(Ok(true), |head| repo.is_ancestor(head, tip))? {
            return Ok((short, tip));
        }
        first.get_or_insert((short, tip));
    }
    let fix = "audit the job in a clone that has its branch";
    Ok(first.ok_or(Refusal::bad_input("this repository has no commit", fix))?)
}
