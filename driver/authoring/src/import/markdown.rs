//! Markdown checklists, and spec-kit's `tasks.md`.

use std::ops::Range;

use checkpoints::job::Status;

use super::outline::{Heading, Outline, TickBox, is_ticked};
use super::tasks::{ImportedTask, Sequencing, TaskList};
use crate::names::slug;

const OPTIONAL: [&str; 4] = ["optional", "future", "future-enhancements", "nice-to-have"];

/// `None` for a file with no tick boxes, which is a specification and not a list.
pub fn read(outline: &Outline) -> Option<TaskList> {
    outline.boxes.first()?;
    let phases = phases(outline);
    let sections = task_sections(outline);
    let mut list = TaskList::new("Markdown checklist", Sequencing::Chain);
    let mut taken = if !phases.is_empty() {
        list.kind = "spec-kit task list";
        list.read_beside = &["spec.md", "plan.md"];
        add_sections(&mut list, outline, &phases)
    } else if !sections.is_empty() {
        add_sections(&mut list, outline, &sections)
    } else {
        add_boxes(&mut list, outline)
    };
    if let Some(title) = outline.title() {
        list.name = Some(title.title.trim_start_matches("Tasks:").trim().into());
        taken.push(title.head.clone());
    }
    keep_the_rest(&mut list, outline, taken);
    let prose: usize = list.background.iter().map(String::len).sum();
    if phases.is_empty() && sections.is_empty() && prose * 4 > outline.text.len() * 3 {
        let note =
            "most of the file is prose; if it is a specification, --plan has a planner read it";
        list.note(note.into());
    }
    list.suggested_check = validation_commands(outline);
    let kept = |place| format!("boxes {place} were kept as text, not as tasks");
    list.note_lines(&kept("in a code fence or a comment"), &outline.examples);
    list.note_lines(&kept("that are not list items"), &outline.strays);
    Some(list)
}

/// Whether a label starts with a spec-kit id, such as `T012` or `**T012a**`.
fn has_task_id(item: &TickBox) -> bool {
    let id = item.label.trim_start_matches(['*', '`', '[', '~']);
    (id.strip_prefix('T').and_then(|digits| digits.get(..3)))
        .is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The sections of a spec-kit file that hold its tasks. Empty for any other file.
fn phases<'a>(outline: &'a Outline) -> Vec<&'a Heading> {
    let tasks: Vec<&TickBox> = outline.boxes.iter().filter(|b| has_task_id(b)).collect();
    if tasks.len() * 2 < outline.boxes.len() {
        return Vec::new();
    }
    let title = outline.title().map(|title| title.head.start);
    let phase_of = |task: &&TickBox| {
        let mut above = outline.above(task.span.start);
        above.retain(|heading| Some(heading.head.start) != title);
        let named = |heading: &&&Heading| {
            (slug(&heading.title).split('-').take(2)).any(|word| word == "phase")
        };
        above.iter().find(named).or(above.first()).copied()
    };
    let phases: Option<Vec<&Heading>> = tasks.iter().map(phase_of).collect();
    outermost(phases.unwrap_or_default())
}

/// The sections headed `Task N` or `Iteration N`, if any of them holds a box.
fn task_sections<'a>(outline: &'a Outline) -> Vec<&'a Heading> {
    let title = outline.title().map(|title| title.head.start);
    let is_task = |heading: &&Heading| {
        let words = slug(&heading.title);
        let number = (words.strip_prefix("task-")).or(words.strip_prefix("iteration-"));
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
            && Some(heading.head.start) != title
    };
    let sections = outermost(outline.headings.iter().filter(is_task).collect());
    let has_boxes = |heading: &&Heading| !outline.boxes_in(&heading.section).is_empty();
    if sections.iter().any(has_boxes) {
        sections
    } else {
        Vec::new()
    }
}

fn outermost(mut headings: Vec<&Heading>) -> Vec<&Heading> {
    headings.sort_by_key(|heading| heading.section.start);
    headings.dedup_by(|inner, outer| outer.section.contains(&inner.section.start));
    headings
}

fn is_optional(headings: &[impl AsRef<str>]) -> bool {
    (headings.iter()).any(|title| OPTIONAL.contains(&&*slug(title.as_ref())))
}

