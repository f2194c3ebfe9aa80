//! Taking what comes back from a worker into the repository and the journal.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use checkpoints::journal::{Outcome, Session, Stage};
use checkpoints::ledger;
use checkpoints::usage::Usage;
use executors::supervisor::Progress;
use tokio::time::{Instant, sleep};

use super::courier::Courier;
use super::depot::Depot;
use super::dispatch::run_state_of;
use super::parcel;
use super::protocol::{Answer, Beat, Ending, Found, Reply, Standing, Trouble, path};
use super::sent::Sent;
use crate::git::{self, Oid};
use crate::job::account;
use crate::work::cancel::{Cancel, Cancelled};
use crate::work::session::{self, Finished, Watcher};
use crate::work::verdict::ProviderNews;
use crate::work::{Context, blocking};
use crate::workspace::{carried, files};
use crate::{clock, crash, terminal};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The two ways to a fleet.
pub struct Line {
    pub courier: Courier,
    pub depot: Depot,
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

/// Picks up a session that an earlier run sent out, even if this run is a local one.
pub async fn attach(
    cx: &Context,
    sent: Sent,
    session: Session,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let is_ours =
        |line: &&Line| line.courier.address() == sent.address && line.depot.url == sent.remote;
    if let Some(line) = cx.fleet.as_ref().map(|it| &it.line).filter(is_ours) {
        return self::session(cx, line, &sent, session, true, watcher, cancel).await;
    }
    let line = Line {
        courier: Courier::connect(Some(&sent.address)).await?,
        depot: Depot::new(Arc::clone(&cx.project), &sent.remote),
    };
    let finished = self::session(cx, &line, &sent, session, true, watcher, cancel).await?;
    let _ = blocking(|| line.depot.delete([sent.ticket.reference()]));
    Ok(finished)
}

/// Sees a session through that is in the journal. After an error it is either forgotten, or
/// announced and left open for the next run.
pub async fn session(
    cx: &Context,
    line: &Line,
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
            watcher(&session, None);
        }
        if is_announced {
            let activity = beat.map_or("waiting for a worker".into(), |beat| {
                format!("on {}", beat.worker)
            });
            let progress = beat.map(|it| it.progress.clone()).unwrap_or_default();
            let progress = Progress {
                activity,
                ..progress
            };
            watcher(&session, Some(progress));
        }
    };
    let arrival = match line.courier.follow(sent, watch, cancel).await {
        Ok(ending) => arrive(cx, line, sent, ending).await,
        Err(error) => Err(error),
    };
    let announce = |session: &Session| {
        if !is_announced {
            watcher(session, None);
        }
    };
    let Arrival { answer, is_lost } = arrival.inspect_err(|_| announce(&session))?;
    let Answer {
        beat,
        found,
        trouble,
    } = answer;
    let trouble = trouble.map(|trouble| trouble.error(&beat.worker));
    let mut news = ProviderNews::default();
    match found {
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
            blocking(|| keep(cx, &session, memory.as_deref()))?;
        }
        // The scheduler counts on an adopted session, so that one is closed like any other.
        _ if !beat.has_begun && !is_lost && (!was_adopted || trouble.is_some()) => {
            session::forget(cx, &session)?;
            line.depot.discard(sent.ticket.reference());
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
    blocking(|| session::record(cx, &session))?;
    if is_lost {
        let worker = session.worker.as_deref().unwrap_or("its worker");
        let unit = &session.unit;
        terminal::err(&format!(
            "warning: {unit}: {worker} was lost; no attempt was used"
        ));
    } else {
        line.depot.discard(sent.ticket.reference());
    }
    Ok(Finished {
        session,
        news,
        trouble,
    })
}

