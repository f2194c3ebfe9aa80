//! Answers that come after their worker was given up, and the refs that wait for them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use checkpoints::journal::{Outcome, Session, Stage};
use checkpoints::ledger;
use checkpoints::usage::Usage;
use job::account;
use repo::git::Oid;
use work::{RunContext, blocking};

use super::git_remote::GitRemote;
use super::protocol::{Answer, Beat, Found, OWN_MARK, path, session_name};
use super::{bundle, receive};

fn is_lost(session: &Session) -> bool {
    session.outcome == Outcome::Interrupted && session.work.is_none()
}

/// What the ref of a lost session holds, with its cost counted. `None` while that is the order.
async fn fetch(
    cx: &RunContext,
    git_remote: &GitRemote,
    (name, commit): (&str, Oid),
    lost: &Session,
) -> Result<Option<Answer>> {
    if !cx.project.repo.objects.has_commit(commit) {
        git_remote.receive(name, commit, commit).await?;
    }
    let answer = bundle::json::<Answer>(&cx.project.repo, commit, path::ANSWER)?;
    if let Some(late) = &answer {
        account_for_late(cx, lost, &late.beat)?;
    }
    Ok(answer)
}

/// The work of a unit's `latest` session, if that was lost and has answered since.
pub async fn take(
    cx: &RunContext,
    git_remote: &GitRemote,
    prefix: &str,
    latest: &Session,
) -> Result<Option<Session>> {
    if !is_lost(latest) {
        return Ok(None);
    }
    let name = format!("{prefix}{}", session_name(latest));
    let patience = cx.project.settings.worker_timeout_seconds.duration();
    let refs = receive::persist(patience, || git_remote.list(name.clone())).await?;
    let Some(&commit) = refs.get(&name) else {
        return Ok(None);
    };
    let answer = fetch(cx, git_remote, (&name, commit), latest).await?;
    let Some(Found::Session {
        session, memory, ..
    }) = answer.map(|it| it.found)
    else {
        return Ok(None);
    };
    let mut session = Session {
        unit: latest.unit.clone(),
        worker: latest.worker.clone(),
        ..*session
    };
    blocking(|| {
        receive::lay_out_state(cx, &name, commit, Some(&session.unit))?;
        receive::keep(cx, &mut session, memory)
    })?;
    Ok(Some(session))
}

/// Deletes the refs that are of no more use, and counts the cost of answers that came late.
pub async fn sweep(
    cx: &RunContext,
    git_remote: &GitRemote,
    prefix: &str,
    is_complete: bool,
) -> Result<()> {
    let sessions = cx.journal.sessions()?;
    let lost: HashMap<String, &Session> = (sessions.iter().filter(|it| is_lost(it)))
        .map(|session| (session_name(session), session))
        .collect();
    let latest: HashMap<&str, &str> = (sessions.iter())
        .map(|session| (session.unit.as_str(), session.id.as_str()))
        .collect();
    let out: HashSet<String> = (sessions.iter())
        .filter(|session| session.stage == Stage::Started)
        .map(session_name)
        .collect();
    let mut spent = Vec::new();
    for (name, commit) in git_remote.list(format!("{prefix}*")).await? {
        let task = &name[prefix.len()..];
        // The base and the tags spare the next run from sending the history again.
        let mut is_needed = out.contains(task) || task.starts_with(OWN_MARK);
        if let Some(session) = lost.get(task) {
            let answer = fetch(cx, git_remote, (&name, commit), session).await?;
            is_needed |= answer.is_none() || latest[session.unit.as_str()] == session.id;
        }
        spent.extend((is_complete || !is_needed).then_some(name));
    }
    blocking(|| git_remote.delete(spent))
}

/// Adds a line to the ledger with what a lost session cost after its last heartbeat. The line has
/// no session's id, so that it never counts as the unit's latest.
fn account_for_late(cx: &RunContext, lost: &Session, last: &Beat) -> Result<()> {
    let known = lost.usage;
    let whole = last.progress.usage;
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
    (cx.project.file.ledger()).append(&line, ledger::Durability::Lazy)?;
    Ok(cx.journal.set_fact(&fact, Some(&true))?)
}