fn add_sections(list: &mut TaskList, outline: &Outline, all: &[&Heading]) -> Vec<Range<usize>> {
    for heading in all {
        let boxes = outline.boxes_in(&heading.section);
        let marks = (boxes.iter()).flat_map(|item| item.steps.iter().chain([&item.mark]));
        let ticked = marks.clone().filter(|&&mark| is_ticked(mark)).count();
        let done = ticked > 0 && ticked == marks.count();
        let mut brief = trim_rules(&outline.text[heading.section.clone()]).to_owned();
        if ticked > 0 && !done {
            brief.push_str("\n\nThe ticked steps are finished already. Do the others.");
        }
        let id = slug(&heading.title);
        let mut status = ImportedTask::status_if(done);
        if !done && is_optional(&outline.path_to(heading.head.start)) {
            status = Status::Dropped;
            list.note(format!(
                "{id} is under an optional heading, so it was imported as dropped"
            ));
        }
        list.tasks
            .push(ImportedTask::new(id, &heading.title, brief, status));
    }
    let outside: Vec<usize> = (outline.boxes.iter().map(|item| item.span.start))
        .filter(|at| !all.iter().any(|heading| heading.section.contains(at)))
        .map(|at| outline.line_of(at))
        .collect();
    let what = "boxes outside any task's section were kept as background, not as units";
    list.note_lines(what, &outside);
    all.iter().map(|heading| heading.section.clone()).collect()
}

fn add_boxes(list: &mut TaskList, outline: &Outline) -> Vec<Range<usize>> {
    let mut taken = Vec::new();
    let mut optional = Vec::new();
    let mut unsure = Vec::new();
    let mut empty = Vec::new();
    for item in &outline.boxes {
        let line = outline.line_of(item.span.start);
        taken.push(item.span.clone());
        let source = trim_rules(&outline.text[item.span.clone()]);
        let text = source
            .split_once(']')
            .map_or(source, |(_, text)| text.trim());
        if text.is_empty() {
            empty.push(line);
            continue;
        }
        let path = outline.path_to(item.span.start);
        let mut status = ImportedTask::status_if(is_ticked(item.mark));
        if status == Status::Todo && is_optional(&path) {
            status = Status::Dropped;
            optional.push(line);
        } else if status == Status::Todo && item.mark != ' ' {
            unsure.push(line);
        } else if status == Status::Done && !item.steps.iter().all(|&mark| is_ticked(mark)) {
            list.note(format!(
                "line {line} is ticked, so it is done, but it has open steps"
            ));
        }
        let brief = match path.as_slice() {
            [] => text.into(),
            path => format!("{text}\n\nListed under: {}", path.join(" > ")),
        };
        let title = text.lines().next().unwrap_or(text);
        list.tasks
            .push(ImportedTask::new(slug(title), title, brief, status));
    }
    let what = "boxes under an optional heading were imported as dropped";
    list.note_lines(what, &optional);
    let what = "boxes with a mark other than x were imported as open";
    list.note_lines(what, &unsure);
    list.note_lines("boxes with no text were left out", &empty);
    taken
}

/// Text outside every task becomes background for all tasks, section by section.
fn keep_the_rest(list: &mut TaskList, outline: &Outline, mut taken: Vec<Range<usize>>) {
    taken.sort_by_key(|span| span.start);
    let end = outline.text.len();
    let heads = outline.headings.iter().map(|heading| heading.head.clone());
    let heads: Vec<Range<usize>> = std::iter::once(0..0).chain(heads).collect();
    for (index, head) in heads.iter().enumerate() {
        let stop = heads.get(index + 1).map_or(end, |next| next.start);
        let mut prose = String::new();
        let mut from = head.end;
        let first = taken.partition_point(|span| span.end <= from);
        for span in taken[first..].iter().take_while(|span| span.start < stop) {
            prose.push_str(&outline.text[from..span.start.max(from)]);
            from = span.end.min(stop);
        }
        prose.push_str(&outline.text[from..stop]);
        if !trim_rules(&prose).is_empty() {
            let above = (index > 0).then(|| outline.path_to(head.start));
            let heading = above.unwrap_or_default().join(" > ");
            let section = format!("{heading}\n{}", trim_rules(&prose));
            list.background.push(section.trim().into());
        }
    }
}

fn trim_rules(text: &str) -> &str {
    let text = text.trim();
    let without = text.strip_suffix("---");
    let rule = without.filter(|rest| rest.is_empty() || rest.ends_with('\n'));
    rule.map_or(text, str::trim)
}

fn validation_commands(outline: &Outline) -> Option<String> {
    let named = |heading: &&Heading| slug(&heading.title) == "validation-commands";
    let heading = outline.headings.iter().find(named)?;
    // The tasks often follow as subsections of this one.
    let mut starts = outline.headings.iter().map(|next| next.head.start);
    let end = starts
        .find(|start| *start >= heading.head.end)
        .unwrap_or(heading.section.end);
    let commands: Vec<&str> = (outline.text[heading.head.end..end].lines())
        .filter(|line| line.trim_start().starts_with(['-', '*', '+']))
        .filter_map(|line| line.split('`').nth(1))
        .collect();
    Some(commands.join(" && ")).filter(|all| !all.is_empty())
}