/// What it last reported was spent all the same.
fn interrupt(session: &mut Session, beat: &Beat, is_lost: bool) {
    let Progress { usage, model, .. } = &beat.progress;
    (session.outcome, session.duration_ms) = (Outcome::Interrupted, beat.progress.elapsed_ms);
    session.model = model.clone().or(session.model.take());
    session.usage = Usage {
        cost_usd: usage.cost_usd.or(session.usage.cost_usd),
        ..*usage
    };
    if !beat.has_begun && !is_lost {
        // No agent ran, so it is no session of the budget.
        (session.agent, session.usage.cost_usd) = (None, Some(0.0));
    }
}

/// Points the unit's refs at its work, and brings the facts that it saved into the checkout.
fn keep(cx: &Context, session: &Session, memory: Option<&str>) -> Result<()> {
    let repo = &cx.project.repo;
    if let Some(work) = &session.work {
        let targets = [
            Some(&work.head).filter(|it| **it != work.base),
            work.notes.as_ref(),
        ];
        let mut refs = Vec::new();
        for (name, target) in cx.project.work_refs(&session.unit).into_iter().zip(targets) {
            if let Some(target) = target {
                refs.push((name, Some(git::oid(target.as_bytes())?)));
            }
        }
        repo.set_refs(refs)?;
    }
    let memory = memory.map(|id| git::oid(id.as_bytes())).transpose()?;
    let changes = carried::unpack(repo, memory)?;
    for change in &changes {
        parcel::require_inside(&change.path)?;
    }
    let label = checkpoints::name::safe_name(&session.unit);
    carried::bring_back(repo, &changes, &label).map(drop)
}

/// [`Found::Nothing`] if it has to be sent again.
pub async fn check(cx: &Context, line: &Line, sent: &Sent) -> Result<Found> {
    let never = Cancel::default();
    let ending = line.courier.follow(sent, |_| {}, &never).await?;
    let answer = arrive(cx, line, sent, ending).await?.answer;
    match answer.trouble {
        Some(trouble) => Err(trouble.error(&answer.beat.worker)),
        None => Ok(answer.found),
    }
}

struct Arrival {
    answer: Answer,
    /// A worker may have run it, and has not answered.
    is_lost: bool,
}

/// The remote has the last word: an answer that is there counts, whatever Temporal has heard.
async fn arrive(cx: &Context, line: &Line, sent: &Sent, ending: Ending) -> Result<Arrival> {
    let (ticket, beat) = (&sent.ticket, sent.seen().beat);
    let (name, order) = (ticket.reference(), git::oid(ticket.order.as_bytes())?);
    let on_remote = async || {
        let refs = persist(ticket.patience, || line.depot.list(name.clone())).await?;
        anyhow::Ok(refs.get(&name).copied().filter(|id| *id != order))
    };
    let (mut trouble, mut is_lost) = (None, true);
    let mut commit = match ending {
        Ending::Replied(Reply { answer: Ok(id), .. }) => Some(git::oid(id.as_bytes())?),
        Ending::Replied(Reply {
            answer: Err(reason),
            beat,
        }) => {
            let fix = Some("mend that worker, or end it".into());
            (trouble, is_lost) = (Some(Trouble { reason, fix }), beat.has_begun);
            on_remote().await?
        }
        Ending::Lost(_) => on_remote().await?,
        Ending::Closed => {
            // A worker that has it will hear of that, end it, and push what it has.
            let is_with_worker = match line.courier.standing(ticket).await? {
                Standing::Closed { was_taken } => was_taken,
                _ => beat.is_some(),
            };
            is_lost = is_with_worker || beat.is_some();
            let began = Instant::now();
            loop {
                match on_remote().await? {
                    None if is_with_worker && began.elapsed() < ticket.patience * 3 => {
                        sleep(ticket.pulse()).await;
                    }
                    found => break found,
                }
            }
        }
    };
    if let Some(id) = commit {
        let received = persist(ticket.patience, || line.depot.receive(&name, order, id)).await;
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
        return Ok(Arrival { answer, is_lost });
    };
    Ok(Arrival {
        answer: blocking(|| unpack(cx, sent, commit))?,
        is_lost: false,
    })
}

