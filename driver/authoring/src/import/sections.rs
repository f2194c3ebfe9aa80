//! Markdown plans whose tasks are sections: finding them, and telling which are finished.

use checkpoints::job::Status;
use job::names::slug;

use super::outline::{Heading, Outline, TickBox, is_ticked, names_criteria, tick_box};
use super::tasks::{ImportedTask, status_of};

const STAGES: [&str; 5] = ["phase", "stage", "step", "milestone", "sprint"];
const RECORDS: &str = "note notes progress completion status summary results log retrospective";
const TICKS: [char; 4] = ['✅', '✓', '✔', '☑'];
/// Asks for the emoji form of the character before it.
const EMOJI_FORM: char = '\u{fe0f}';

/// Whether a label starts with a spec-kit id, such as `T012` or `**T012a**`.
fn has_task_id(item: &TickBox) -> bool {
    let id = item.label.trim_start_matches(['*', '`', '[', '~']);
    (id.strip_prefix('T').and_then(|digits| digits.get(..3)))
        .is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The sections of a spec-kit file that hold its tasks. Empty for any other file.
pub fn spec_kit_phases<'a>(outline: &'a Outline) -> Vec<&'a Heading> {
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

/// The sections that are tasks. Empty if the boxes are the tasks, or if the file is prose.
pub fn tasks<'a>(outline: &'a Outline) -> Vec<&'a Heading> {
    let title = outline.title().map(|title| title.head.start);
    let headed = |words: &[&str]| {
        let is_wanted = |heading: &&Heading| {
            label(&heading.title).is_some_and(|(word, _)| words.contains(&word.as_str()))
                && !is_record(&heading.title)
                && Some(heading.head.start) != title
                && !outline.is_under_criteria(heading.head.start)
        };
        outermost(outline.headings.iter().filter(is_wanted).collect())
    };
    let has_boxes = |heading: &&Heading| !outline.boxes_in(&heading.section).is_empty();
    let are_tasks = |sections: &[&Heading]| {
        let has_work = |heading: &&&Heading| {
            outline
                .boxes_in(&heading.section)
                .iter()
                .any(|it| !it.is_criterion)
        };
        sections.len() > 1 && sections.iter().filter(has_work).count() * 2 < sections.len()
    };
    let stages = headed(&STAGES);

    let with_steps = headed(&["task", "iteration"]);
    if with_steps.iter().any(has_boxes) {
        return with_bare_stages(with_steps, &stages);
    }
    // An `Iteration N` with no boxes is more often a log of past work.
    let named = headed(&["task", "t"]);
    let boxed = outline
        .headings
        .iter()
        .filter(|it| tick_box(&it.title).is_some());
    let owner = |item: &TickBox| {
        let above = outline.above(item.span.start).into_iter();
        let owner = above.take_while(|it| !names_criteria(&it.title)).last();
        owner.filter(|it| item.is_criterion && Some(it.head.start) != title)
    };
    let with_criteria = outermost(outline.boxes.iter().filter_map(owner).collect());
    for sections in [named, outermost(boxed.collect()), with_criteria] {
        if are_tasks(&sections) {
            return with_bare_stages(sections, &stages);
        }
    }
    // A specification may end with a few phases, and a checklist may describe its own.
    let covered: usize = stages.iter().map(|it| it.section.len()).sum();
    let only_criteria = !outline.boxes.is_empty() && outline.boxes.iter().all(|it| it.is_criterion);
    if are_tasks(&stages) && (only_criteria || covered * 2 >= outline.text.len()) {
        return stages;
    }
    Vec::new()
}

/// `Task 3 progress note` is about a task, and `Task 3: Progress bar` is one.
fn is_record(title: &str) -> bool {
    let mut words = title.split_whitespace().skip(1);
    words
        .next()
        .is_some_and(|number| number.ends_with(char::is_alphanumeric))
        && words
            .next()
            .is_some_and(|word| RECORDS.split(' ').any(|it| it == slug(word)))
}

/// Where tasks stand in phases, a phase that has none is a task itself.
fn with_bare_stages<'a>(mut tasks: Vec<&'a Heading>, stages: &[&'a Heading]) -> Vec<&'a Heading> {
    let is_bare = |stage: &&Heading| {
        let next = tasks.partition_point(|task| task.head.start < stage.head.start);
        tasks
            .get(next)
            .is_none_or(|task| task.head.start >= stage.section.end)
    };
    let bare = Vec::from_iter(stages.iter().copied().filter(is_bare));
    if bare.len() < stages.len() {
        tasks.extend(bare);
    }
    outermost(tasks)
}

fn outermost(mut headings: Vec<&Heading>) -> Vec<&Heading> {
    headings.sort_by_key(|heading| heading.section.start);
    headings.dedup_by(|inner, outer| outer.section.contains(&inner.section.start));
    headings
}

/// The word and the number that start a title: `task` and `2.1` for `Task 2.1: Pay`.
pub fn label(title: &str) -> Option<(String, String)> {
    let title = tick_box(title)
        .map_or(title, |(_, rest)| rest)
        .to_lowercase();
    let title = title.trim_start_matches(|c: char| !c.is_alphabetic());
    let (word, rest) = title.split_at(title.find(|c: char| !c.is_alphabetic())?);
    let rest = rest.trim_start_matches([' ', '-', '#']);
    let number = rest
        .split(|c: char| !c.is_alphanumeric() && c != '.')
        .next()?;
    let is_number = number.starts_with(|c: char| c.is_ascii_digit()) || number.chars().count() == 1;
    is_number.then(|| (word.into(), number.trim_end_matches('.').into()))
}

/// What a section's heading, or a `Status:` line before its first subsection, says of it.
/// The line comes first.
pub fn stated_status(outline: &Outline, heading: &Heading) -> Option<Status> {
    let line = outline.own_prose(heading).into_iter().find_map(|line| {
        let (key, value) = line.split_once(':')?;
        let is_quoted = key.contains(['`', '"']);
        (!is_quoted && slug(key.split('(').next()?) == "status").then_some(value)
    });
    line.and_then(status_of_line)
        .or_else(|| status_of_title(&heading.title))
}

pub fn status_of_title(title: &str) -> Option<Status> {
    let ending = title
        .rsplit_once(['(', '[', '—', '–', '✅'])
        .or_else(|| title.rsplit_once(" - "));
    let bare = title.trim_end_matches([' ', EMOJI_FORM]);
    let is_ticked = ((bare.starts_with(TICKS) || bare.ends_with(TICKS)) && !bare.contains('❌'))
        || tick_box(title).is_some_and(|(mark, _)| is_ticked(mark));
    let is_struck = title.starts_with("~~");
    (ending.and_then(|(_, word)| status_of(word)))
        .or(is_ticked.then_some(Status::Done))
        .or(is_struck.then_some(Status::Dropped))
}

/// A line means done only if it says nothing else but a date: the rest may be what is missing.
fn status_of_line(value: &str) -> Option<Status> {
    let first = value.split(['(', '—', ',', '.']).next()?;
    let status = status_of(first).or(first.contains(TICKS).then_some(Status::Done))?;
    let is_gap = |c: char| {
        c.is_whitespace() || TICKS.contains(&c) || c == EMOJI_FORM || "*_()[],.!—–".contains(c)
    };
    let agrees = |word: &str| {
        matches!(word, "" | "-" | "on")
            || word.parse::<jiff::civil::Date>().is_ok()
            || (word.chars().all(char::is_alphabetic) && status_of(word) == Some(Status::Done))
    };
    Some(match status {
        Status::Done => ImportedTask::status_if(value.split(is_gap).all(agrees)),
        other => other,
    })
}
