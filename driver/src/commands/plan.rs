//! `driver plan`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use checkpoints::graph::Graph;
use checkpoints::job::Job;
use checkpoints::{JobFile, report};

use crate::job::locate::JobArg;
use crate::{job, terminal, text};

const MOST_BATCHES: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// Print the reply of `shiftwork_plan`
    #[arg(long)]
    json: bool,
}

/// For a job that was loaded, which checks its graph.
pub fn graph_of(job: &Job) -> Result<Graph<'_>> {
    Graph::of_job(job).map_err(|_| anyhow!("the job's graph has a fault"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let snapshot = JobFile::new(args.job.path()?)
        .load()
        .map_err(job::refusal)?;
    let job = snapshot.job();
    match args.json {
        true => {
            terminal::json(&report::plan(job).map_err(|_| anyhow!("the job's graph has a fault"))?)
        }
        false => terminal::out(&describe(job)?),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn describe(job: &Job) -> Result<String> {
    let graph = graph_of(job)?;
    let (plan, path) = (graph.plan(), graph.critical_path());
    let (name, all) = (
        text::cell(&job.id, 100),
        text::count(job.units.len(), "unit"),
    );
    if plan.sequence.is_empty() {
        return Ok(format!("{name}: {all}, and none is left to do."));
    }
    let mut lines = vec![format!(
        "{name}: {} of {all} to do, up to {} at once\n",
        plan.sequence.len(),
        plan.width
    )];
    let joined = |ids: &[&str], gap: &str| {
        let shown = ids
            .iter()
            .take(MOST_BATCHES)
            .map(|id| text::cell(id, 60))
            .collect::<Vec<_>>()
            .join(gap);
        if ids.len() > MOST_BATCHES {
            format!("{shown} and {} more", ids.len() - MOST_BATCHES)
        } else {
            shown
        }
    };
    lines.extend(
        plan.batches
            .iter()
            .zip(1..=MOST_BATCHES)
            .map(|(ids, number)| format!("batch {number}: {}", joined(ids, ", "))),
    );
    lines.extend((plan.batches.len() > MOST_BATCHES).then(|| {
        format!(
            "and {} more batches; --json has all",
            plan.batches.len() - MOST_BATCHES
        )
    }));
    lines.push(format!("\ncritical path: {}", joined(&path, " -> ")));
    Ok(lines.join("\n"))
}
