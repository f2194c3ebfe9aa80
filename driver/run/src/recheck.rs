//! The final recheck: every check once more on the last commit, and the unit that repairs it.

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Unit};
use checkpoints::journal::{CheckRun, Purpose};
use checkpoints::settings::Settings;
use futures::{StreamExt, stream};
use job::checks::{self, Check};
use repo::git::Oid;
use serde_json::json;
use work::check::{self, CachePolicy, CheckTarget};
use work::{RunContext, base_commit, blocking, template};

use super::plan::Plan;

/// So many failures go into the repair's brief and its `verify`.
pub const MOST_NAMED: usize = 10;
const REPAIR: &str = "driver-repair";

pub struct RecheckFinding {
    pub check: Check,
    pub run: CheckRun,
    pub units: Vec<String>,
}

pub async fn run_all(
    cx: &RunContext,
    checks: Vec<(Check, Vec<String>)>,
    commit: Oid,
    cancel: &Cancel,
) -> Result<Vec<RecheckFinding>> {
    let settings = &cx.project.settings;
    let mut target = blocking(|| CheckTarget::of(cx, commit, Purpose::Recheck))?;
    target.base = blocking(|| base_commit::of_job(cx, commit))?;
    let runs = checks.into_iter().map(|(check, units)| {
        let target = CheckTarget {
            unit: units.first().cloned(),
            cache_policy: CachePolicy {
                is_cold: true,
                ..CachePolicy::default()
            },
            ..target.clone()
        };
        async move {
            let run = check::run_on_tip(cx, &check, &target, cancel).await?;
            Ok(RecheckFinding { check, run, units })
        }
    });
    // Each is awaited even after an error, so that none is left running.
    let all: Vec<Result<RecheckFinding>> = stream::iter(runs.collect::<Vec<_>>())
        .buffer_unordered(settings.verify_jobs.unwrap_or(settings.jobs))
        .collect()
        .await;
    all.into_iter().collect()
}

/// Refuses a host unit's check that the recheck moved into a sandbox, whose image cannot run it.
/// No repair could mend that.
pub fn require_tools(
    cx: &RunContext,
    plan: &Plan,
    finding: &RecheckFinding,
) -> Result<(), Refusal> {
    if let Some(id) = finding.units.first().and_then(|unit| plan.id_of(unit))
        && finding.check.sandbox.as_ref() != cx.project.settings.sandbox_for(&plan.unit(id))
        && check::could_not_start(&finding.run)
    {
        let unit = &finding.units[0];
        let output = text::indent(&finding.run.output);
        return Err(Refusal::needs_person(
            format!(
                "the final commit holds sandboxed work, so the check of {unit} is rechecked in the sandbox, and cannot start there:\n{output}"
            ),
            "add what it needs to the image, or set `\"recheck\": false` on that unit",
        ));
    }
    Ok(())
}

/// A unit whose check is that `failures` pass again.
pub fn repair_unit(
    plan: &Plan,
    job: &Job,
    settings: &Settings,
    failures: &[RecheckFinding],
) -> Result<Unit> {
    let named = &failures[..failures.len().min(MOST_NAMED)];
    let numbered = (2..).map(|count| format!("{REPAIR}-{count}"));
    let id = std::iter::once(REPAIR.to_owned())
        .chain(numbered)
        .find(|id| job.unit(id).is_none() && plan.id_of(id).is_none())
        .unwrap_or_default();
    let described = named.iter().map(|RecheckFinding { run, units, .. }| json!({"units": text::list(units), "command": text::indent(&run.command), "output": text::indent(&run.output)}));
    let brief = template::fill(
        include_str!("../assets/prompts/repair.md"),
        &json!({"failures": described.collect::<Vec<_>>(), "more": failures.len() - named.len()}),
    )?;
    // A repair runs the code of all units, so it takes the sandbox of any that has one.
    let broken = named.iter().flat_map(|finding| &finding.units);
    let broken = broken.filter_map(|unit| plan.id_of(unit));
    let mut choices = broken
        .chain(plan.ids())
        .filter_map(|id| plan.unit(id).sandbox.clone());
    let sandbox = choices
        .clone()
        .find(|it| it.sandbox().is_some())
        .or(choices.next());
    let mut repair = Unit {
        id,
        title: "Make every check pass again".into(),
        brief: Some(brief),
        sandbox,
        ..Unit::default()
    };
    let failing = Vec::from_iter(named.iter().map(|finding| &finding.check));
    checks::give_to(&mut repair, &failing, settings);
    checks::give_exclusive_to(&mut repair, &plan.all(), settings);
    Ok(repair)
}
