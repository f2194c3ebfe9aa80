//! `driver new`: writes a job.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use authoring::draft::JobDraft;
use authoring::planner::{self, Planner};
use authoring::target::Target;
use authoring::{document, each, import, summary, template};
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::ForeignFile;
use checkpoints::job::Job;
use checkpoints::settings::Agent;
use clap::ArgGroup;
use job::locate::JobArg;
use job::names::slug;
use job::refusal;
use run::{Options, system};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").args(["goal", "from", "each", "issues", "template"]).multiple(true).required(true))]
pub struct Args {
    /// What the job is for. Alone, it is given to a planner, which writes the units
    #[arg(value_parser = not_blank)]
    goal: Option<String>,
    /// A task file or folder to import (Ralph, Task Master, spec-kit, Kiro, beads, Backlog.md or a
    /// Markdown plan), or a specification for a planner to read (text, HTML, DOCX, XLSX or PDF)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["each", "template"])]
    from: Option<PathBuf>,
    /// Make one unit for each tracked file that matches
    #[arg(long, value_name = "GLOB", requires_all = ["brief", "verify"], conflicts_with = "template")]
    each: Option<String>,
    /// Make one unit for each open issue with this label. Run it again to add the new ones
    #[arg(long, value_name = "LABEL", value_parser = not_blank, conflicts_with_all = ["from", "each", "template"])]
    issues: Option<String>,
    /// With --each: what to do. {file}, {dir}, {name} and {stem} stand for the file
    #[arg(long, value_name = "TEXT", requires = "each", value_parser = not_blank)]
    brief: Option<String>,
    /// The check for tasks that have none [default: the project's test command]
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    verify: Option<String>,
    /// Have no examiner write tests for the tasks that have no check of their own
    #[arg(long)]
    no_examine: bool,
    /// Write a commented starter, with no model
    #[arg(long)]
    template: bool,
    /// The tag of a Task Master file to import [default: the active one]
    #[arg(long, value_name = "NAME", requires = "from")]
    tag: Option<String>,
    /// The file to write, which must not exist [default: job.json; job.yaml for --template]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The settings file [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Have the planner read the --from file, even if it is a list of tasks
    #[arg(
        long,
        requires = "from",
        conflicts_with = "tag",
        help_heading = "Planner"
    )]
    plan: bool,
    /// Have the planner find which imported tasks need which, so that the others run at once
    #[arg(
        long,
        requires = "from",
        conflicts_with = "plan",
        help_heading = "Planner"
    )]
    find_dependencies: bool,
    #[arg(long, value_name = "NAME", help_heading = "Planner", value_parser = executors::agent::named, help = format!("{} [default: as the settings say]", executors::agent::choices()))]
    agent: Option<Agent>,
    /// A shell command as the planner. It gets the prompt on stdin
    #[arg(long, value_name = "SHELL", conflicts_with = "agent", value_parser = not_blank, help_heading = "Planner")]
    agent_cmd: Option<String>,
    /// The most sessions that it gets to mend its plan in
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10), help_heading = "Planner")]
    rounds: u32,
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    let text = Some(text).filter(|text| !text.trim().is_empty());
    text.map(String::from).ok_or("it is blank")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let usual = if args.template {
        "job.yaml"
    } else {
        "job.json"
    };
    let path = args.output.clone().unwrap_or_else(|| usual.into());
    if let Some(label) = args
        .issues
        .as_ref()
        .filter(|_| forge::issues::is_their_job(&path))
    {
        let config = args.config.as_deref();
        let verify = args.verify.as_deref();
        terminal::out(&forge::issues::add_new(
            &path,
            config,
            label,
            verify,
            args.no_examine,
        )?);
        return Ok(ExitCode::SUCCESS);
    }
    let mut target = Target::new(path, args.config.as_deref())?;
    let mut next = Options {
        job: JobArg::named(target.path.clone()),
        config: args.config.clone(),
        agent: args.agent.clone(),
        agent_cmd: args.agent_cmd.clone(),
        ..Options::default()
    };
    next.apply(&mut target.settings);
    let (draft, text) = if args.template {
        let text = template::render(&target, args.goal.as_deref(), args.verify.as_deref())?;
        (JobDraft::default(), text)
    } else {
        let mut draft = draft(&args, &target)?;
        if let Some(goal) = &args.goal {
            let former = std::mem::replace(&mut draft.goal, goal.clone());
            draft.id = slug(goal);
            draft
                .constraints
                .extend((former != *goal).then_some(former));
        }
        if !args.no_examine || target.settings.examine {
            draft.examine_unchecked_units(!args.no_examine);
        }
        let text = target.render(&target.document(&draft))?;
        (draft, text)
    };
    let snapshot = target.validate(&text)?.map_err(|problems| {
        let source = args.from.as_ref().unwrap_or(&target.path).display();
        let lines = problems
            .list
            .iter()
            .map(|problem| format!("{source}: {}\n  fix: {}", problem.message, problem.fix));
        Refusal::bad_input(lines.collect::<Vec<_>>().join("\n"), "")
    })?;
    target.write(&text, &draft)?;
    next.branch = draft
        .branch
        .clone()
        .or_else(|| target.own_branch(&snapshot.job().id));
    show(&args, &target, &draft, snapshot.job(), &next)?;
    Ok(ExitCode::SUCCESS)
}

