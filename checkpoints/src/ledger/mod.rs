//! `JOB.log.jsonl`: one line for each brief and each session, shared with bantamkit.

mod briefed;
mod line;

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use base::files::{folder_of, open_regular, require_regular};

pub use line::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the death of the process.
    Lazy,
    /// Survives a power cut as well, and so does every write before it.
    Synced,
}

#[derive(Debug)]
pub struct Ledger {
    path: PathBuf,
}

impl Ledger {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends in one write, so that lines of several processes never mix. A torn last line is
    /// ended first.
    pub fn append(&self, line: &Line, durability: Durability) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true);
        let mut file = require_regular(options.open(&self.path)?)?;
        let is_new = file.metadata()?.len() == 0;
        let mut bytes = Vec::from_iter(ends_mid_line(&file)?.then_some(b'\n'));
        line.write_to(&mut bytes)?;
        file.write_all(&bytes)?;
        if durability == Durability::Synced {
            file.sync_data()?;
            if is_new {
                let _ = File::open(folder_of(&self.path)).and_then(|folder| folder.sync_all());
            }
        }
        Ok(())
    }

    /// Every line that is a JSON object, oldest first. A ledger that is missing has none.
    pub fn lines(&self) -> io::Result<impl Iterator<Item = io::Result<Line>> + use<>> {
        let lines = self
            .open()?
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'));
        Ok(lines.filter_map(|bytes| bytes.map(|bytes| Line::parse(&bytes)).transpose()))
    }

    /// The latest round's accounting lines, without those that an `uncommitted` line has cancelled.
    /// Each is converted as it is read: a parsed line takes ten times the room of its text.
    pub fn accounting<T>(&self, convert: impl Fn(Line) -> T) -> io::Result<Vec<T>> {
        let mut lines = Vec::new();
        let mut latest = std::collections::HashMap::new();
        for line in self.lines()? {
            let line = line?;
            if line.is_accounting() {
                latest.insert(line.unit().map(String::from), lines.len());
                lines.push(Some(convert(line)));
            } else if line.event() == Some(line::ROUND) {
                lines.clear();
                latest.clear();
            } else if line.event() == Some(line::UNCOMMITTED)
                && let Some(place) = latest.remove(&line.unit().map(String::from))
            {
                lines[place] = None;
            }
        }
        Ok(lines.into_iter().flatten().collect())
    }

    /// Whether the unit's last brief line has no accounting line after it.
    pub fn is_briefed(&self, unit: &str) -> io::Result<bool> {
        self.open()?
            .map_or(Ok(false), |file| briefed::is_briefed(&file, unit))
    }

    fn open(&self) -> io::Result<Option<File>> {
        match open_regular(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }
}

fn ends_mid_line(file: &File) -> io::Result<bool> {
    let mut last = *b"\n";
    if let Some(place) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, place)?;
    }
    Ok(last != *b"\n")
}
