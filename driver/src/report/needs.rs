//! What waits for the user, each with the command that settles it.

use super::model::{Need, Standing};
use crate::job::Project;
use crate::job::overview::{self, Overview, State};
use crate::run::ending::{self, Reason, Stop};
use crate::text;

pub fn of(
    project: &Project,
    overview: &Overview,
    standing: Standing,
    stop: Option<Stop>,
) -> Vec<Need> {
    let job = project.shown();
    let mut needs = Vec::new();
    for (unit, question) in overview::questions(&project.job) {
        let reason = if unit.is_some() {
            "waits for your answer."
        } else {
            "The whole job waits for your answer."
        };
        needs.push(Need {
            unit: unit.map(String::from),
            reason: reason.into(),
            question: Some(question.into()),
            fix: None,
            command: ending::question(project, &project.job, unit, question)
                .fix
                .unwrap_or_default(),
        });
    }
    for row in overview
        .rows
        .iter()
        .filter(|row| row.state == State::Blocked)
    {
        let id = &row.unit.id;
        let word = format!(
            "{}{}",
            if id.starts_with('-') { "-- " } else { "" },
            text::shell_word(id)
        );
        let failure = row
            .sessions
            .last()
            .and_then(|session| session.failure.as_ref());
        needs.push(Need {
            unit: Some(id.clone()),
            reason: failure.map_or("is blocked.".into(), |failure| format!("has used its attempts: {}", failure.summary)),
            question: None,
            fix: Some(format!("--hint TEXT tells the next session what to do differently. To give it up: driver drop {job} {word}")),
            command: format!("driver retry {job} {word}"),
        });
    }
    if standing == Standing::Running {
        return needs;
    }
    let Stop { reasons, next, .. } = stop.unwrap_or_default();
    let again = next.unwrap_or_else(|| format!("driver run {job}"));
    let go_on = |reason: String, fix| Need {
        unit: None,
        reason,
        question: None,
        fix,
        command: again.clone(),
    };
    // Those of the last run may have been settled since, so they were read from the job above.
    let is_about_a_unit = |reason: &Reason| {
        let fix = reason
            .fix
            .as_deref()
            .unwrap_or_default()
            .trim_start_matches('`');
        fix.starts_with("driver answer ") || fix.starts_with("driver retry ")
    };
    let others: Vec<Reason> = reasons
        .into_iter()
        .filter(|reason| !is_about_a_unit(reason))
        .collect();
    let last_step = match standing {
        _ if !others.is_empty() => None,
        Standing::NotStarted => Some("Start the job."),
        Standing::Unconfirmed => Some("Have the final commit rechecked."),
        Standing::Stopped if needs.is_empty() => Some("Go on with the job."),
        Standing::Stopped => Some("Then go on with the job."),
        Standing::Running | Standing::Proven => None,
    };
    needs.extend(
        others
            .into_iter()
            .map(|other| go_on(format!("The last run said: {}", other.reason), other.fix)),
    );
    needs.extend(last_step.map(|step| go_on(step.into(), None)));
    needs
}
