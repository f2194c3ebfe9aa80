//! Reading the log of a session or a check, which may still be growing.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use checkpoints::settings::Agent;

/// The agent to use for output that is shown as it was printed.
pub const PLAIN: Agent = Agent::Command(String::new());

/// Whose format a session's log is in, by the name in its record.
pub fn agent(name: Option<&str>) -> Agent {
    let known = name.and_then(executors::agent::recorded);
    known.unwrap_or(PLAIN)
}

/// Passes on each whole line that starts within `bytes`, and gives where they end. `None` if the log
/// is gone. A last line with no newline is whole once the writer `has_ended`.
pub fn each_line(
    path: &Path,
    bytes: Range<u64>,
    has_ended: bool,
    mut take: impl FnMut(&[u8]),
) -> Option<u64> {
    let mut log = BufReader::new(File::open(path).ok()?);
    let mut offset = log.seek(SeekFrom::Start(bytes.start)).ok()?;
    let mut line = Vec::new();
    while offset < bytes.end
        && log.read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
        && (has_ended || line.ends_with(b"\n"))
    {
        offset += line.len() as u64;
        take(&line);
        line.clear();
    }
    Some(offset)
}
