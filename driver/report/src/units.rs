//! Each unit's change and attempts.

use std::collections::HashMap;

use anyhow::Result;
use checkpoints::job::Status;
use checkpoints::journal::{CheckRun, Outcome, Purpose, Session, Stage};
use job::overview::{Overview, Row};
use job::{Paths, Project, checks};
use repo::git::{Oid, trailers};

use super::diff::Diff;
use super::model::{Attempt, CheckReport, Measured, Said, Screenshot, UnitReport};

/// The lines of diff in a whole report. They are shared out among the units, so that a long job's page stays quick.
const DIFF_LINES: usize = 60_000;
const OUTPUT_BYTES: usize = 4 << 20;

pub fn describe(
    project: &Project,
    paths: &Paths,
    overview: &Overview,
    runs: &[CheckRun],
) -> Result<Vec<UnitReport>> {
    let mut runs_of: HashMap<&str, Vec<&CheckRun>> = HashMap::new();
    for run in runs {
        if let (Purpose::Verify | Purpose::Gate, Some(session)) = (run.purpose, &run.session) {
            runs_of.entry(session).or_default().push(run);
        }
    }
    let most_lines = (DIFF_LINES / overview.rows.len().max(1)).min(2000);
    let most_bytes = (OUTPUT_BYTES / runs.len().max(1)).clamp(500, 16_000);
    let describe = |row: &Row| {
        let unit = row.unit;
        let attempt = |session: &&Session| {
            let runs = runs_of.get(&*session.id).map_or(&[][..], Vec::as_slice);
            attempt(paths, session, runs, most_bytes)
        };
        let own: Vec<String> = checks::of_unit(unit, &project.settings)
            .iter()
            .map(checks::Check::describe)
            .collect();
        let diff = |(from, to)| Diff::between(&project.repo.objects, from, to, most_lines);
        Ok(UnitReport {
            id: unit.id.clone(),
            title: unit.title.clone(),
            status: unit.status,
            state: row.state_name(),
            weakly_proven: row.is_weakly_proven(),
            role: unit.role,
            depends_on: unit.depends_on.clone(),
            verify: Some(own.join("\n")).filter(|text| !text.is_empty()),
            commits: unit.commits.clone(),
            cost: row.tally.into(),
            diff: ends_of_change(project, row).map(diff).transpose()?,
            attempts: row.sessions.iter().map(attempt).collect(),
        })
    };
    overview.rows.iter().map(describe).collect()
}

/// The commits before and after the unit's work, if this clone has them.
fn ends_of_change(project: &Project, row: &Row) -> Option<(Oid, Oid)> {
    let objects = &project.repo.objects;
    let known = |id: Oid| objects.has_commit(id).then_some(id);
    let mut latest_first = row.sessions.iter().rev();
    if row.unit.status != Status::Done {
        let work = latest_first.find_map(|session| session.work.as_ref())?;
        return known(work.base).zip(known(work.head));
    }
    let last = known(row.unit.commits.last()?.parse().ok()?)?;
    let landed = latest_first.find(|session| session.outcome == Outcome::Landed);
    match landed.and_then(|session| session.landing.as_ref()) {
        Some(landing) if known(landing.commit) == Some(last) => Some((known(landing.onto)?, last)),
        // Without a landing record, only the trailer tells a unit's own commit from one that it was
        // merely checked on.
        _ if trailers::unit_of(&objects.commit(last).ok()?.message, &project.job.id)?
            == row.unit.id =>
        {
            let first = objects
                .commit(known(row.unit.commits.first()?.parse().ok()?)?)
                .ok()?;
            let parent = *first.parents.first()?;
            objects.has_commit(parent).then_some((parent, last))
        }
        _ => None,
    }
}

pub fn outcome(session: &Session) -> &'static str {
    match session.stage {
        Stage::Started => "running",
        _ => session.outcome.as_str(),
    }
}

fn attempt(paths: &Paths, session: &Session, runs: &[&CheckRun], most_bytes: usize) -> Attempt {
    let ending = |output: &str| match output.len().checked_sub(most_bytes) {
        Some(cut) => format!("…{}", &output[output.ceil_char_boundary(cut)..]),
        None => output.to_owned(),
    };
    let check = |run: &&CheckRun| CheckReport {
        purpose: run.purpose,
        command: run.command.clone(),
        commit: run.commit,
        passed: run.passed,
        duration_ms: run.duration_ms,
        output: ending(&run.output),
    };
    let failure = session.failure.as_ref();
    let failure_output = failure
        .map(|failure| &failure.output)
        .filter(|output| runs.iter().all(|run| run.output != **output));
    let tasks = [&session.id]
        .into_iter()
        .chain(runs.iter().map(|run| &run.id));
    let said = &session.said;
    Attempt {
        session: session.id.clone(),
        agent: session.agent.clone(),
        model: session.model.clone(),
        measured: Measured {
            outcome: outcome(session),
            started_ms: session.started_ms,
            duration_ms: session.duration_ms,
            failure: failure.map(|failure| failure.summary.clone()),
            failure_output: failure_output
                .map(|output| ending(output))
                .unwrap_or_default(),
            checks: runs.iter().map(check).collect(),
            screenshots: tasks.flat_map(|id| screenshots(paths, id)).collect(),
        },
        said: Said {
            summary: said.summary.clone(),
            notes: said.notes.clone(),
            question: said.question.clone(),
            findings: said.findings.clone(),
            do_not: said.do_not.clone(),
            proposed: (said.units.iter().filter_map(|unit| unit["id"].as_str()))
                .map(String::from)
                .collect(),
        },
    }
}

fn screenshots(paths: &Paths, task: &str) -> Vec<Screenshot> {
    let mut files = job::entries(&paths.artifacts(task));
    files.retain(|path| {
        let ending = path.extension().and_then(|it| it.to_str());
        matches!(ending, Some("png" | "jpg" | "jpeg"))
            && path.symlink_metadata().is_ok_and(|it| it.is_file())
    });
    files.sort();
    let names = files.iter().map(|path| path.to_string_lossy().into());
    names.map(|path| Screenshot { path }).collect()
}
