//! Having a planner say which imported tasks need which. Nothing else of its answer is used.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{terminal, text};
use checkpoints::job::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sessions::{Answer, Sessions};
use crate::draft::JobDraft;
use crate::target::Target;

const LONGEST_TASKS: usize = 512 << 10;
const PROMPT: &str = include_str!("../../assets/prompts/find-dependencies.md");

/// Replaces the chain of a list that has no other order, and adds to dependencies that a file
/// states. Without a valid answer the draft keeps its order.
pub async fn find_dependencies(
    mut draft: JobDraft,
    target: &Target,
    rounds: u32,
    cancel: &Cancel,
) -> Result<JobDraft> {
    let shown = |unit: &Value| {
        let mut task = json!({"id": unit["id"], "brief": unit["brief"]});
        if !draft.is_chain && unit["depends_on"].is_array() {
            task["depends_on"] = unit["depends_on"].clone();
        }
        task.to_string()
    };
    let tasks = Vec::from_iter(draft.units.iter().filter(|it| is_open(it)).map(shown));
    if tasks.len() < 2 {
        let note = "fewer than two tasks are open, so no planner was asked for their order";
        draft.notes.push(note.into());
        return Ok(draft);
    }
    let values = json!({"goal": draft.goal, "background": draft.constraints, "tasks": tasks, "problems": [], "last_answer": ""});
    ensure!(
        values.to_string().len() <= LONGEST_TASKS,
        Refusal::bad_input(
            "the open tasks and their background take more than 512 KiB, the limit for a planner",
            "split the file, or leave out --find-dependencies"
        )
    );
    let ask = async |sessions: &mut Sessions<'_>, draft| order(sessions, draft, values).await;
    Sessions::run(target, rounds, cancel, draft, ask).await
}

async fn order(
    sessions: &mut Sessions<'_>,
    mut draft: JobDraft,
    mut values: Value,
) -> Result<JobDraft> {
    for round in 1..=sessions.rounds {
        let problems = match sessions.ask(PROMPT, values.clone(), round).await? {
            Answer::Failure(failure) => vec![failure],
            Answer::Units(answer) => {
                values["last_answer"] = json!(answer).to_string().into();
                match apply(&answer, &mut draft, sessions.target)? {
                    problems if problems.is_empty() => return Ok(draft),
                    problems => problems,
                }
            }
        };
        terminal::err(&text::indent(&problems.join("\n")));
        values["problems"] = problems.into();
    }
    draft.notes.push(format!(
        "the planner gave no valid order in {}, so the tasks keep the order of the file",
        text::count(sessions.rounds as usize, "session")
    ));
    Ok(draft)
}

/// Gives the answer's problems, and changes the draft only if there are none.
fn apply(answer: &[Value], draft: &mut JobDraft, target: &Target) -> Result<Vec<String>> {
    let units = match with_dependencies(answer, draft) {
        Ok(units) => units,
        Err(problems) => return Ok(problems),
    };
    let former = std::mem::replace(&mut draft.units, units);
    if let Err(found) = target.validate(&target.render(&target.document(draft))?)? {
        draft.units = former;
        return Ok(found.list.into_iter().map(|it| it.message).collect());
    }
    draft.is_chain = false;
    let note = "a planner chose what each task waits for; the others run at the same time";
    draft.notes.push(note.into());
    Ok(Vec::new())
}

fn with_dependencies(answer: &[Value], draft: &JobDraft) -> Result<Vec<Value>, Vec<String>> {
    let mut units = draft.units.clone();
    let places: HashMap<String, usize> = units.iter().map(|it| id_of(&it["id"])).zip(0..).collect();
    let place = |id: &Value| {
        let found = places.get(&id_of(id)).copied();
        found.ok_or_else(|| format!("there is no task with the id {id}"))
    };
    let mut problems = Vec::new();
    let mut needs: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for entry in answer {
        let others = match &entry["depends_on"] {
            Value::Null => &[],
            Value::Array(ids) => ids.as_slice(),
            one => std::slice::from_ref(one),
        };
        let mut known = |id| place(id).map_err(|problem| problems.push(problem)).ok();
        let others = Vec::from_iter(others.iter().filter_map(&mut known));
        if let Some(at) = known(&entry["id"]) {
            needs.entry(at).or_default().extend(others);
        }
    }
    for (at, unit) in units.iter_mut().enumerate().filter(|(_, it)| is_open(it)) {
        // A task that was forgotten must not pass for one that needs nothing.
        let Some(mut others) = needs.remove(&at) else {
            problems.push(format!("the task {} is missing", unit["id"]));
            continue;
        };
        if !draft.is_chain {
            let stated = unit["depends_on"].as_array().into_iter().flatten();
            others.extend(stated.filter_map(|id| place(id).ok()));
        }
        let ids = others.into_iter().map(|other| &draft.units[other]["id"]);
        unit["depends_on"] = ids.cloned().collect();
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    // A finished unit's link in the chain could close a loop with the new order.
    for unit in units.iter_mut().filter(|it| draft.is_chain && !is_open(it)) {
        unit["depends_on"] = json!([]);
    }
    Ok(units)
}

/// A model may write the id `"3"` as a number.
fn id_of(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), String::from)
}

fn is_open(unit: &Value) -> bool {
    !Status::deserialize(&unit["status"]).is_ok_and(|status| status.is_terminal())
}
