//! Reading a file of JSON lines that a CLI is still writing.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde_json::Value;

use super::event;

/// Longer lines are tool output, and are passed over in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub(super) struct GrowingFile {
    path: PathBuf,
    /// Where the first line starts that has not been read whole.
    offset: u64,
}

impl GrowingFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// `None` at the end of what has been written so far. A line that is not JSON is `Null`.
    pub fn next_line(&mut self) -> Option<Value> {
        // Opened anew each time, since a session may have any number of these.
        let mut file = base::files::open_regular(&self.path).ok()?;
        file.seek(SeekFrom::Start(self.offset)).ok()?;
        let mut line = Vec::new();
        let mut reader = BufReader::new(file.take(MAX_LINE_BYTES));
        let length = reader.read_until(b'\n', &mut line).ok()? as u64;
        if !line.ends_with(b"\n") && length < MAX_LINE_BYTES {
            return None;
        }
        self.offset += length;
        Some(event::parse(&line).unwrap_or_default())
    }
}
