//! What a session has read, so that it is not sent the same page twice.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::page::Page;
use super::parse::FILE_LIMIT_BYTES;
use crate::{PathScope, files};

#[derive(Default)]
pub struct Graph {
    /// In the order of their first reads.
    files: Vec<Seen>,
}

#[derive(Default)]
struct Seen {
    path: PathBuf,
    name: String,
    tool: &'static str,
    reads: usize,
    /// Of the file, when it was last read.
    hash: String,
    changed: bool,
    /// The hash of each page as it was last sent.
    pages: HashMap<String, String>,
}

/// One successful read of a file.
pub struct ReadRecord<'a> {
    pub path: &'a Path,
    pub name: &'a str,
    pub hash: &'a str,
    pub tool: &'static str,
    /// The caller has lost the earlier copy.
    pub again: bool,
}

impl Graph {
    /// Notes the read, and gives what to reply.
    pub fn record(&mut self, reading: &ReadRecord, page: Page) -> String {
        let ReadRecord {
            path,
            name,
            hash,
            tool,
            again,
        } = *reading;
        let at = self
            .files
            .iter()
            .position(|it| it.path == path)
            .unwrap_or_else(|| {
                self.files.push(Seen {
                    path: path.into(),
                    name: name.into(),
                    hash: hash.into(),
                    tool,
                    ..Seen::default()
                });
                self.files.len() - 1
            });
        let seen = &mut self.files[at];
        seen.reads += 1;
        seen.changed |= seen.hash != hash;
        seen.hash = hash.to_owned();
        let page_hash = files::sha256(&page.text);
        let number = seen.reads;
        match seen.pages.insert(page.key, page_hash.clone()) {
            Some(before) if before != page_hash => format!(
                "[file-graph] {name} has changed (read {number})\n{}",
                page.text
            ),
            Some(_) if !again => format!(
                "[file-graph] {name}: this page is as you last read it (read {number}, {} bytes saved); again=true repeats it",
                page.text.len()
            ),
            _ => page.text,
        }
    }

    /// A line for each file, which is looked at again now.
    pub fn report(&mut self, reach: &PathScope) -> String {
        let mut lines = Vec::new();
        for seen in &mut self.files {
            let hash = reach.read(&seen.path, FILE_LIMIT_BYTES).map(files::sha256);
            seen.changed |= hash.as_ref() != Ok(&seen.hash);
            let state = if seen.changed { "changed" } else { "unchanged" };
            lines.push(format!(
                "{} — {} read(s) via {}, {state}",
                seen.name, seen.reads, seen.tool
            ));
        }
        if lines.is_empty() {
            return "no files have been read with the document tools yet".to_owned();
        }
        lines.join("\n")
    }
}
