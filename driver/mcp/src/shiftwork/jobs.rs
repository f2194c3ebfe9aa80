//! The job files that clients have named, kept open so that an unchanged file is not parsed again.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use checkpoints::job::Job;
use checkpoints::problem::{Kind, quoted};
use checkpoints::{Error, JobFile, Problems};
use futures::FutureExt;
use job::Project;
use job::lease::Leases;
use job::staleness::{self, Stale};
use parking_lot::Mutex;
use repo::git::Repo;
use serde_json::Value;

use super::leasing::LeaseService;
use super::{Refused, Reply};
use crate::project::ProjectRoot;
use crate::tool::{Call, Handler};

const MOST_OPEN: usize = 16;
const MOST_PROBLEMS_SHOWN: usize = 10;

pub enum AllowedJobs {
    Within(Arc<ProjectRoot>),
    Only(PathBuf),
}

pub struct Jobs {
    allowed: AllowedJobs,
    /// The most recently used is last.
    open: Mutex<VecDeque<(JobFile, JobLock)>>,
}

/// A fair lock, so that calls on one job take effect in the order in which they came.
type JobLock = Arc<tokio::sync::Mutex<OpenJob>>;

/// A call's turn at its job. A call that takes long drops it first.
pub type LockedJob = tokio::sync::OwnedMutexGuard<OpenJob>;

pub struct OpenJob {
    pub file: JobFile,
    /// Kept, since finding the repository starts git twice.
    project: Option<Project>,
    pub verifies: bool,
}

impl OpenJob {
    /// `None` outside a repository.
    pub fn project(&mut self) -> Option<&Project> {
        self.project.take_if(|it| !it.repo.git_dir.exists());
        if self.project.is_none() {
            let root = checkpoints::checkout::around(self.file.folder())?;
            let repo = Repo::discover(root).ok()?;
            let file = self.file.clone();
            self.project = Some(Project::new(file, Arc::default(), Default::default(), repo));
        }
        self.project.as_ref()
    }

    /// The checkout's HEAD, and how the checkout differs from the job's record. `None` if git
    /// cannot tell, which does not hold a clock-in up.
    pub fn look_at_checkout(&mut self, job: &Job) -> Option<(String, Option<Stale>)> {
        let project = self.project()?;
        let (actual, dirty) = staleness::checkout_state(project, job).ok()?;
        let head = actual.head_sha.clone();
        let stale = staleness::compare(project, job, actual, &dirty);
        Some((head, stale.unwrap_or_default()))
    }

    /// Empty outside a repository.
    pub fn leases(&mut self) -> Result<Leases, Refused> {
        let paths = self.project().and_then(|project| project.paths().ok());
        Ok(paths.as_ref().map_or(Ok(Leases::default()), Leases::read)?)
    }

    /// Refuses a call with no lease on a unit that has one.
    pub fn require_unleased(&mut self, unit: &str) -> Result<(), Refused> {
        let leases = self.leases()?;
        let lease = leases.lent.get(unit);
        // A hand-in of the checkout's HEAD has no holder, and may be made again.
        match lease.filter(|it| it.is_in_force() || (it.holds() && it.workspace.is_some())) {
            Some(_) => Err(Refused(format!(
                "unit {} is leased; its holder passes `lease`, and others clock in with `claim` for a free unit",
                quoted(unit)
            ))),
            None => Ok(()),
        }
    }

    pub fn into_lease_service(held: LockedJob) -> Result<LeaseService, Refused> {
        let file = held.file.clone();
        let verifies = held.verifies;
        drop(held);
        Ok(LeaseService::open(&file, verifies)?)
    }
}

impl Jobs {
    pub fn new(allowed: AllowedJobs) -> Arc<Self> {
        let open = Mutex::default();
        Arc::new(Self { allowed, open })
    }

    /// The handler of a tool that works on the job in its `checkpoint` argument.
    pub fn handler(self: &Arc<Self>, work: fn(LockedJob, &Call) -> Reply) -> Handler {
        let jobs = Arc::clone(self);
        Box::new(move |call| {
            let turn = jobs.turn(call.text("checkpoint"));
            let jobs = Arc::clone(&jobs);
            let answer = async move {
                let job = turn.lock_owned().await;
                let reply =
                    move || confine(&jobs.allowed, &job.file).and_then(|()| work(job, &call));
                Ok(tokio::task::spawn_blocking(reply)
                    .await?
                    .unwrap_or_else(Value::from))
            };
            answer.boxed()
        })
    }

    fn turn(&self, checkpoint: &str) -> JobLock {
        let path = match &self.allowed {
            AllowedJobs::Within(project) => job::locate::source_of(project.absolute(checkpoint)),
            AllowedJobs::Only(job) => job.clone(),
        };
        let mut open = self.open.lock();
        let known = open.iter().position(|(file, _)| file.source_path() == path);
        let (file, turn) = known.and_then(|it| open.remove(it)).unwrap_or_else(|| {
            let job = OpenJob {
                file: JobFile::new(path),
                project: None,
                verifies: matches!(&self.allowed, AllowedJobs::Within(root) if root.verifies),
            };
            (job.file.clone(), Arc::new(job.into()))
        });
        if open.len() == MOST_OPEN {
            open.pop_front();
        }
        open.push_back((file, Arc::clone(&turn)));
        turn
    }
}

fn confine(allowed: &AllowedJobs, file: &JobFile) -> Result<(), Refused> {
    let AllowedJobs::Within(project) = allowed else {
        return Ok(());
    };
    let paths = [
        file.source_path(),
        file.sidecar_path(),
        file.ledger().path(),
    ];
    let confined = paths.into_iter().try_for_each(|path| project.confine(path));
    confined.map_err(|why| Refused(format!("checkpoint unreadable: {why}")))
}

/// Each reason starts with the words that bantamkit's clients match on.
impl From<Problems> for Refused {
    fn from(mut problems: Problems) -> Self {
        // Only the first kind of problem is reported, so that a reason holds just one of those
        // phrases.
        let stage = problems.list.iter().map(|problem| problem.kind).min();
        problems.list.retain(|problem| Some(problem.kind) == stage);
        let first = problems.list.first();
        let heading = match first.map(|problem| (problem.kind, &*problem.pointer)) {
            Some((Kind::Unreadable, _)) => "checkpoint unreadable:".into(),
            Some((Kind::Syntax, _)) => "checkpoint is not parseable:".into(),
            Some((Kind::DuplicateId, _)) => "duplicate node id:".into(),
            Some((_, "")) | None => "checkpoint invalid: at 'root':".into(),
            Some((_, place)) => format!("checkpoint invalid: at '{place:.200}':"),
        };
        problems.omitted += problems.list.len().saturating_sub(MOST_PROBLEMS_SHOWN);
        problems.list.truncate(MOST_PROBLEMS_SHOWN);
        Self(format!("{heading} {problems}"))
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        let heading = match error {
            Error::Invalid(problems) => return problems.into(),
            Error::Refused(_) => "refused to write",
            Error::Locked(_) => "checkpoint locked",
            Error::Write { .. } => "checkpoint unwritable",
            Error::Ledger { .. } => "accounting log unwritable",
        };
        Self(format!("{heading}: {error}"))
    }
}
