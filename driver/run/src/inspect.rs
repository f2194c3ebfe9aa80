//! Looking a job over at no cost, and with no change to it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{CheckRun, Journal, Purpose, Session};
use futures::{StreamExt, stream};
use job::checks::{self, Check, Probe};
use job::staleness::{self, BranchState};
use job::{Project, account, overview, protect, remarks, rewritten};
use repo::git::Oid;
use work::WorkContext;
use work::check::{self, CheckTarget};

use super::job_store::DISPUTED;
use super::lock::Holder;
use super::rules::Rules;
use super::{Options, ending, preflight, start};

/// Ignored folders that checks commonly need, and never name.
const DEPENDENCY_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];

#[derive(Default)]
pub struct Findings {
    /// What would stop a run.
    pub stops: Vec<Refusal>,
    pub warnings: Vec<String>,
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

/// The checks that `driver run` makes itself, but for the gate.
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
    let settings = &project.settings;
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
    let (cx, _folder) = WorkContext::temporary(Arc::clone(project), &branch)?;
    let open = || job.units.iter().filter(|unit| !unit.status.is_terminal());
    found.warnings.extend(advice(&cx, open(), tip)?);
    let sessions = std::mem::take(&mut found.sessions);
    found.take(start::gate_binds(&cx, job, &sessions, tip, options, cancel).await)?;
    let subject = CheckTarget::of(&cx, tip, Purpose::Baseline)?;
    let checks = checks::distinct(open(), settings);
    let runs = checks
        .iter()
        .map(|(check, _)| check::run_on_tip(&cx, check, &subject, cancel));
    let at_once = settings.verify_jobs.unwrap_or(settings.jobs);
    let runs: Vec<_> = stream::iter(runs).buffered(at_once).collect().await;
    for (run, (check, units)) in runs.into_iter().zip(&checks) {
        if let Some(run) = found.take(run)? {
            found.warnings.extend(doubt(&cx, check, &run, units, tip)?);
        }
    }
    let mut seen = BTreeSet::new();
    found.stops.retain(|stop| seen.insert(stop.reason.clone()));
    Ok(found)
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

/// What looks wrong about a check's result before any work.
pub fn doubt(
    cx: &WorkContext,
    check: &Check,
    run: &CheckRun,
    units: &[&str],
    tip: Oid,
) -> Result<Option<String>> {
    let about = format!(
        "the check of {}, `{}`,",
        text::list(units),
        text::one_line(&run.command, 100)
    );
    if run.passed {
        return Ok(Some(format!(
            "{about} passes already, so it proves nothing about the work"
        )));
    }
    let Probe::Shell(command) = &check.probe else {
        return Ok(None);
    };
    let cannot_start = check::could_not_start(run);
    let absent =
        absent_from_workspace(cx, &format!("{command}\n{}", run.output), cannot_start, tip)?;
    let last_line = run.output.lines().last();
    let last_line = last_line.map_or(String::new(), |it| {
        format!(" ({})", text::one_line(it, 200))
    });
    let verdict = if cannot_start {
        "cannot start"
    } else {
        "fails"
    };
    Ok(match (absent.is_empty(), cannot_start) {
        (false, _) => Some(format!(
            "{about} {verdict} in a fresh workspace{last_line}. Your checkout has {}, which is ignored or untracked, so workspaces lack it\n  fix: name it in the setting `copy`, or have `setup` make it",
            text::list(&absent)
        )),
        (true, true) => Some(format!(
            "{about} cannot start in a fresh workspace{last_line}\n  fix: install the program, or have `setup` do so, unless a unit is to make it"
        )),
        (true, false) => None,
    })
}

/// The paths named in `text` that the checkout has, and that a workspace does not get.
fn absent_from_workspace(
    cx: &WorkContext,
    text: &str,
    guess_too: bool,
    tip: Oid,
) -> Result<Vec<String>> {
    let repo = &cx.project.repo;
    let config = &cx.workspace_config;
    let words = text
        .split(|c: char| !c.is_alphanumeric() && !"._-/@+".contains(c))
        .map(|word| word.trim_start_matches("./").trim_end_matches(['.', '/']));
    let mut candidates: BTreeSet<&str> = words.collect();
    if guess_too || text.to_lowercase().contains("module") {
        candidates.extend(DEPENDENCY_FOLDERS);
    }
    candidates.retain(|word| !word.is_empty() && !word.starts_with('/') && !word.contains(".."));
    let own = cx.project.own_files([]);
    let mut absent = Vec::new();
    for word in candidates {
        let path = Path::new(word);
        let is_given = config.copies.iter().any(|it| it.starts_with(path))
            || config.carried.iter().any(|it| path.starts_with(&it.folder));
        let is_set_up = cx.project.settings.setup.is_some()
            && DEPENDENCY_FOLDERS.iter().any(|it| path.starts_with(it));
        if repo.root.join(path).exists()
            && !is_given
            && !is_set_up
            && !own.contains(path)
            && !path.starts_with(".git")
            && repo.objects.entry(tip, path)?.is_none()
        {
            absent.push(word.to_owned());
        }
    }
    Ok(absent)
}
