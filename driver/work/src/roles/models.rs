//! Choosing a reviewer's model that differs from the models that wrote the work.

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Role, Unit, Work};
use checkpoints::journal::{Journal, Session, Step};
use checkpoints::settings::Agent;
use job::Project;

use crate::{Assignment, RunContext};

const FIX: &str = "name a model for each role, and give roles.reviewer one that no other has";

/// An agent's model. One with no name is the agent's default.
#[derive(Clone)]
struct Model {
    agent: Agent,
    name: Option<String>,
}

impl Model {
    fn of(project: &Project, role: Role, model: Option<&str>) -> Self {
        let agent = project.settings.agents_for(role).first();
        Self {
            agent: agent.cloned().unwrap_or_default(),
            name: model.map(String::from),
        }
    }

    /// An agent's default could be any of its models.
    fn may_be(&self, other: &Self) -> bool {
        match (&self.name, &other.name) {
            (Some(ours), Some(theirs)) => ours.eq_ignore_ascii_case(theirs),
            _ => self.agent == other.agent,
        }
    }
}

/// The role's models, in the order of the attempts that use them.
fn ladder(project: &Project, role: Role) -> Vec<Model> {
    let models = project.settings.models_for(&project.job, role);
    let named = models.iter().map(|model| Some(model.as_str()));
    let all = named.chain(models.is_empty().then_some(None));
    all.map(|model| Model::of(project, role, model)).collect()
}

/// The reviewer's models in order of preference: this attempt's, the later attempts', the earlier
/// ones', and then whatever else `job.roles` allows.
fn candidates(project: &Project, attempt: u32) -> Vec<Model> {
    let mut rungs = ladder(project, Role::Reviewer);
    let rung = (attempt.max(1) as usize - 1).min(rungs.len() - 1);
    rungs[..rung].reverse();
    rungs.rotate_left(rung);
    let allowed = project.job.roles.get(&Role::Reviewer).into_iter().flatten();
    rungs.extend(allowed.map(|model| Model::of(project, Role::Reviewer, Some(model))));
    rungs
}

/// The units that the reviewer names, or else all that it depends on. Whatever was added to its
/// dependencies during the job, by a planner or as a fix, counts too.
fn reviewed<'a>(job: &'a Job, reviewer: &'a Unit) -> impl Iterator<Item = &'a Unit> {
    let fixes = format!("{}-fix-", reviewer.id);
    let counts = move |unit: &&Unit| {
        let is_named = |id: &String| reviewer.reviews.contains(id);
        reviewer.reviews.is_empty()
            || is_named(&unit.id)
            || unit.planned_by.as_ref().is_some_and(is_named)
            || unit.id.starts_with(&fixes)
    };
    (reviewer.depends_on.iter().filter_map(|id| job.unit(id))).filter(counts)
}

/// Each model as it was asked for, and as its agent then reported it.
fn authors(project: &Project, journal: &Journal, job: &Job, reviewer: &Unit) -> Result<Vec<Model>> {
    let mut found = Vec::new();
    for unit in reviewed(job, reviewer).filter(|unit| unit.role != Role::Reviewer) {
        let wrote = |session: &Session| {
            session.step == Step::Work
                && session.agent.is_some()
                && !session.outcome.is_providers_fault()
        };
        for session in journal.sessions_of(&unit.id)?.into_iter().filter(wrote) {
            if let Some(agent) = project.agents_for(unit).get(session.fallback)
                && session.fallback > 0
            {
                found.push(Model {
                    agent: agent.clone(),
                    name: session.model,
                });
                continue;
            }
            let asked = project.model_for(unit, session.attempt);
            let reported = session.model.as_deref().map(Some);
            let models = reported.into_iter().chain([asked]);
            found.extend(models.map(|model| Model::of(project, unit.role, model)));
        }
    }
    Ok(found)
}

fn needs_other_model(project: &Project, unit: &Unit) -> bool {
    unit.role == Role::Reviewer
        && unit.work() == Work::Agent
        && (project.settings.review_with_other_model || !unit.reviews.is_empty())
}

/// The model for a unit's next session.
pub fn choose(cx: &RunContext, assignment: &Assignment) -> Result<Option<String>> {
    let project = &*cx.project;
    let Assignment { unit, attempt, .. } = assignment;
    let usual = project.model_for(unit, *attempt).map(String::from);
    // An agent that stands in has one model.
    let candidates = |project: &Project, attempt| match project.agent_for(unit) {
        Some(agent) if unit.fallback > 0 => vec![Model {
            agent,
            name: usual.clone(),
        }],
        _ => candidates(project, attempt),
    };
    if assignment.step == Step::Reading && project.settings.review_with_other_model {
        let authors = ladder(project, Role::Implementer);
        let other = first_other(candidates(project, *attempt), &authors);
        return Ok(other.map_or(usual, |it| it.name));
    } else if !needs_other_model(project, unit) {
        return Ok(usual);
    }
    let authors = authors(project, &cx.journal, &assignment.latest, unit)?;
    match first_other(candidates(project, *attempt), &authors) {
        Some(other) => Ok(other.name),
        None if project.settings.review_with_other_model => {
            bail!(Refusal::needs_person(no_other_model(unit, &authors), FIX))
        }
        None => Ok(usual),
    }
}

fn first_other(candidates: Vec<Model>, authors: &[Model]) -> Option<Model> {
    let is_other = |model: &Model| !authors.iter().any(|author| author.may_be(model));
    candidates.into_iter().find(is_other)
}

fn no_other_model(unit: &Unit, authors: &[Model]) -> String {
    let mut names: Vec<&str> = (authors.iter())
        .map(|model| model.name.as_deref().unwrap_or("the agent's default"))
        .collect();
    names.sort_unstable();
    names.dedup();
    format!(
        "{} must be done by another model than the work that it reviews (review_with_other_model), and each of the reviewer's models may be an author's: {}",
        unit.id,
        text::list(names)
    )
}

/// Before a run: refuses a review for which every model may be an author's. Fixes count as
/// implementers' work.
pub fn problems(project: &Project, units: &[&Unit]) -> Option<Refusal> {
    let is_bound = |unit: &&&Unit| {
        project.settings.review_with_other_model
            && needs_other_model(project, unit)
            && !unit.status.is_terminal()
    };
    units.iter().filter(is_bound).find_map(|unit| {
        let mut authors = ladder(project, Role::Implementer);
        if reviewed(&project.job, unit)
            .any(|it| it.role == Role::Planner && it.work() == Work::Agent)
        {
            authors.extend(ladder(project, Role::Planner));
        }
        (first_other(candidates(project, 1), &authors).is_none())
            .then(|| Refusal::bad_input(no_other_model(unit, &authors), FIX))
    })
}

/// After a review: the model that the reviewer reported, if an author used it too. That happens
/// when two names mean one model.
pub fn reported_an_authors(
    project: &Project,
    journal: &Journal,
    job: &Job,
    unit: &Unit,
    session: &Session,
) -> Result<Option<String>> {
    if !project.settings.review_with_other_model {
        return Ok(None);
    }
    let authors = authors(project, journal, job, unit)?;
    let names = || authors.iter().flat_map(|author| &author.name);
    let is_an_authors = |model: &String| names().any(|name| name.eq_ignore_ascii_case(model));
    Ok(session.model.clone().filter(is_an_authors))
}
