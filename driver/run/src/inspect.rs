//! Looking a job over at no cost, and with no change to it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{files, text};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{CheckRun, Journal, Purpose, Session};
use diagnosis::{Case, Certainty, Obstacle, Survey};
use futures::{StreamExt, stream};
use job::checks;
use job::staleness::{self, BranchState};
use job::{Project, account, overview, protect, remarks, rewritten};
use repo::git::Oid;
use serde::Serialize;
use work::WorkContext;
use work::check::{self, CheckTarget};

use super::job_store::DISPUTED;
use super::lock::Holder;
use super::obstacles::{self, Obstacles};
use super::rules::Rules;
use super::{Options, ending, preflight, start};

/// A check as it ended on the tip.
#[derive(Serialize)]
pub struct TriedCheck {
    pub units: Vec<String>,
    pub command: String,
    pub result: CheckResult,
    /// Of its output. Without any, how it ended.
    pub last_line: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Passes,
    /// It fails, and nothing shows that more than the work is missing.
    NeedsWork,
    MayNotWork,
    CannotWork,
}

#[derive(Default)]
pub struct Findings {
    /// What would stop a run.
    pub stops: Vec<Refusal>,
    pub warnings: Vec<String>,
    pub checks: Vec<TriedCheck>,
    /// `None` for a job that is finished, or stale.
    pub branch_state: Option<BranchState>,
    sessions: Vec<Session>,
}

impl Findings {
    /// Keeps a refusal as a stop. Any other error is an error.
    fn take<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|error| {
            self.stops.push(error.downcast()?);
            Ok(None)
        })
    }
}

/// What `driver run` finds without a workspace.
pub async fn quick(project: &Project, options: &Options) -> Result<Findings> {
    let job = &project.job;
    let paths = project.paths()?;
    let mut found = Findings::default();
    let journal = Journal::open_existing(&paths.journal()).ok().flatten();
    if let Some(holder) = Holder::of(&paths) {
        found.stops.push(holder.refusal(&project.shown()));
    }
    if let Some(journal) = &journal
        && !options.accept_job
        && journal.fact::<bool>(DISPUTED)?.is_some()
    {
        let changes =
            Rules::read(journal)?.changes(&Rules::of(job, &project.settings_file.settings));
        if !changes.is_empty() {
            found.stops.push(ending::disputed(&changes, options));
        }
    }
    for (unit, text) in overview::questions(job) {
        let question = ending::question(project, job, unit, text);
        if unit.is_some() {
            found.warnings.push(question.to_string())
        } else {
            found.stops.push(question)
        }
    }
    if remarks::finished_at(job).is_some() && !rewritten::has_lost_its_end(&project.repo, job) {
        return Ok(found);
    }
    let sessions = account::sessions(&project.file, journal.as_ref())?;
    found.branch_state = found.take(start::branch_state(project, job, &sessions, options))?;
    if let Some(branch_state) = found.branch_state.take() {
        found.take(start::occupant(
            project,
            job,
            &sessions,
            &branch_state,
            options,
        ))?;
        if !branch_state.dirty.is_empty() && !options.in_place {
            found.warnings.push(start::unseen_changes(&branch_state));
        }
        found.branch_state = Some(branch_state);
    }
    let units: Vec<&Unit> = job.units.iter().collect();
    let missing = preflight::missing_parts(project, &units).await?;
    found.stops.extend(missing);
    if project.settings.has_fleet() {
        found.take(async { crate::fleet::backend()?.reach(project).await }.await)?;
    }
    for unit in units {
        if unit.status.is_terminal() || job.authorizes(unit) {
            continue;
        }
        let id = &unit.id;
        let verb = unit.irreversible.as_deref().unwrap_or_default();
        found.warnings.push(format!(
            "{id} is irreversible, and will wait until `job.authorized` names {verb:?}"
        ));
    }
    found.sessions = sessions;
    Ok(found)
}

