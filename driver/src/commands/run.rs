//! `driver run`: a run in the foreground, in the background, or dry.

use std::collections::HashMap;
use std::fs::{self, File};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use base::{files, terminal, text};
use checkpoints::job::Work;
use job::{Project, checks};
use run::lock::{Holder, Phase};
use run::{Options, inspect, preflight};
use serde_json::json;
use work::own_program;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Make the quick checks and show what would be done, but start and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Start another round of the job, and keep the last one's record. With --ci, only once that is finished
    #[arg(long, conflicts_with = "dry_run")]
    fresh: bool,
    /// Go on in the background, once the run has started well
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    /// This is that background process
    #[arg(long, hide = true)]
    detached: bool,
    #[command(flatten)]
    requests: forge::rounds::Flags,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.options.job.job = Some(args.options.job.path()?);
    args.options.fresh = args.fresh;
    if args.options.ci && (args.dry_run || args.detach) && !args.requests.pr {
        args.options = run::ci::on_its_branch(&args.options)?;
    }
    if args.dry_run {
        return run::block_on(dry_run(&args.options));
    } else if args.detached {
        rustix::process::setsid().context("cannot leave the terminal")?;
    } else if args.detach {
        return detach(&args.options);
    }
    if args.requests.pr {
        return run::block_on(forge::rounds::run(&args.options, &args.requests))
            .map(ExitCode::from);
    }
    run::block_on(run::run(&args.options)).map(ExitCode::from)
}

/// Waits until the background run is past all that could refuse it, so that a refusal is seen.
fn detach(options: &Options) -> Result<ExitCode> {
    let project = run::load(options)?;
    let paths = project.paths()?;
    if let Some(holder) = Holder::of(&paths) {
        return Err(holder.refusal(&project.shown()).into());
    }
    files::make_folder(&paths.state)?;
    let path = paths.run_log();
    let log = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let mut child = Command::new(own_program()?)
        .args(["run", "--detached"])
        .args(std::env::args_os().skip(2))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    while !Holder::of(&paths)
        .is_some_and(|holder| holder.process.pid == child.id() && holder.phase == Phase::Running)
    {
        if let Some(status) = child.try_wait()? {
            let print = if status.success() || options.json {
                terminal::out
            } else {
                terminal::err
            };
            print(String::from_utf8_lossy(&fs::read(&path)?).trim_end());
            let code = status.code().and_then(|code| u8::try_from(code).ok());
            return Ok(code.map_or(ExitCode::FAILURE, ExitCode::from));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let job = project.shown();
    if options.json {
        run::display::event(
            json!({"event": "detached", "pid": child.id(), "log": path.to_string_lossy()}),
        )
    } else {
        terminal::out(&format!(
            "The job runs in the background, as process {}.\n  output: {}\n  watch:  driver status {job} --watch\n  end:    driver stop {job}",
            child.id(),
            path.display()
        ))
    }
    Ok(ExitCode::SUCCESS)
}

async fn dry_run(options: &Options) -> Result<ExitCode> {
    let project = run::load(options)?;
    let found = inspect::quick(&project, options).await?;
    preflight::refuse_all(found.stops)?;
    let graph = super::plan::graph_of(&project.job)?;
    let index: HashMap<&str, _> = project.job.units.iter().map(|it| (&*it.id, it)).collect();
    let mut rows = vec![["batch", "unit", "done by", "checked by"].map(String::from)];
    for (ids, batch) in graph.plan().batches.iter().zip(1..) {
        for unit in ids.iter().filter_map(|id| index.get(id)) {
            let checks = checks::of_unit(unit, &project.settings);
            let checks = Vec::from_iter(checks.iter().map(checks::Check::describe)).join(", ");
            let doer = doer(&project, unit);
            rows.push([format!("{batch}"), unit.id.clone(), doer, checks]);
        }
    }
    if options.json {
        let units = rows[1..]
            .iter()
            .map(|[_, unit, doer, check]| json!({"id": unit, "done_by": doer, "proven_by": check}));
        let branch = found.branch_state.map(|state| state.branch);
        run::display::event(
            json!({"event": "dry_run", "branch": branch, "units": units.collect::<Vec<_>>(), "warnings": found.warnings}),
        );
        return Ok(ExitCode::SUCCESS);
    }
    for warning in &found.warnings {
        terminal::err(&format!("warning: {warning}"));
    }
    let Some(branch_state) = found.branch_state else {
        terminal::out("The job is finished, so a run would start nothing.");
        return Ok(ExitCode::SUCCESS);
    };
    let count = text::count(rows.len() - 1, "unit");
    for cell in rows.iter_mut().flatten() {
        *cell = text::cell(cell, 70);
    }
    terminal::out(&text::table(&rows, &[0]));
    terminal::out(&format!(
        "\nA run would do {count}, {} at a time, on {}. Nothing was started or changed.",
        project.settings.jobs, branch_state.branch
    ));
    Ok(ExitCode::SUCCESS)
}

fn doer(project: &Project, unit: &checkpoints::job::Unit) -> String {
    let what = match unit.work() {
        Work::Agent => {
            let ladder = project.settings.role(unit.role).model.len().max(1) as u32;
            let models: Vec<&str> = (1..=ladder)
                .filter_map(|attempt| project.model_for(unit, attempt))
                .collect();
            let agent = project.agent_for(unit).unwrap_or_default();
            let examined = project.settings.is_examined(unit);
            let before = if examined { "an examiner, then " } else { "" };
            let first = format!("{before}{agent} {}", models.join(", then "));
            let fallbacks = project.agents_for(unit).into_iter().skip(1);
            fallbacks.fold(first, |all, it| format!("{}, else {it}", all.trim_end()))
        }
        Work::Run(command) => format!("`{command}`"),
        Work::Code(code) => format!("{} code", code.lang),
        Work::Browser(_) => "a browser".into(),
        Work::Skill(skill) => format!("the skill {}", skill.name),
    };
    let sandbox = project.settings.sandbox_for(unit);
    what.trim_end().to_owned() + sandbox.map_or("", |_| ", in a sandbox")
}
