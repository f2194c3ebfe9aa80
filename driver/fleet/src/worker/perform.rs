//! One task on a worker: its order is fetched, done as a local run would, and answered.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use base::cancel::Cancelled;
use base::{clock, crash, files};
use checkpoints::journal::{Outcome, Session, Stage};
use executors::supervisor::Progress;
use job::protect::Protection;
use repo::git::Oid;
use repo::workspace::job_files::{self, Files, UntrackedFolder};
use run::preflight;
use tokio::time::{Instant, sleep};
use work::check::{self, CheckTarget};
use work::collect::leaks::Leaks;
use work::session::{
    self, Adopted, Executor, Finished, News, RECORD_FILE, SessionSpec, Wanted, WorkspaceStart,
};
use work::{Use, WorkContext, assignment, blocking};

use super::deliver::{Assigned, RETRY_AFTER};
use super::slot_checkout::WorkerSlot;
use super::{RemoteTask, Worker, say};
use crate::bundle::{self, Bundle};
use crate::git_remote;
use crate::protocol::{
    Answer, Found, RemoteCheck, SentKind, SessionRequest, TaskKind, TaskRequest, Trouble, VERSION,
    path,
};
use crate::stores::{memory_of, run_state_of};

/// A session that this worker's last process left cannot be picked up.
#[derive(Debug)]
struct Unattached;

impl std::fmt::Display for Unattached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it cannot pick its session up")
    }
}

/// Gives the answer's commit, or `None` for a check that was stopped.
pub async fn perform(
    worker: &Worker,
    task: &RemoteTask,
    left_at: Option<WorkerSlot>,
) -> Result<Option<Oid>> {
    let ticket = &task.ticket;
    let is_resumed = left_at.is_some();
    let slot = match left_at {
        Some(slot) => slot,
        None => {
            blocking(|| worker.home.store_for(ticket))?
                .take(ticket.kind)
                .await
        }
    };
    task.beat.send_modify(|beat| beat.has_begun = is_resumed);
    let assigned = Assigned {
        worker,
        task,
        slot: &slot,
    };
    let answered = match answer(assigned, is_resumed).await {
        Err(error) if error.is::<Unattached>() => {
            // A session that cannot be picked up is ended, or it would spend with no budget or
            // `driver stop` to end it.
            slot.end_session().await;
            assigned.hold(&error, None).await
        }
        answered => answered,
    };
    slot.note_closed()?;
    match answered {
        Err(_) if ticket.kind == SentKind::Check && task.cancel.check().is_err() => Ok(None),
        answered => answered.map(Some),
    }
}

async fn answer(assigned: Assigned<'_>, is_resumed: bool) -> Result<Oid> {
    let Assigned { worker, task, slot } = assigned;
    let ticket = &task.ticket;
    let repo = &slot.store.repo;
    if ticket.version != VERSION {
        let error = anyhow!(
            "its version is {VERSION} and the driver's is {}; they must be the same",
            ticket.version
        );
        return Err(if is_resumed {
            error.context(Unattached)
        } else {
            error
        });
    }
    let commit = ticket.order;
    if !is_resumed {
        let found = fetch(assigned).await?;
        if found != commit {
            return Ok(found);
        }
    }
    let order: TaskRequest =
        bundle::json(repo, commit, path::ORDER)?.context("an order is empty")?;
    let verb = if is_resumed { "picked up" } else { "started" };
    say(&format!("{} {verb}", ticket.name));
    let began = Instant::now();
    let mut bundle = Bundle::default();
    bundle.commits([commit]);
    let worker_config = order.worker_config;
    let (found, error) = match blocking(|| slot.context(worker, ticket, worker_config)) {
        Err(error) if is_resumed => return Err(error.context(Unattached)),
        Err(error) => (Found::Nothing, Some(error)),
        Ok(cx) => {
            static SAID: std::sync::Once = std::sync::Once::new();
            if let Some(notice) = blocking(|| cx.environment.confinement().notice()) {
                SAID.call_once(|| say(&notice));
            }
            if !is_resumed {
                blocking(|| clear(&cx))?;
            }
            let done = match order.task {
                TaskKind::Session(request) => {
                    slot.note_open(ticket, &cx.paths.task(&request.ordered.id))?;
                    run_session(&cx, task, *request, is_resumed, &mut bundle).await
                }
                TaskKind::Check(request) => run_check(&cx, task, *request).await,
            };
            blocking(|| bundle.folder(path::STATE, &cx.paths.state, Path::new("logs")))?;
            done.unwrap_or_else(|error| (Found::Nothing, Some(error)))
        }
    };
    if ticket.kind == SentKind::Check {
        task.cancel.check()?;
    }
    let answer = Answer {
        beat: task.beat(),
        trouble: error.as_ref().and_then(Trouble::of),
        found,
    };
    let took = clock::span(clock::millis(began.elapsed()));
    say(&format!(
        "{} {} after {took}",
        ticket.name,
        summary(&answer)
    ));
    bundle.json(path::ANSWER, &answer)?;
    let answer = blocking(|| bundle.write(repo, &format!("Answer {}", ticket.name)))?;
    let pushed = assigned.deliver(answer).await?;
    if ticket.kind == SentKind::Session {
        crash::point("after-fleet-push");
    }
    Ok(pushed)
}

