//! Sending a run's sessions and checks out.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::exit::Refusal;
use base::id::new_id;
use base::{clock, crash, files, terminal};
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Session};
use checkpoints::name::safe_name;
use futures::future::BoxFuture;
use job::checks::{self, Check};
use parking_lot::Mutex;
use repo::git::Oid;
use work::check::{CheckSpec, CheckTarget, SetupFailed};
use work::job_folder::without_secrets;
use work::runner::Runner;
use work::session::{self, Finished, SessionSpec, Watcher};
use work::{RunContext, WorkContext, blocking};

use super::bundle::Bundle;
use super::git_remote;
use super::protocol::{
    self, FleetTicket, Found, RemoteCheck, SentKind, SessionChoices, SessionRequest, TaskKind,
    TaskRequest, VERSION, own_reference, path,
};
use super::receive::{self, FleetConnections};
use super::sent::Sent;
use super::stores::{memory_of, run_state_of};
use super::{DEFAULT_QUEUE, late, screen, worker_config};

/// In the job's state folder: this clone's name among the remote's refs.
pub(super) const CLONE_FILE: &str = "fleet-clone";
/// How often a check is sent. Temporal tries each sending on several workers.
const MOST_SENDINGS: usize = 3;
/// For fetching, an image's build, and pushing.
const SLACK: Duration = Duration::from_secs(3600);

pub struct Fleet {
    pub(super) line: FleetConnections,
    /// `JOB/CLONE`.
    pub(super) job: String,
    worker_config: Oid,
    /// For each check, the units that have it and the queue that each names. The key is
    /// the check's folder and [`Check::describe`], since the recheck may change its sandbox.
    queues: Mutex<HashMap<(PathBuf, String), QueueByUnit>>,
}

type QueueByUnit = BTreeMap<String, Option<String>>;

impl Fleet {
    pub async fn open(cx: &WorkContext, tip: Oid) -> Result<Self> {
        let project = &cx.project;
        let settings = &cx.project.settings;
        let line = FleetConnections::connect(
            project,
            super::remote_of(settings)?,
            settings.temporal.as_deref(),
        )
        .await?;
        let fleet = Self {
            line,
            job: format!("{}/{}", safe_name(&project.job.id), clone_name(cx)?),
            worker_config: blocking(|| worker_config::pack(cx, tip))?,
            queues: Mutex::default(),
        };
        project.job.units.iter().for_each(|it| fleet.learn(cx, it));
        blocking(|| {
            let mut refspecs =
                worker_config::tags(project, tip, &own_reference(&fleet.job, "tags"))?;
            let base = own_reference(&fleet.job, "base");
            refspecs.push(format!("+{}:{base}", fleet.worker_config));
            git_remote::push(&project.repo, &fleet.line.git_remote.url, &[], &refspecs)
        })?;
        fleet.abandon_checks(cx).await;
        Ok(fleet)
    }

    /// Ends the checks that were sent out, and that nobody waits for.
    pub(super) async fn abandon_checks(&self, cx: &WorkContext) {
        let left = Sent::all(&cx.paths);
        let checks = left
            .iter()
            .filter(|sent| sent.ticket.kind == SentKind::Check);
        futures::future::join_all(checks.map(|it| self.line.temporal.abandon(&it.ticket))).await;
    }

    /// A unit's checks go where its sessions go, also when a repair or the recheck runs them.
    pub(super) fn learn(&self, cx: &WorkContext, unit: &Unit) {
        let settings = &cx.project.settings;
        for check in checks::of_unit(unit, settings) {
            if !unit.changes_landed_work() {
                let queue = settings.queue_for(unit).map(String::from);
                let mut queues = self.queues.lock();
                let owners = queues
                    .entry((check.workdir.clone(), check.describe()))
                    .or_default();
                owners.insert(unit.id.clone(), queue);
            }
        }
    }

    fn queue_of(&self, check: &Check, unit: Option<&String>) -> Option<String> {
        let queues = self.queues.lock();
        let owners = queues.get(&(check.workdir.clone(), check.describe()))?;
        let own = unit.and_then(|unit| owners.get(unit));
        own.or(owners.values().next())?.clone()
    }

