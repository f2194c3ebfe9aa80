//! A Ralph `prd.json`, with the additions of ralph-tui and ralphy.

use checkpoints::job::Status;

use super::record::{BadValue, Record};
use super::tasks::{ImportedTask, Sequencing, TaskList};
use crate::names::slug;

/// `stories` is the key that holds the list of stories.
pub fn read(mut file: Record, stories: &str) -> Result<TaskList, BadValue> {
    let mut list = TaskList::new("Ralph PRD", Sequencing::Chain);
    let mut ranked = Vec::new();
    let mut rank = f64::NEG_INFINITY;
    for mut story in file.records(stories)? {
        // A story with no priority keeps its place after the one above it.
        rank = story.rank("priority")?.unwrap_or(rank);
        ranked.push((rank, task(story, &mut list)?));
    }
    ranked.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    list.tasks = ranked.into_iter().map(|(_, task)| task).collect();
    list.name = file.text("project").or_else(|| file.text("name"));
    list.goal = file.text("description");
    list.branch = file.text("branchName");
    list.background = file.rest(&mut list.bookkeeping);
    Ok(list)
}

fn task(mut story: Record, list: &mut TaskList) -> Result<ImportedTask, BadValue> {
    let mut needs = Vec::new();
    for key in ["dependsOn", "depends_on", "dependencies"] {
        // Without any such key, priority is the only order that the file has.
        if story.has(key) {
            list.order = Sequencing::Graph;
        }
        needs.extend(story.ids(key)?);
    }
    let id = story.text("id");
    let passes = story.flag("passes")?.or(story.flag("completed")?);
    let word = story.text("status");
    let (title, brief) = story.into_brief(&mut list.bookkeeping)?;
    let id = id.unwrap_or_else(|| slug(&title));
    let status = match passes {
        Some(true) => Status::Done,
        // `passes` alone says whether a story is done, but cannot say that it was cancelled.
        Some(false) => match list.status(&id, word) {
            Status::Done => Status::Todo,
            status => status,
        },
        None => list.status(&id, word),
    };
    Ok(ImportedTask {
        needs,
        ..ImportedTask::new(id, &title, brief, status)
    })
}
