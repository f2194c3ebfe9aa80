//! Importing the task files of other tools, told apart by what they hold.

mod backlog;
mod beads;
mod markdown;
mod outline;
mod ralph;
mod record;
mod sections;
mod task_master;
mod tasks;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::job::Artifact;
use checkpoints::{ForeignFile, Problems};
use job::names::slug;
use job::refusal;
use serde_json::{Value, json};

use super::draft::JobDraft;
use super::target::Target;
use outline::Outline;
use record::{BadValue, Record};
use tasks::Sequencing;
pub use tasks::TaskList;

const KINDS: &str = "give a prd.json, a Task Master tasks.json, a beads issues.jsonl, a Backlog.md \
                     folder or a Markdown plan, or add --plan to have a planner read a file";
const USUAL_NAMES: [&str; 4] = ["tasks.md", "tasks.json", "prd.json", "issues.jsonl"];

/// The tasks of a Backlog.md folder, or of the one task file in a folder, and where they were found.
pub fn read_folder(folder: &Path, tag: Option<&str>) -> Result<(TaskList, PathBuf)> {
    for folder in [folder.join("tasks"), folder.to_owned()] {
        let mut files = Vec::new();
        let mut others = Vec::new();
        for path in backlog::markdown_files(&folder) {
            let is_empty = path.metadata().is_ok_and(|it| it.len() == 0);
            let file = (!is_empty).then(|| ForeignFile::read(&path)).transpose();
            match file.map_err(refusal)?.filter(backlog::is_task) {
                Some(file) => files.push(file),
                None => others.extend(path.file_name().map(|it| it.display().to_string())),
            }
        }
        if !files.is_empty() {
            let mut list = backlog::read(&Vec::from_iter(&files)).map_err(refusal)?;
            list.note_each("files with no task's header were left out", others);
            return Ok((list, folder));
        }
    }
    let mut paths = Vec::from(USUAL_NAMES.map(|name| folder.join(name)));
    paths.retain(|path| path.is_file());
    if let [path] = paths.as_slice()
        && let Some(list) =
            read(&ForeignFile::read(path).map_err(refusal)?, tag).map_err(refusal)?
    {
        return Ok((list, path.clone()));
    }
    let reason = format!(
        "the folder {} holds neither Backlog.md tasks nor exactly one list named {}",
        folder.display(),
        USUAL_NAMES.join(" or ")
    );
    bail!(Refusal::bad_input(
        reason,
        "name a file in it; with --plan, a planner reads any text"
    ))
}

/// `None` for text that lists no tasks, which only a planner can make a job of.
pub fn read(file: &ForeignFile, tag: Option<&str>) -> Result<Option<TaskList>, Problems> {
    if backlog::is_task(file) {
        return backlog::read(&[file]).map(Some);
    }
    let text = file.text();
    let extension = file.path().extension().unwrap_or_default();
    let start = text.trim_start();
    let is_array = start
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with('{'));
    let is_json = start.starts_with('{') || is_array;
    // Text pasted from a web page or a terminal would otherwise lose its headings and lists.
    let pasted = (!is_json).then(|| console::strip_ansi_codes(text).replace('\u{a0}', " "));
    let outline = pasted.as_deref().map(Outline::of);
    if let Some(list) = outline.as_ref().and_then(markdown::read) {
        return Ok(Some(list));
    }
    if start.starts_with("```json") {
        let fix = "remove the lines of backticks around it";
        return Err(file.problem(0..0, "", "the JSON is inside a Markdown fence", fix));
    }
    // Broken JSON, or a broken list, must not be passed to a planner at a cost.
    if is_json || extension.to_string_lossy().to_lowercase().contains("json") {
        return read_json(file, tag).map(Some);
    }
    if let Some(&line) = outline.as_ref().and_then(|outline| outline.strays.first()) {
        let above = text.split_inclusive('\n').take(line - 1);
        let before: usize = above.map(str::len).sum();
        let fix = "start each task's line with \"- [ ] \", or add --plan to have a planner read it";
        return Err(file.problem(before..before, "", "this box is not a list item", fix));
    }
    Ok(None)
}

