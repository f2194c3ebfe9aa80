//! Checking a job's record against the repository, trusting nothing but git and the checks.

mod history;
mod unpinned;

use std::sync::Arc;

use AuditStatus::{Confirmed, Mismatch, Skipped, Unchecked};
use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{CheckRun, Purpose};
use futures::{StreamExt, stream};
use history::BranchHistory;
pub use history::{ForeignCommit, RangeArgs};
use job::checks::{self, Check};
use job::decisions::merge;
use job::{Project, remarks};
pub use proof::unpinned::{Mark, Measurement};
use repo::git::{self, Oid, trailers};
use repo::workspace::job_files::Files;
use serde::Serialize;
use work::base_commit;
use work::check::{self, CheckTarget};
use work::{WorkContext, job_folder};

const VERSION: u32 = 1;

/// `--json` prints exactly this.
#[derive(Serialize)]
pub struct Audit {
    version: u32,
    pub passed: bool,
    pub units: Vec<UnitFinding>,
    /// `None` unless the job says that it is finished.
    pub final_commit: Option<Finding>,
    /// The job's range, as `from..to`.
    pub range: Option<String>,
    pub unaccounted: Vec<ForeignCommit>,
    /// On the branch, after the job's range.
    pub later: Vec<ForeignCommit>,
}

#[derive(Serialize)]
pub struct UnitFinding {
    pub id: String,
    #[serde(flatten)]
    pub finding: Finding,
    /// With `--unpinned`, for a unit that is confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Measurement>,
}

#[derive(Serialize)]
pub struct Finding {
    pub verdict: AuditStatus,
    pub commit: Option<String>,
    pub reason: Option<String>,
    pub output: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditStatus {
    Confirmed,
    Mismatch,
    /// It is said to be done, and that could not be tested.
    Unchecked,
    /// It is not said to be done.
    Skipped,
}

impl Finding {
    fn new(verdict: AuditStatus, commit: Option<Oid>, reason: impl Into<String>) -> Self {
        Self {
            verdict,
            commit: commit.map(|id| id.to_string()),
            reason: Some(reason.into()).filter(|reason: &String| !reason.is_empty()),
            output: String::new(),
        }
    }

    fn is_sound(&self) -> bool {
        matches!(self.verdict, Confirmed | Skipped)
    }
}

struct Auditor<'a> {
    cx: &'a WorkContext,
    history: &'a BranchHistory<'a>,
    job_files: Files,
    cancel: &'a Cancel,
}

pub async fn run(
    project: Arc<Project>,
    bounds: &RangeArgs,
    finds_unpinned: bool,
    cancel: &Cancel,
) -> Result<Audit> {
    let job = &*project.job;
    let settings = &project.settings;
    let history = BranchHistory::of(&project, bounds)?;
    let branch = job.state.repo.as_ref().map_or("main", |repo| &repo.branch);
    let branch = if project.repo.is_branch_name(branch)? {
        branch
    } else {
        "main"
    };
    let (mut cx, _folder) = WorkContext::temporary(Arc::clone(&project), branch)?;
    let commits = project
        .job
        .units
        .iter()
        .flat_map(|unit| unit.commits.first());
    let starts = commits.filter_map(|id| parent_of(&project.repo, history.commit(id)?));
    let older = |a, b| project.repo.merge_base(a, b).ok().flatten().unwrap_or(a);
    cx.workspace_config.refs.job_start = starts.reduce(older);
    // The job's untracked folder, if its ref was fetched. The checkout is left alone.
    let fetched = job_folder::stored_job_files(&project)?.into_iter();
    let mut job_files: Files = fetched.filter_map(|it| Some((it.path, it.new?))).collect();
    job_files.extend(cx.job_files_now()?);
    let auditor = Auditor {
        cx: &cx,
        history: &history,
        job_files,
        cancel,
    };

    let findings = stream::iter(&job.units).map(|unit| auditor.unit(unit));
    // Each is awaited even after an error, so that none is left running.
    let units: Vec<Result<UnitFinding>> = findings
        .buffered(settings.verify_jobs.unwrap_or(settings.jobs))
        .collect()
        .await;
    let mut units = units.into_iter().collect::<Result<Vec<_>>>()?;
    let final_commit = match remarks::finished_at(job) {
        Some(commit) => Some(auditor.final_commit(commit).await?),
        None => None,
    };
    if finds_unpinned {
        let confirmed = Vec::from_iter(units.iter().map(|it| it.finding.verdict == Confirmed));
        let found = unpinned::finish(&cx, &confirmed, &auditor.job_files, cancel).await?;
        for (unit, lines) in units.iter_mut().zip(found) {
            unit.lines = lines;
        }
    }
    let [unaccounted, later] = history.foreign()?;
    let has_any =
        history.has_reverted_work() || units.iter().any(|it| it.finding.verdict != Skipped);
    let mut findings = units.iter().map(|unit| &unit.finding).chain(&final_commit);
    Ok(Audit {
        version: VERSION,
        passed: has_any && unaccounted.is_empty() && findings.all(Finding::is_sound),
        units,
        final_commit,
        range: history.range(),
        unaccounted,
        later,
    })
}