    async fn session(
        &self,
        cx: &WorkContext,
        spec: &SessionSpec,
        watcher: impl Watcher,
        cancel: &Cancel,
    ) -> Result<Finished> {
        let unit = &*spec.unit;
        let repo = &cx.project.repo;
        self.learn(cx, unit);
        let kept = spec.start.kept.as_ref();
        let session = spec.session.clone();
        let mut bundle = Bundle::default();
        blocking(|| {
            let commits = kept
                .into_iter()
                .flat_map(|it| [Some(it.head), it.notes])
                .flatten();
            bundle.commits([spec.start.tip]);
            bundle.commits(commits.filter(|id| repo.objects.has_commit(*id)));
            bundle.json(path::PROTECTION, &spec.wanted.protection())?;
            bundle.stored(path::JOB_FILES, &without_secrets(cx, cx.job_files_now()?)?);
            if let Some(memory) = memory_of(cx, unit) {
                let facts = without_secrets(cx, memory.scan(repo, &repo.root)?)?;
                bundle.stored(path::MEMORY, &facts);
            }
            bundle.folder(path::STATE, &cx.paths.state, &run_state_of(&unit.id))
        })?;
        let task = TaskKind::Session(Box::new(SessionRequest {
            unit: unit.clone(),
            attempt: session.attempt,
            tip: spec.start.tip,
            max_usd: spec.max_usd,
            kept: kept.cloned(),
            ordered: SessionChoices {
                id: session.id.clone(),
                step: session.step,
                exam: session.exam,
                model: session.model.clone(),
                prompt: spec.prompt.clone(),
            },
        }));
        let remote_task = TaskName {
            id: &session.id,
            name: protocol::session_name(&session),
            unit: Some(&unit.id),
            queue: cx.project.settings.queue_for(unit).map(String::from),
        };
        let sent = self.post(cx, remote_task, task, bundle, cancel).await?;
        let session = Session {
            started_ms: clock::now_ms(),
            ..session
        };
        blocking(|| session::record(cx, &session).and_then(|()| sent.write()))?;
        crash::point("after-fleet-record");
        receive::session(cx, &self.line, &sent, session, false, watcher, cancel).await
    }

    pub(super) async fn check(
        &self,
        cx: &WorkContext,
        check: &Check,
        target: &CheckTarget,
        cancel: &Cancel,
    ) -> Result<Result<CheckRun, SetupFailed>> {
        let inputs = work::check::inputs(cx, check, target)?;
        let hidden = work::hidden::files_of(cx, check)?.unwrap_or_default();
        if check.hidden.is_some() {
            blocking(|| screen::hidden_tests(cx, &hidden))?;
        }
        for _ in 0..MOST_SENDINGS {
            let mut bundle = Bundle::default();
            bundle.hidden_tests(path::HIDDEN_TESTS, &hidden);
            bundle.commits([target.commit]);
            let job_files = blocking(|| without_secrets(cx, target.job_files.clone()))?;
            bundle.stored(path::JOB_FILES, &job_files);
            let task = TaskKind::Check(Box::new(RemoteCheck {
                check: check.clone(),
                commit: target.commit,
                base: target.base,
                purpose: target.purpose,
                is_cold: target.cache_policy.is_cold,
                holds_hidden_tests: target.holds_hidden_tests,
                unit: target.unit.clone(),
                session: target.session.clone(),
            }));
            let id = new_id();
            let unit = target.unit.as_deref();
            let remote_task = TaskName {
                id: &id,
                name: protocol::check_name(unit, &id),
                unit,
                queue: self.queue_of(check, target.unit.as_ref()),
            };
            let sent_ms = clock::now_ms();
            let sent = self.post(cx, remote_task, task, bundle, cancel).await?;
            sent.write()?;
            let answer = tokio::select! {
                answer = receive::check(cx, &self.line, &sent) => answer,
                () = cancel.cancelled() => {
                    self.line.temporal.abandon(&sent.ticket).await;
                    Err(Cancelled.into())
                }
            };
            self.line.git_remote.discard(sent.ticket.reference());
            files::remove(&sent.folder)?;
            if let Found::Check(result) = answer? {
                return Ok(result.map(|run| CheckRun {
                    started_ms: receive::by_our_clock(run.started_ms, sent_ms),
                    inputs,
                    ..run
                }));
            }
        }
        bail!(Refusal::needs_person(
            format!(
                "every worker that took the check `{}` was lost",
                base::text::one_line(&cx.secrets.mask(&check.describe()), 200)
            ),
            "see whether it runs them out of memory, or raise worker_timeout_seconds",
        ))
    }

