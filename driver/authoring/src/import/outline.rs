//! The headings and tick boxes of a Markdown file, with their places in its text.

use std::ops::Range;

use job::names::slug;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const CRITERIA: &str = "acceptance-criteria success-criteria exit-criteria completion-criteria \
                        success-metrics definition-of-done done-when";
const PREREQUISITES: &str = "prerequisite pre-requisite precondition depends-on blocked-by";

pub struct Outline<'a> {
    pub text: &'a str,
    pub headings: Vec<Heading>,
    /// In file order. A box that is nested in another, or numbered as a part of it, is one of its `steps`.
    pub boxes: Vec<TickBox>,
    /// Lines that look like a box, but that Markdown reads as something else.
    pub strays: Vec<usize>,
    /// Lines that look like a box in code fences and comments, where they are meant as examples.
    pub examples: Vec<usize>,
    line_starts: Vec<usize>,
    lines: Vec<Line>,
}

pub struct Heading {
    pub level: usize,
    pub title: String,
    /// The heading's own lines.
    pub head: Range<usize>,
    /// From the heading to the next one that is not below it.
    pub section: Range<usize>,
    parent: Option<usize>,
}

pub struct TickBox {
    pub mark: char,
    /// What follows the mark, on its line.
    pub label: String,
    /// The whole list item.
    pub span: Range<usize>,
    pub steps: Vec<TickBox>,
    /// Kiro writes it as `[ ]*`.
    pub is_optional: bool,
    /// It says when other work is finished, and is no work itself.
    pub is_criterion: bool,
    /// It follows a line such as `Prerequisites:`.
    follows_prerequisites: bool,
}

impl TickBox {
    /// Such as `2` for the label `2. Build it`, and `2.1` for `2.1 Test it`.
    pub fn number(&self) -> Option<&str> {
        let word = self.label.split_whitespace().next()?.trim_matches('*');
        let is_number = word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.');
        let number = word.trim_end_matches('.');
        is_number.then(|| number.strip_suffix(".0").unwrap_or(number))
    }

    pub fn is_subtask_of(&self, other: &Self) -> bool {
        let numbers = self.number().zip(other.number());
        numbers.is_some_and(|(own, outer)| {
            own.strip_prefix(outer)
                .is_some_and(|rest| rest.starts_with('.'))
        })
    }
}

/// Whether a heading or a short line announces criteria.
pub fn names_criteria(line: &str) -> bool {
    if line.split_whitespace().count() > 5 {
        return false;
    }
    let words = slug(line);
    // "Task 4: Verify acceptance criteria" is work.
    let is_work = words
        .split('-')
        .any(|word| matches!(word, "task" | "iteration" | "step" | "verify"));
    !is_work && CRITERIA.split_whitespace().any(|name| words.contains(name))
}

/// Whether a heading or a line announces what must hold before the work. One that names it after
/// a colon announces nothing.
fn names_prerequisites(line: &str) -> bool {
    let (key, value) = line.split_once(':').unwrap_or((line, ""));
    let words = slug(key.trim_start_matches(|c: char| !c.is_alphabetic()));
    !value.contains(char::is_alphanumeric)
        && PREREQUISITES.split(' ').any(|name| words.starts_with(name))
}

pub fn is_ticked(mark: char) -> bool {
    matches!(mark, 'x' | 'X' | '✓' | '✔' | '✅')
}

/// The mark and the label of a line such as `- [x] label` or `3. [ ] label`.
pub fn tick_box(line: &str) -> Option<(char, &str)> {
    let line = line.trim_start();
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = if unnumbered.len() < line.len() {
        unnumbered.strip_prefix(['.', ')'])?
    } else {
        line.strip_prefix(['-', '*', '+']).unwrap_or(line)
    };
    let (inside, label) = rest.trim_start().strip_prefix('[')?.split_once(']')?;
    let mut marks = inside.trim().chars();
    let mark = marks.next().unwrap_or(' ');
    // `[P]` and `[1]` are tags, and `[x](url)` is a link.
    let is_box = marks.next().is_none()
        && (is_ticked(mark) || !mark.is_alphanumeric())
        && !label.starts_with(['(', ':']);
    is_box.then_some((mark, label.trim()))
}

