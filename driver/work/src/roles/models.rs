//! Having work reviewed by another model than wrote it.

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Role, Unit, Work};
use checkpoints::journal::{Journal, Session};
use checkpoints::settings::Agent;
use job::Project;

use crate::{Assignment, Context};

const FIX: &str = "name a model for each role, and give roles.reviewer one that no other has";

/// Who does a session. No model stands for the agent's own default.
#[derive(Clone)]
struct Mind {
    agent: Option<Agent>,
    model: Option<String>,
}

impl Mind {
    fn of(project: &Project, role: Role, model: Option<&str>) -> Self {
        Self {
            agent: Some(
                project
                    .settings
                    .agent_for(role)
                    .cloned()
                    .unwrap_or_default(),
            ),
            model: model.map(String::from),
        }
    }

    /// An agent's default could be any of its models.
    fn may_be(&self, other: &Self) -> bool {
        match (&self.model, &other.model) {
            (Some(ours), Some(theirs)) => ours.eq_ignore_ascii_case(theirs),
            _ => self.agent == other.agent,
        }
    }
}

fn ladder(project: &Project, role: Role) -> Vec<Mind> {
    let models = project.settings.models_for(&project.job, role);
    let named = models.iter().map(|model| Some(model.as_str()));
    let all = named.chain(models.is_empty().then_some(None));
    all.map(|model| Mind::of(project, role, model)).collect()
}

/// From the attempt's rung up, then down, then whatever else `job.roles` allows.
fn candidates(project: &Project, attempt: u32) -> Vec<Mind> {
    let mut rungs = ladder(project, Role::Reviewer);
    let rung = (attempt.max(1) as usize - 1).min(rungs.len() - 1);
    rungs[..rung].reverse();
    rungs.rotate_left(rung);
    let allowed = project.job.roles.get(&Role::Reviewer).into_iter().flatten();
    rungs.extend(allowed.map(|model| Mind::of(project, Role::Reviewer, Some(model))));
    rungs
}

/// The units that it names, or else all that it depends on. Whatever was added to its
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
fn authors(project: &Project, journal: &Journal, job: &Job, reviewer: &Unit) -> Result<Vec<Mind>> {
    let mut found = Vec::new();
    for unit in reviewed(job, reviewer).filter(|unit| unit.role != Role::Reviewer) {
        let wrote =
            |session: &Session| session.agent.is_some() && !session.outcome.is_providers_fault();
        for session in journal.sessions_of(&unit.id)?.into_iter().filter(wrote) {
            let asked = project.model_for(unit, session.attempt);
            let models = session
                .model
                .as_deref()
                .map(Some)
                .into_iter()
                .chain([asked]);
            found.extend(models.map(|model| Mind::of(project, unit.role, model)));
        }
    }
    Ok(found)
}

fn wants_another(project: &Project, unit: &Unit) -> bool {
    unit.role == Role::Reviewer
        && unit.work() == Work::Agent
        && (project.settings.review_with_other_model || !unit.reviews.is_empty())
}

/// The model for a unit's next session.
pub fn choose(cx: &Context, assignment: &Assignment) -> Result<Option<String>> {
    let project = &*cx.project;
    let Assignment { unit, attempt, .. } = assignment;
    let usual = project.model_for(unit, *attempt).map(String::from);
    if !wants_another(project, unit) {
        return Ok(usual);
    }
    let authors = authors(project, &cx.journal, &assignment.latest, unit)?;
    match first_other(candidates(project, *attempt), &authors) {
        Some(other) => Ok(other.model),
        None if project.settings.review_with_other_model => {
            bail!(Refusal::needs_person(no_other(unit, &authors), FIX))
        }
        None => Ok(usual),
    }
}

fn first_other(candidates: Vec<Mind>, authors: &[Mind]) -> Option<Mind> {
    let is_other = |mind: &Mind| !authors.iter().any(|author| author.may_be(mind));
    candidates.into_iter().find(is_other)
}

fn no_other(unit: &Unit, authors: &[Mind]) -> String {
    let mut names: Vec<&str> = (authors.iter())
        .map(|mind| mind.model.as_deref().unwrap_or("the agent's default"))
        .collect();
    names.sort_unstable();
    names.dedup();
    format!(
        "{} must be done by another model than the work that it reviews (review_with_other_model), and each of the reviewer's models may be an author's: {}",
        unit.id,
        text::list(names)
    )
}

/// Before a run: a review that could be left with no model of its own. Fixes are implementers' work.
pub fn problems(project: &Project, units: &[&Unit]) -> Option<Refusal> {
    let is_bound = |unit: &&&Unit| {
        project.settings.review_with_other_model
            && wants_another(project, unit)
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
            .then(|| Refusal::bad_input(no_other(unit, &authors), FIX))
    })
}

/// After a review: the author's model that it reported, as when two names mean one model.
pub fn reported_an_authors(
    project: &Project,
    journal: &Journal,
    job: &Job,
    unit: &Unit,
    session: &Session,
) -> Result<Option<String>> {
    if !project.settings.review_with_other_model || session.model.is_none() {
        return Ok(None);
    }
    let reported = Mind {
        agent: None,
        model: session.model.clone(),
    };
    let authors = authors(project, journal, job, unit)?;
    Ok(session
        .model
        .clone()
        .filter(|_| authors.iter().any(|author| author.may_be(&reported))))
}
