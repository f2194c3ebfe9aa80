//! The morning report: what needs the user, what to look at, and what happened.

mod changes;
mod concerns;
mod cost;
mod diff;
pub mod drawing;
mod graph;
pub mod live;
pub mod log;
pub mod markdown;
pub mod model;
mod needs;
pub mod progress;
mod reading;
pub mod render;
pub mod review;
mod timeline;
mod tools;
mod units;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use base::{clock, text};
use checkpoints::job::Job;
use checkpoints::journal::{CheckRun, Journal, Outcome, Purpose, Session, Stage, Wait};
use job::lease::Leases;
use job::overview::Overview;
use job::overview::decided::Decided;
use job::{Project, account, remarks, rewritten};
use model::{JobFacts, JobState, Pause, Reading, Report, SpanKind, TimeSpan, Timeline};
use run::ending::{LAST_STOP, Stop};
use run::lock::Holder;
use units::Outline;

/// Reads only, so it can be called during a run.
pub fn gather(project: &Project) -> Result<Report> {
    gather_as(project, None)
}

fn gather_as(project: &Project, outline: Option<Outline>) -> Result<Report> {
    let job = &*project.job;
    let paths = project.paths()?;
    let journal = Journal::open_existing(&paths.journal())?;
    let mut sessions = account::sessions(&project.file, journal.as_ref())?;
    for session in sessions.iter_mut().filter(|it| it.stage == Stage::Started) {
        progress::catch_up(&paths, session);
    }
    let (checks, mut waits, stop): (_, Vec<Wait>, Option<Stop>) = match &journal {
        Some(journal) => (
            journal.checks()?,
            journal.waits()?,
            journal.fact(LAST_STOP)?,
        ),
        None => Default::default(),
    };
    let leases = Leases::read(&paths)?;
    let mut overview = Overview::new(job, &sessions);
    overview.show_leases(&leases);
    let decided = Decided::of(project, &sessions);
    let is_held = |stop: &Stop| stop.exit_code != 0;
    let standing = if Holder::of(&paths).is_some() {
        JobState::Running
    } else if remarks::finished_at(job).is_some()
        && job.handoff.open_questions.is_empty()
        && !decided.has_unrecorded_revert()
        && !rewritten::has_lost_its_end(&project.repo, job)
    {
        if overview.proofs().has_gaps() {
            JobState::Finished
        } else {
            JobState::Proven
        }
    } else if job.units.iter().all(|unit| unit.status.is_terminal())
        && !stop.as_ref().is_some_and(is_held)
    {
        JobState::Unconfirmed
    } else if sessions.is_empty()
        && stop.is_none()
        && job.units.iter().all(|unit| unit.commits.is_empty())
    {
        JobState::NotStarted
    } else {
        JobState::Stopped
    };
    let units = units::describe(
        project,
        journal.as_ref(),
        &overview,
        &checks,
        &leases,
        outline,
    )?;
    let repo = job.state.repo.as_ref();
    // An audit makes a journal too, in a clone where nothing has run.
    let has_journal = match &journal {
        Some(journal) => stop.is_some() || !journal.sessions()?.is_empty(),
        None => false,
    };
    let mut paused = Vec::new();
    if standing == JobState::Running {
        paused = pauses(&waits);
    } else if let Some(stop) = &stop {
        // A pause ends with its run, though the limit lasts.
        for wait in &mut waits {
            wait.until_ms = wait.until_ms.min(stop.at_ms);
        }
    }
    let mut needs_you = needs::of(project, &overview, standing, stop);
    needs_you.extend(decided.base_moved.iter().map(|moved| model::Need {
        reason: moved.sentence(),
        command: moved.command.clone(),
        ..Default::default()
    }));
    Ok(Report {
        version: model::VERSION,
        written_ms: clock::now_ms(),
        job: JobFacts {
            id: job.id.clone(),
            goal: job.goal.clone(),
            branch: repo.map(|repo| repo.branch.clone()),
            head: (remarks::finished_at(job).map(String::from))
                .or(repo.map(|repo| repo.head_sha.clone())),
            standing,
            proofs: overview.proofs(),
            has_journal,
        },
        paused,
        read: Reading::of(project, &units),
        needs_you,
        look_here_first: concerns::of(&overview, &units, &checks),
        decided,
        answers: remarks::all_guidance(job),
        cost: cost::Costs::of(&sessions, &account::planning(&project.file)?),
        timeline: Timeline::of(job, spans(job, &sessions, &checks, &waits, standing)),
        units,
    })
}

/// Each agent's latest pause, if it has not ended.
fn pauses(waits: &[Wait]) -> Vec<Pause> {
    let of_agents = waits.iter().filter(|wait| wait.is_provider);
    let mut ends = BTreeMap::from_iter(of_agents.map(|wait| (&wait.what, wait.until_ms)));
    ends.retain(|_, until_ms| *until_ms > clock::now_ms());
    let pause = |(agent, until_ms): (&String, u64)| Pause {
        agent: agent.clone(),
        until_ms,
    };
    ends.into_iter().map(pause).collect()
}

fn spans(
    job: &Job,
    sessions: &[Session],
    checks: &[CheckRun],
    waits: &[Wait],
    standing: JobState,
) -> Vec<TimeSpan> {
    let now = clock::now_ms();
    let roles: HashMap<_, _> = job.units.iter().map(|it| (&*it.id, it.role)).collect();
    let sessions = sessions
        .iter()
        .filter(|session| session.started_ms > 0)
        .map(|session| {
            let is_live = session.stage == Stage::Started && standing == JobState::Running;
            let ended = session.started_ms.saturating_add(session.duration_ms);
            let what = match roles.get(&*session.unit) {
                Some(role) if *role != session.role => session.role.to_string(),
                _ => format!("attempt {}", session.attempt),
            };
            TimeSpan {
                kind: SpanKind::Session,
                unit: Some(session.unit.clone()),
                label: format!("{what}, {}", units::outcome(session)),
                from_ms: session.started_ms,
                until_ms: if is_live { now.max(ended) } else { ended },
                failed: session.outcome == Outcome::Failed,
            }
        });
    let checks = checks.iter().map(|check| TimeSpan {
        kind: match check.purpose {
            Purpose::Baseline | Purpose::Guard => SpanKind::Comparison,
            _ => SpanKind::Check,
        },
        // The recheck belongs to the whole job, not to the unit that first had that check.
        unit: match check.purpose {
            Purpose::Recheck => None,
            _ => check.unit.clone(),
        },
        label: text::one_line(&check.command, 80),
        from_ms: check.started_ms,
        until_ms: check.started_ms.saturating_add(check.duration_ms),
        failed: !check.passed
            && matches!(
                check.purpose,
                Purpose::Verify | Purpose::Gate | Purpose::Recheck
            ),
    });
    let waits = waits.iter().map(|wait| TimeSpan {
        kind: SpanKind::Wait,
        unit: None,
        label: format!("waiting for {}", wait.what),
        from_ms: wait.from_ms,
        until_ms: wait.until_ms.min(now).max(wait.from_ms),
        failed: false,
    });
    sessions.chain(checks).chain(waits).collect()
}