fn read_json(file: &ForeignFile, tag: Option<&str>) -> Result<TaskList, Problems> {
    let whole = 0..file.text().len();
    let mut lines = Vec::new();
    let mut start = 0;
    for line in file.text().split_inclusive('\n') {
        let is_row = !line.trim().is_empty() && !line.starts_with('#') && !line.starts_with("//");
        lines.extend(is_row.then_some(start..start + line.len()));
        start += line.len();
    }
    let is_object = |line: &str| line.trim().starts_with('{') && line.trim().ends_with('}');
    let in_lines = lines.len() > 1
        && lines
            .iter()
            .take(2)
            .any(|line| is_object(&file.text()[line.clone()]))
        && file.json(whole.clone()).is_err();
    if in_lines {
        let rows: Result<Vec<Value>, _> =
            lines.iter().map(|line| file.json(line.clone())).collect();
        return rows_of(rows?).and_then(beads::read).map_err(|misfit| {
            let at = misfit.at.trim_start_matches('/');
            let (row, at) = at.split_once('/').unwrap_or((at, ""));
            let line = row.parse().ok().and_then(|row: usize| lines.get(row));
            let span = line.cloned().unwrap_or(whole);
            file.problem(span, at, &misfit.what, &misfit.fix)
        });
    }
    read_document(file.json(whole.clone())?, file.path(), tag)
        .map_err(|misfit| file.problem(whole, &misfit.at, &misfit.what, &misfit.fix))
}

fn rows_of(rows: Vec<Value>) -> Result<Vec<Record>, BadValue> {
    let record = |(index, row)| Record::new(format!("/{index}"), row);
    rows.into_iter().enumerate().map(record).collect()
}

fn read_document(document: Value, path: &Path, tag: Option<&str>) -> Result<TaskList, BadValue> {
    let any_has = |items: &Value, keys: &[&str]| {
        let mut items = items.as_array().into_iter().flatten();
        items.any(|item| keys.iter().any(|key| item.get(key).is_some()))
    };
    let is_issue = |row: &Value| {
        ["issue_type", "created_at", "_type"]
            .iter()
            .any(|key| row.get(key).is_some())
            || row["dependencies"][0].is_object()
    };
    let is_task_master = |holder: &Value| {
        let tasks = &holder["tasks"];
        any_has(tasks, &["dependencies", "subtasks", "testStrategy"]) && !ralph::has_flags(tasks)
    };
    let record = |document| Record::new(String::new(), document);
    let refuse = |what, fix| Err(BadValue::new("", what, fix));
    let fields = match document {
        job if job["plan"]["units"].is_array() => {
            return refuse("this is a job already", "start it with `driver run`");
        }
        Value::Array(rows) if rows.iter().any(is_issue) && !ralph::has_flags(&json!(rows)) => {
            return beads::read(rows_of(rows)?);
        }
        Value::Array(rows) => {
            let list = ralph::read(record(json!({"tasks": rows}))?, "tasks", None);
            let mut list = list.map_err(|bad| BadValue {
                at: bad.at.replacen("/tasks", "", 1),
                ..bad
            })?;
            list.unit_for_each = list
                .unit_for_each
                .replace(" of `tasks`", "")
                .replace(" in `tasks`", "");
            return Ok(list);
        }
        Value::Object(fields) => fields,
        _ => return refuse("this is not a known kind of task file", KINDS),
    };
    let tags = task_master::tags(&fields);
    let is_tagged = !tags.is_empty()
        && !tags
            .iter()
            .any(|tag| ralph::has_flags(&fields[tag]["tasks"]));
    let mut wrapped = fields
        .iter()
        .filter_map(|(outer, inner)| Some((outer.clone(), ralph::list_key(inner.as_object()?)?)));
    let wrapped = wrapped.next().filter(|_| wrapped.next().is_none());
    let key = ralph::list_key(&fields);
    match (key, wrapped, Value::Object(fields)) {
        (Some(key), _, file) if key == "tasks" && is_task_master(&file) => {
            task_master::read(record(file)?)
        }
        (Some(key), _, file) => ralph::read(record(file)?, &key, None),
        (_, _, Value::Object(tags)) if is_tagged => {
            task_master::read_tagged(tags, tag, active_tag(path).as_deref())
        }
        (_, Some((outer, key)), file) => {
            let mut wrapper = record(file)?;
            ralph::read(wrapper.record(&outer)?, &key, Some(wrapper))
        }
        // An export of one issue is a single line. A specification has a title too, but no status.
        (_, _, row)
            if row["title"].is_string()
                && row["id"].is_string()
                && (is_issue(&row) || row["status"].is_string()) =>
        {
            beads::read(vec![record(row)?])
        }
        _ => refuse("this is not a known kind of task file", KINDS),
    }
}

