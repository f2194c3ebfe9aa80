//! Each unit's change and attempts.

use std::collections::HashMap;

use anyhow::Result;
use checkpoints::job::{Role, Status};
use checkpoints::journal::{CheckRun, Journal, KeptWork, Purpose, Session, Stage};
use job::overview::{Overview, Row};
use job::{Paths, Project, checks};
use proof::unpinned::{self, LandedWork};
use repo::git::CommitRange;

use super::diff::Diff;
use super::model::{Attempt, CheckReport, Measured, Said, Screenshot, UnitReport};

/// The lines of diff in a whole report. They are shared out among the units, so that a long job's page stays quick.
const DIFF_LINES: usize = 60_000;
const OUTPUT_BYTES: usize = 4 << 20;

pub fn describe(
    project: &Project,
    paths: &Paths,
    journal: Option<&Journal>,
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
            attempt(paths, unit.role, session, runs, most_bytes)
        };
        let own: Vec<String> = checks::of_unit(unit, &project.settings)
            .iter()
            .map(checks::Check::describe)
            .collect();
        let mut range = None;
        let mut lines = None;
        if unit.status != Status::Done {
            range = open_work(project, row);
        } else if let Some(work) = LandedWork::of(project, unit, row.sessions.iter().copied(), None)
        {
            range = Some(work.range);
            lines = Some(unpinned::measurement(project, journal, &work)?);
        }
        let marks = lines.as_ref().map_or(&[][..], |it| &it.files);
        let diff = |range| Diff::of(&project.repo.objects, range, marks, most_lines);
        let evidence = row.evidence().cloned().unwrap_or_default();
        Ok(UnitReport {
            id: unit.id.clone(),
            title: unit.title.clone(),
            status: unit.status,
            state: row.state_name(),
            weakly_proven: row.is_weakly_proven(),
            is_proven: row.is_proven(),
            suspect: evidence.suspect,
            cleared: evidence.cleared,
            role: unit.role,
            depends_on: unit.depends_on.clone(),
            verify: Some(own.join("\n")).filter(|text| !text.is_empty()),
            commits: unit.commits.clone(),
            cost: row.tally.into(),
            diff: range.map(diff).transpose()?,
            lines,
            attempts: row.sessions.iter().map(attempt).collect(),
        })
    };
    overview.rows.iter().map(describe).collect()
}

/// The latest work of a unit that is not done, if this clone has it.
fn open_work(project: &Project, row: &Row) -> Option<CommitRange> {
    let mut own = row.sessions.iter().filter(|it| it.role == row.unit.role);
    let &KeptWork { base, head, .. } = own.rfind(|it| it.work.is_some())?.work.as_ref()?;
    let is_here = |id| project.repo.objects.has_commit(id);
    (is_here(base) && is_here(head)).then_some(CommitRange { base, head })
}

pub fn outcome(session: &Session) -> &'static str {
    match session.stage {
        Stage::Started => "running",
        _ => session.outcome.as_str(),
    }
}

fn attempt(
    paths: &Paths,
    units_role: Role,
    session: &Session,
    runs: &[&CheckRun],
    most_bytes: usize,
) -> Attempt {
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
        role: (session.role != units_role).then_some(session.role),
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
