//! What every kind of document is read into: named parts of numbered rows.

use serde::{Deserialize, Serialize};

/// How much text is kept of one document.
pub const TEXT_LIMIT_BYTES: usize = 16 << 20;
const MAX_ROWS: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Document {
    /// `text`, `html`, `docx`, `xlsx` or `pdf`.
    pub kind: String,
    pub parts: Vec<Part>,
    /// What belongs to no one part.
    pub omissions: Vec<Omission>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub rows: Vec<String>,
    pub omissions: Vec<Omission>,
}

/// Something that the file holds and the rows do not.
#[derive(Debug, Serialize, Deserialize)]
pub struct Omission {
    pub subject: String,
    pub detail: String,
}

impl Omission {
    pub fn new(subject: &str, detail: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            detail: detail.into(),
        }
    }

    /// `None` for a count of zero.
    pub fn counted(subject: &str, count: usize, what: &str) -> Option<Self> {
        (count > 0).then(|| Self::new(subject, format!("{count} {what}")))
    }
}

impl std::fmt::Display for Omission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "left out ({}): {}", self.subject, self.detail)
    }
}

/// Collects a document's rows, up to the limits.
#[derive(Default)]
pub struct Builder {
    parts: Vec<Part>,
    omissions: Vec<Omission>,
    bytes: usize,
    rows: usize,
    full: bool,
}

impl Builder {
    pub fn with_one_part() -> Self {
        let mut builder = Self::default();
        builder.start_part("document");
        builder
    }

    pub fn start_part(&mut self, name: &str) {
        self.parts.push(Part {
            name: name.to_owned(),
            ..Part::default()
        });
    }

    /// True once rows are being dropped, so that a reader can stop.
    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn rows_in_part(&self) -> usize {
        self.parts.last().map_or(0, |part| part.rows.len())
    }

    pub fn push(&mut self, row: &str) {
        self.full |= self.rows == MAX_ROWS;
        if self.full {
            return;
        }
        let Some(part) = self.parts.last_mut() else {
            return;
        };
        let kept = &row[..row.floor_char_boundary(TEXT_LIMIT_BYTES - self.bytes)];
        self.full = kept.len() < row.len();
        self.bytes += kept.len();
        self.rows += 1;
        part.rows.push(kept.replace(['\n', '\r'], " "));
    }

    /// Adds the row without its outer white space, unless nothing is left.
    pub fn push_trimmed(&mut self, row: &str) {
        if !row.trim().is_empty() {
            self.push(
                row.trim_matches(|c: char| c.is_whitespace() && c != '\t')
                    .trim_end(),
            );
        }
    }

    pub fn omit_from_part(&mut self, omissions: impl IntoIterator<Item = Omission>) {
        if let Some(part) = self.parts.last_mut() {
            part.omissions.extend(omissions);
        }
    }

    pub fn omit(&mut self, omissions: impl IntoIterator<Item = Omission>) {
        self.omissions.extend(omissions);
    }

    pub fn finish(mut self, kind: &str) -> Document {
        if self.full {
            let detail = format!(
                "all after the first {} rows and {} bytes of text",
                self.rows, self.bytes
            );
            self.omissions.push(Omission::new("size-cap", detail));
        }
        Document {
            kind: kind.to_owned(),
            parts: self.parts,
            omissions: self.omissions,
        }
    }
}
