//! `driver answer`, `retry` and `drop`: commands that whoever holds the job's lock carries out.

use std::collections::HashSet;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{Journal, Outcome, UserCommand};
use job::decisions::reverted;
use job::overview::{self, Overview};
use job::{Project, account, locate};

const LONGEST_TEXT: usize = 16 << 10;

#[derive(clap::Args)]
#[command(override_usage = "driver answer [JOB] [--unit UNIT] TEXT")]
pub struct AnswerArgs {
    /// The job file. It can be left out if this folder holds just one
    job: String,
    /// The answer, which goes into the unit's next prompt
    text: Option<String>,
    /// Whose question this answers, when several are open
    #[arg(long)]
    unit: Option<String>,
}

#[derive(clap::Args)]
#[command(
    override_usage = "driver retry [JOB] UNIT... [OPTIONS]\n       driver retry [JOB] --all [OPTIONS]"
)]
pub struct RetryArgs {
    /// The job file. It can be left out if this folder holds just one
    #[arg(required_unless_present = "all")]
    job: Option<String>,
    /// The units that get a fresh set of attempts. Their kept work is checked again first, at no cost
    #[arg(value_name = "UNIT", conflicts_with = "all")]
    units: Vec<String>,
    /// Every unit whose last session failed
    #[arg(long)]
    all: bool,
    /// Advice that goes into each unit's next prompt. With it, a new session starts at once
    #[arg(long, value_name = "TEXT")]
    hint: Option<String>,
    /// Let it change existing tests, and check its kept work again before any new session
    #[arg(long)]
    allow_test_changes: bool,
}

#[derive(clap::Args)]
#[command(override_usage = "driver drop [JOB] UNIT")]
pub struct DropArgs {
    /// The job file. It can be left out if this folder holds just one
    job: String,
    /// The unit to give up. Those that depend on it go on without it
    unit: Option<String>,
}

pub fn answer(args: AnswerArgs) -> Result<ExitCode> {
    let (path, text) = locate::job_and_word(args.job, args.text)?;
    let project = decide::open(&path, None)?;
    let job = &project.job;
    let stored = job.handoff.open_questions.iter().map(|it| it.text());
    let units = overview::questions(job).into_iter().map(|(unit, _)| unit);
    let open: Vec<_> = stored.zip(units).collect();
    // A question of the whole job stops everything, so it comes first.
    let chosen = open.iter().find(|(_, unit)| *unit == args.unit.as_deref());
    let is_only = |(_, first): &&(&str, Option<&str>)| {
        args.unit.is_none() && open.iter().all(|(_, unit)| unit == first)
    };
    let Some((question, _)) = chosen.or(open.first().filter(is_only)) else {
        let listed = open.iter().map(|(it, _)| text::one_line(it, 200));
        let listed = text::indent(&Vec::from_iter(listed).join("\n"));
        let (reason, fix) = match &args.unit {
            _ if open.is_empty() => (
                "the job has no open question".into(),
                "to advise a unit, use `driver retry` with --hint",
            ),
            Some(unit) => (
                format!("{unit} has no open question. These are open:\n{listed}"),
                "name one of those units",
            ),
            None => (
                format!("several questions are open:\n{listed}"),
                "say whose you answer with --unit UNIT",
            ),
        };
        bail!(Refusal::bad_input(reason, fix));
    };
    let command = UserCommand::Answer {
        question: (*question).to_owned(),
        text: words(text)?,
    };
    let done = format!("Answered: {}", text::one_line(question, 200));
    give(&project, &[command], &done)
}

pub fn retry(args: RetryArgs) -> Result<ExitCode> {
    let (path, mut units) = match args.job {
        Some(first) if !args.all => locate::job_and_words(first, args.units)?,
        Some(job) => (locate::source_of(job.into()), Vec::new()),
        None => (locate::JobArg::default().path()?, Vec::new()),
    };
    let project = decide::open(&path, None)?;
    if args.all {
        units = failed_units(&project)?;
    }
    let mut seen = HashSet::new();
    units.retain(|unit| seen.insert(unit.clone()));
    let hint = args.hint.map(words).transpose()?;
    let mut commands = Vec::new();
    for unit in &units {
        require_unlanded(&project, unit, "`driver redo` has its work changed")?;
        commands.push(UserCommand::Retry {
            unit: unit.clone(),
            hint: hint.clone(),
            allow_test_changes: args.allow_test_changes,
        });
    }
    let names = text::list(&units);
    let has = if units.len() == 1 { "has" } else { "have" };
    let done = if units.is_empty() {
        "No unit has failed.".to_owned()
    } else if args.allow_test_changes {
        format!("{names} may change existing tests, and {has} a fresh set of attempts.")
    } else {
        format!("{names} {has} a fresh set of attempts.")
    };
    give(&project, &commands, &done)
}

/// Those that are blocked, or whose last session failed. A unit that has asked waits for its answer.
fn failed_units(project: &Project) -> Result<Vec<String>> {
    let journal = Journal::open_existing(&project.paths()?.journal())?;
    let sessions = account::sessions(&project.file, journal.as_ref())?;
    let rows = Overview::new(&project.job, &sessions).rows.into_iter();
    let failed = rows.filter(|row| {
        // One that was retried with a hint keeps its new session.
        let has_failed = (row.sessions.last()).is_some_and(|it| {
            it.outcome == Outcome::Failed && (it.costs_attempt || it.check_again)
        });
        row.question.is_none()
            && (row.unit.status == Status::Blocked
                || (row.unit.status == Status::Todo && has_failed))
    });
    Ok(failed.map(|row| row.unit.id.clone()).collect())
}

pub fn drop(args: DropArgs) -> Result<ExitCode> {
    let (path, id) = locate::job_and_word(args.job, args.unit)?;
    let project = decide::open(&path, None)?;
    let fix = "`driver revert` takes it out; `\"recheck\": false` retires its check";
    require_unlanded(&project, &id, fix)?;
    let waits = |unit: &&Unit| !unit.status.is_terminal() && unit.depends_on.contains(&id);
    let freed = text::list(project.job.units.iter().filter(waits).map(|it| &it.id));
    let mut done = format!("{id} is dropped.");
    if !freed.is_empty() {
        done += &format!(" These go on without it: {freed}.");
    }
    let reopened = text::list(reverted::reopened_by_dropping(&project.job, &id));
    if !reopened.is_empty() {
        done += &format!(" These are open again: {reopened}.");
    }
    give(&project, &[UserCommand::Drop { unit: id }], &done)
}

fn require_unlanded(project: &Project, id: &str, fix: &str) -> Result<()> {
    let unit = project.unit(id)?;
    if unit.status == Status::Done && !unit.commits.is_empty() {
        let reason = format!("{id} is done, and has landed");
        bail!(Refusal::bad_input(reason, fix));
    }
    Ok(())
}

pub(super) fn words(text: String) -> Result<String> {
    if text.trim().is_empty() || text.len() > LONGEST_TEXT {
        bail!(Refusal::bad_input(
            "the text must have between 1 byte and 16 KiB",
            "put a longer one in a file, and name that"
        ));
    }
    Ok(text)
}

fn give(project: &Arc<Project>, commands: &[UserCommand], done: &str) -> Result<ExitCode> {
    let then = decide::deliver(project, commands)?;
    terminal::out(&format!("{done}\n{then}"));
    Ok(ExitCode::SUCCESS)
}
