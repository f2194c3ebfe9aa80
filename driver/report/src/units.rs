//! Each unit's change and attempts.

use std::collections::HashMap;

use anyhow::Result;
use base::text;
use checkpoints::job::Role;
use checkpoints::journal::{CheckRun, Journal, Purpose, Session, Stage, Step};
use job::lease::Leases;
use job::overview::{Overview, Row};
use job::{Paths, Project, checks};

use super::changes::{self, Summaries, Work};
use super::model::{Attempt, CheckReport, Measured, Said, Screenshot, UnitReport};
use super::tools::Tools;

/// The lines of diff in a whole report. They are shared out among the units, so that a long job's page stays quick.
const DIFF_LINES: usize = 60_000;
const OUTPUT_BYTES: usize = 4 << 20;
/// For the one unit that an outline shows in full.
const FOCUS_DIFF_LINES: usize = 20_000;
const MOST_BYTES_OF_A_TEXT: usize = 16_000;

/// A report that is quick to make again and again. Only one unit has its brief, the lines of its
/// diff, and the details of its sessions.
pub struct Outline<'a> {
    pub summaries: &'a mut Summaries,
    pub focus: Option<&'a str>,
}

pub fn describe(
    project: &Project,
    journal: Option<&Journal>,
    overview: &Overview,
    runs: &[CheckRun],
    leases: &Leases,
    mut outline: Option<Outline>,
) -> Result<Vec<UnitReport>> {
    let paths = project.paths()?;
    let root = &project.repo.root;
    let mut runs_of: HashMap<&str, Vec<&CheckRun>> = HashMap::new();
    for run in runs {
        if let (Purpose::Verify | Purpose::Gate, Some(session)) = (run.purpose, &run.session) {
            runs_of.entry(session).or_default().push(run);
        }
    }
    let mut most_lines = FOCUS_DIFF_LINES;
    let mut most_bytes = MOST_BYTES_OF_A_TEXT;
    if outline.is_none() {
        most_lines = (DIFF_LINES / overview.rows.len().max(1)).min(2000);
        most_bytes = (OUTPUT_BYTES / runs.len().max(1)).clamp(500, most_bytes);
    }
    let claimed = changes::claimed_ranges(project, overview, leases)?;
    let mut units = Vec::new();
    for row in &overview.rows {
        let unit = row.unit;
        let outline = outline.as_mut().filter(|it| it.focus != Some(&unit.id));
        let is_whole = outline.is_none();
        let work = Work::of(project, row, claimed.get(&*unit.id).copied());
        let change = match (work, outline) {
            (None, _) => None,
            (Some(work), None) => Some(work.change(journal, most_lines)?),
            (Some(work), Some(outline)) => outline.summaries.of(&work, journal)?,
        };
        let mut report = summary(project, row);
        if let Some(change) = change {
            report.diff = Some(change.diff);
            report.lines = change.lines;
        }
        for session in &row.sessions {
            let mut attempt = attempt(unit.role, session);
            if is_whole {
                let runs = runs_of.get(&*session.id).map_or(&[][..], Vec::as_slice);
                add_checks(&mut attempt.measured, &paths, session, runs, most_bytes);
                attempt.tools = Tools::of(root, &paths, session);
            }
            report.attempts.push(attempt);
        }
        if is_whole && let Ok(Some(brief)) = project.file.brief(root, unit) {
            report.brief = Some(text::clip(brief.trim(), most_bytes).into_owned());
        }
        units.push(report);
    }
    Ok(units)
}

fn summary(project: &Project, row: &Row) -> UnitReport {
    let unit = row.unit;
    let own: Vec<String> = checks::of_unit(unit, &project.settings)
        .iter()
        .map(checks::Check::describe)
        .collect();
    let evidence = row.evidence().cloned().unwrap_or_default();
    UnitReport {
        id: unit.id.clone(),
        title: unit.title.clone(),
        brief: None,
        status: unit.status,
        state: row.state_name(),
        weakly_proven: row.is_weakly_proven(),
        done_before: row.is_done_before(),
        is_proven: row.is_proven(),
        suspect: evidence.suspect,
        cleared: evidence.cleared,
        role: unit.role,
        depends_on: unit.depends_on.clone(),
        verify: Some(own.join("\n")).filter(|text| !text.is_empty()),
        commits: unit.commits.clone(),
        cost: row.tally.into(),
        diff: None,
        lines: None,
        attempts: Vec::new(),
    }
}

pub fn outcome(session: &Session) -> &'static str {
    match session.stage {
        Stage::Started => "running",
        _ => session.outcome.as_str(),
    }
}

fn add_checks(
    measured: &mut Measured,
    paths: &Paths,
    session: &Session,
    runs: &[&CheckRun],
    most_bytes: usize,
) {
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
    measured.failure_output = failure_output
        .map(|output| ending(output))
        .unwrap_or_default();
    measured.checks = runs.iter().map(check).collect();
    measured.screenshots = tasks.flat_map(|id| screenshots(paths, id)).collect();
}

fn attempt(units_role: Role, session: &Session) -> Attempt {
    let said = &session.said;
    Attempt {
        session: session.id.clone(),
        role: (session.role != units_role).then_some(session.role),
        check_only: session.step == Step::Reproof,
        agent: session.agent.clone(),
        model: session.model.clone(),
        usage: session.usage,
        tools: Tools::default(),
        measured: Measured {
            outcome: outcome(session),
            started_ms: session.started_ms,
            duration_ms: session.duration_ms,
            failure: session.failure.as_ref().map(|it| it.summary.clone()),
            ..Measured::default()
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