fn draft(args: &Args, target: &Target) -> Result<JobDraft> {
    if let (Some(glob), Some(brief), Some(verify)) = (&args.each, &args.brief, &args.verify) {
        return each::draft(glob, brief, verify, target);
    } else if let Some(label) = &args.issues {
        return forge::issues::draft(label, args.verify.as_deref(), target);
    }
    if let Some(folder) = args.from.as_ref().filter(|it| it.is_dir() && !args.plan) {
        let (list, source) = import::read_folder(folder, args.tag.as_deref())?;
        return imported(list, &source, args, target);
    }
    let (file, needs_planner) = match &args.from {
        Some(path) => match document::read(path)? {
            Some(text) => (Some(text), true),
            None => (Some(ForeignFile::read(path).map_err(refusal)?), args.plan),
        },
        None => (None, true),
    };
    if !needs_planner
        && let Some(file) = &file
        && let Some(list) = import::read(file, args.tag.as_deref()).map_err(refusal)?
    {
        return imported(list, file.path(), args, target);
    }
    if let Some(path) = args.from.as_ref().filter(|_| !needs_planner) {
        let name = path.display();
        terminal::err(&format!(
            "{name} has no list of tasks, so a planner reads it as a specification"
        ));
    }
    let draft = planner::blank_draft(args.goal.as_deref(), file.as_ref(), target)?;
    system::until_signal(async |cancel| {
        let specification = file.as_ref().map(ForeignFile::text);
        let planner = Planner {
            target,
            specification,
            verify: args.verify.as_deref(),
            rounds: args.rounds,
            cancel,
        };
        planner.plan(draft).await
    })
}

fn imported(
    list: import::TaskList,
    source: &Path,
    args: &Args,
    target: &Target,
) -> Result<JobDraft> {
    let draft = import::draft(list, source, args.verify.as_deref(), target)?;
    if !args.find_dependencies {
        return Ok(draft);
    }
    system::until_signal(async |cancel| {
        planner::find_dependencies(draft, target, args.rounds, cancel).await
    })
}

fn show(args: &Args, target: &Target, draft: &JobDraft, job: &Job, next: &Options) -> Result<()> {
    let name = text::shell_word(&target.path.to_string_lossy());
    let mut paragraphs = Vec::new();
    if !args.template {
        paragraphs.push(summary::plan(job));
    }
    let mut notes = draft.notes.clone();
    notes.extend(summary::chained(job).filter(|_| draft.is_chain && !args.find_dependencies));
    notes.extend(summary::examined(job, &target.settings));
    notes.extend(summary::weakly_proven(job, &target.settings));
    paragraphs.push(notes.iter().map(|it| format!("note: {it}")).collect());
    paragraphs.push(target.propose_settings()?);
    paragraphs.push(Vec::from_iter(draft.cost.clone()));
    let first = if args.template { "Edit it" } else { "Read it" };
    let counts = summary::counts(job);
    let wrote = format!("Wrote {name}: {counts}. Nothing has run. {first}, then:");
    let flags = Vec::from_iter(args.issues.as_ref().map(|_| "--pr"));
    paragraphs.push(vec![wrote, format!("  {}", next.again(&flags))]);
    paragraphs.retain(|lines| !lines.is_empty());
    let paragraphs: Vec<String> = paragraphs.iter().map(|lines| lines.join("\n")).collect();
    terminal::out(&paragraphs.join("\n\n"));
    Ok(())
}
