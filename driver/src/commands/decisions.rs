//! `driver revert`, `redo` and `sync`: decisions that the running or the next run carries out.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::journal::Order;
use decide::revert::{Preview, Request};
use job::Project;
use job::locate::{self, JobArg};
use run::system;
use serde_json::{Value, json};

const OUTPUT_LINES: usize = 6;

#[derive(clap::Args)]
struct Common {
    /// Who decides, for the record [default: git's user]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON on stdout
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(override_usage = "driver revert [JOB] UNIT... [OPTIONS]")]
pub struct RevertArgs {
    /// The job file. It can be left out if this folder holds just one
    job: String,
    /// The landed units to take out
    #[arg(value_name = "UNIT")]
    units: Vec<String>,
    /// Take out too the units that depend on them, have changed the same lines, or then fail
    #[arg(long)]
    cascade: bool,
    /// Keep those units. An agent mends whatever the revert breaks
    #[arg(long)]
    keep: bool,
    /// Show what it would do, and decide nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(override_usage = "driver redo [JOB] UNIT --hint TEXT [OPTIONS]")]
pub struct RedoArgs {
    /// The job file. It can be left out if this folder holds just one
    job: String,
    /// The landed unit whose work is to be changed
    unit: Option<String>,
    /// What is wrong with the work, or what you want in its place
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    hint: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct SyncArgs {
    #[command(flatten)]
    job: JobArg,
    /// What to bring in [default: the branch that the job's own was made from]
    #[arg(long, value_name = "REV")]
    onto: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Common {
    /// Gives the order, if there is one, and prints `facts` or `lines` with what became of it.
    fn give(
        &self,
        project: &Arc<Project>,
        order: Option<Order>,
        mut facts: Value,
        mut lines: Vec<String>,
    ) -> Result<()> {
        let given = order
            .map(|order| decide::give(project, order))
            .transpose()?;
        if self.json {
            facts["unit"] = json!(given.as_ref().map(|it| &it.unit));
            facts["next"] = json!(given.map(|it| it.next));
            terminal::json(&facts);
        } else {
            lines.extend(given.map(|it| format!("The unit {} will do it.\n{}", it.unit, it.next)));
            terminal::out(&lines.join("\n"));
        }
        Ok(())
    }
}

pub fn revert(args: RevertArgs) -> Result<ExitCode> {
    let (path, units) = locate::job_and_words(args.job, args.units)?;
    let project = decide::open(&path, args.common.config.as_deref())?;
    let request = Request {
        units,
        cascade: args.cascade,
        keep: args.keep,
        by: args.common.by.clone(),
    };
    let (preview, order) = system::until_signal(async |cancel| {
        decide::revert::order(&project, &request, cancel).await
    })?;
    let needs_choice = order.is_none();
    let mut facts = json!(preview);
    facts["needs_choice"] = needs_choice.into();
    let order = order.filter(|_| !args.dry_run);
    let mut lines = describe(&preview);
    lines.extend(args.dry_run.then(|| "Nothing was changed.".to_owned()));
    args.common.give(&project, order, facts, lines)?;
    if !needs_choice || args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let keep = "--keep to have an agent mend what breaks";
    let fix = if args.cascade {
        format!("name the units that must go too, or add {keep}")
    } else {
        format!("add --cascade to take those units out too, or {keep}")
    };
    Err(Refusal::needs_person("nothing was reverted, since other work is affected", fix).into())
}

fn describe(preview: &Preview) -> Vec<String> {
    let lists = [
        ("To take out", &preview.taken_out),
        ("To drop, not landed yet", &preview.dropped),
        ("These depend on that work", &preview.dependants),
        ("These have changed the same lines", &preview.conflicting),
        ("The revert conflicts in", &preview.conflicts),
    ];
    let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
    let mut lines =
        Vec::from_iter(lists.map(|(heading, items)| format!("{heading}: {}", items.join(", "))));
    for check in &preview.failing {
        let whose = match &check.units[..] {
            [] => "The gate then fails".into(),
            units => format!("These then fail: {}", text::list(units)),
        };
        let output = Vec::from_iter(check.output.lines());
        let output = output[output.len().saturating_sub(OUTPUT_LINES)..].join("\n");
        let details = text::indent(format!("{}\n{output}", check.summary).trim_end());
        lines.push(format!("{whose}\n{details}"));
    }
    if !preview.affects_others() {
        lines.push("No other unit is affected.".into());
    }
    lines
}

pub fn redo(args: RedoArgs) -> Result<ExitCode> {
    let (path, id) = locate::job_and_word(args.job, args.unit)?;
    let common = &args.common;
    let project = decide::open(&path, common.config.as_deref())?;
    let hint = super::steer::words(args.hint)?;
    let order = decide::redo::order(&project, &id, &hint, common.by.as_deref())?;
    let line =
        format!("A fresh session gets the brief of {id}, its landed change and your remark.");
    common.give(&project, Some(order), json!({}), vec![line])?;
    Ok(ExitCode::SUCCESS)
}

pub fn sync(args: SyncArgs) -> Result<ExitCode> {
    let common = &args.common;
    let project = decide::open(&args.job.path()?, common.config.as_deref())?;
    let (preview, order) =
        decide::sync::order(&project, args.onto.as_deref(), common.by.as_deref())?;
    let decide::sync::Preview { branch, base, .. } = &preview;
    let mut lines = vec![match preview.commits {
        0 => format!("{branch} has all of {base} already."),
        count => format!(
            "To merge into {branch}: {} of {base}.",
            text::count(count, "commit")
        ),
    }];
    for (heading, items) in [
        ("An agent gets the conflicts in", &preview.conflicts),
        ("Reverted there, and so to be dropped:", &preview.taken_out),
    ] {
        lines.extend((!items.is_empty()).then(|| format!("{heading} {}.", text::list(items))));
    }
    common.give(&project, order, json!(preview), lines)?;
    Ok(ExitCode::SUCCESS)
}
