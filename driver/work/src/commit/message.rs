//! The messages that a unit's commits may get. Each function gives several, the best first, since
//! only trying them tells what a hook accepts.

use base::text;
use checkpoints::job::Unit;
use job::Project;
use repo::git::{conventional, trailers};

/// For a hook that refuses the unit's own title in every form.
const GENERIC_TITLE: &str = "finish a unit of the job";
const SHORT_SUBJECT: usize = 50;
const BODY_WIDTH: usize = 72;

pub struct Wording<'a> {
    unit: &'a Unit,
    /// The setting `commit_message`.
    template: Option<&'a str>,
    is_conventional: bool,
}

impl<'a> Wording<'a> {
    pub fn of(project: &'a Project, unit: &'a Unit) -> Self {
        Self {
            unit,
            template: project.settings.commit_message.as_deref(),
            is_conventional: project.repo.uses_conventional_commits(),
        }
    }

    /// For the commit of what a session left uncommitted.
    pub fn for_the_rest(&self, summary: Option<&str>) -> Vec<String> {
        let summary = text::one_line(summary.unwrap_or_default(), 500);
        let mut title = text::one_line(&self.unit.title, 200);
        // A unit with no title of its own is better described by what was done.
        if self.unit.title == self.unit.id && !summary.is_empty() {
            title = text::clip(&summary, 72).into();
        }
        let body = if summary == title { "" } else { &summary };
        self.forms(&title, body)
    }

    /// For a commit of the agent's own. The first is `message` itself if that follows the
    /// repository's convention, and has the template's trailers.
    pub fn for_agents_commit(&self, message: &str) -> Vec<String> {
        let (text, own_trailers) = trailers::split(message);
        let (title, body) = text.split_once('\n').unwrap_or((text, ""));
        let mut best = message.to_owned();
        if self.is_conventional && !title.is_empty() {
            best = message.replacen(title, &conventional::subject(title), 1);
        }
        let filled = self.template.map(|template| self.fill(template, title));
        best = trailers::add(&best, trailers::split(&filled.unwrap_or_default()).1);
        let others = self.forms(title, body.trim()).into_iter();
        distinct(
            [best]
                .into_iter()
                .chain(others.map(|it| trailers::add(&it, own_trailers))),
        )
    }

    /// Messages that say nothing of the unit's work, and so suit any.
    pub fn generic(&self) -> Vec<String> {
        let headings = match self.template {
            Some(template) => vec![self.fill(template, GENERIC_TITLE)],
            None => vec![
                format!("chore: {GENERIC_TITLE}"),
                format!("feat: {GENERIC_TITLE}"),
                GENERIC_TITLE.replacen('f', "F", 1),
            ],
        };
        headings.iter().map(|it| compose(it, "")).collect()
    }

    fn forms(&self, title: &str, body: &str) -> Vec<String> {
        let (headings, short) = if let Some(template) = self.template {
            let title_in_brief = shorten(&title.to_lowercase(), SHORT_SUBJECT - 10);
            let short = vec![self.fill(template, &title_in_brief)];
            (vec![self.fill(template, title)], short)
        } else {
            let typed = conventional::subject(title);
            let mut short = [title, &typed.to_lowercase()].map(|it| shorten(it, SHORT_SUBJECT));
            let mut headings = [title.to_owned(), typed];
            if self.is_conventional {
                headings.reverse();
                short.reverse();
            }
            (headings.into(), short.into())
        };
        let whole = headings.iter().map(|it| compose(it, &wrap(body)));
        let short = short.iter().map(|it| compose(it, ""));
        distinct(whole.chain(short).chain(self.generic()))
    }

    fn fill(&self, template: &str, title: &str) -> String {
        let parts = template
            .split("{unit}")
            .map(|it| it.replace("{title}", title));
        Vec::from_iter(parts).join(&text::one_line(&self.unit.id, 100))
    }
}

/// Trailers that end the heading go below the body, since git finds them only in the last paragraph.
fn compose(heading: &str, body: &str) -> String {
    let (text, trailers) = trailers::split(heading);
    let mut paragraphs = vec![text, body, trailers];
    paragraphs.retain(|it| !it.is_empty());
    paragraphs.join("\n\n") + "\n"
}

fn wrap(body: &str) -> String {
    let lines = body
        .lines()
        .map(|line| fill_lines(line, BODY_WIDTH).join("\n"));
    Vec::from_iter(lines).join("\n")
}

/// The first words that fit, with no full stop.
fn shorten(subject: &str, width: usize) -> String {
    let lines = fill_lines(subject, width);
    let first = lines.first().map_or("", String::as_str);
    first.trim_end_matches(['.', ',']).to_owned()
}

/// Breaks at spaces only, so a longer word has a line to itself.
fn fill_lines(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

fn distinct(messages: impl Iterator<Item = String>) -> Vec<String> {
    let mut all = Vec::new();
    for message in messages {
        if !all.contains(&message) {
            all.push(message);
        }
    }
    all
}
