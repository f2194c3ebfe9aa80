//! `driver plan`: a job's batches, critical path and estimate.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use ::report::drawing;
use anyhow::{Result, anyhow};
use base::{terminal, text};
use checkpoints::graph::{BatchPlan, Graph};
use checkpoints::job::{Job, Role};
use checkpoints::journal::Journal;
use checkpoints::{JobFile, report};
use job::estimate::{Experience, Remaining};
use job::locate::{self, JobArg};
use job::{Paths, account};

const MOST_BATCHES: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// Print the reply of `shiftwork_plan`
    #[arg(long)]
    json: bool,
    /// Draw the graph, as text for this tool
    #[arg(long, value_enum, conflicts_with = "json")]
    format: Option<drawing::Format>,
    /// Estimate the time for so many sessions at once
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// For a job that was loaded, which checks its graph.
pub fn graph_of(job: &Job) -> Result<Graph<'_>> {
    Graph::of_job(job).map_err(|_| anyhow!("the job's graph has a fault"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = JobFile::new(args.job.path()?);
    let snapshot = file.load().map_err(job::refusal)?;
    let job = snapshot.job();
    let graph = graph_of(job)?;
    if let Some(format) = args.format {
        terminal::out(&drawing::draw(job, &graph.critical_path(), format));
    } else if args.json {
        terminal::json(&report::plan(job).map_err(|_| anyhow!("the job's graph has a fault"))?)
    } else {
        let plan = graph.plan();
        terminal::out(&describe(job, &plan, &graph.critical_path()));
        if !plan.sequence.is_empty() {
            let estimate = estimate(&file, job, &graph, plan.width, &args)?;
            terminal::out(&format!("estimate: {estimate}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Estimates the job's time. If no agent has worked on it yet, another job of the same repository
/// supplies the timings of the same agent.
fn estimate(file: &JobFile, job: &Job, graph: &Graph, width: usize, args: &Args) -> Result<String> {
    let repo = locate::repository(file).ok();
    let journal = |paths: Paths| Journal::open_existing(&paths.journal()).ok().flatten();
    let paths = repo.as_ref().and_then(|repo| Paths::of(file, repo).ok());
    let own = account::sessions(file, paths.and_then(journal).as_ref());
    let mut experience = Experience::of(&own.unwrap_or_default());
    let root = repo.as_ref().map(|repo| repo.root.as_path());
    let settings = match job::find_settings(args.config.as_deref(), file.source_path(), root) {
        Err(problems) if args.config.is_some() => return Err(job::refusal(problems)),
        found => found.unwrap_or_default(),
    };
    if let Some(repo) = &repo
        && !experience.knows_agents()
    {
        let agents = settings.settings.agents_for(Role::Implementer);
        let agent = agents.first().cloned().unwrap_or_default();
        let others = Paths::of_all_jobs(&repo.git_dir).into_iter().flatten();
        let latest = others
            .filter_map(|paths| journal(paths)?.sessions().ok())
            .map(|mut sessions| {
                sessions.retain(|it| it.agent.as_deref().is_none_or(|it| it == agent.name()));
                sessions
            })
            .filter(|sessions| sessions.iter().any(|session| session.agent.is_some()))
            .max_by_key(|sessions| sessions.iter().map(|session| session.started_ms).max());
        experience.borrow_agents(&Experience::of(latest.iter().flatten()));
    }
    let jobs = args.jobs.map_or(settings.settings.jobs, usize::from);
    let units = Vec::from_iter(&job.units);
    Ok(Remaining::of(graph, &units, &experience, (jobs, width), |_| 0).in_full())
}

fn describe(job: &Job, plan: &BatchPlan, critical_path: &[&str]) -> String {
    let name = text::cell(&job.id, 100);
    let all = text::count(job.units.len(), "unit");
    if plan.sequence.is_empty() {
        return format!("{name}: {all}, and none is left to do.");
    }
    let mut lines = vec![format!(
        "{name}: {} of {all} to do, up to {} at once\n",
        plan.sequence.len(),
        plan.width
    )];
    let joined = |ids: &[&str], gap: &str| {
        let shown = ids.iter().take(MOST_BATCHES).map(|id| text::cell(id, 60));
        let shown = Vec::from_iter(shown).join(gap);
        match ids.len().saturating_sub(MOST_BATCHES) {
            0 => shown,
            more => format!("{shown} and {more} more"),
        }
    };
    for (ids, number) in plan.batches.iter().zip(1..=MOST_BATCHES) {
        lines.push(format!("batch {number}: {}", joined(ids, ", ")));
    }
    if let more @ 1.. = plan.batches.len().saturating_sub(MOST_BATCHES) {
        lines.push(format!("and {more} more batches; --json has all"));
    }
    let path = joined(critical_path, " -> ");
    format!("{}\n\ncritical path: {path}", lines.join("\n"))
}