/// Runs `setup`, the gate and every open unit's check on the tip, in fresh workspaces.
pub async fn thorough(
    project: &Arc<Project>,
    options: &Options,
    cancel: &Cancel,
) -> Result<Findings> {
    let mut found = quick(project, options).await?;
    let job = &project.job;
    let unenforced = project.file.read().map(|it| it.unenforced_fields());
    if let Ok(fields) = unenforced
        && !fields.is_empty()
    {
        let warning = format!(
            "these fields are kept, but not enforced: {}",
            fields.join(", ")
        );
        found.warnings.push(warning);
    }
    if remarks::finished_at(job).is_some() && !rewritten::has_lost_its_end(&project.repo, job) {
        return Ok(found);
    }
    // A stale job is still worth trying, on the branch as it is.
    let mut tolerance = options.tolerance();
    tolerance.any = true;
    let (branch, tip, _) = staleness::branch(project, job, &tolerance)?;
    let (mut cx, _folder) = WorkContext::temporary(Arc::clone(project), &branch)?;
    start::apply_history(&mut cx, job, &found.sessions, tip, options);
    let Some(notice) = found.take(cx.check_confinement())? else {
        return Ok(found);
    };
    found.warnings.extend(notice);
    let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
    found.warnings.extend(advice(&cx, open, tip)?);
    if project.settings.has_fleet()
        && found.stops.is_empty()
        && !cx.workspace_config.copies.is_empty()
    {
        let tried = crate::fleet::backend()?.try_workers(&cx, tip, cancel).await;
        let warnings = found.take(tried)?;
        found.warnings.extend(warnings.into_iter().flatten());
    }
    let survey = Survey::new(&cx, tip);
    let gate = try_gate(&mut cx, &survey, &found.sessions, tip, options, cancel).await;
    found.take(gate)?;
    found.take(work::commit::try_rules(&cx, &Vec::from_iter(&job.units), tip, cancel).await)?;
    let checks = try_checks(&mut cx, &survey, tip, options, &mut found, cancel).await;
    found.take(checks)?;
    let mut seen = BTreeSet::new();
    // A failed `setup` stops each check, and its output may differ each time.
    found
        .stops
        .retain(|stop| seen.insert(stop.reason.lines().next().map(String::from)));
    Ok(found)
}

async fn try_gate(
    cx: &mut WorkContext,
    survey: &Survey,
    sessions: &[Session],
    tip: Oid,
    options: &Options,
    cancel: &Cancel,
) -> Result<()> {
    let project = Arc::clone(&cx.project);
    let Err(error) = start::gate_binds(cx, &project.job, sessions, tip, options, cancel).await
    else {
        return Ok(());
    };
    let gate = checks::gate(&project.job.units, &project.settings);
    if let Some((gate, run)) = gate.zip(cx.history.checks()?.pop())
        && !options.in_place
        && let case = Case::new(survey, &gate, Vec::new())
        && let Some(cause) = diagnose(cx, &case, &run, None, cancel).await?
    {
        bail!(obstacles::explained_red_gate(&run, Some(cause), options));
    }
    Err(error)
}

