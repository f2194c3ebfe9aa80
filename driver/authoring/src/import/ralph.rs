//! A `prd.json`: Ralph's, and the shapes that its imitators and models give it.

use std::collections::HashMap;

use checkpoints::job::Status;
use job::names::slug;
use serde_json::{Map, Value};

use super::record::{BadValue, Record};
use super::tasks::{ImportedTask, Sequencing, TaskList};

/// Keys that hold tasks. A file with several is read from the earliest.
const TASKS: &str = "userStories user_stories stories tasks features items todos";
/// Keys that hold groups of tasks.
const GROUPS: &str = "phases epics milestones sprints stages";
const DEPENDENCIES: &str = "dependsOn depends_on dependencies blockedBy blocked_by depends deps";
/// Keys that say that a task is finished, if they hold true or false.
const FLAGS: &str = "passes completed complete done passed passing implemented finished \
                     isComplete isCompleted isDone is_complete is_completed is_done";
/// Keys that say that a task is not finished if they hold false, and nothing if they hold true.
const CHECKS: &str = "tested verified";
/// Keys that may say how far a task is, in words that are not known.
const UNREAD: &str = "state progress";

/// The entries of a list, or of a map from ids to objects.
fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    let map = list
        .as_object()
        .filter(|it| it.values().all(Value::is_object));
    let items = list.as_array().into_iter().flatten();
    items.chain(map.into_iter().flat_map(Map::values))
}

fn flag_key(task: &Map<String, Value>) -> Option<&'static str> {
    // The two usual keys are read even as `"yes"`; the others may well hold prose.
    let is_flag = |key: &&str| match task.get(*key) {
        None | Some(Value::Null) => false,
        Some(value) => value.is_boolean() || matches!(*key, "passes" | "completed"),
    };
    FLAGS.split_whitespace().find(is_flag)
}

pub fn has_flags(list: &Value) -> bool {
    entries(list)
        .filter_map(Value::as_object)
        .any(|task| flag_key(task).is_some())
}

fn has_progress(list: &Value) -> bool {
    has_flags(list) || entries(list).any(|task| task["status"].is_string())
}

/// Whether a list's entries are groups with objects for tasks.
fn has_groups(list: &Value) -> bool {
    let holds_tasks = |group: &Value| {
        (TASKS.split(' ').chain(GROUPS.split(' ')))
            .any(|key| entries(&group[key]).any(Value::is_object))
    };
    entries(list).any(holds_tasks)
}

/// The key of the list of tasks, or of their groups. Stories come first, then a known key whose
/// entries record progress, then the only list with flags, then any known key.
pub fn list_key(object: &Map<String, Value>) -> Option<String> {
    let known = || {
        let keys = TASKS.split(' ').chain(GROUPS.split(' '));
        keys.filter_map(|key| object.get_key_value(key))
    };
    let mut flagged = object.iter().filter(|(_, list)| has_flags(list));
    let only_flagged = flagged.next().filter(|_| flagged.next().is_none());
    let has_stories = |key: &str, list: &Value| {
        key.to_lowercase().ends_with("stories") && entries(list).next().is_some()
    };
    let found = (known()
        .find(|(key, list)| has_stories(key, list) || has_progress(list) || has_groups(list)))
    .or(only_flagged)
    .or_else(|| known().find(|(_, list)| entries(list).any(Value::is_object)))
    .or_else(|| known().find(|(_, list)| list.is_array()));
    found.map(|(key, _)| key.clone())
}

/// What a group passes on to its tasks.
#[derive(Clone, Default)]
struct Group {
    ids: Vec<String>,
    context: String,
    status: Status,
    needs: Vec<String>,
}

struct Reader {
    list: TaskList,
    /// The ids of each group's tasks.
    members: HashMap<String, Vec<String>>,
}

/// `key` holds the list. `wrapper` is the rest of a file that has all this under one key.
pub fn read(mut file: Record, key: &str, wrapper: Option<Record>) -> Result<TaskList, BadValue> {
    let mut reader = Reader {
        list: TaskList::new("Ralph PRD", &format!("entry of `{key}`"), Sequencing::Chain),
        members: HashMap::new(),
    };
    reader.add_list(&mut file, key, &Group::default())?;
    let Reader {
        mut list,
        mut members,
    } = reader;
    if list.order == Sequencing::Graph && !members.is_empty() {
        let note =
            "the tasks state their dependencies, so a group does not wait for the one before it";
        list.note(note.into());
    }
    for task in &list.tasks {
        members.remove(&task.id);
    }
    for task in &mut list.tasks {
        let groups = task.needs.extract_if(.., |need| members.contains_key(need));
        let others = groups.flat_map(|group| &members[&group]);
        task.implied
            .extend(others.filter(|id| **id != task.id).cloned());
    }
    let others = file
        .fields()
        .iter()
        .filter(|(_, other)| has_progress(other));
    list.note_each(
        "other lists record progress too, but gave no units; --plan has a planner read them",
        others.map(|(key, _)| key),
    );
    let is_text = |key: &&str| file.fields().get(*key).is_some_and(Value::is_string);
    let name = ["project", "name", "projectName", "project_name", "title"]
        .into_iter()
        .find(is_text);
    list.name = name.and_then(|key| file.text(key));
    list.goal = file.text("description");
    list.branch = file.text("branchName");
    for rest in [file].into_iter().chain(wrapper) {
        list.background.extend(rest.rest(&mut list.bookkeeping));
    }
    Ok(list)
}

