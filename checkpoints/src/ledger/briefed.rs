//! Which units are briefed, from an index that grows out from the ledger's end.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::Deserialize;
use serde_json::Value;

use super::line::{BRIEF, UNCOMMITTED, read_object};

const FIRST_CHUNK: u64 = 4 << 10;
const LARGEST_CHUNK: u64 = 1 << 20;
/// The index remembers this many of the last bytes, to notice a file that was rewritten in place.
const WITNESS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mark {
    Brief,
    Uncommitted,
    Cleared,
}

/// The marks of the whole lines in `start..end`.
#[derive(Debug, Default)]
pub(super) struct Index {
    inode: u64,
    start: u64,
    end: u64,
    witness: Vec<u8>,
    marks: HashMap<String, VecDeque<Mark>>,
}

impl Index {
    pub fn is_briefed(&mut self, file: &File, unit: &str) -> io::Result<bool> {
        let unfinished_line = self.catch_up(file)?;
        let newest = mark(&unfinished_line)
            .filter(|(id, _)| id == unit)
            .map(|(_, mark)| mark);
        let mut chunk = FIRST_CHUNK;
        loop {
            let marks = self
                .marks
                .get(unit)
                .into_iter()
                .flatten()
                .copied()
                .chain(newest);
            match marks.clone().next_back() {
                Some(Mark::Brief) => return Ok(true),
                Some(Mark::Cleared) => return Ok(false),
                _ if self.start == 0 => return Ok(replay(marks)),
                _ => {}
            }
            let (start, bytes) = lines_before(file, self.start, chunk)?;
            for (id, mark) in bytes.rsplit(|&byte| byte == b'\n').filter_map(mark) {
                self.marks.entry(id).or_default().push_front(mark);
            }
            self.start = start;
            chunk = (chunk * 4).min(LARGEST_CHUNK);
        }
    }

    /// Takes in what was appended, and returns a last line that has no end yet.
    fn catch_up(&mut self, file: &File) -> io::Result<Vec<u8>> {
        let metadata = file.metadata()?;
        let is_same_file = metadata.ino() == self.inode
            && metadata.len() >= self.end
            && metadata.len() - self.end <= LARGEST_CHUNK
            && witness(file, self.end)? == self.witness;
        if !is_same_file {
            let (start, _) = lines_before(file, metadata.len(), FIRST_CHUNK)?;
            *self = Self {
                inode: metadata.ino(),
                start,
                end: start,
                ..Self::default()
            };
        }
        let mut bytes = read(file, self.end, metadata.len())?;
        let whole = bytes
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1);
        let unfinished_line = bytes.split_off(whole);
        self.witness = witness(file, self.end + whole as u64)?;
        self.end += whole as u64;
        for (id, mark) in bytes.split(|&byte| byte == b'\n').filter_map(mark) {
            self.marks.entry(id).or_default().push_back(mark);
        }
        Ok(unfinished_line)
    }
}

/// An `uncommitted` line restores the value from before the last clearing.
fn replay(marks: impl Iterator<Item = Mark>) -> bool {
    let step = |(briefed, before), mark| match mark {
        Mark::Brief => (true, before),
        Mark::Uncommitted => (before, before),
        Mark::Cleared => (false, briefed),
    };
    marks.fold((false, false), step).0
}

fn mark(line: &[u8]) -> Option<(String, Mark)> {
    #[derive(Deserialize)]
    struct Keys {
        unit: String,
        #[serde(default)]
        event: Value,
    }
    let Keys { unit, event } = read_object(line)?;
    let mark = match event.as_str() {
        Some(BRIEF) => Mark::Brief,
        Some(UNCOMMITTED) => Mark::Uncommitted,
        _ => Mark::Cleared,
    };
    Some((unit, mark))
}

/// About `size` bytes before `end`, from the start of a line, and the offset of that start.
fn lines_before(file: &File, end: u64, mut size: u64) -> io::Result<(u64, Vec<u8>)> {
    loop {
        let start = end.saturating_sub(size);
        let mut bytes = read(file, start, end)?;
        if start == 0 {
            return Ok((0, bytes));
        }
        if let Some(newline) = bytes[..bytes.len() - 1]
            .iter()
            .position(|&byte| byte == b'\n')
        {
            return Ok((start + newline as u64 + 1, bytes.split_off(newline + 1)));
        }
        size *= 4;
    }
}

fn witness(file: &File, end: u64) -> io::Result<Vec<u8>> {
    read(file, end.saturating_sub(WITNESS), end)
}

fn read(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}
