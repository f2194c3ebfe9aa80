//! Making a session's spec from the job's history, and handing it to a runner.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::id::new_id;
use base::{clock, terminal};
use checkpoints::job::Unit;
use checkpoints::journal::{KeptWork, Outcome, Session, Stage, Step};
use checkpoints::usage::Usage;
use job::steps::UnitHistory;
use repo::git::Oid;
use repo::workspace::Slot;

use crate::Assignment;
use crate::check::SetupFailed;
use crate::collect::lost;
use crate::equipment::export;
use crate::exam::Exam;
use crate::prompt;
use crate::roles::models;
use crate::runner::{Local, Runner};
use crate::session::{
    self, Adopted, Executor, Finished, News, SessionSpec, Wanted, Watcher, WorkspaceStart,
};
use crate::{RunContext, WorkContext, blocking};

pub async fn run(
    cx: &RunContext,
    assignment: &Assignment,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let unit = &assignment.unit;
    let executor = blocking(|| Executor::of(&cx.project, unit))?;
    let is_replay = matches!(&executor, Executor::Skill(skill) if skill.is_replay());
    // Only this machine knows what a replay has done already.
    let runner: &dyn Runner = if is_replay { &Local } else { cx.runner() };

    let step = assignment.step;
    let history = UnitHistory::read(&cx.journal, &unit.id)?;
    let earlier = history.known_to(step);
    // An agent goes on from its earlier work, and so does a replay, which skips the steps that it
    // has done. A command does the same each time, so it starts clean.
    let mut kept = None;
    if is_replay || matches!(executor, Executor::Agent(_)) {
        kept = work_so_far(assignment, &earlier);
    }
    if let Some(last) = history.0.last().filter(|last| last.step == step)
        && let Some(late) = runner.late_answer(cx, last).await?
    {
        if matches!(late.outcome, Outcome::Unproven | Outcome::Asked) {
            return blocking(|| use_late_answer(cx, late, assignment.attempt, watcher));
        }
        kept = late.work.filter(|_| step != Step::Reading).or(kept);
    }

    let model = models::choose(cx, assignment)?;
    let session = Session {
        step,
        exam: assignment.exam.as_ref().map(|exam| exam.commits.head),
        ..blank(cx, unit, assignment.attempt, assignment.tip, model)
    };
    if let Some(steps) = &unit.browser {
        export::note_steps(&cx.journal, &session.id, steps)?;
    }
    let start = blocking(|| WorkspaceStart::new(cx, assignment.tip, kept, assignment.occupies))?;
    let mut prompt = String::new();
    if let Executor::Agent(agent) = &executor {
        prompt = prompt::write(cx, assignment, agent, &history, &start.resumed)?;
    }
    let spec = SessionSpec {
        unit: Arc::clone(unit),
        executor,
        first_id: earlier.first().unwrap_or(&session).id.clone(),
        session,
        workspace: assignment.workspace,
        start,
        prompt,
        max_usd: assignment.max_usd,
        wanted: Wanted::Work(Arc::clone(&assignment.protection)),
    };
    let finished = runner.session(cx, &spec, &watcher, cancel).await;
    stop_if_lost_too_often(cx, finished.map_err(SetupFailed::explain)?)
}

/// What the session's workspace starts with, on top of the tip.
fn work_so_far(assignment: &Assignment, earlier: &[Session]) -> Option<KeptWork> {
    let latest_first = earlier.iter().rev().filter(|it| it.step != Step::Reading);
    let mut since_exam = latest_first.take_while(|it| it.outcome != Outcome::Examined);
    let exam = assignment.exam.as_ref();
    let of_exam = || {
        exam.filter(|_| assignment.step.is_examiners())
            .map(Exam::as_work)
    };
    since_exam.find_map(|it| it.work.clone()).or_else(of_exam)
}

/// Picks up a session of an earlier run, in the slot that it still has.
pub async fn attach(
    cx: &RunContext,
    assignment: &Assignment,
    session: Session,
    slot: Slot,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let adopted = Adopted {
        unit: &assignment.unit,
        protection: &assignment.protection,
        session,
        slot,
    };
    stop_if_lost_too_often(cx, session::attach(cx, adopted, watcher, cancel).await?)
}

pub fn stop_if_lost_too_often(cx: &RunContext, mut finished: Finished) -> Result<Finished> {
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
        fallback: unit.fallback,
        model,
        checkout: cx.checkout,
        tip,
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
        step: earlier.step,
        exam: earlier.exam,
        attempt,
        stage: Stage::Collected,
        checkout: earlier.checkout,
        sandboxed: earlier.sandboxed,
        tip: earlier.tip,
        first_head: earlier.first_head,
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

/// Uses a session that a worker sent after it was given up for lost. This attempt gets that
/// session's outcome, at no further cost.
fn use_late_answer(
    cx: &RunContext,
    late: Session,
    attempt: u32,
    watcher: impl Watcher,
) -> Result<Finished> {
    let reused = reuse_work(&late, attempt);
    let session = Session {
        outcome: late.outcome,
        model: late.model,
        worker: late.worker,
        denied_tools: late.denied_tools,
        ..reused
    };
    session::record(cx, &session)?;
    terminal::err(&format!(
        "{}: its lost worker has answered, so no new session is needed",
        session.unit
    ));
    watcher(&session, News::Began);
    Ok(Finished::of(session))
}
