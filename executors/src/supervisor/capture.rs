//! From a child's pipes to the log and, for an agent, its transcript.

use std::io::{ErrorKind, PipeReader, Read};
use std::mem::replace;

use base::secrets::{self, Secrets};
use checkpoints::settings::Agent;

use super::dialogue::Dialogue;
use super::log::Log;
use super::{Progress, TaskSpec};
use crate::agent::Transcript;

/// A longer line is taken in pieces.
const LONGEST_LINE: usize = 4 << 20;
/// This much of a piece's end is held back for the next piece, in case it is the start of a secret.
const HELD_BACK: usize = 4 << 10;
const CHUNK: usize = 64 << 10;
/// Only the end of plain output matters to a transcript, however much of it comes at once.
const PLAIN_LINES_PER_CHUNK: usize = 200;

pub(super) struct Stream {
    pub pipe: PipeReader,
    is_stderr: bool,
    pending: Vec<u8>,
}

impl Stream {
    pub fn new(pipe: PipeReader, is_stderr: bool) -> std::io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self {
            pipe,
            is_stderr,
            pending: Vec::new(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadResult {
    Data,
    Empty,
    Closed,
}

pub(super) struct Capture {
    pub log: Log,
    pub transcript: Option<Transcript>,
    pub secrets: Secrets,
    pub dialogue: Option<Dialogue>,
    has_events: bool,
    last_line: String,
    buffer: Vec<u8>,
}

impl Capture {
    pub fn new(spec: &TaskSpec, dialogue: Option<Dialogue>) -> std::io::Result<Self> {
        let secrets = Secrets::gather(std::env::vars_os(), &spec.secret_files);
        secrets::learn(&secrets);
        let watch = spec.agent.as_ref().map(|agent| &agent.watch);
        Ok(Self {
            log: Log::create(&spec.log, spec.max_log_bytes)?,
            transcript: watch.cloned().map(Transcript::new),
            secrets,
            dialogue,
            has_events: watch.is_some_and(|watch| !matches!(watch.agent, Agent::Command(_))),
            last_line: String::new(),
            buffer: vec![0; CHUNK],
        })
    }

    pub fn read(&mut self, stream: &mut Stream) -> ReadResult {
        let count = match stream.pipe.read(&mut self.buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return ReadResult::Empty;
            }
            Ok(0) | Err(_) => {
                self.flush(stream);
                return ReadResult::Closed;
            }
            Ok(count) => count,
        };
        if let Some(dialogue) = self.dialogue.as_mut().filter(|_| !stream.is_stderr) {
            dialogue.client.stdout(&self.buffer[..count]);
            self.take_records(false);
            return ReadResult::Data;
        }
        let whole =
            memchr::memrchr(b'\n', &self.buffer[..count]).map(|end| stream.pending.len() + end + 1);
        stream.pending.extend_from_slice(&self.buffer[..count]);
        if let Some(whole) = whole {
            // A private key is known by its first line, so its lines are masked together.
            let whole = secrets::unfinished_key(&stream.pending[..whole]).unwrap_or(whole);
            if whole > 0 {
                self.take(&stream.pending[..whole], stream.is_stderr);
            }
            stream.pending.drain(..whole);
            stream.pending.shrink_to(2 * CHUNK);
        } else if stream.pending.len() >= LONGEST_LINE {
            let mut masked = self.secrets.mask_bytes(&stream.pending).into_owned();
            let held_back = masked.split_off(masked.len().saturating_sub(HELD_BACK));
            stream.pending = masked;
            self.flush(stream);
            stream.pending = held_back;
        }
        ReadResult::Data
    }

    pub fn flush(&mut self, stream: &mut Stream) {
        if !stream.pending.is_empty() {
            stream.pending.push(b'\n');
            self.take(&stream.pending, stream.is_stderr);
            stream.pending.clear();
        }
        self.take_records(!stream.is_stderr);
    }

    fn take_records(&mut self, is_last: bool) {
        let records = (self.dialogue.as_mut()).map(|it| it.client.take_records(is_last));
        if let Some(records) = records.filter(|it| !it.is_empty()) {
            self.take(&records, false);
        }
    }

    /// `lines` ends in a newline. It is masked here, before anything can cut a secret in two.
    fn take(&mut self, lines: &[u8], is_stderr: bool) {
        let lines = &*self.secrets.mask_bytes(lines);
        if let Some(dialogue) = self.dialogue.as_mut().filter(|_| is_stderr) {
            dialogue.client.stderr(lines);
            self.take_records(false);
        }
        match &mut self.transcript {
            Some(transcript) if self.has_events && !is_stderr => {
                let mut logged = Vec::with_capacity(lines.len());
                for line in split_lines(lines).filter(|line| transcript.stdout_line(line)) {
                    logged.extend_from_slice(line);
                    logged.push(b'\n');
                }
                return self.log.write(&logged);
            }
            Some(transcript) => {
                for line in split_lines(last_lines(lines, PLAIN_LINES_PER_CHUNK)) {
                    if is_stderr {
                        transcript.stderr_line(line);
                    } else {
                        let _ = transcript.stdout_line(line);
                    }
                }
            }
            None => {
                let last = last_lines(lines, 1);
                self.last_line = String::from_utf8_lossy(&last[..120.min(last.len() - 1)]).into();
            }
        }
        self.log.write(lines);
    }

    pub fn progress(&self) -> Progress {
        let Some(transcript) = &self.transcript else {
            return Progress {
                activity: self.last_line.clone(),
                ..Progress::default()
            };
        };
        Progress {
            activity: self.secrets.mask(&transcript.activity()),
            usage: transcript.usage(),
            model: transcript.model().map(String::from),
            elapsed_ms: 0,
        }
    }
}

fn split_lines(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', lines).map(move |end| &lines[replace(&mut start, end + 1)..end])
}

fn last_lines(lines: &[u8], count: usize) -> &[u8] {
    let before = memchr::memrchr_iter(b'\n', lines).nth(count);
    &lines[before.map_or(0, |end| end + 1)..]
}
