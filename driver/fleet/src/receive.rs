//! Taking what comes back from a worker into the repository and the journal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base::cancel::{Cancel, Cancelled};
use base::exit::Refusal;
use base::{clock, crash, files, terminal, text};
use checkpoints::journal::{Outcome, Session, Stage};
use checkpoints::usage::Usage;
use executors::supervisor::Progress;
use job::Project;
use repo::git::{self, Oid};
use repo::workspace::job_files;
use run::ending::refusal_of;
use tokio::time::{Instant, sleep};
use work::session::{self, Finished, News, Watcher};
use work::verdict::ProviderNews;
use work::{WorkContext, blocking, collect};

use super::git_remote::GitRemote;
use super::protocol::{Answer, Beat, Found, Reply, Trouble, WorkflowEnd, WorkflowState, path};
use super::sent::{FleetWait, Sent};
use super::stores::run_state_of;
use super::temporal_client::TemporalClient;
use super::{bundle, screen};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A driver's connections to a fleet.
pub struct FleetConnections {
    pub temporal: TemporalClient,
    pub git_remote: GitRemote,
}

impl FleetConnections {
    pub async fn connect(
        project: &Arc<Project>,
        remote: &str,
        address: Option<&str>,
    ) -> Result<Self> {
        Ok(Self {
            temporal: TemporalClient::connect(address).await?,
            git_remote: GitRemote::new(Arc::clone(project), remote),
        })
    }
}

/// Tries again for as long as a worker may be silent.
pub async fn persist<T, F>(patience: Duration, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < patience => sleep(RETRY_AFTER).await,
            result => return result,
        }
    }
}

/// A worker's clock may differ from ours.
pub fn by_our_clock(theirs_ms: u64, sent_ms: u64) -> u64 {
    theirs_ms.min(clock::now_ms()).max(sent_ms)
}

/// Picks up a session that an earlier run sent out, even if this run has no fleet of its `own`.
pub async fn attach(
    cx: &WorkContext,
    own: Option<&FleetConnections>,
    sent: Sent,
    session: Session,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let is_ours = |line: &&FleetConnections| {
        line.temporal.address() == sent.address && line.git_remote.url == sent.remote
    };
    if let Some(line) = own.filter(is_ours) {
        return self::session(cx, line, &sent, session, true, watcher, cancel).await;
    }
    let connected = FleetConnections::connect(&cx.project, &sent.remote, Some(&sent.address)).await;
    let line = connected.map_err(|error| {
        let why = refusal_of(&error).reason;
        let reason = format!("a session of {} is out: {why}", session.unit);
        Refusal::needs_person(reason, format!("mend that, {}", or_give_up(&sent)))
    })?;
    // This run does not use that fleet, so what no worker has taken yet is withdrawn.
    let state = line.temporal.state(&sent.ticket).await?;
    let withdrawn = Cancel::default();
    withdrawn.cancel();
    let is_waiting = matches!(
        state,
        WorkflowState::Unheard | WorkflowState::Queued | WorkflowState::Forgotten
    ) && sent.seen().beat.is_none();
    let cancel = if is_waiting { &withdrawn } else { cancel };
    let finished = self::session(cx, &line, &sent, session, true, watcher, cancel).await?;
    let _ = blocking(|| line.git_remote.delete([sent.ticket.reference()]));
    Ok(finished)
}

fn or_give_up(sent: &Sent) -> String {
    let folder = text::shell_word(&sent.folder.to_string_lossy());
    format!("or give the session up: rm -r {folder}")
}