fn summary(answer: &Answer) -> String {
    match (&answer.trouble, &answer.found) {
        (Some(trouble), _) => format!("could not be done: {}", trouble.reason),
        (_, Found::Session { session, .. }) if session.outcome != Outcome::Unproven => {
            format!("ended as {}", session.outcome.as_str())
        }
        (_, Found::Session { .. }) => "finished".into(),
        (_, Found::Check(Ok(run))) if run.passed => "passed".into(),
        (_, Found::Check(_)) => "failed".into(),
        (_, Found::Nothing) => "was stopped".into(),
    }
}

async fn fetch(assigned: Assigned<'_>) -> Result<Oid> {
    let Assigned { worker, task, slot } = assigned;
    let ticket = &task.ticket;
    let began = Instant::now();
    loop {
        let error = match blocking(|| slot.fetch(&worker.remote, ticket)) {
            Err(error) if began.elapsed() < ticket.patience => error,
            fetched => return fetched,
        };

        ensure!(
            !matches!(assigned.list_ref(), Ok(None)),
            "{} has no order {}; the driver and its workers need the same --remote",
            git_remote::shown(&worker.remote),
            ticket.reference()
        );
        task.cancel.check().map_err(|_| error)?;
        sleep(RETRY_AFTER).await;
    }
}

/// Removes what the checkout's last task left.
fn clear(cx: &WorkContext) -> Result<()> {
    files::remove(&cx.paths.state.join("run-state"))?;
    files::empty_folder(&cx.paths.tasks())?;
    files::empty_folder(&cx.paths.logs())
}

/// Makes a folder of the checkout hold `wanted`, beside the worker's own copies.
fn mirror(cx: &WorkContext, folder: &UntrackedFolder, wanted: &Files) -> Result<()> {
    let repo = &cx.project.repo;
    for change in job_files::difference(&folder.scan(repo, &repo.root)?, wanted) {
        match change.new {
            Some(entry) => job_files::place(repo, &repo.root, &change.path, entry)?,
            None if cx.workspace_config.copies.contains(&change.path) => {}
            None => files::remove(&repo.root.join(&change.path))?,
        }
    }
    Ok(())
}

type Done = Result<(Found, Option<anyhow::Error>)>;

async fn run_check(cx: &WorkContext, task: &RemoteTask, order: RemoteCheck) -> Done {
    let target = CheckTarget {
        commit: order.commit,
        base: order.base,
        job_files: bundle::listing(&cx.project.repo, task.ticket.order, path::JOB_FILES)?,
        purpose: order.purpose,
        unit: order.unit,
        session: order.session,
        is_apart: false,
        holds_hidden_tests: order.holds_hidden_tests,
        cache_policy: check::CachePolicy {
            is_cold: order.is_cold,
            ..check::CachePolicy::default()
        },
    };
    if let Some(named) = &order.check.hidden {
        let files = bundle::hidden_tests(&cx.project.repo, task.ticket.order, path::HIDDEN_TESTS)?;
        cx.hidden_folders.supply(named, files);
    }
    let run = check::execute(cx, &order.check, &target, &task.cancel).await?;
    Ok((Found::Check(run), None))
}

