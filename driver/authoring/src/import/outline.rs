//! The headings and tick boxes of a Markdown file, with their places in its text.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub struct Outline<'a> {
    pub text: &'a str,
    pub headings: Vec<Heading>,
    /// In file order. A box that is nested in another is one of its `steps`.
    pub boxes: Vec<TickBox>,
    /// Lines that look like a box, but that Markdown reads as something else.
    pub strays: Vec<usize>,
    /// Lines that look like a box in code fences and comments, where they are meant as examples.
    pub examples: Vec<usize>,
    line_starts: Vec<usize>,
}

pub struct Heading {
    pub level: usize,
    pub title: String,
    /// The heading's own lines.
    pub head: Range<usize>,
    /// From the heading to the next one that is not below it.
    pub section: Range<usize>,
}

pub struct TickBox {
    pub mark: char,
    /// What follows the mark, on its line.
    pub label: String,
    /// The whole list item.
    pub span: Range<usize>,
    pub steps: Vec<char>,
}

pub fn is_ticked(mark: char) -> bool {
    matches!(mark, 'x' | 'X' | '✓' | '✔' | '✅')
}

/// The mark and the label of a line such as `- [x] label` or `3. [ ] label`.
fn tick_box(line: &str) -> Option<(char, &str)> {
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
        };
        let accounted = outline.parse();
        outline.close_sections();
        for (index, line) in text.lines().enumerate() {
            match accounted[index] {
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
                    self.headings.push(Heading {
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
                Event::Start(Tag::Item) => {
                    open_items += 1;
                    let line = source.trim_start().lines().next().unwrap_or_default();
                    if let Some((mark, label)) = tick_box(line) {
                        let start = span.end - source.trim_start().len();
                        lines[self.line_of(start) - 1] = Line::Task;
                        self.add_box(mark, label, start..span.end);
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

    fn add_box(&mut self, mark: char, label: &str, span: Range<usize>) {
        match self.boxes.last_mut() {
            Some(parent) if parent.span.contains(&span.start) => parent.steps.push(mark),
            _ => self.boxes.push(TickBox {
                mark,
                label: label.into(),
                span,
                steps: Vec::new(),
            }),
        }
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
        let mut above: Vec<&Heading> = Vec::new();
        for heading in self.headings[..before].iter().rev() {
            if above.last().is_none_or(|inner| heading.level < inner.level) {
                above.push(heading);
            }
        }
        above.reverse();
        above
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