/// Lays the logs and the unit's run state out where a local run would have left them.
fn unpack(cx: &Context, sent: &Sent, commit: Oid) -> Result<Answer> {
    let (repo, name) = (&cx.project.repo, sent.ticket.reference());
    let answer: Answer = parcel::json(repo, commit, path::ANSWER)?
        .with_context(|| format!("{name} on the fleet's remote holds no answer"))?;
    let is_session = matches!(answer.found, Found::Session { .. });
    let run_state = sent
        .unit
        .as_deref()
        .filter(|_| is_session)
        .map(run_state_of);
    let state = parcel::listing(repo, commit, path::STATE)?;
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
    parcel::lay_out(repo, &state, &cx.paths.state)?;
    Ok(answer)
}

/// See [`super::Fleet::sweep`].
pub async fn sweep(cx: &Context, depot: &Depot, prefix: &str, is_complete: bool) -> Result<()> {
    let sessions = cx.journal.sessions()?;
    let is_lost = |it: &&Session| it.outcome == Outcome::Interrupted && it.work.is_none();
    let name_of = |session: &Session| format!("attempt-{}-{}", session.attempt, session.id);
    let lost: HashMap<String, &Session> = (sessions.iter().filter(is_lost))
        .map(|session| (name_of(session), session))
        .collect();
    let out: HashSet<String> = (sessions.iter())
        .filter(|session| session.stage == Stage::Started)
        .map(name_of)
        .collect();
    let mut spent = Vec::new();
    for (name, commit) in depot.list(format!("{prefix}*")).await? {
        let last = name.rsplit('/').next().unwrap_or_default();
        // The base and the tags spare the next run from sending the history again.
        let mut is_needed = out.contains(last) || name[prefix.len()..].starts_with('_');
        if let Some(session) = lost.get(last) {
            if !cx.project.repo.objects.has_commit(commit) {
                depot.receive(&name, commit, commit).await?;
            }
            match parcel::json::<Answer>(&cx.project.repo, commit, path::ANSWER)? {
                Some(late) => account_for_late(cx, session, &late.beat)?,
                None => is_needed = true,
            }
        }
        spent.extend((is_complete || !is_needed).then_some(name));
    }
    blocking(|| depot.delete(spent))
}

/// Adds a line to the ledger with what a lost session cost after its last heartbeat. The line has
/// no session's id, so that it never counts as the unit's latest.
fn account_for_late(cx: &Context, lost: &Session, last: &Beat) -> Result<()> {
    let (known, whole) = (lost.usage, last.progress.usage);
    let beyond = |count: fn(&Usage) -> u64| count(&whole).saturating_sub(count(&known));
    let usage = Usage {
        input_tokens: beyond(|usage| usage.input_tokens),
        output_tokens: beyond(|usage| usage.output_tokens),
        cache_write_tokens: beyond(|usage| usage.cache_write_tokens),
        cache_read_tokens: beyond(|usage| usage.cache_read_tokens),
        cost_usd: (whole.cost_usd).map(|usd| (usd - known.cost_usd.unwrap_or(0.0)).max(0.0)),
    };
    let fact = format!("late:{}", lost.id);
    let is_free = usage.all_tokens() == 0 && usage.cost_usd.unwrap_or(0.0) == 0.0;
    if is_free || cx.journal.fact::<bool>(&fact)?.is_some() {
        return Ok(());
    }
    let surplus = Session {
        id: String::new(),
        agent: None,
        duration_ms: last.progress.elapsed_ms.saturating_sub(lost.duration_ms),
        usage,
        ..lost.clone()
    };
    let line = account::to_line(&surplus).with("late", lost.id.as_str());
    (cx.project.file.ledger()).append(&line, ledger::Durability::Buffered)?;
    Ok(cx.journal.set_fact(&fact, Some(&true))?)
}