async fn run_session(
    cx: &WorkContext,
    task: &RemoteTask,
    order: SessionRequest,
    is_resumed: bool,
    bundle: &mut Bundle,
) -> Done {
    let commit = task.ticket.order;
    let project = &cx.project;
    let repo = &cx.project.repo;
    let protection: Protection =
        bundle::json(repo, commit, path::PROTECTION)?.context("an order has no rules")?;
    let id = order.ordered.id.clone();

    let protection = protection.with_globs_of(&project.settings);
    let unit = &order.unit;
    let cancel = &task.cancel;
    let memory = memory_of(cx, unit);
    let facts = bundle::listing(repo, commit, path::MEMORY)?;
    let watcher = |_: &Session, news| {
        task.beat.send_modify(|beat| {
            beat.has_begun = true;
            if let News::Progress(progress) = news {
                let activity = String::new();
                beat.progress = Progress {
                    activity,
                    ..progress
                };
            }
        });
    };
    let finished = if is_resumed {
        let record = std::fs::read(cx.paths.task(&id).join(RECORD_FILE)).map_err(|_| Cancelled)?;
        let session: Session = serde_json::from_slice(&record)?;
        match session
            .workspace
            .filter(|_| session.stage == Stage::Started)
        {
            Some(number) => {
                let slot = cx
                    .pool(Use::of(&session), session.sandboxed)
                    .take_numbered(number);
                let adopted = Adopted {
                    unit,
                    protection: &protection,
                    session,
                    slot,
                };
                session::attach(cx, adopted, watcher, cancel).await?
            }
            None => Finished {
                session,
                news: Default::default(),
                trouble: None,
                warnings: Vec::new(),
            },
        }
    } else {
        blocking(|| {
            if let Some(folder) = &cx.workspace_config.job_files {
                mirror(cx, folder, &bundle::listing(repo, commit, path::JOB_FILES)?)?;
            }
            memory.iter().try_for_each(|it| mirror(cx, it, &facts))?;
            let state = bundle::listing(repo, commit, path::STATE)?;
            bundle::lay_out(repo, &state, &cx.paths.state)
        })?;
        preflight::refuse_all(preflight::missing_parts(project, &[unit]).await?)?;
        work::commit::try_rules(cx, &[unit], order.tip, cancel).await?;
        let spec = SessionSpec {
            session: Session {
                id: id.clone(),
                step: order.ordered.step,
                exam: order.ordered.exam,
                ..assignment::blank(cx, unit, order.attempt, order.tip, order.ordered.model)
            },
            unit: Arc::new(unit.clone()),
            executor: blocking(|| Executor::of(project, unit))?,
            workspace: None,
            start: blocking(|| WorkspaceStart::new(cx, order.tip, order.kept, false))?,
            prompt: order.ordered.prompt,
            max_usd: order.max_usd,
            first_id: id.clone(),
            wanted: Wanted::Work(Arc::new(protection)),
        };
        session::run_here(cx, &spec, watcher, cancel)
            .await
            .map_err(check::SetupFailed::explain)?
    };
    let Finished {
        session,
        news,
        trouble,
        ..
    } = finished;
    let last = Progress {
        usage: session.usage,
        model: session.model.clone(),
        elapsed_ms: session.duration_ms,
        ..Progress::default()
    };
    watcher(&session, News::Progress(last));
    let memory = blocking(|| {
        if let Some(work) = &session.work {
            bundle.commits([work.head].into_iter().chain(work.notes));
        }
        bundle.folder(path::STATE, &cx.paths.state, &run_state_of(&unit.id))?;
        let now = memory.map(|it| it.scan(repo, &repo.root)).transpose()?;
        let mut changes = job_files::difference(&facts, &now.unwrap_or_default());
        // Every save writes the index anew, so those of two workers would always clash.
        changes.retain(|change| !change.path.ends_with("memory/index.md"));
        let secret = Leaks::new(repo, &cx.secrets, order.tip).among(&changes)?;
        changes.retain(|change| !secret.contains(&change.path));
        job_files::pack(repo, &changes)
    })?;
    bundle.commits(memory);
    let found = Found::Session {
        session: Box::new(session),
        news,
        memory,
    };
    Ok((found, trouble))
}