/// Task Master keeps it in `.taskmaster/state.json`, one folder above the tasks.
fn active_tag(tasks: &Path) -> Option<String> {
    let tasks = tasks.canonicalize().ok()?;
    let state = ForeignFile::read(&tasks.ancestors().nth(2)?.join("state.json")).ok()?;
    let state = state.json(0..state.text().len()).ok()?;
    state["currentTag"].as_str().map(String::from)
}

/// The innermost heading or the key that starts a piece of background.
fn background_name(background: &str) -> String {
    let line = background.lines().next().unwrap_or_default();
    let name = line
        .rsplit(" > ")
        .next()
        .and_then(|it| it.split(':').next());
    text::one_line(name.unwrap_or(line), 40)
}

/// Turns the tasks into a job. Task files have no field for a check, so every unit gets the same
/// check.
pub fn draft(
    mut list: TaskList,
    source: &Path,
    verify: Option<&str>,
    target: &Target,
) -> Result<JobDraft> {
    let name = source.file_name().unwrap_or_default().to_string_lossy();
    if list.tasks.is_empty() {
        list.note_remarks();
        let reason = format!("{}: this {} holds no tasks", source.display(), list.kind);
        let reason = [vec![reason], list.notes].concat().join("; ");
        bail!(Refusal::bad_input(
            reason,
            "add some, or add --plan to have a planner read the file"
        ));
    }
    let default = target.settings.verify.as_deref();
    let Some(verify) = verify.or(default).or(target.conventions.test.as_deref()) else {
        let reason = format!("the tasks in {name} have no check, and no test command was found");
        let example = text::shell_word(list.suggested_check.as_deref().unwrap_or("make test"));
        let fix = format!("name the command that must pass after each one: --verify {example}");
        bail!(Refusal::bad_input(reason, fix));
    };
    let mut units = list.take_units();
    for unit in &mut units {
        unit.verify = Some(verify.into());
    }
    let mut reading = vec![format!(
        "{name} was read as a {}, with a unit for each {}",
        list.kind, list.unit_for_each
    )];
    if !list.background.is_empty() {
        let names = text::list(list.background.iter().map(|it| background_name(it)));
        reading.push(format!(
            "these parts gave no units, and are background for all: {names}"
        ));
    }
    list.notes.splice(0..0, reading);
    let suggested = list.suggested_check.take().filter(|check| check != verify);
    if let Some(check) = suggested.as_deref().map(text::shell_word) {
        list.note(format!(
            "{name} suggests a check; to use it, pass --verify {check}"
        ));
    }
    let bookkeeping = std::mem::take(&mut list.bookkeeping);
    list.note_each("bookkeeping keys were left out", bookkeeping);
    let artifact = |beside: &&str| {
        let path = target.within_root(&source.with_file_name(beside))?;
        Some(Artifact {
            path: path.to_str()?.into(),
            role: beside.trim_end_matches(".md").into(),
        })
    };
    let title = list.name.filter(|title| !title.is_empty());
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    let feature = list
        .branch
        .as_deref()
        .and_then(|branch| branch.rsplit('/').next());
    let background = |text| format!("Background, from {name}:\n{text}");
    let goal: Vec<&str> = title.iter().chain(&list.goal).map(String::as_str).collect();
    let goal = Some(goal.join(": ")).filter(|goal| !goal.is_empty());
    Ok(JobDraft {
        id: slug(feature.or(title.as_deref()).unwrap_or(&stem)),
        goal: goal.unwrap_or_else(|| format!("Finish the tasks of {name}")),
        constraints: list.background.into_iter().map(background).collect(),
        artifacts: list.read_beside.iter().filter_map(artifact).collect(),
        units: units.iter().map(|unit| json!(unit)).collect(),
        is_chain: list.order == Sequencing::Chain,
        branch: list.branch,
        notes: list.notes,
        ..JobDraft::default()
    })
}
