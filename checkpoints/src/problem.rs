//! What is wrong with a file, where, and how to mend it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// The stage that found a problem. Earlier stages sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Unreadable,
    Syntax,
    Schema,
    DuplicateId,
    Graph,
    /// The job is well formed, but cannot be run as it is.
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub kind: Kind,
    pub file: PathBuf,
    /// `None` when the file could not be read at all.
    pub position: Option<Position>,
    /// The value's place in the document, such as `plan/units/0/status`.
    pub pointer: String,
    pub message: String,
    pub fix: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", shown(&self.file))?;
        if let Some(Position { line, column }) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        let message = printable(&self.message);
        let fix = printable(&self.fix);
        write!(f, ": {message}\n  fix: {fix}")
    }
}

/// Everything that is wrong with the input, in the order of its lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, thiserror::Error)]
pub struct Problems {
    pub list: Vec<Problem>,
    /// How many more there are than [`Problems::MOST_LISTED`].
    pub omitted: usize,
}

impl Problems {
    pub const MOST_LISTED: usize = 100;

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.list.extend(other.list);
        self.omitted += other.omitted;
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.is_empty() { Ok(()) } else { Err(self) }
    }

    pub(crate) fn unreadable(file: &Path, message: String, fix: &str) -> Self {
        let problem = Problem {
            kind: Kind::Unreadable,
            file: file.to_owned(),
            position: None,
            pointer: String::new(),
            message,
            fix: fix.to_owned(),
        };
        Self {
            list: vec![problem],
            omitted: 0,
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.list.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))?;
        if self.omitted > 0 {
            write!(f, "\nand {} more problems", self.omitted)?;
        }
        Ok(())
    }
}

/// Why a change to a job file was not made. The file is as it was.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file on disk is not a valid job.
    #[error(transparent)]
    Invalid(#[from] Problems),
    /// The change itself is at fault.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Locked(String),
    #[error("cannot write {}: {cause}", shown(.path))]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot append to {}: {cause}", shown(.path))]
    Ledger { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write {
            path: path.to_owned(),
            cause,
        }
    }
}

/// A problem whose line has not been looked up yet.
#[derive(Clone, Debug)]
pub(crate) struct RawProblem {
    pub kind: Kind,
    /// Keys and array indexes, from the root.
    pub path: Vec<String>,
    /// A byte offset, where the parser knew one.
    pub offset: Option<usize>,
    pub message: String,
    pub fix: String,
}

impl RawProblem {
    pub fn at(kind: Kind, path: &[&str], message: String, fix: impl Into<String>) -> Self {
        let path = path.iter().map(|step| step.to_string()).collect();
        Self {
            kind,
            path,
            offset: None,
            message,
            fix: fix.into(),
        }
    }

    /// Prefixes the problem's path with that of the unit at `index`.
    pub fn in_unit(mut self, index: usize) -> Self {
        let unit = ["plan".into(), "units".into(), index.to_string()];
        self.path.splice(..0, unit);
        self
    }

    pub fn syntax(offset: usize, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            offset: Some(offset),
            ..Self::at(Kind::Syntax, &[], message.into(), fix)
        }
    }
}

/// For faults of a value that is in no file yet.
pub(crate) fn in_one_line(faults: &[RawProblem]) -> String {
    let reasons = faults
        .iter()
        .take(10)
        .map(|fault| format!("{} ({})", fault.message, fault.fix));
    reasons.collect::<Vec<_>>().join("; ")
}

/// Escapes every character that could move a terminal's cursor or reorder its text.
fn printable(text: &str) -> String {
    base::terminal::escape(text, |c| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || matches!(
                c,
                '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
            )
    })
}

/// A user's text for a message: printable, in quotes, and cut if it is long.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", shortened(text))
}

pub(crate) fn shortened(text: &str) -> String {
    printable(&base::text::clip(text, 120))
}

pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let folded = fold(word);
    let length = folded.chars().count();
    if length > 64 {
        return None;
    }
    let tolerance = (length / 3).clamp(usize::from(length > 1), 3);
    (candidates.into_iter())
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 12)
        .map(|candidate| (strsim::osa_distance(&folded, &fold(candidate)), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Drops the differences between `depends_on`, `dependsOn` and `Depends-On`.
pub(crate) fn fold(word: &str) -> String {
    let letters = word
        .chars()
        .filter(|c| !matches!(c, '_' | '-') && !c.is_whitespace());
    letters.flat_map(char::to_lowercase).collect()
}
