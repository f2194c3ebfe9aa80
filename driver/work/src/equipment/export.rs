//! The steps of a browser unit that has passed, for exporting them as a skill.

use std::path::Path;

use anyhow::{Result, bail};
use base::digest;
use base::exit::Refusal;
use checkpoints::job::{Browser, Status};
use checkpoints::journal::{Journal, Outcome};
use job::{LoadFor, Project};
use serde_json::json;
use toolbox::skills::Passed;

fn fact_name(session: &str) -> String {
    format!("steps:{session}")
}

fn fingerprint(steps: &Browser) -> String {
    digest::short([json!(steps).to_string().as_bytes()])
}

/// The job file can be edited after a unit is done, so the journal keeps what its session ran.
pub fn note_steps(journal: &Journal, session: &str, steps: &Browser) -> Result<()> {
    Ok(journal.set_fact(&fact_name(session), Some(&fingerprint(steps)))?)
}

pub fn passed(job: &Path, id: &str) -> Result<Passed> {
    let project = Project::open(job, None, LoadFor::Read, |_| ())?;
    let found = project.job.unit(id);
    let Some((unit, steps)) = found.and_then(|unit| Some((unit, unit.browser.as_ref()?))) else {
        bail!(Refusal::bad_input(
            format!("{} has no browser unit {id:?}", project.shown()),
            "name a unit that has `browser` steps"
        ));
    };
    let journal =
        Journal::open_existing(&project.paths()?.journal())?.map_or_else(Journal::in_memory, Ok)?;
    let mut sessions = journal.sessions_of(id)?.into_iter();
    let landed = sessions.rfind(|session| session.outcome == Outcome::Landed);
    let (Some(session), Status::Done) = (landed, unit.status) else {
        bail!(Refusal::bad_input(
            format!("{id} has not passed on this machine"),
            format!("driver run {}", project.shown())
        ));
    };
    if journal.fact(&fact_name(&session.id))? != Some(fingerprint(steps)) {
        let fix = "undo the edit, or let the new steps pass as a unit of their own";
        let reason = format!("the steps of {id} are not those that passed here");
        bail!(Refusal::bad_input(reason, fix));
    }
    Ok(Passed {
        job: project.job.id.clone(),
        unit: unit.id.clone(),
        title: unit.title.clone(),
        commit: session
            .landing
            .map(|landing| landing.commit.to_string())
            .unwrap_or_default(),
        serve: steps.serve.clone(),
        actions: steps.actions.clone(),
    })
}
