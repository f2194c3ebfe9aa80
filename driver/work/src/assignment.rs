//! A run's attempt at a unit: what the job's history adds to it, and which runner gets it.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::id::new_id;
use base::{clock, terminal};
use checkpoints::job::Unit;
use checkpoints::journal::{Outcome, Session, Stage};
use checkpoints::usage::Usage;
use repo::git::Oid;
use repo::workspace::Slot;

use crate::Assignment;
use crate::check::SetupFailed;
use crate::collect::lost;
use crate::equipment::export;
use crate::equipment::skill_unit::SkillUnit;
use crate::prompt;
use crate::roles::models;
use crate::runner::{Local, Runner};
use crate::session::{self, Finished, Rules, SessionSpec, Start, Watcher};
use crate::{Context, WorkContext, blocking};

pub async fn run(
    cx: &Context,
    assignment: &Assignment,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let unit = &assignment.unit;
    let agent = cx.project.agent_for(unit);
    let skill = blocking(|| SkillUnit::of(&cx.project, unit))?;
    let is_replay = skill.as_ref().is_some_and(SkillUnit::is_replay);
    // Only this machine knows what a replay has done already.
    let runner: &dyn Runner = if is_replay { &Local } else { cx.runner() };

    let mut earlier = cx.journal.sessions_of(&unit.id)?;
    let landed = earlier.iter().rposition(|it| it.outcome == Outcome::Landed);
    earlier.drain(..landed.map_or(0, |last| last + 1));
    // A command does the same each time, so it starts clean. A replay that passed is not repeated.
    let mut kept = None;
    if agent.is_some() || is_replay {
        kept = earlier.iter().rev().find_map(|it| it.work.clone());
    }
    if let Some(last) = earlier.last()
        && let Some(late) = runner.late_answer(cx, last).await?
    {
        if matches!(late.outcome, Outcome::Unproven | Outcome::Asked) {
            return blocking(|| stand_in(cx, late, assignment.attempt, watcher));
        }
        kept = late.work.or(kept);
    }

    let model = models::choose(
        &cx.project,
        &cx.journal,
        &assignment.latest,
        unit,
        assignment.attempt,
    )?;
    let session = blank(cx, unit, assignment.attempt, assignment.tip, model);
    if let Some(steps) = &unit.browser {
        export::note_steps(&cx.journal, &session.id, steps)?;
    }
    let start = Start {
        tip: assignment.tip,
        kept,
        occupies: assignment.occupies,
    };
    let mut prompt = String::new();
    if let Some(agent) = &agent {
        let (.., resumed) = blocking(|| session::resume(cx, &start))?;
        prompt = prompt::write(cx, assignment, agent, &earlier, &resumed)?;
    }
    let spec = SessionSpec {
        unit: Arc::clone(unit),
        first_id: earlier.first().unwrap_or(&session).id.clone(),
        session,
        workspace: assignment.workspace,
        start,
        prompt,
        max_usd: assignment.max_usd,
        protection: Some(Arc::clone(&assignment.protection)),
    };
    let finished = runner.session(cx, &spec, &watcher, cancel).await;
    stop_if_lost_too_often(cx, finished.map_err(SetupFailed::explain)?)
}

/// Picks up a session of an earlier run, in the slot that it still has.
pub async fn attach(
    cx: &Context,
    assignment: &Assignment,
    session: Session,
    slot: Slot,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let rules = Rules {
        unit: &assignment.unit,
        protection: Some(&assignment.protection),
    };
    stop_if_lost_too_often(
        cx,
        session::attach(cx, rules, session, slot, watcher, cancel).await?,
    )
}

pub fn stop_if_lost_too_often(cx: &Context, mut finished: Finished) -> Result<Finished> {
    finished.trouble = finished.trouble.or(lost::too_often(cx, &finished.session)?);
    Ok(finished)
}

/// The record of a session that has no workspace yet.
pub fn blank(
    cx: &WorkContext,
    unit: &Unit,
    attempt: u32,
    tip: Oid,
    model: Option<String>,
) -> Session {
    let agent = cx.project.agent_for(unit);
    Session {
        id: new_id(),
        unit: unit.id.clone(),
        role: unit.role,
        attempt,
        agent: agent.as_ref().map(|agent| agent.name().to_owned()),
        model,
        checkout: cx.checkout,
        tip: tip.to_string(),
        usage: Usage {
            cost_usd: agent.is_none().then_some(0.0),
            ..Usage::default()
        },
        ..Session::default()
    }
}

/// A session that has ended with the work of `earlier`, and has cost nothing.
pub fn reuse_work(earlier: &Session, attempt: u32) -> Session {
    Session {
        id: new_id(),
        unit: earlier.unit.clone(),
        role: earlier.role,
        attempt,
        stage: Stage::Collected,
        checkout: earlier.checkout,
        sandboxed: earlier.sandboxed,
        tip: earlier.tip.clone(),
        first_head: earlier.first_head.clone(),
        started_ms: clock::now_ms(),
        usage: Usage {
            cost_usd: Some(0.0),
            ..Usage::default()
        },
        said: earlier.said.clone(),
        work: earlier.work.clone(),
        ..Session::default()
    }
}

/// An attempt that has ended as the `late` session did, and has cost nothing more.
fn stand_in(cx: &Context, late: Session, attempt: u32, watcher: impl Watcher) -> Result<Finished> {
    let heir = reuse_work(&late, attempt);
    let session = Session {
        outcome: late.outcome,
        model: late.model,
        worker: late.worker,
        denied_tools: late.denied_tools,
        ..heir
    };
    session::record(cx, &session)?;
    terminal::err(&format!(
        "{}: its lost worker has answered, so no new session is needed",
        session.unit
    ));
    watcher(&session, None);
    Ok(Finished {
        session,
        news: Default::default(),
        trouble: None,
        warnings: Vec::new(),
    })
}
