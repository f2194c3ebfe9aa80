//! A unit's change, cut to a size that a page can hold.

use anyhow::Result;
use base::text;
use git2::{DiffLineType, Patch};
use repo::git::{Change, Entry, Objects, Oid};
use serde::Serialize;

const LONGEST_LINE: usize = 400;
/// So that one generated file does not crowd out the others.
const MOST_LINES_OF_A_FILE: usize = 500;

#[derive(Serialize)]
pub struct Diff {
    pub from: String,
    pub to: String,
    pub added: usize,
    pub removed: usize,
    pub files: Vec<FileDiff>,
}

#[derive(Serialize)]
pub struct FileDiff {
    pub path: String,
    /// `added`, `deleted` or `changed`.
    pub change: &'static str,
    pub binary: bool,
    pub added: usize,
    pub removed: usize,
    /// Lines of a unified diff, without the file's header.
    pub lines: Vec<String>,
    pub lines_left_out: usize,
}

impl Diff {
    /// Lists every file, and shows at most `most_lines` lines in all.
    pub fn between(objects: &Objects, from: Oid, to: Oid, mut most_lines: usize) -> Result<Self> {
        let mut files = Vec::new();
        for change in objects.changes(from, to)? {
            let file = FileDiff::of(objects, &change, most_lines.min(MOST_LINES_OF_A_FILE))?;
            most_lines -= file.lines.len();
            files.push(file);
        }
        Ok(Self {
            from: from.to_string(),
            to: to.to_string(),
            added: files.iter().map(|file| file.added).sum(),
            removed: files.iter().map(|file| file.removed).sum(),
            files,
        })
    }
}

impl FileDiff {
    fn of(objects: &Objects, change: &Change, most_lines: usize) -> Result<Self> {
        let secrets = base::secrets::known();
        let content = |side: Option<Entry>| match side {
            None => Ok(Vec::new()),
            Some(entry) if entry.is_submodule() => {
                Ok(format!("Subproject commit {}\n", entry.id).into())
            }
            // A partial clone has only the files that were checked out.
            Some(entry) if !objects.has(entry.id) => {
                Ok(format!("Missing object {}\n", entry.id).into())
            }
            // Masked whole, since a private key is known only by its first line.
            Some(entry) => {
                (objects.blob(entry.id)).map(|blob| secrets.mask_bytes(&blob).into_owned())
            }
        };
        let old = content(change.old)?;
        let new = content(change.new)?;
        let patch = Patch::from_buffers(&old, None, &new, None, None)?;
        let (_, added, removed) = patch.line_stats()?;
        let mut file = Self {
            path: secrets.mask_strong(&change.path.to_string_lossy()).into(),
            change: match (change.old, change.new) {
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "changed",
            },
            binary: patch.delta().flags().is_binary(),
            added,
            removed,
            lines: Vec::new(),
            lines_left_out: 0,
        };
        let mut push = |mark: &str, text: &[u8]| {
            if file.lines.len() < most_lines {
                let text = String::from_utf8_lossy(text);
                let text = text::clip(text.trim_end_matches(['\r', '\n']), LONGEST_LINE);
                file.lines.push(format!("{mark}{text}"));
            } else {
                file.lines_left_out += 1;
            }
        };
        if let (Some(old), Some(new)) = (change.old, change.new)
            && old.mode != new.mode
        {
            let header = format!("@@ mode {:o} to {:o} @@", old.mode, new.mode);
            push("", header.as_bytes());
        }
        for index in 0..patch.num_hunks() {
            let (hunk, length) = patch.hunk(index)?;
            push("", hunk.header());
            for number in 0..length {
                let line = patch.line_in_hunk(index, number)?;
                match line.origin_value() {
                    DiffLineType::Addition => push("+", line.content()),
                    DiffLineType::Deletion => push("-", line.content()),
                    DiffLineType::Context => push(" ", line.content()),
                    _ => {}
                }
            }
        }
        Ok(file)
    }
}