impl Reader {
    fn add_list(&mut self, holder: &mut Record, key: &str, group: &Group) -> Result<(), BadValue> {
        let holds_groups = GROUPS.split(' ').any(|it| it == key);
        let mut ranked = Vec::new();
        let mut rank = f64::NEG_INFINITY;
        for mut entry in holder.records(key)? {
            // A story with no priority keeps its place after the one above it.
            rank = entry.rank("priority").unwrap_or(rank);
            ranked.push((if holds_groups { 0.0 } else { rank }, entry));
        }
        ranked.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        for (_, entry) in ranked {
            let fields = entry.fields();
            // The `tasks` of a story that records its own progress are only its steps.
            let is_group = |inner: &String| {
                let has_own = flag_key(fields).is_some() || fields.contains_key("status");
                entries(&fields[inner]).next().is_some()
                    && (holds_groups || (!has_own && has_progress(&fields[inner])))
            };
            match list_key(fields).filter(is_group) {
                Some(inner) => {
                    self.list.unit_for_each = format!("entry of `{inner}` in `{key}`");
                    self.add_group(entry, &inner, group)?;
                }
                None => self.add_task(entry, group)?,
            }
        }
        Ok(())
    }

    fn add_group(&mut self, mut entry: Record, key: &str, outer: &Group) -> Result<(), BadValue> {
        let mut tasks = entry.split_off(key);
        let mut group = outer.clone();
        group.ids.extend(entry.text("id"));
        group.needs.extend(needs(&mut entry)?);
        let progress = Progress::take(&mut entry)?;
        let id = group.ids.last().map_or(key, String::as_str);
        group.status = progress.status(id, outer.status, &mut self.list);
        let text = entry.rest(&mut self.list.bookkeeping).join("\n");
        if !text.is_empty() {
            group.context += &format!("\n\n## For context only, this is part of\n{text}");
        }
        self.add_list(&mut tasks, key, &group)
    }

    fn add_task(&mut self, mut story: Record, group: &Group) -> Result<(), BadValue> {
        let list = &mut self.list;
        // Without any such key, priority is the only order that the file has.
        if DEPENDENCIES.split(' ').any(|key| story.has(key)) {
            list.order = Sequencing::Graph;
        }
        let needs = [needs(&mut story)?, group.needs.clone()].concat();
        let id = story.text("id");
        let progress = Progress::take(&mut story)?;
        let (title, brief) = story.into_brief(&mut list.bookkeeping)?;
        let id = id.unwrap_or_else(|| slug(&title));
        let status = progress.status(&id, group.status, list);
        for group in &group.ids {
            self.members
                .entry(group.clone())
                .or_default()
                .push(id.clone());
        }
        list.tasks.push(ImportedTask {
            needs,
            ..ImportedTask::new(id, &title, brief + &group.context, status)
        });
        Ok(())
    }
}

/// All that a story or a group says of how far it is.
struct Progress {
    flag: Option<bool>,
    has_false_flag: bool,
    word: Option<String>,
    has_unread_key: bool,
}

impl Progress {
    fn take(entry: &mut Record) -> Result<Self, BadValue> {
        let flag = flag_key(entry.fields()).map_or(Ok(None), |key| entry.flag(key))?;
        let keys = FLAGS.split_whitespace().chain(CHECKS.split(' '));
        let mut others = keys.filter_map(|key| entry.fields().get(key));
        let is_false = |it: &Value| *it == false || matches!(it.as_str(), Some("false" | "no"));
        let has_false_flag = flag == Some(false) || others.any(is_false);
        let mut keys = FLAGS.split_whitespace().chain(UNREAD.split(' '));
        Ok(Self {
            flag,
            has_unread_key: keys.any(|key| entry.has(key)),
            has_false_flag,
            word: entry.text("status"),
        })
    }

    /// It is done only if nothing in it says otherwise.
    fn status(self, id: &str, inherited: Status, list: &mut TaskList) -> Status {
        let is_flagged = self.flag == Some(true);
        if self.has_unread_key && self.flag.is_none() && self.word.is_none() {
            let what = "these may record their progress in a way that could not be read; \
                        add `\"passes\": true` to those that are finished";
            list.remark(what, id);
        }
        let stated = match self.word {
            None if is_flagged => Status::Done,
            None => inherited,
            word => list.status(id, word),
        };
        let status = match stated {
            Status::Done if self.has_false_flag => Status::Todo,
            stated => stated,
        };
        if status != Status::Done && (is_flagged || stated == Status::Done) {
            let what = "these are called both finished and not, so they were not imported as done";
            list.remark(what, id);
        }
        status
    }
}

fn needs(entry: &mut Record) -> Result<Vec<String>, BadValue> {
    let lists: Result<Vec<_>, _> = DEPENDENCIES.split(' ').map(|key| entry.ids(key)).collect();
    Ok(lists?.concat())
}
