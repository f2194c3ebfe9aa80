//! Task Master's `tasks.json`: one unit for each task, with its subtasks in the brief.

use std::collections::HashSet;

use base::text;
use checkpoints::job::Status;
use job::names::slug;
use serde_json::{Map, Value};

use super::record::{BadValue, Record};
use super::tasks::{ImportedTask, Sequencing, TaskList};

/// The keys of a tagged file that hold a list of tasks.
pub fn tags(file: &Map<String, Value>) -> Vec<String> {
    let tags = file.iter().filter(|(_, tag)| tag["tasks"].is_array());
    tags.map(|(name, _)| name.clone()).collect()
}

/// Reads the tag that the user asked for, else the active one, else the default.
pub fn read_tagged(
    mut file: Map<String, Value>,
    asked: Option<&str>,
    active: Option<&str>,
) -> Result<TaskList, BadValue> {
    let mut tags = tags(&file);
    let place = |name: &str| tags.iter().position(|tag| tag == name);
    let chosen = match asked {
        Some(asked) => place(asked),
        None => (active.and_then(place).or(place("master"))).or((tags.len() == 1).then_some(0)),
    };
    let Some(chosen) = chosen else {
        let what = format!("its tags are {}", text::list(&tags));
        let fix = "choose one of them with --tag NAME";
        return Err(BadValue::new("", what, fix));
    };
    let tag = tags.remove(chosen);
    let tasks = file.shift_remove(&tag).unwrap_or_default();
    let at = format!("/{}", tag.replace('~', "~0").replace('/', "~1"));
    let mut list = read(Record::new(at, tasks)?)?;
    let others = format!("only the tag {tag} was imported; --tag chooses another");
    list.note_each(&others, &tags);
    let others = file.keys().filter(|key| !tags.contains(key));
    list.bookkeeping.extend(others.cloned());
    list.name = list.name.or((tag != "master").then_some(tag));
    Ok(list)
}

pub fn read(mut file: Record) -> Result<TaskList, BadValue> {
    let mut list = TaskList::new("Task Master file", "task", Sequencing::Graph);
    for record in file.records("tasks")? {
        let task = task(record, &mut list)?;
        list.tasks.push(task);
    }
    let ids: HashSet<String> = list.tasks.iter().map(|task| task.id.clone()).collect();
    for task in &mut list.tasks {
        // A dependency on a subtask widens to its whole task. That could close a loop, so it counts
        // as implied.
        let on_subtask = |need: &mut String| !ids.contains(need) && need.contains('.');
        let subtasks: Vec<String> = task.needs.extract_if(.., on_subtask).collect();
        task.implied.extend(subtasks);
        for need in task.implied.iter_mut().filter(|need| !ids.contains(*need)) {
            need.truncate(need.find('.').unwrap_or(need.len()));
        }
        task.implied.retain(|need| *need != task.id);
    }
    // `metadata` is not kept: its counts go stale, and its description is a stock phrase.
    if file.text("metadata").is_some() {
        list.bookkeeping.insert("metadata".into());
    }
    list.background = file.rest(&mut list.bookkeeping);
    Ok(list)
}

fn task(mut record: Record, list: &mut TaskList) -> Result<ImportedTask, BadValue> {
    let id = record.text("id");
    let word = record.text("status");
    let needs = record.ids("dependencies")?;
    let mut subtasks = record.records("subtasks")?;
    let (title, mut brief) = record.into_brief(&mut list.bookkeeping)?;
    let id = id.unwrap_or_else(|| slug(&title));
    let status = list.status(&id, word);

    let numbers: Vec<Option<String>> = subtasks.iter_mut().map(|sub| sub.text("id")).collect();
    let siblings: HashSet<&String> = numbers.iter().flatten().collect();
    let mut implied = Vec::new();
    let mut open = false;
    for (index, mut subtask) in subtasks.into_iter().enumerate() {
        let number = (numbers[index].clone()).unwrap_or_else(|| (index + 1).to_string());
        let word = subtask.text("status").unwrap_or_else(|| "pending".into());
        open |= !matches!(&*word.to_lowercase(), "done" | "completed" | "cancelled");
        let after = subtask.ids("dependencies")?;
        let names_a_task = |need: &&String| {
            !siblings.contains(*need)
                && (need.contains('.') || need.parse::<u64>().is_ok_and(|n| n >= 100))
        };
        implied.extend(after.iter().filter(names_a_task).cloned());
        let after = match after.as_slice() {
            [] => String::new(),
            ids => format!(", after {}", ids.join(", ")),
        };
        let (_, text) = subtask.into_brief(&mut list.bookkeeping)?;
        brief.push_str(&format!("\n\n## Subtask {number} ({word}{after}): {text}"));
    }
    if open && status == Status::Done {
        list.remark(
            "these are marked done, so they are done, but have open subtasks",
            &id,
        );
    }
    Ok(ImportedTask {
        needs,
        implied,
        ..ImportedTask::new(id, &title, brief, status)
    })
}
