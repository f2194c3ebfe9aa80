//! Putting what keeps checks and agents from working in a workspace into words for a person.

use std::collections::HashMap;

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::CheckRun;
use diagnosis::{Case, Certainty, Obstacle, Survey};
use job::checks::{self, Check};
use repo::git::Oid;
use work::WorkContext;

use super::display::Display;
use super::{Options, ending, preflight, readiness};

/// Obstacles, each once, with the checks that meet it.
#[derive(Default)]
pub struct Obstacles(Vec<(Obstacle, Vec<String>, Vec<String>)>);

impl Obstacles {
    pub fn add(&mut self, obstacle: Obstacle, case: Option<&Case>) {
        let place = self.0.iter().position(|(known, ..)| *known == obstacle);
        let place = place.unwrap_or_else(|| {
            self.0.push((obstacle, Vec::new(), Vec::new()));
            self.0.len() - 1
        });
        let (_, units, commands) = &mut self.0[place];
        if let Some(case) = case {
            units.extend(case.units.iter().map(|unit| unit.id.clone()));
            commands.push(case.check.describe());
        }
    }

    /// What stops a run, and the warnings.
    pub fn into_words(self) -> (Vec<Refusal>, Vec<String>) {
        let (mut stops, mut warnings) = (Vec::new(), Vec::new());
        for (obstacle, units, commands) in self.0 {
            let is_certain = obstacle.certainty == Certainty::Certain;
            let verb = if is_certain { "cannot" } else { "may not" };
            let cause = obstacle.cause;
            let reason = match &commands[..] {
                [] => cause,
                [command] => {
                    let check = check_of(&units, command);
                    format!("{check} {verb} work in a workspace: {cause}")
                }
                _ => {
                    let units = text::list(&units);
                    format!("the checks of {units} {verb} work in a workspace: {cause}")
                }
            };
            let refusal = Refusal::needs_person(reason, obstacle.fix);
            if is_certain {
                stops.push(refusal);
            } else {
                warnings.push(refusal.to_string());
            }
        }
        (stops, warnings)
    }
}

/// The subject of a sentence.
pub fn check_of(units: &[String], command: &str) -> String {
    let command = text::one_line(command, 100);
    format!("the check of {}, `{command}`,", text::list(units))
}

/// The units that a run with these options would give a session.
pub fn to_do<'a>(job: &'a Job, options: &Options) -> Vec<&'a Unit> {
    let chosen = readiness::with_dependencies(&job.units, &options.only, |_| true);
    let mut units = Vec::from_iter(&job.units);
    units.retain(|unit| matches!(unit.status, Status::Todo | Status::InProgress));
    units.retain(|unit| options.only.is_empty() || chosen.contains(&unit.id));
    units
}

/// Whether a run's checks get what a workspace on this machine gets now. They do not on a fleet or
/// in place, nor if the run is to wait for something first.
pub fn is_foreseeable(cx: &WorkContext, job: &Job, options: &Options) -> bool {
    let waits = job.state.external.iter().any(|it| it.awaited().is_some());
    !(cx.project.settings.has_fleet() || options.in_place || waits)
}

pub fn cases<'a>(
    survey: &'a Survey,
    checks: &'a [(Check, Vec<&str>)],
    job: &'a Job,
) -> Vec<Case<'a>> {
    let by_id: HashMap<&str, &Unit> = job.units.iter().map(|unit| (&*unit.id, unit)).collect();
    let case = |(check, ids): &'a (Check, Vec<&str>)| {
        let units = ids.iter().filter_map(|id| by_id.get(id).copied());
        Case::new(survey, check, units.collect())
    };
    checks.iter().map(case).collect()
}

/// The quick part of `driver check`, which runs no check.
pub async fn before_sessions(
    cx: &WorkContext,
    job: &Job,
    tip: Oid,
    options: &Options,
    display: &Display,
    cancel: &Cancel,
) -> Result<()> {
    if !is_foreseeable(cx, job, options) {
        return Ok(());
    }
    let units = to_do(job, options);
    let mut found = Obstacles::default();
    for obstacle in diagnosis::in_sandboxes(cx, &units, tip, cancel).await? {
        found.add(obstacle, None);
    }
    let survey = Survey::new(cx, tip);
    let checks = checks::distinct(units.into_iter(), &cx.project.settings);
    let cases = cases(&survey, &checks, job);
    let unmet = diagnosis::unmet_needs(cx, &cases, cancel).await?;
    for (case, obstacle) in cases.iter().zip(unmet) {
        if let Some(obstacle) = obstacle {
            found.add(obstacle, Some(case));
        }
    }
    let (stops, warnings) = found.into_words();
    warnings.iter().for_each(|warning| display.warn(warning));
    preflight::refuse_all(stops)
}

/// For a gate that is red before any work.
pub fn red_gate(cx: &WorkContext, gate: &Check, run: &CheckRun, options: &Options) -> Refusal {
    let survey = Survey::new(cx, run.commit);
    let cause = Case::new(&survey, gate, Vec::new()).complaint(run);
    explained_red_gate(run, cause.filter(|_| !options.in_place), options)
}

pub fn explained_red_gate(run: &CheckRun, cause: Option<Obstacle>, options: &Options) -> Refusal {
    let mut refusal = ending::red_gate(run, "before any work", options);
    if let Some(Obstacle { cause, fix, .. }) = cause {
        refusal.reason += &format!("\n  cause: {cause}");
        refusal.fix = Some(format!(
            "{fix}. If the job is to mend the gate, add --allow-red-gate"
        ));
        refusal.rerun = None;
    }
    refusal
}
