//! Markdown checklists and plans, among them the `tasks.md` of spec-kit and of Kiro.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use checkpoints::job::Status;
use job::names::slug;

use super::outline::{Heading, Outline, TickBox, is_ticked};
use super::sections;
use super::tasks::{ImportedTask, Sequencing, TaskList};

const OPTIONAL: &str = "optional future future-enhancements future-improvements future-work \
                        nice-to-have out-of-scope";
const SOME_ARE_TICKED: &str = "\n\nThe ticked steps are finished already. Do the others.";

/// `None` for a file with no tick boxes and no sections for tasks, which is a specification.
pub fn read(outline: &Outline) -> Option<TaskList> {
    let phases = sections::spec_kit_phases(outline);
    let sections = sections::tasks(outline);
    if outline.boxes.is_empty() && sections.is_empty() {
        return None;
    }
    let mut list = TaskList::new("Markdown checklist", "top-level box", Sequencing::Chain);
    let numbered = outline.boxes.iter().filter_map(TickBox::number).count();
    let mut taken = if !phases.is_empty() {
        list.kind = "spec-kit task list";
        list.read_beside = &["spec.md", "plan.md"];
        add_sections(&mut list, outline, &phases)
    } else if !sections.is_empty() {
        list.kind = "Markdown plan";
        add_sections(&mut list, outline, &sections)
    } else {
        if numbered * 2 > outline.boxes.len() {
            list.kind = "numbered checklist, such as Kiro's";
            list.unit_for_each = "task and its subtasks".into();
            list.read_beside = &["requirements.md", "bugfix.md", "design.md"];
        }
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

/// A heading counts by any of its parts, as in `Phase 5 (Optional)` or `Future Work: v2`.
fn is_optional(headings: &[&str]) -> bool {
    let mut parts = headings
        .iter()
        .flat_map(|title| title.split(['(', ')', ':']));
    parts.any(|part| {
        let words = slug(part.trim_start_matches(|c: char| !c.is_alphabetic()));
        OPTIONAL.split_whitespace().any(|it| it == words)
    })
}

fn add_sections(list: &mut TaskList, outline: &Outline, all: &[&Heading]) -> Vec<Range<usize>> {
    let is_outside = |item: &&TickBox| {
        let next = all.partition_point(|heading| heading.section.end <= item.span.start);
        all.get(next)
            .is_none_or(|heading| item.span.start < heading.section.start)
    };
    let outside = Vec::from_iter(outline.boxes.iter().filter(is_outside));
    // A plan may record its progress in one list, as `- [x] Task 1`.
    let ticked_outside = outside
        .iter()
        .filter(|item| outline.shows_progress(item, 1));
    let ticked_outside: HashSet<_> = ticked_outside
        .filter_map(|item| sections::label(&item.label))
        .collect();
    // Numbers may start anew in each phase, and then that list does not say which it means.
    let mut uses = HashMap::<_, usize>::new();
    for label in all.iter().filter_map(|it| sections::label(&it.title)) {
        *uses.entry(label).or_default() += 1;
    }
    for heading in all {
        let id = slug(&heading.title);
        let boxes = outline.boxes_in(&heading.section);
        let boxes = boxes
            .iter()
            .flat_map(|item| item.steps.iter().chain([item]));
        let has_ticked = (boxes.clone()).any(|item| outline.shows_progress(item, heading.level));
        let has_open = boxes
            .clone()
            .any(|item| !is_ticked(item.mark) && !item.is_optional);
        let listed = sections::label(&heading.title).filter(|it| ticked_outside.contains(it));
        let is_listed = listed.as_ref().is_some_and(|it| uses[it] == 1);
        let mut status = ImportedTask::status_if(!has_open && (has_ticked || is_listed));
        if status == Status::Done {
            list.remark("by their ticked boxes, these are done", &id);
        } else if listed.is_some() && !is_listed {
            let what = "these share a number, so a ticked box that names it was not counted";
            list.remark(what, &id);
        }
        let mut brief = trim_rules(&outline.text[heading.section.clone()]).to_owned();
        if has_ticked && has_open {
            brief.push_str(SOME_ARE_TICKED);
        }
        // A phase's status holds for the tasks in it.
        let above = outline.above(heading.head.start);
        let mut stating = above
            .iter()
            .rev()
            .filter(|it| it.level > 1 || it.level == heading.level);
        let stated = stating.find_map(|it| sections::stated_status(outline, it));
        match stated.filter(|_| status == Status::Todo) {
            Some(Status::Done) if has_open => {
                list.remark(
                    "these are called done but have open boxes, so they were imported as open",
                    &id,
                );
            }
            Some(stated) if stated != Status::Todo => {
                status = stated;
                list.remark(
                    &format!("by a heading or a status line, these are {stated}"),
                    &id,
                );
            }
            Some(_) if sections::status_of_title(&heading.title) == Some(Status::Done) => {
                let what = "the heading calls these done and the status line does not, so they were imported as open";
                list.remark(what, &id);
            }
            _ => {}
        }
        if status == Status::Todo && is_optional(&outline.path_to(heading.head.start)) {
            status = Status::Dropped;
            list.remark(
                "sections under an optional heading were imported as dropped",
                &id,
            );
        }
        list.tasks
            .push(ImportedTask::new(id, &heading.title, brief, status));
    }
    if let Some(first) = list.tasks.first() {
        list.unit_for_each = format!("section like {:?}", first.title);
    }
    let outside = Vec::from_iter(outside.iter().map(|item| outline.line_of(item.span.start)));
    let what = "boxes outside any task's section were kept as background, not as units";
    list.note_lines(what, &outside);
    all.iter().map(|heading| heading.section.clone()).collect()
}

fn add_boxes(list: &mut TaskList, outline: &Outline) -> Vec<Range<usize>> {
    let mut taken = Vec::new();
    for item in &outline.boxes {
        let line = outline.line_of(item.span.start);
        if item.is_criterion {
            list.remark_line(
                "boxes that are criteria were kept as background, not as units",
                line,
            );
            continue;
        }
        taken.push(item.span.clone());
        let source = trim_rules(&outline.text[item.span.clone()]);
        let mut text = source
            .split_once(']')
            .map_or(source, |(_, text)| text.trim());
        if item.is_optional {
            text = text.trim_start_matches(['\\', '*']).trim_start();
        }
        if text.is_empty() {
            list.remark_line("boxes with no text were left out", line);
            continue;
        }
        let path = outline.path_to(item.span.start);
        let (status, remark) = box_status(item, item.is_optional || is_optional(&path));
        if let Some(remark) = remark {
            list.remark_line(remark, line);
        }
        let mut brief = text.to_owned();
        if status == Status::Todo && item.steps.iter().any(|step| is_ticked(step.mark)) {
            brief.push_str(SOME_ARE_TICKED);
        }
        if item.steps.iter().any(|step| step.is_optional) {
            brief.push_str("\n\nSteps with a * after their box are optional.");
        }
        if !path.is_empty() {
            brief += &format!("\n\nListed under: {}", path.join(" > "));
        }
        let title = text.lines().next().unwrap_or(text);
        list.tasks
            .push(ImportedTask::new(slug(title), title, brief, status));
    }
    taken
}

/// Also gives a remark, if the status is not simply what the mark says.
fn box_status(item: &TickBox, is_optional: bool) -> (Status, Option<&'static str>) {
    let required = || item.steps.iter().filter(|step| !step.is_optional);
    let subtasks = || required().filter(|step| step.is_subtask_of(item));
    let is_open = |step: &TickBox| !is_ticked(step.mark);
    // Numbered subtasks are the work itself, and the box above them is often out of date.
    let is_done = match subtasks().next() {
        Some(_) => !subtasks().any(is_open),
        None => is_ticked(item.mark),
    };
    let (status, remark) = match (is_done, is_ticked(item.mark)) {
        (true, false) => (
            Status::Done,
            "open boxes whose subtasks are all ticked were imported as done",
        ),
        (true, true) if required().any(is_open) => (
            Status::Done,
            "ticked boxes with open steps were imported as done",
        ),
        (true, true) => return (Status::Done, None),
        (false, _) if is_optional => (Status::Dropped, "optional boxes were imported as dropped"),
        (false, true) => (
            Status::Todo,
            "ticked boxes with open subtasks were imported as open",
        ),
        (false, false) if item.mark == ' ' => return (Status::Todo, None),
        (false, false) => (
            Status::Todo,
            "boxes with a mark other than x were imported as open",
        ),
    };
    (status, Some(remark))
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
    let commands: Vec<&str> = (outline.own_text(heading).lines())
        .filter(|line| line.trim_start().starts_with(['-', '*', '+']))
        .filter_map(|line| line.split('`').nth(1))
        .collect();
    Some(commands.join(" && ")).filter(|all| !all.is_empty())
}
