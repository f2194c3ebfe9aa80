//! `driver check`: finds what would stop a run, and starts none.

use std::process::ExitCode;

use anyhow::Result;
use base::exit::Code;
use base::{terminal, text};
use job::names::first_branch;
use run::inspect::CheckResult;
use run::{Options, ending, inspect, system};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { mut options }: Args) -> Result<ExitCode> {
    options.job.job = Some(options.job.path()?);
    let mut new_branch = None;
    let found = system::until_signal(async |cancel| {
        let project = run::load(&options)?;
        new_branch = first_branch(&project).filter(|_| !options.ci && !options.in_place);
        inspect::thorough(&project, &options, cancel).await
    });
    let (stops, warnings, checks) = match found {
        Ok(found) => (found.stops, found.warnings, found.checks),
        Err(error) if options.json => (vec![ending::refusal_of(&error)], Vec::new(), Vec::new()),
        Err(error) => return Err(error),
    };
    let codes = stops.iter().map(|stop| stop.code);
    let code = codes.min_by_key(|it| *it as u8).unwrap_or(Code::Done);
    if options.json {
        let problems: Vec<_> = stops
            .iter()
            .map(|stop| json!({"reason": stop.reason, "fix": stop.fix}))
            .collect();
        terminal::json(
            &json!({"ok": stops.is_empty(), "exit_code": code as u8, "problems": problems, "warnings": warnings, "checks": checks}),
        );
        return Ok(code.into());
    }
    for check in checks
        .iter()
        .filter(|it| it.result == CheckResult::NeedsWork)
    {
        let units = text::list(&check.units);
        let last_line = &check.last_line;
        terminal::out(&format!(
            "ok: the check of {units} fails for want of the work ({last_line})"
        ));
    }
    for warning in &warnings {
        terminal::out(&format!("warning: {warning}"));
    }
    for stop in &stops {
        terminal::err(&format!("error: {stop}"));
    }
    let warnings = text::count(warnings.len(), "warning");
    options.branch = options.branch.or(new_branch);
    let next = options.again(&[]);
    terminal::out(&match stops.len() {
        0 => format!("Nothing would stop a run; {warnings}. Next: {next}"),
        n => format!(
            "{} would stop a run; {warnings}.",
            text::count(n, "problem")
        ),
    });
    Ok(code.into())
}
