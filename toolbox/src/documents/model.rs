//! What every kind of document is read into: named parts of numbered rows.

use serde::{Deserialize, Serialize};

/// How much text is kept of one document.
const TEXT_LIMIT_BYTES: usize = 16 << 20;
const MAX_ROWS: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Document {
    /// `text`, `html`, `docx`, `xlsx` or `pdf`.
    pub kind: String,
    pub parts: Vec<Part>,
    /// A line for each thing that is left out and belongs to no one part.
    pub omissions: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    /// A sheet that the workbook does not show.
    pub is_hidden: bool,
    pub rows: Vec<String>,
    /// A line for each thing that the part holds and its rows do not.
    pub omissions: Vec<String>,
}

impl Part {
    /// What follows the part's name wherever it is shown.
    pub fn mark(&self) -> &'static str {
        if self.is_hidden {
            " [hidden sheet]"
        } else {
            ""
        }
    }
}

/// Adds text to a row, between `~~` if it is struck out. Neighbouring struck pieces share their marks.
pub fn push_text(row: &mut String, text: &str, is_struck: bool) {
    if !is_struck || text.trim().is_empty() {
        return row.push_str(text);
    }
    let kept = row.trim_end_matches(' ').len();
    let (space, text) = text.split_at(text.len() - text.trim_start().len());
    if row[..kept].ends_with("~~") {
        row.replace_range(kept - 2..kept, "");
        row.push_str(space);
    } else {
        row.extend([space, "~~"]);
    }
    let (text, space) = text.split_at(text.trim_end().len());
    row.extend([text, "~~", space]);
}

pub fn omission(subject: &str, detail: &str) -> String {
    format!("left out ({subject}): {detail}")
}

/// The omission of `count` things, if there are any.
pub fn counted(subject: &str, count: usize, what: &str) -> Option<String> {
    (count > 0).then(|| omission(subject, &format!("{count} {what}")))
}

/// Collects a document's rows, up to the limits.
#[derive(Default)]
pub struct Builder {
    parts: Vec<Part>,
    pub omissions: Vec<String>,
    bytes: usize,
    rows: usize,
    /// Rows are being dropped, so a reader can stop.
    pub is_full: bool,
}

impl Builder {
    pub fn start_part(&mut self, name: &str) {
        self.parts.push(Part {
            name: name.to_owned(),
            ..Part::default()
        });
    }

    /// The latest part. Until one is started, that is the whole `document`.
    pub fn part(&mut self) -> &mut Part {
        if self.parts.is_empty() {
            self.start_part("document");
        }
        let last = self.parts.len() - 1;
        &mut self.parts[last]
    }

    pub fn push(&mut self, row: &str) {
        self.is_full |= self.rows == MAX_ROWS;
        if self.is_full {
            return;
        }
        let kept = &row[..row.floor_char_boundary(TEXT_LIMIT_BYTES - self.bytes)];
        self.is_full = kept.len() < row.len();
        self.bytes += kept.len();
        self.rows += 1;
        self.part().rows.push(kept.replace(['\n', '\r'], " "));
    }

    /// Adds the row without its outer white space, unless nothing is left. Leading tabs are cells.
    pub fn push_trimmed(&mut self, row: &str) {
        let row = row.trim_start_matches(|c: char| c.is_whitespace() && c != '\t');
        if !row.trim().is_empty() {
            self.push(row.trim_end());
        }
    }

    pub fn finish(mut self, kind: &str) -> Document {
        if self.is_full {
            let Self { rows, bytes, .. } = self;
            let detail = format!("all after the first {rows} rows and {bytes} bytes of text");
            self.omissions.push(omission("size-cap", &detail));
        }
        // A document with no rows still has a part to describe.
        self.part();
        Document {
            kind: kind.to_owned(),
            parts: self.parts,
            omissions: self.omissions,
        }
    }
}