/// Waits for a session that the journal has, and takes in its answer. After an error, one that
/// never began is forgotten; any other stays open for the next run.
pub async fn session(
    cx: &WorkContext,
    line: &FleetConnections,
    sent: &Sent,
    mut session: Session,
    mut is_announced: bool,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let was_adopted = is_announced;
    let watch = |beat: Option<&Beat>| {
        let beat = beat.filter(|beat| beat.has_begun);
        if beat.is_some() && !std::mem::replace(&mut is_announced, true) {
            watcher(&session, News::Began);
        }
        if is_announced {
            let activity = beat.map_or("waiting for a worker".into(), |beat| {
                format!("on {}", beat.worker)
            });
            let mut progress = beat.map(|it| it.progress.clone()).unwrap_or_default();
            progress.activity = activity;
            watcher(&session, News::Progress(progress));
        }
    };
    let arrival = match line.temporal.follow(sent, watch, cancel).await {
        Ok(ending) => arrive(cx, line, sent, ending).await,
        Err(error) => Err(error),
    };
    let announce = |session: &Session| {
        if !is_announced {
            watcher(session, News::Began);
        }
    };
    let (answer, fate) = arrival.inspect_err(|_| announce(&session))?;
    let is_lost = fate == Delivery::Lost;
    let beat = answer.beat;
    if let Some(trouble) = &answer.trouble
        && fate == Delivery::Held
    {
        announce(&session);
        // With its cost so far, in case it is given up.
        interrupt(&mut session, &beat, true);
        session.worker = Some(beat.worker.clone());
        blocking(|| session::record(cx, &session))?;
        let mut seen = sent.seen();
        seen.wait = Some(FleetWait::HandOver);
        sent.note(&seen);
        let worker = &beat.worker;
        let unit = &session.unit;
        let why = &trouble.reason;
        bail!(Refusal::needs_person(
            format!(
                "the worker {worker} holds the session of {unit}, and cannot hand it over: {why}"
            ),
            format!(
                "mend that, and have the worker running, {}",
                or_give_up(sent)
            ),
        ));
    }
    let trouble = answer.trouble.map(|it| it.error(&beat.worker));
    let mut news = ProviderNews::default();
    match answer.found {
        Found::Session {
            session: theirs,
            news: their_news,
            memory,
        } => {
            news = their_news;
            announce(&session);
            session = Session {
                id: session.id,
                unit: session.unit,
                workspace: None,
                started_ms: by_our_clock(theirs.started_ms, session.started_ms),
                ..*theirs
            };
            blocking(|| keep(cx, &mut session, memory))?;
        }
        // The scheduler expects an end for a session of an earlier run, so that one is closed like
        // any other.
        _ if !beat.has_begun && !is_lost && (!was_adopted || trouble.is_some()) => {
            session::forget(cx, &session)?;
            line.git_remote.discard(sent.ticket.reference());
            return Err(trouble.unwrap_or(Cancelled.into()));
        }
        _ => {
            announce(&session);
            interrupt(&mut session, &beat, is_lost);
        }
    }
    session.worker = Some(beat.worker).filter(|name| !name.is_empty());
    session.stage = Stage::Collected;
    crash::point("after-fleet-answer");
    blocking(|| session::record(cx, &session).and_then(|()| sent.forget()))?;
    if is_lost {
        let worker = session.worker.as_deref().unwrap_or("its worker");
        let unit = &session.unit;
        terminal::err(&format!(
            "warning: {unit}: {worker} was lost; no attempt was used"
        ));
    } else {
        line.git_remote.discard(sent.ticket.reference());
    }
    let warnings = Vec::from_iter(collect::warning(&session));
    Ok(Finished {
        session,
        news,
        trouble,
        warnings,
    })
}

/// Marks the session as interrupted, with the cost that its last heartbeat reported.
fn interrupt(session: &mut Session, beat: &Beat, is_lost: bool) {
    let Progress { usage, model, .. } = &beat.progress;
    session.outcome = Outcome::Interrupted;
    session.duration_ms = beat.progress.elapsed_ms;
    session.model = model.clone().or(session.model.take());
    session.usage = Usage {
        cost_usd: usage.cost_usd.or(session.usage.cost_usd),
        ..*usage
    };
    if !beat.has_begun && !is_lost {
        // No agent ran, so it is no session of the budget.
        session.agent = None;
        session.usage.cost_usd = Some(0.0);
    }
}

/// Points the unit's refs at its work, and brings the facts that it saved into the checkout.
pub fn keep(cx: &WorkContext, session: &mut Session, memory: Option<Oid>) -> Result<()> {
    screen::from_worker(cx, session)?;
    let repo = &cx.project.repo;
    if let Some(work) = &session.work {
        cx.project.keep_work(session, work)?;
    }
    let changes = job_files::unpack(repo, memory)?;
    for change in &changes {
        bundle::require_inside(&change.path)?;
    }
    let label = checkpoints::name::safe_name(&session.unit);
    job_files::bring_back_shared(repo, &changes, &label).map(drop)
}

/// [`Found::Nothing`] if it has to be sent again.
pub async fn check(cx: &WorkContext, line: &FleetConnections, sent: &Sent) -> Result<Found> {
    let never = Cancel::default();
    let ending = line.temporal.follow(sent, |_| {}, &never).await?;
    let (answer, _) = arrive(cx, line, sent, ending).await?;
    match answer.trouble {
        Some(trouble) => Err(trouble.error(&answer.beat.worker)),
        None => Ok(answer.found),
    }
}

