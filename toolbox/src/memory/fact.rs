//! One fact, as a Markdown file with a YAML header.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::ZonedDateTime;
use serde::Deserialize;

use crate::error::{At, Result, err};
use crate::{files, text};

const FILE_LIMIT_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fact {
    pub name: String,
    pub description: String,
    /// Other writers' types are kept, so this is not an enum.
    pub kind: String,
    pub created: String,
    pub last_recalled: Option<String>,
    pub links: Vec<String>,
    pub outcome: Option<String>,
    pub done: bool,
    pub body: String,
    pub file: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    name: Option<String>,
    description: Option<String>,
    r#type: Option<String>,
    created: Option<String>,
    last_recalled: Option<String>,
    links: Option<Vec<String>>,
    outcome: Option<String>,
    status: Option<String>,
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    r#type: Option<String>,
    r#loop: Option<String>,
}

pub fn today() -> String {
    ZonedDateTime::now().date().to_string()
}

pub fn has_name_characters(text: &str) -> bool {
    text.chars()
        .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

pub fn breaks_a_line(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

impl Fact {
    pub fn read(file: &Path) -> Result<Self> {
        let broken = |why: &str| err!("{}: {why}", file.display());
        let content = files::read_text(file, FILE_LIMIT_BYTES)?;
        let (header, body) = text::front_matter(&content)
            .ok_or_else(|| broken("it does not start with a header between two `---` lines"))?;
        let header: Header = text::yaml_header(header).map_err(|why| broken(&why))?;
        let needed = |value: Option<String>, key: &str| {
            value.ok_or_else(|| broken(&format!("its header has no `{key}`")))
        };
        let metadata = header.metadata.unwrap_or_default();
        let description = needed(header.description, "description")?;
        let lines = description.split(breaks_a_line).filter(|it| !it.is_empty());
        let nested_outcome = metadata
            .r#loop
            .filter(|it| it == "error" || it == "success");
        Ok(Self {
            name: needed(header.name, "name")?,
            description: lines.collect::<Vec<_>>().join(" "),
            kind: needed(header.r#type.or(metadata.r#type), "type")?,
            created: header.created.map_or_else(|| day_modified(file), Ok)?,
            last_recalled: header.last_recalled,
            links: header.links.unwrap_or_default(),
            outcome: header.outcome.or(nested_outcome),
            done: header.status.as_deref() == Some("done"),
            body: body.trim().to_owned(),
            file: file.to_owned(),
        })
    }

    /// Writes the fact as one that has not been recalled yet.
    pub fn write(&self) -> Result<()> {
        let mut header = format!(
            "name: {}\ndescription: {}\ntype: {}\ncreated: {}\nlast_recalled: null\nlinks: [{}]",
            quoted(&self.name),
            quoted(&self.description),
            quoted(&self.kind),
            quoted(&self.created),
            Vec::from_iter(self.links.iter().map(|link| quoted(link))).join(", "),
        );
        header.extend(self.outcome.iter().map(|it| format!("\noutcome: {it}")));
        header.extend(self.done.then_some("\nstatus: done"));
        files::replace(&self.file, format!("---\n{header}\n---\n\n{}\n", self.body))
    }

    /// Sets `last_recalled` in the file as it is now, and keeps keys that we do not know.
    pub fn mark_recalled(&self) -> Result<()> {
        let content = files::read_text(&self.file, FILE_LIMIT_BYTES)?;
        let Some((header, body)) = text::front_matter(&content) else {
            return Ok(());
        };
        let stamp = format!("last_recalled: '{}'", today());
        let mut lines: Vec<&str> = header.lines().collect();
        match lines.iter_mut().find(|it| it.starts_with("last_recalled:")) {
            Some(line) => *line = &stamp,
            None => lines.push(&stamp),
        }
        // With no `created` key, the file's time stands for it, and this write would change that
        // time.
        let created = format!("created: {}", quoted(&self.created));
        if !lines.iter().any(|line| line.starts_with("created:")) {
            lines.push(&created);
        }
        let header = lines.join("\n");
        if text::yaml::<Header>(&header).is_err() {
            return Ok(());
        }
        files::replace(&self.file, format!("---\n{header}\n---\n{body}"))
    }

    pub fn index_line(&self) -> String {
        format!(
            "- [[{}]] ({}) — {}\n",
            self.name, self.kind, self.description
        )
    }

    /// Whether every search would find both facts, and get the same answer from them. One word,
    /// such as `staging` for `production`, makes another fact, and so does another order.
    pub fn repeats(&self, other: &Self) -> bool {
        self.body
            .split_whitespace()
            .eq(other.body.split_whitespace())
            && self.words() == other.words()
    }

    /// Whether half of the words in the names and descriptions are shared.
    pub fn resembles(&self, other: &Self) -> bool {
        let ours = BTreeSet::from_iter(self.words());
        let theirs = BTreeSet::from_iter(other.words());
        let shared = ours.intersection(&theirs).count();
        shared > 0 && 2 * shared >= ours.union(&theirs).count()
    }

    /// The description's words, and then those that the name adds.
    fn words(&self) -> Vec<String> {
        let [mut words, mut added] = [&self.description, &self.name].map(|text| {
            let words = text.split(|c: char| !c.is_alphanumeric());
            Vec::from_iter(words.filter(|it| !it.is_empty()).map(str::to_lowercase))
        });
        added.retain(|word| !words.contains(word));
        words.append(&mut added);
        words
    }
}

fn day_modified(file: &Path) -> Result<String> {
    let time = file.metadata().and_then(|it| it.modified()).at(file)?;
    Ok(ZonedDateTime::try_from(time).map_or_else(|_| today(), |time| time.date().to_string()))
}

/// A YAML string in double quotes, so that no reader takes it for a date, a number or a boolean.
fn quoted(text: &str) -> String {
    let escape = |c: char| {
        if breaks_a_line(c) || matches!(c, '"' | '\\' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            return format!("\\u{:04x}", u32::from(c));
        }
        c.to_string()
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
