//! What waits for the user, each with the command that settles it.

use std::collections::{HashMap, HashSet};

use base::text;
use job::Project;
use job::overview::{self, Overview};
use run::Options;
use run::blocked::Blocked;
use run::ending::{self, Stop};
use scheduler::UnitState;

use super::model::{JobState, Need};

const OUTPUT_LINE_BYTES: usize = 300;

pub fn of(
    project: &Project,
    overview: &Overview,
    standing: JobState,
    stop: Option<Stop>,
) -> Vec<Need> {
    let mut dependants: HashMap<&str, Vec<&str>> = HashMap::new();
    let rows = || overview.rows.iter();
    for row in rows().filter(|row| !row.unit.status.is_terminal()) {
        for need in &row.waits_for {
            dependants.entry(need).or_default().push(&row.unit.id);
        }
    }
    let mut needs = Vec::new();
    for (unit, question) in overview::questions(&project.job) {
        let reason = if unit.is_some() {
            "waits for your answer."
        } else {
            "The whole job waits for your answer."
        };
        needs.push(Need {
            unit: unit.map(String::from),
            others: Vec::new(),
            reason: reason.into(),
            question: Some(question.into()),
            output: None,
            holds_up: unit.map_or(0, |unit| held_up(&dependants, &[unit])),
            fix: None,
            command: ending::question(project, &project.job, unit, question)
                .fix
                .unwrap_or_default(),
        });
    }
    let exhausted = rows().filter(|row| row.state == UnitState::Exhausted);
    for group in Blocked::groups(exhausted.map(|row| (&*row.unit.id, row.sessions.last().copied())))
    {
        let target = group.target(project);
        let (reason, fix) = match &group.units[1..] {
            [] => (
                "has used its attempts".to_owned(),
                format!("Add `--hint TEXT` to steer the next session, or give it up with `driver drop {target}`."),
            ),
            others => (
                format!("and {} are blocked by one error", text::list(others)),
                "That checks their kept work first. Add `--hint TEXT` to give each a new session instead.".to_owned(),
            ),
        };
        needs.push(Need {
            unit: Some(group.units[0].into()),
            others: group.units[1..].iter().map(|&id| id.into()).collect(),
            reason: (group.failure()).map_or("is blocked.".into(), |it| {
                format!("{reason}: {}", it.summary)
            }),
            question: None,
            output: group.output().as_deref().and_then(clipped),
            holds_up: held_up(&dependants, &group.units),
            fix: Some(fix),
            command: format!("driver retry {target}"),
        });
    }
    if standing == JobState::Running {
        return needs;
    }
    let stop = stop.unwrap_or_default();
    let again = stop.next.unwrap_or_else(|| Options::next_run(project));
    let go_on = |reason: String, fix| Need {
        reason,
        fix,
        command: again.clone(),
        ..Need::default()
    };
    // The last run's reasons about single units may be out of date. The job gave the current ones above.
    let mut others = stop.reasons;
    others.retain(|reason| reason.unit.is_none());
    let last_step = match standing {
        _ if !others.is_empty() => None,
        JobState::NotStarted => Some("Start the job."),
        JobState::Unconfirmed => Some("Have the final commit rechecked."),
        JobState::Stopped if needs.is_empty() => Some("Go on with the job."),
        JobState::Stopped => Some("Then go on with the job."),
        JobState::Running | JobState::Finished | JobState::Proven => None,
    };
    for it in others {
        needs.push(go_on(format!("The last run said: {}", it.reason), it.fix));
    }
    needs.extend(last_step.map(|step| go_on(step.into(), None)));
    needs
}

fn held_up(dependants: &HashMap<&str, Vec<&str>>, units: &[&str]) -> usize {
    let mut found = HashSet::new();
    let mut pending = units.to_vec();
    while let Some(id) = pending.pop() {
        let next = dependants.get(id).into_iter().flatten().copied();
        pending.extend(next.filter(|id| found.insert(*id)));
    }
    found.len()
}

fn clipped(output: &str) -> Option<String> {
    let lines = output.lines().map(|it| text::clip(it, OUTPUT_LINE_BYTES));
    (!output.is_empty()).then(|| Vec::from_iter(lines).join("\n"))
}
