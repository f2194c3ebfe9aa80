//! A log that keeps the start and the end of any amount of output.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::tail::Tail;

const LONGEST_TAIL: usize = 256 << 10;
/// Compilers put the cause first, and test runners last.
const EXCERPT_HEAD: usize = 2 << 10;
const EXCERPT_TAIL: usize = 6 << 10;

/// The tail's bytes. If some were dropped, a note says so, and they start at a whole line.
fn with_gap_note(tail: &Tail) -> Vec<u8> {
    let kept = tail.bytes();
    if tail.dropped() == 0 {
        return kept.to_vec();
    }
    let line_start = memchr::memchr(b'\n', kept)
        .map(|end| end + 1)
        .filter(|start| *start < kept.len())
        .unwrap_or(0);
    let left_out = tail.dropped() + line_start as u64;
    let note = format!("\n[{left_out} bytes left out]\n");
    [note.as_bytes(), &kept[line_start..]].concat()
}

/// How much goes straight to the file, and how much of the end is kept beyond that.
fn head_and_tail_bytes(max_bytes: u64) -> (usize, usize) {
    let max_bytes = usize::try_from(max_bytes).unwrap_or(usize::MAX);
    let tail = LONGEST_TAIL.min(max_bytes / 4);
    // The note on what was left out needs room too.
    ((max_bytes - tail).saturating_sub(64), tail)
}

/// Whether a log of this length is sure to hold all of the output.
pub fn is_whole(length: usize, max_bytes: u64) -> bool {
    length <= head_and_tail_bytes(max_bytes).0
}

/// The start and the end of some output.
struct Excerpt {
    head: Vec<u8>,
    tail: Tail,
}

impl Excerpt {
    fn new() -> Self {
        Self {
            head: Vec::new(),
            tail: Tail::new(EXCERPT_TAIL),
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at((EXCERPT_HEAD - self.head.len()).min(bytes.len()));
        self.head.extend_from_slice(head);
        self.tail.push(tail);
    }

    fn finish(mut self) -> String {
        self.head.extend(with_gap_note(&self.tail));
        String::from_utf8_lossy(&self.head).trim_end().to_owned()
    }
}

/// As [`Ended::excerpt`](super::Ended::excerpt), for output that is masked already.
pub fn excerpt(output: &str) -> String {
    let mut excerpt = Excerpt::new();
    excerpt.push(output.as_bytes());
    excerpt.finish()
}

pub(super) struct Log {
    file: File,
    /// How much more goes straight to the file.
    room: usize,
    overflow: Tail,
    excerpt: Excerpt,
}

impl Log {
    pub fn create(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let (room, tail) = head_and_tail_bytes(max_bytes);
        Ok(Self {
            file: File::create(path)?,
            room,
            overflow: Tail::new(tail),
            excerpt: Excerpt::new(),
        })
    }

    /// A log that cannot be written is no reason to lose the session.
    pub fn write(&mut self, masked: &[u8]) {
        let (now, later) = masked.split_at(self.room.min(masked.len()));
        let _ = self.file.write_all(now);
        self.room -= now.len();
        self.overflow.push(later);
        self.excerpt.push(masked);
    }

    /// Gives the excerpt.
    pub fn finish(mut self) -> String {
        let _ = self.file.write_all(&with_gap_note(&self.overflow));
        self.excerpt.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_first_and_last_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = Log::create(&path, 4096).unwrap();
        (0..10_000).for_each(|number| log.write(format!("line {number}\n").as_bytes()));
        let excerpt = log.finish();
        let text = std::fs::read_to_string(path).unwrap();
        assert!(text.len() <= 4096);
        for kept in [text.trim_end(), &excerpt] {
            assert!(
                kept.starts_with("line 0\n")
                    && kept.ends_with("line 9999")
                    && kept.contains("bytes left out")
            );
        }
    }
}
