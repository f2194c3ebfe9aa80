//! `driver audit`: checks a job's record anew.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use audit::{Audit, AuditStatus, Finding, ForeignCommit, Mark, RangeArgs};
use base::exit::Code;
use base::{terminal, text};
use job::locate::JobArg;
use job::{LoadFor, Project};
use run::system;

const OUTPUT_LINES: usize = 12;
const MOST_LATER: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    #[command(flatten)]
    bounds: RangeArgs,
    /// Also find the changed lines that no check depends on, and keep them for the report
    #[arg(long)]
    unpinned: bool,
    /// Checks at once [default: as the settings say]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON on stdout
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = args.config.as_deref();
    let project = Project::open(&args.job.path()?, config, LoadFor::Read, |settings| {
        settings.jobs = args.jobs.map_or(settings.jobs, usize::from);
        settings.verify_jobs = args.jobs.map(usize::from).or(settings.verify_jobs);
    })?;
    let audit = system::until_signal(async |cancel| {
        audit::run(Arc::new(project), &args.bounds, args.unpinned, cancel).await
    })?;
    if args.json {
        terminal::json(&serde_json::to_value(&audit)?)
    } else {
        terminal::out(&words(&audit))
    }
    Ok(if audit.passed {
        Code::Done.into()
    } else {
        Code::NeedsPerson.into()
    })
}

fn words(audit: &Audit) -> String {
    let units = audit.units.iter().map(|it| finding(&it.id, &it.finding));
    let last = audit
        .final_commit
        .as_ref()
        .map(|it| finding("the final commit", it));
    let mut lines: Vec<String> = units.chain(last).collect();
    if !audit.unaccounted.is_empty() {
        lines.push("\nNo unit accounts for:".into());
        lines.extend(audit.unaccounted.iter().map(stray));
    }
    if !audit.later.is_empty() {
        let count = text::count(audit.later.len(), "later commit");
        lines.push(format!(
            "\nThe branch has {count}, outside the job's range (--to takes them in):"
        ));
        lines.extend(audit.later.iter().take(MOST_LATER).map(stray));
    }
    lines.extend(unpinned(audit));
    let verdicts = audit.units.iter().map(|unit| unit.finding.verdict);
    let count = |verdict| verdicts.clone().filter(|it| *it == verdict).count();
    lines.push(format!(
        "\nThe audit {}: {} confirmed, {} mismatched, {} could not be checked, {} not done; {} unaccounted for.",
        if audit.passed { "passed" } else { "failed" },
        text::count(count(AuditStatus::Confirmed), "unit"),
        count(AuditStatus::Mismatch),
        count(AuditStatus::Unchecked),
        count(AuditStatus::Skipped),
        text::count(audit.unaccounted.len(), "commit"),
    ));
    if count(AuditStatus::Skipped) == audit.units.len() {
        lines.push("This job file has no unit that is done. After `--ci`, check the job's branch out first.".into());
    }
    if let Some(range) = &audit.range {
        lines.push(format!("The job's range is {range}"));
    }
    lines.join("\n")
}

fn unpinned(audit: &Audit) -> Vec<String> {
    let searched = (audit.units.iter()).filter_map(|unit| Some((&unit.id, unit.lines.as_ref()?)));
    let count = |mark| {
        searched
            .clone()
            .map(|(_, it)| it.count(mark))
            .sum::<usize>()
    };
    let mut lines = Vec::new();
    for (mark, heading) in [
        (Mark::Unpinned, "No check depends on:"),
        (Mark::Unmeasured, "Not measured:"),
    ] {
        if count(mark) > 0 {
            lines.push(format!("\n{heading}"));
        }
        for (id, found) in searched.clone() {
            let id = text::one_line(id, 80);
            lines.extend(found.places(mark).map(|place| format!("  {id}  {place}")));
            if let (Mark::Unmeasured, Some(why)) = (mark, &found.obstacle) {
                lines.push(format!("  {id}  {why}"));
            }
        }
    }
    if searched.clone().next().is_some() {
        lines.push(format!(
            "\n{} pinned, {} unpinned, {} not measured.",
            text::count(count(Mark::Pinned), "line"),
            count(Mark::Unpinned),
            count(Mark::Unmeasured),
        ));
    }
    lines
}

fn finding(name: &str, finding: &Finding) -> String {
    let verdict = match finding.verdict {
        AuditStatus::Confirmed => "confirmed",
        AuditStatus::Mismatch => "MISMATCH",
        AuditStatus::Unchecked => "UNCHECKED",
        AuditStatus::Skipped => "skipped",
    };
    let commit = finding.commit.as_deref().unwrap_or_default();
    let reason = String::from_iter(finding.reason.iter().map(|it| format!(": {it}")));
    let output: Vec<&str> = finding.output.lines().collect();
    let output = text::indent(&output[output.len().saturating_sub(OUTPUT_LINES)..].join("\n"));
    let name = text::one_line(name, 200);
    let line = format!("{verdict:<9}  {commit:<7.7}  {name}{reason}\n{output}");
    line.trim_end().to_owned()
}

fn stray(stray: &ForeignCommit) -> String {
    let mut by = stray.author.clone();
    if let Some(unit) = &stray.claims_unit {
        by += &format!("; it names the unit {unit}, which does not record it");
    }
    format!("  {:.7}  {} (by {by})", stray.commit, stray.subject)
}
