//! Another tool's file, read with the same limits, decoding and positions as a job.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Source, json, text};
use crate::problem::{Kind, Problems, RawProblem};

pub struct ForeignFile {
    path: PathBuf,
    text: String,
}

impl ForeignFile {
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let file = Self::new(path, &text::read_text(path)?);
        if file.text.trim().is_empty() {
            return Err(file.locate(vec![super::empty()]));
        }
        Ok(file)
    }

    /// Text that was taken out of the file in some other way.
    pub fn new(path: &Path, text: &str) -> Self {
        Self {
            path: path.to_owned(),
            text: base::text::unix_line_ends(text),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its lines end in `\n`, however they were saved.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The JSON value in a part of the text. It may have comments and trailing commas.
    pub fn json(&self, part: Range<usize>) -> Result<Value, Problems> {
        let text = &self.text[part.clone()];
        if let Some(value) = json::parse_plain(text) {
            return Ok(value);
        }
        let mut faults = Vec::new();
        match json::parse(text).map(|(_, tree)| tree.to_value(&mut faults)) {
            Ok(value) if faults.is_empty() => return Ok(value),
            Ok(_) => {}
            Err(fault) => faults.push(fault),
        }
        for fault in &mut faults {
            fault.offset = Some(part.start + fault.offset.unwrap_or(0));
        }
        Err(self.locate(faults))
    }

    /// A problem at a JSON pointer into a part of the text, or at its start if it is not JSON.
    pub fn problem(&self, part: Range<usize>, pointer: &str, message: &str, fix: &str) -> Problems {
        let mut path = base::json::pointer_steps(&format!("/{pointer}"));
        path.retain(|step| !step.is_empty());
        let within =
            json::parse(&self.text[part.clone()]).map_or(0, |(_, tree)| tree.offset_of(&path));
        self.locate(vec![RawProblem {
            kind: Kind::Schema,
            path,
            ..RawProblem::syntax(part.start + within, message, fix)
        }])
    }

    fn locate(&self, faults: Vec<RawProblem>) -> Problems {
        Source::json(&self.path, self.text.clone().into()).locate(faults)
    }
}