/// What has become of an order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    /// It has been answered, or no worker has begun it.
    Known,
    /// A worker may have run it, and has not answered.
    Lost,
    /// Its worker could not push the answer, and keeps it. The answer's `trouble` says why.
    Held,
}

/// The remote has the last word: an answer that is there counts, whatever Temporal has heard.
async fn arrive(
    cx: &WorkContext,
    line: &FleetConnections,
    sent: &Sent,
    ending: WorkflowEnd,
) -> Result<(Answer, Delivery)> {
    let ticket = &sent.ticket;
    let beat = sent.seen().beat;
    let name = ticket.reference();
    let order = ticket.order;
    let on_remote = async || {
        let refs = persist(ticket.patience, || line.git_remote.list(name.clone())).await?;
        anyhow::Ok(refs.get(&name).copied().filter(|id| *id != order))
    };
    let on_remote_within = async |limit: Duration| {
        let began = Instant::now();
        loop {
            match on_remote().await? {
                None if began.elapsed() < limit => sleep(ticket.pulse()).await,
                found => break anyhow::Ok(found),
            }
        }
    };
    let mut trouble = None;
    let mut is_lost = true;
    let is_held = matches!(ending, WorkflowEnd::Replied(Reply { is_held: true, .. }));
    let mut commit = match ending {
        WorkflowEnd::Replied(Reply { answer: Ok(id), .. }) => Some(git::oid(id.as_bytes())?),
        WorkflowEnd::Replied(Reply {
            answer: Err(reason),
            beat,
            ..
        }) => {
            let fix = Some("mend that worker, or end it".into());
            trouble = Some(Trouble { reason, fix });
            is_lost = beat.has_begun;
            on_remote_within(ticket.patience * u32::from(is_held)).await?
        }
        WorkflowEnd::Lost(_) => on_remote().await?,
        WorkflowEnd::Closed => {
            // A worker that has it will hear of that, end it, and push what it has.
            let is_with_worker = match line.temporal.state(ticket).await? {
                WorkflowState::Closed { was_taken } => was_taken,
                _ => beat.is_some(),
            };
            is_lost = is_with_worker || beat.is_some();
            on_remote_within(ticket.patience * 3 * u32::from(is_with_worker)).await?
        }
    };
    if let Some(id) = commit {
        let received = persist(ticket.patience, || {
            line.git_remote.receive(&name, order, id)
        })
        .await;
        // If someone has deleted the ref, no later run could fetch it either.
        if received.is_err() && on_remote().await?.is_none() {
            commit = None;
        } else {
            received?;
        }
    }
    let Some(commit) = commit else {
        let answer = Answer {
            beat: beat.unwrap_or_default(),
            found: Found::Nothing,
            trouble,
        };
        let fate = if is_held && answer.trouble.is_some() {
            Delivery::Held
        } else if is_lost {
            Delivery::Lost
        } else {
            Delivery::Known
        };
        return Ok((answer, fate));
    };
    Ok((blocking(|| unpack(cx, sent, commit))?, Delivery::Known))
}

fn unpack(cx: &WorkContext, sent: &Sent, commit: Oid) -> Result<Answer> {
    let name = sent.ticket.reference();
    let answer: Answer = bundle::json(&cx.project.repo, commit, path::ANSWER)?
        .with_context(|| format!("{name} on the fleet's remote holds no answer"))?;
    let unit = match answer.found {
        Found::Session { .. } => sent.unit.as_deref(),
        _ => None,
    };
    lay_out_state(cx, &name, commit, unit)?;
    Ok(answer)
}

/// Puts the logs, and the run state of a session's `unit`, where a local run would have left them.
pub fn lay_out_state(cx: &WorkContext, name: &str, commit: Oid, unit: Option<&str>) -> Result<()> {
    let repo = &cx.project.repo;
    let run_state = unit.map(run_state_of);
    let state = bundle::listing(repo, commit, path::STATE)?;
    for path in state.keys() {
        let is_its_own = run_state.as_ref().is_some_and(|own| path.starts_with(own));
        ensure!(
            path.starts_with("logs") || is_its_own,
            "{name} on the fleet's remote holds {}, which is no log",
            path.display()
        );
    }
    if let Some(own) = run_state {
        files::remove(&cx.paths.state.join(own))?;
    }
    bundle::lay_out(repo, &state, &cx.paths.state)
}
