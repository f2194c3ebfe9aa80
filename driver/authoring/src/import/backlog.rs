//! Backlog.md: one Markdown file for each task, with a YAML header.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use checkpoints::job::Status;
use checkpoints::{ForeignFile, Problems};
use serde_json::Value;
use toolbox::text::{front_matter, yaml, yaml_header};

use super::record::{BadValue, Record};
use super::tasks::{ImportedTask, Sequencing, TaskList, status_of};

struct Entry {
    task: ImportedTask,
    priority: f64,
    parent: Option<String>,
}

pub fn is_task(file: &ForeignFile) -> bool {
    let (header, _) = front_matter(file.text()).unwrap_or_default();
    let has = |key: &str| header.lines().any(|line| line.starts_with(key));
    ["id:", "title:", "status:"].into_iter().all(has)
        && ["dependencies:", "created_date:", "labels:", "assignee:"]
            .into_iter()
            .any(has)
}

pub fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.retain(|path| {
        path.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("md"))
    });
    paths.sort();
    paths
}

/// The files are those of one folder, and each is a task.
pub fn read(files: &[&ForeignFile]) -> Result<TaskList, Problems> {
    let mut list = TaskList::new("Backlog.md task list", "task file", Sequencing::Graph);
    let path = files
        .first()
        .and_then(|file| file.path().canonicalize().ok());
    let backlog = path.as_deref().and_then(|path| path.ancestors().nth(2));
    let config = backlog.and_then(config).unwrap_or_default();
    list.name = config["project_name"].as_str().map(String::from);
    let statuses = config["statuses"].as_array().into_iter().flatten();
    let mut statuses = statuses.filter_map(Value::as_str);
    let names_done = (statuses.clone()).any(|word| status_of(word) == Some(Status::Done));
    let last_status = statuses.next_back().filter(|_| !names_done);
    let mut entries = Vec::new();
    for file in files {
        let entry = entry(file, last_status, &mut list);
        entries.push(entry.map_err(|bad| file.problem(0..0, "", &bad.what, &bad.fix))?);
    }
    entries.sort_by_cached_key(|entry| number(&entry.task.id));
    entries.sort_by(|a, b| a.priority.total_cmp(&b.priority));
    let completed = backlog.map(|it| markdown_files(&it.join("completed")));
    link(&mut entries, &completed.unwrap_or_default());
    list.tasks = entries.into_iter().map(|entry| entry.task).collect();
    Ok(list)
}

fn config(backlog: &Path) -> Option<Value> {
    yaml(ForeignFile::read(&backlog.join("config.yml")).ok()?.text()).ok()
}

/// `last_status` stands for done in a project that has no usual word for it.
fn entry(
    file: &ForeignFile,
    last_status: Option<&str>,
    list: &mut TaskList,
) -> Result<Entry, BadValue> {
    let (header, body) = front_matter(file.text()).unwrap_or_default();
    let header = yaml_header(&without_people(header)).map_err(|why| {
        BadValue::new(
            "",
            format!("the header is not YAML: {why}"),
            "mend it; text with a colon needs quotes",
        )
    })?;
    let mut record = Record::new(String::new(), header)?;
    let id = record.text("id");
    let id = id.ok_or_else(|| BadValue::new("", "this task has no id", "give it one"))?;
    let is_last =
        |word: &str| last_status.is_some_and(|last| last.to_lowercase() == word.to_lowercase());
    let status = match record.text("status") {
        Some(word) if status_of(&word).is_none() && is_last(&word) => {
            let what = "tasks with the last status of config.yml were imported as done";
            list.remark(what, &id);
            Status::Done
        }
        word => list.status(&id, word),
    };
    let needs = record.ids("dependencies")?;
    let priority = record.rank("priority").unwrap_or(2.0);
    let parent = record.text("parent_task_id");
    let (title, brief) = record.into_brief(&mut list.bookkeeping)?;
    let is_marker = |line: &&str| {
        line.starts_with("<!--") && (line.ends_with(":BEGIN -->") || line.ends_with(":END -->"))
    };
    let body = Vec::from_iter(body.trim().lines().filter(|line| !is_marker(line))).join("\n");
    let task = ImportedTask {
        needs,
        ..ImportedTask::new(id, &title, format!("{brief}\n\n{body}"), status)
    };
    Ok(Entry {
        task,
        priority,
        parent,
    })
}

/// Backlog.md allows `assignee: @name`, which YAML does not. Blank lines keep the line numbers.
fn without_people(header: &str) -> String {
    let mut is_person = false;
    let lines = header.lines().map(|line| {
        if !line.starts_with([' ', '-']) {
            is_person = line.starts_with("assignee:") || line.starts_with("reporter:");
        }
        if is_person { "" } else { line }
    });
    Vec::from_iter(lines).join("\n")
}

/// `task-07.1` and `BACK-7.01` name the same task: projects change their prefix and their padding.
fn number(id: &str) -> Result<Vec<u64>, String> {
    let digits = id.rsplit('-').next().unwrap_or(id);
    let parts: Result<_, _> = digits.split('.').map(str::parse).collect();
    parts.map_err(|_| id.to_lowercase())
}

/// A parent comes after its subtasks, and they after what it depends on.
fn link(entries: &mut [Entry], completed: &[PathBuf]) {
    let id_in_name = |path: &PathBuf| Some(number(path.file_stem()?.to_str()?.split(' ').next()?));
    let completed: HashSet<_> = completed.iter().filter_map(id_in_name).collect();
    let ids = Vec::from_iter(entries.iter().map(|entry| entry.task.id.clone()));
    let places: HashMap<_, usize> = ids.iter().map(|id| number(id)).zip(0..).collect();
    for entry in entries.iter_mut() {
        entry
            .task
            .needs
            .retain_mut(|need| match places.get(&number(need)) {
                Some(&at) => {
                    need.clone_from(&ids[at]);
                    true
                }
                None => !completed.contains(&number(need)),
            });
    }
    for (at, id) in ids.iter().enumerate() {
        let parent = entries[at]
            .parent
            .as_deref()
            .and_then(|id| places.get(&number(id)));
        let Some(&parent) = parent else {
            continue;
        };
        let parent = &mut entries[parent].task;
        parent.implied.push(id.clone());
        let is_outside = |need: &&String| {
            !number(need).is_ok_and(|it| number(&parent.id).is_ok_and(|own| it.starts_with(&own)))
        };
        let inherited = Vec::from_iter(parent.needs.iter().filter(is_outside).cloned());
        let context = format!("\n\nThis is part of {}: {}", parent.id, parent.title);
        entries[at].task.implied.extend(inherited);
        entries[at].task.brief.push_str(&context);
    }
}