/// Runs the check of each open unit, and says of each why it fails.
async fn try_checks(
    cx: &mut WorkContext,
    survey: &Survey,
    tip: Oid,
    options: &Options,
    found: &mut Findings,
    cancel: &Cancel,
) -> Result<()> {
    let project = Arc::clone(&cx.project);
    let Project { job, settings, .. } = &*project;
    let is_foreseeable = obstacles::is_foreseeable(cx, job, options);
    let to_do = obstacles::to_do(job, options);
    let mut all = Obstacles::default();
    if !settings.has_fleet() {
        for obstacle in diagnosis::in_sandboxes(cx, &to_do, tip, cancel).await? {
            all.add(obstacle, None);
        }
        for obstacle in diagnosis::logins(&project, &to_do).await {
            all.add(obstacle, None);
        }
    }
    let to_do: HashSet<&str> = to_do.iter().map(|unit| &*unit.id).collect();
    let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
    let checks = checks::distinct(open, settings);
    let cases = obstacles::cases(survey, &checks, job);
    let unmet = diagnosis::unmet_needs(cx, &cases, cancel).await?;
    let target = CheckTarget::of(cx, tip, Purpose::Baseline)?;
    let runs = (cases.iter()).map(|case| check::run_on_tip(cx, case.check, &target, cancel));
    let at_once = settings.verify_jobs.unwrap_or(settings.jobs);
    let runs: Vec<_> = stream::iter(runs).buffered(at_once).collect().await;
    for ((case, unmet), run) in cases.iter().zip(unmet).zip(runs) {
        let Some(run) = found.take(run)? else {
            continue;
        };
        let units = Vec::from_iter(case.units.iter().map(|unit| unit.id.clone()));
        let mut result = CheckResult::NeedsWork;
        if run.passed {
            result = CheckResult::Passes;
            let check = obstacles::check_of(&units, &run.command);
            let warning = format!("{check} passes already, so it proves nothing about the work");
            if !case
                .units
                .iter()
                .all(|unit| unit.weakly_proven || unit.decision.is_some())
            {
                found.warnings.push(warning);
            }
        } else if let Some(mut obstacle) = diagnose(cx, case, &run, unmet, cancel).await? {
            if !is_foreseeable || !units.iter().any(|id| to_do.contains(id.as_str())) {
                obstacle.certainty = obstacle.certainty.min(Certainty::Likely);
            }
            result = match obstacle.certainty {
                Certainty::Certain => CheckResult::CannotWork,
                _ => CheckResult::MayNotWork,
            };
            all.add(obstacle, Some(case));
        }
        let last_line = run.output.lines().rfind(|line| !line.trim().is_empty());
        found.checks.push(TriedCheck {
            last_line: text::one_line(last_line.unwrap_or(&run.how), 200),
            command: run.command,
            units,
            result,
        });
    }
    let (stops, warnings) = all.into_words();
    found.stops.extend(stops);
    found.warnings.extend(warnings);
    Ok(())
}

/// Runs the check again only if what is known leaves a doubt.
async fn diagnose(
    cx: &mut WorkContext,
    case: &Case<'_>,
    failed: &CheckRun,
    unmet: Option<Obstacle>,
    cancel: &Cancel,
) -> Result<Option<Obstacle>> {
    let known = Obstacle::gravest(unmet.into_iter().chain(case.complaint(failed)));
    if (known.iter()).any(|it| it.certainty == Certainty::Certain) {
        return Ok(known);
    }
    let tried = diagnosis::try_with_files(cx, case, failed, cancel).await?;
    Ok(Obstacle::gravest(tried.into_iter().chain(known)))
}

/// What can be said without running anything.
fn advice<'a>(
    cx: &WorkContext,
    open: impl Iterator<Item = &'a Unit>,
    tip: Oid,
) -> Result<Vec<String>> {
    let project = &cx.project;
    let mut warnings = Vec::new();
    for named in &project.settings.copy {
        let globs = protect::glob_set(std::slice::from_ref(named));
        let copies = &cx.workspace_config.copies;
        if !copies.iter().any(|path| protect::matches(&globs, path)) {
            warnings.push(format!(
                "`copy` names {named}, but the checkout has no such untracked file"
            ));
        }
    }
    for marker in cx
        .workspace_config
        .copies
        .iter()
        .filter(|it| it.ends_with("pyvenv.cfg"))
    {
        let folder = files::folder_of(marker).display();
        warnings.push(format!(
            "`copy` takes the virtualenv {folder}, whose copy would still lead to your checkout. Leave it out: workspaces get your packages anyway"
        ));
    }
    for named in &project.settings.share {
        if !named.contains(['*', '?', '[', '{']) && !project.repo.root.join(named).exists() {
            warnings.push(format!(
                "`share` names {named}, but the checkout has no such folder"
            ));
        }
    }
    for unit in open.filter(|unit| unit.status != Status::Blocked) {
        let verify = project.settings.verify_for(unit);
        let brief = project.file.brief(&project.repo.root, unit).ok().flatten();
        let brief = brief.unwrap_or_default();
        let workdir = project.settings.workdir_for(Some(unit));
        for script in &guard::scripts::scripts_of(verify.unwrap_or_default(), &workdir) {
            if brief.contains(&*job::workdir::relative(script, &workdir).to_string_lossy())
                && !protect::touches(unit, script)
                && project.repo.objects.entry(tip, script)?.is_some()
            {
                warnings.push(format!("the brief of {} names {}, which its check runs. The unit can change that file only if its `touches` names it", unit.id, script.display()));
            }
        }
    }
    Ok(warnings)
}