    /// Puts an order on the remote.
    async fn post(
        &self,
        cx: &WorkContext,
        remote_task: TaskName<'_>,
        task: TaskKind,
        mut bundle: Bundle,
        cancel: &Cancel,
    ) -> Result<Sent> {
        let settings = &cx.project.settings;
        let (kind, own_limit) = match task {
            TaskKind::Session(_) => (SentKind::Session, settings.session_timeout_seconds),
            TaskKind::Check(_) => (SentKind::Check, settings.verify_timeout_seconds),
        };
        let name = remote_task.name;
        let worker_config = self.worker_config;
        bundle.commits([worker_config]);
        let request = TaskRequest {
            worker_config,
            task,
        };
        let order = blocking(|| screen::for_workers(cx, &request))?;
        bundle.json(path::ORDER, &order)?;
        let project = Arc::clone(&cx.project);
        let message = format!("Order {name}");
        let write = move || bundle.write(&project.repo, &message);
        let order = tokio::task::spawn_blocking(write).await??;
        let queue = remote_task.queue.or(settings.queue.clone());
        // `setup`, and two runs of the git hooks.
        let around = settings.verify_timeout_seconds.duration() * 3;
        let ticket = FleetTicket {
            version: VERSION.into(),
            job: self.job.clone(),
            name,
            kind,
            queue: queue.unwrap_or(DEFAULT_QUEUE.into()),
            order,
            patience: settings.worker_timeout_seconds.duration(),
            time_limit: own_limit.duration() + around + SLACK,
        };
        let git_remote = &self.line.git_remote;
        let send = || git_remote.send(ticket.reference(), order, own_reference(&self.job, "base"));
        tokio::select! {
            sent = receive::persist(ticket.patience, send) => sent?,
            () = cancel.cancelled() => bail!(Cancelled),
        }
        Ok(Sent {
            address: self.line.temporal.address().to_owned(),
            remote: git_remote.url.clone(),
            ticket,
            unit: remote_task.unit.map(String::from),
            folder: cx.paths.task(remote_task.id),
        })
    }
}

impl Runner for Fleet {
    fn session<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: &'a SessionSpec,
        watcher: &'a dyn Watcher,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Finished>> {
        Box::pin(self.session(cx, spec, watcher, cancel))
    }

    fn check<'a>(
        &'a self,
        cx: &'a WorkContext,
        spec: CheckSpec<'a>,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Result<Result<CheckRun, SetupFailed>>> {
        Box::pin(self.check(cx, spec.check, spec.target, cancel))
    }

    fn late_answer<'a>(
        &'a self,
        cx: &'a RunContext,
        lost: &'a Session,
    ) -> BoxFuture<'a, Result<Option<Session>>> {
        let prefix = protocol::prefix(&self.job);
        Box::pin(async move { late::take(cx, &self.line.git_remote, &prefix, lost).await })
    }

    /// A remote that cannot be reached is left to the next run.
    fn sweep<'a>(&'a self, cx: &'a RunContext, is_complete: bool) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let prefix = protocol::prefix(&self.job);
            if let Err(error) = late::sweep(cx, &self.line.git_remote, &prefix, is_complete).await {
                terminal::err(&format!("warning: {prefix} was not cleaned up: {error:#}"));
            }
        })
    }
}

struct TaskName<'a> {
    id: &'a str,
    name: String,
    unit: Option<&'a str>,
    queue: Option<String>,
}

fn clone_name(cx: &WorkContext) -> Result<String> {
    let file = cx.paths.state.join(CLONE_FILE);
    let known = std::fs::read_to_string(&file).unwrap_or_default();
    if !known.is_empty() {
        return Ok(safe_name(&known));
    }
    let name = new_id();
    files::replace(&file, &name)?;
    Ok(name)
}