impl Auditor<'_> {
    async fn unit(&self, unit: &Unit) -> Result<UnitFinding> {
        Ok(UnitFinding {
            id: unit.id.clone(),
            finding: self.judge(unit).await?,
            lines: None,
        })
    }

    /// The unit's checks run only if git bears its record out.
    async fn judge(&self, unit: &Unit) -> Result<Finding> {
        let project = &self.cx.project;
        if unit.status != Status::Done {
            return Ok(Finding::new(
                Skipped,
                None,
                format!("it is {}", unit.status),
            ));
        }
        let located = unit.commits.iter().map(|id| self.locate(id));
        let last = match located.reduce(Result::and) {
            Some(Ok(last)) => last,
            Some(Err(finding)) => return Ok(finding),
            None => {
                let reason = "it is marked done, but records no commit";
                return Ok(Finding::new(Unchecked, None, reason));
            }
        };
        let message = project.repo.objects.commit(last)?.message;
        let landed = trailers::commit_count(&message);
        if trailers::unit_of(&message, &project.job.id).is_some() && unit.commits.len() > landed {
            let recorded = text::count(unit.commits.len(), "commit");
            let reason = format!("it records {recorded}, but its last says that {landed} landed");
            return Ok(Finding::new(Mismatch, Some(last), reason));
        }
        // Its checks are the other units', and the final commit is held to those.
        if let Some(decision) = unit.merge() {
            return Ok(match merge::shortfall(&project.repo, decision, last)? {
                Some(reason) => Finding::new(Mismatch, Some(last), reason),
                None => Finding::new(Confirmed, Some(last), decision.summary()),
            });
        }
        let name = text::one_line(&unit.id, 80);
        terminal::err(&format!("checking {name} at {}", git::short(last)));
        let first = unit.commits.first().and_then(|id| self.history.commit(id));
        let base = match first.and_then(|first| parent_of(&project.repo, first)) {
            Some(parent) if !unit.changes_landed_work() => parent,
            _ => base_commit::of_job(self.cx, last)?,
        };
        self.rerun(&checks::of_unit(unit, &project.settings), base, last)
            .await
    }

    fn locate(&self, recorded: &str) -> Result<Oid, Finding> {
        let Some(commit) = self.history.commit(recorded) else {
            let reason = format!(
                "its commit {} is not in this clone; fetch the job's branch in full",
                text::one_line(recorded, 64)
            );
            return Err(Finding::new(Unchecked, None, reason));
        };
        if !self.history.holds(commit) {
            let reason = format!("its commit is not on {}", self.history.tip_name);
            return Err(Finding::new(Mismatch, Some(commit), reason));
        }
        Ok(commit)
    }

    async fn final_commit(&self, recorded: &str) -> Result<Finding> {
        let project = &self.cx.project;
        let units: Vec<&Unit> = project.job.units.iter().collect();
        let all = checks::at_the_end(&units, &project.settings, |unit| unit.status);
        let all: Vec<Check> = all.into_iter().map(|(check, _)| check).collect();
        match self.locate(recorded) {
            Ok(commit) if all.is_empty() => Ok(Finding::new(
                Skipped,
                Some(commit),
                "no check must hold at the end",
            )),
            Ok(commit) => {
                terminal::err(&format!("checking the final commit {}", git::short(commit)));
                self.rerun(&all, base_commit::of_job(self.cx, commit)?, commit)
                    .await
            }
            Err(finding) => Ok(finding),
        }
    }

    /// Why a failure may say more about this machine than about the commit.
    fn cause_on_this_machine(&self, run: &CheckRun) -> Result<Option<String>> {
        let project = &self.cx.project;
        for entry in &project.settings.copy {
            let ask = ["--glob-pathspecs", "ls-files", "--cached", "--others", "--"];
            if project.repo.git().args(ask).arg(entry).bytes()?.is_empty() {
                return Ok(Some(format!(
                    "this clone lacks {entry}, which `copy` names"
                )));
            }
        }
        Ok(check::could_not_start(run).then(|| "a program is missing here".into()))
    }

    async fn rerun(&self, checks: &[Check], base: Oid, commit: Oid) -> Result<Finding> {
        let found = |verdict, reason: &str| Finding::new(verdict, Some(commit), reason);
        if checks.is_empty() {
            return Ok(found(
                Unchecked,
                "it has no verify; if the settings gave it one, name them with --config",
            ));
        }
        let target = CheckTarget {
            commit,
            base,
            job_files: self.job_files.clone(),
            purpose: Purpose::Recheck,
            unit: None,
            session: None,
            is_apart: false,
            holds_hidden_tests: false,
            cache_policy: check::CachePolicy::default(),
        };
        for check in checks {
            let (verdict, reason, output) =
                match check::run(self.cx, check, &target, self.cancel).await {
                    Ok(Ok(run)) if run.passed => continue,
                    Ok(Ok(run)) => {
                        let command = text::one_line(&run.command, 200);
                        let fails = format!("`{command}` fails: {}", run.how);
                        match self.cause_on_this_machine(&run)? {
                            Some(why) => (Unchecked, format!("{fails}; {why}"), run.output),
                            None => (Mismatch, fails, run.output),
                        }
                    }
                    Ok(Err(setup)) => (
                        Unchecked,
                        format!("`setup` fails: {}", setup.how),
                        setup.output,
                    ),
                    // This machine lacks something, such as Docker or a browser.
                    Err(error) => (
                        Unchecked,
                        error.downcast::<Refusal>()?.to_string(),
                        String::new(),
                    ),
                };
            return Ok(Finding {
                output,
                ..found(verdict, &reason)
            });
        }
        Ok(found(Confirmed, ""))
    }
}

/// `None` if this clone lacks it.
fn parent_of(repo: &git::Repo, commit: Oid) -> Option<Oid> {
    let parent = *repo.objects.commit(commit).ok()?.parents.first()?;
    repo.objects.has_commit(parent).then_some(parent)
}
