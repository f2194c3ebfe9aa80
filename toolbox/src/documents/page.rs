//! A document as text: its manifest, one page of it, or the whole.

use base::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;

use super::model::{Document, Part};
use crate::arguments::constant;
use crate::error::{Result, bail, ensure};

const MAX_PAGE_ROWS: usize = 200;
const PAGE_LIMIT_BYTES: usize = 3072;
const SAMPLE_BYTES: usize = 160;
/// Parts after these are described only if something in them was left out.
const MAX_LISTED_PARTS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum PartChoice {
    Name(String),
    Index(usize),
}

impl From<String> for PartChoice {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Window {
    /// A sheet's or page's name, or its index from 0
    #[arg(long)]
    pub part: Option<PartChoice>,
    /// The first row, from 0
    #[arg(long, default_value_t = 0)]
    #[serde(default)]
    pub offset: usize,
    /// Rows at most, up to 200
    #[arg(long, default_value_t = 50)]
    #[serde(default = "constant::<50>")]
    pub limit: usize,
    /// Bytes of the first row to skip, to go on with one that was cut
    #[arg(long, default_value_t = 0)]
    #[serde(default)]
    pub skip: usize,
}

/// A page, and what tells it from the other pages of its document.
pub struct Page {
    pub key: String,
    pub text: String,
}

impl Document {
    pub(super) fn manifest(&self, name: &str) -> Page {
        let mut lines = Vec::new();
        for (index, part) in self.parts.iter().enumerate().take(MAX_LISTED_PARTS) {
            let count = part.rows.len();
            let title = format!(
                "{name} ({}) part {index} {:?}{}",
                self.kind,
                part.name,
                part.mark()
            );
            lines.push(format!("{title}: {count} rows"));
            for row in (0..count).filter(|&row| row < 2 || row == count - 1) {
                let sample = clip(&part.rows[row], SAMPLE_BYTES);
                lines.push(format!("  row {row}: {sample}"));
            }
            lines.extend(part.omissions.iter().map(|it| format!("  {it}")));
        }
        if let Some(rest @ [_, ..]) = self.parts.get(MAX_LISTED_PARTS..) {
            let incomplete = rest.iter().filter(|it| !it.omissions.is_empty()).count();
            lines.push(format!(
                "{name}: parts {MAX_LISTED_PARTS} to {} are not listed; {incomplete} of them leave something out, and say what when read",
                self.parts.len() - 1
            ));
        }
        lines.extend(self.omissions.iter().map(|it| format!("{name}: {it}")));
        Page {
            key: "manifest".to_owned(),
            text: lines.join("\n"),
        }
    }

    fn part(&self, choice: Option<&PartChoice>) -> Result<(usize, &Part)> {
        let index = match choice {
            None => Some(0),
            Some(PartChoice::Index(index)) => Some(*index),
            Some(PartChoice::Name(name)) => (self.parts.iter().position(|part| part.name == *name))
                .or_else(|| name.parse().ok()),
        };
        if let Some(index) = index.filter(|index| *index < self.parts.len()) {
            return Ok((index, &self.parts[index]));
        }
        let names = Vec::from_iter(self.parts.iter().map(|part| format!("{:?}", part.name)));
        let names = names.join(", ");
        bail!(
            NotFound,
            "there is no such part; choose one of {}",
            clip(&names, 1000)
        )
    }

    pub(super) fn page(&self, name: &str, window: &Window) -> Result<Page> {
        let (index, part) = self.part(window.part.as_ref())?;
        let title = format!("{:?}{}", part.name, part.mark());
        let offset = window.offset;
        let count = part.rows.len();
        let omissions = part.omissions.iter().chain(&self.omissions);
        let notes: String = omissions.map(|it| format!("\n{it}")).collect();
        ensure!(
            count > 0,
            NotFound,
            "the part {title} of {name} has no rows{notes}"
        );
        ensure!(
            offset < count,
            "offset {offset} is past the end of {title}, whose last row is {}",
            count - 1
        );

        let mut body = String::new();
        let mut room = PAGE_LIMIT_BYTES;
        let mut next = offset;
        let skip = part.rows[offset].floor_char_boundary(window.skip);
        let mut cut = None;
        let limit = window.limit.clamp(1, MAX_PAGE_ROWS);
        for row in part.rows[offset..].iter().take(limit) {
            let row = if next == offset { &row[skip..] } else { row };
            if row.len() > room && next > offset {
                break;
            }
            let shown = &row[..row.floor_char_boundary(room)];
            body.push_str(&format!("\n{next}\t{shown}"));
            room -= shown.len();
            next += 1;
            if shown.len() < row.len() {
                let left = row.len() - shown.len();
                let skip = skip + shown.len();
                cut = Some(format!(
                    "{left} more bytes of this row follow: skip={skip} offset={offset}"
                ));
                break;
            }
        }
        let ending = match (cut, self.parts.get(index + 1)) {
            (Some(cut), _) => cut,
            _ if next < count => format!("more rows follow: offset={next}"),
            (None, Some(after)) => format!("end of {title}; the next part is {:?}", after.name),
            (None, None) => format!("end of {title}, the last part"),
        };
        let notes = if offset == 0 && skip == 0 { &notes } else { "" };
        let last = next - 1;
        Ok(Page {
            key: format!("{title} {offset} {next} {skip}"),
            text: format!("{name} {title} rows {offset}-{last} of {count}{body}{notes}\n{ending}"),
        })
    }

    /// All the rows, with a heading for each part if there are several.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for part in &self.parts {
            if self.parts.len() > 1 {
                text.push_str(&format!("## {}{}\n", part.name, part.mark()));
            }
            text.extend(part.rows.iter().flat_map(|row| [row, "\n"]));
        }
        text
    }

    /// As [`Self::text`], but a PDF starts with its own first line, not with `page 1`.
    pub fn titled_text(&self) -> String {
        let text = self.text();
        let untitled = text.strip_prefix("## page 1\n").map(String::from);
        untitled.unwrap_or(text)
    }

    pub fn has_text(&self) -> bool {
        let mut rows = self.parts.iter().flat_map(|part| &part.rows);
        rows.any(|row| !row.trim().is_empty())
    }

    /// A line for each thing that [`Self::text`] lacks.
    pub fn left_out(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for part in &self.parts {
            lines.extend(
                part.omissions
                    .iter()
                    .map(|it| format!("{}: {it}", part.name)),
            );
        }
        [lines, self.omissions.clone()].concat()
    }
}
