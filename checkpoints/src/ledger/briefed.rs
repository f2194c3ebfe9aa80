//! Whether a unit is briefed, read from the ledger's end so that a long ledger costs no more.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::line::{BRIEF, Line, UNCOMMITTED};

const FIRST_READ_BYTES: u64 = 4 << 10;

/// Reads a longer and longer end of the file, until that holds the answer.
pub(super) fn is_briefed(file: &File, unit: &str) -> io::Result<bool> {
    let length = file.metadata()?.len();
    let mut size = FIRST_READ_BYTES.min(length);
    loop {
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, length - size)?;
        let mut lines = bytes.split(|&byte| byte == b'\n');
        if size < length {
            // The first line may be cut.
            lines.next();
        }
        let answer = decide(lines.rev().filter_map(Line::parse), unit);
        if answer.is_some() || size == length {
            return Ok(answer == Some(true));
        }
        size = (size * 8).min(length);
    }
}

/// A `brief` line marks the unit as briefed, and any other line clears the mark. An `uncommitted`
/// line undoes the last clearing. `None` if these lines do not tell.
fn decide(newest_first: impl Iterator<Item = Line>, unit: &str) -> Option<bool> {
    let mut is_undoing = false;
    for line in newest_first.filter(|line| line.unit() == Some(unit)) {
        match line.event() {
            Some(UNCOMMITTED) => is_undoing = true,
            event if !is_undoing => return Some(event == Some(BRIEF)),
            event => is_undoing = event == Some(BRIEF),
        }
    }
    None
}
