//! What a session has read, so that it is not sent the same page twice.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base::digest::sha256;

use super::page::Page;
use super::parse::FILE_LIMIT_BYTES;
use crate::PathScope;

/// The files that were read, in the order of their first reads.
#[derive(Default)]
pub struct FileGraph(Vec<SeenFile>);

#[derive(Default)]
pub struct SeenFile {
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

impl FileGraph {
    pub fn entry(&mut self, path: &Path, name: &str, tool: &'static str) -> &mut SeenFile {
        match self.0.iter().position(|it| it.path == path) {
            Some(at) => &mut self.0[at],
            None => self.0.push_mut(SeenFile {
                path: path.into(),
                name: name.into(),
                tool,
                ..SeenFile::default()
            }),
        }
    }

    /// A line for each file, which is hashed again now.
    pub fn report(&mut self, reach: &PathScope) -> String {
        if self.0.is_empty() {
            return "no files have been read with the document tools yet".to_owned();
        }
        let lines = self.0.iter_mut().map(|it| {
            let hash = reach.read(&it.path, FILE_LIMIT_BYTES).map(sha256);
            it.changed |= hash.as_ref() != Ok(&it.hash);
            let state = if it.changed { "changed" } else { "unchanged" };
            format!(
                "{} — {} read(s) via {}, {state}",
                it.name, it.reads, it.tool
            )
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

impl SeenFile {
    /// Notes a read, and gives what to reply. With `again`, the caller has lost its earlier copy.
    pub fn record(&mut self, hash: String, page: Page, again: bool) -> String {
        self.changed |= self.reads > 0 && self.hash != hash;
        self.hash = hash;
        self.reads += 1;
        let Self { name, reads, .. } = self;
        let Page { key, text } = page;
        match self.pages.insert(key, sha256(&text)) {
            Some(before) if before != sha256(&text) => {
                format!("[file-graph] {name} has changed (read {reads})\n{text}")
            }
            Some(_) if !again => format!(
                "[file-graph] {name}: this page is as you last read it (read {reads}, {} bytes saved); again=true repeats it",
                text.len()
            ),
            _ => text,
        }
    }
}