impl<'a> Outline<'a> {
    pub fn of(text: &'a str) -> Self {
        let after_newlines = text.match_indices('\n').map(|(at, _)| at + 1);
        let mut outline = Self {
            text,
            headings: Vec::new(),
            boxes: Vec::new(),
            strays: Vec::new(),
            examples: Vec::new(),
            line_starts: [0].into_iter().chain(after_newlines).collect(),
            lines: Vec::new(),
        };
        outline.lines = outline.parse();
        outline.close_sections();
        for (index, line) in text.lines().enumerate() {
            match outline.lines[index] {
                _ if tick_box(line).is_none() => {}
                Line::Other => outline.strays.push(index + 1),
                Line::Quoted => outline.examples.push(index + 1),
                Line::Task => {}
            }
        }
        outline
    }

    fn parse(&mut self) -> Vec<Line> {
        let mut lines = vec![Line::Other; self.line_starts.len()];
        let mut in_heading = false;
        let mut open_items = 0;
        // Boxes before this offset follow a line that announces criteria.
        let mut criteria_end = 0;
        let mut prerequisites_end = 0;
        // The Markdown parser takes any two `---` lines for front matter, wherever they stand.
        let body = front_matter_end(self.text);
        for (event, span) in
            Parser::new_ext(&self.text[body..], Options::empty()).into_offset_iter()
        {
            let span = span.start + body..span.end + body;
            let first = self.line_of(span.start) - 1;
            let source = &self.text[span.clone()];
            let last = self.line_of(span.end.saturating_sub(1).max(span.start)) - 1;
            match event {
                Event::Start(Tag::Heading { level, .. }) if open_items == 0 => {
                    in_heading = true;
                    (criteria_end, prerequisites_end) = (0, 0);
                    let parent = self
                        .lineage(self.headings.len())
                        .find(|&at| self.headings[at].level < level as usize);
                    self.headings.push(Heading {
                        parent,
                        level: level as usize,
                        title: String::new(),
                        head: span.clone(),
                        section: span.start..self.text.len(),
                    });
                }
                Event::End(TagEnd::Heading(_)) => in_heading = false,
                Event::Text(words) | Event::Code(words) if in_heading => {
                    if let Some(heading) = self.headings.last_mut() {
                        heading.title.push_str(&words);
                    }
                }
                Event::Start(Tag::Paragraph) if open_items == 0 => {
                    let line = source.lines().last().unwrap_or_default();
                    let end = |announces: bool| if announces { usize::MAX } else { 0 };
                    criteria_end = end(names_criteria(line));
                    prerequisites_end = end(names_prerequisites(line));
                }
                Event::Start(Tag::Item) => {
                    open_items += 1;
                    let line = source.trim_start().lines().next().unwrap_or_default();
                    if let Some((mark, label)) = tick_box(line) {
                        let start = span.end - source.trim_start().len();
                        lines[self.line_of(start) - 1] = Line::Task;
                        let starred = label.trim_start_matches('\\').strip_prefix("* ");
                        self.add_box(TickBox {
                            mark,
                            label: starred.unwrap_or(label).into(),
                            span: start..span.end,
                            steps: Vec::new(),
                            is_optional: starred.is_some(),
                            is_criterion: start < criteria_end || self.is_under_criteria(start),
                            follows_prerequisites: start < prerequisites_end,
                        });
                    } else if names_criteria(line) {
                        criteria_end = criteria_end.max(span.end);
                    } else if names_prerequisites(line) {
                        prerequisites_end = prerequisites_end.max(span.end);
                    }
                }
                Event::End(TagEnd::Item) => open_items -= 1,
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                    lines[first..=last].fill(Line::Quoted);
                }
                Event::Start(Tag::HtmlBlock) if source.trim_start().starts_with("<!--") => {
                    lines[first..=last].fill(Line::Quoted);
                }
                _ => {}
            }
        }
        lines
    }

    fn add_box(&mut self, item: TickBox) {
        let section = self.headings.last().map_or(0, |heading| heading.head.start);
        match self.boxes.last_mut() {
            Some(parent)
                if parent.span.contains(&item.span.start)
                    || (item.is_subtask_of(parent) && parent.span.start >= section) =>
            {
                parent.span.end = parent.span.end.max(item.span.end);
                parent.steps.push(item);
            }
            _ => self.boxes.push(item),
        }
    }

    pub fn is_under_criteria(&self, offset: usize) -> bool {
        (self.above(offset).iter())
            .any(|heading| heading.level > 1 && names_criteria(&heading.title))
    }

    /// Whether a box is ticked, and is no prerequisite by a line or by a heading below `level`.
    pub fn shows_progress(&self, item: &TickBox, level: usize) -> bool {
        let announces = |it: &&Heading| it.level > level && names_prerequisites(&it.title);
        is_ticked(item.mark)
            && !item.follows_prerequisites
            && !self.above(item.span.start).iter().any(announces)
    }

    /// The last of the first `count` headings, and then those that it lies under.
    fn lineage(&self, count: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(count.checked_sub(1), |&at| self.headings[at].parent)
    }

    fn close_sections(&mut self) {
        let mut next_at_level = [self.text.len(); 7];
        for heading in self.headings.iter_mut().rev() {
            heading.section.end = next_at_level[heading.level];
            next_at_level[heading.level..].fill(heading.section.start);
        }
    }

    /// Counts from 1.
    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The first heading, when it stands above every other.
    pub fn title(&self) -> Option<&Heading> {
        let (first, rest) = self.headings.split_first()?;
        let on_top = first.level == 1 && rest.iter().all(|heading| heading.level > 1);
        on_top.then_some(first)
    }

    /// The headings that an offset lies under, outermost first.
    pub fn above(&self, offset: usize) -> Vec<&Heading> {
        let before = (self.headings).partition_point(|heading| heading.section.start <= offset);
        let mut above = Vec::from_iter(self.lineage(before).map(|at| &self.headings[at]));
        above.reverse();
        above
    }

    /// From a heading to the next of any level.
    pub fn own_text(&self, heading: &Heading) -> &str {
        let next = (self.headings).partition_point(|it| it.head.start <= heading.head.start);
        let end = self
            .headings
            .get(next)
            .map_or(self.text.len(), |it| it.head.start);
        &self.text[heading.head.end..end]
    }

    /// The lines of [`Self::own_text`] that are not in a code block or a comment.
    pub fn own_prose(&self, heading: &Heading) -> Vec<&str> {
        let kinds = &self.lines[self.line_of(heading.head.end) - 1..];
        let lines = self.own_text(heading).lines().zip(kinds);
        let prose = lines.filter(|(line, kind)| {
            !matches!(kind, Line::Quoted) && !line.starts_with("    ") && !line.starts_with('\t')
        });
        prose.map(|(line, _)| line).collect()
    }

    pub fn path_to(&self, offset: usize) -> Vec<&str> {
        let above = self.above(offset).into_iter();
        above.map(|heading| heading.title.as_str()).collect()
    }

    pub fn boxes_in(&self, span: &Range<usize>) -> &[TickBox] {
        let before = |offset| self.boxes.partition_point(|item| item.span.start < offset);
        &self.boxes[before(span.start)..before(span.end)]
    }
}

#[derive(Clone, Copy)]
enum Line {
    Task,
    Quoted,
    Other,
}

fn front_matter_end(text: &str) -> usize {
    let Some(rest) = text.strip_prefix("---\n") else {
        return 0;
    };
    let has_key = rest
        .lines()
        .next()
        .is_some_and(|line| line.contains(':') && line.starts_with(|c: char| c.is_alphabetic()));
    if !has_key {
        return 0;
    }
    let end = rest.find("\n---\n");
    end.map_or(0, |end| end + "---\n\n---\n".len())
}
