//! A unit's change, cut to a size that a page can hold.

use std::collections::HashMap;

use anyhow::Result;
use base::text;
use git2::{DiffLineType, Patch};
use proof::unpinned::{FileMarks, Line, Mark};
use repo::git::{Change, CommitRange, Entry, Objects};
use serde::Serialize;

/// In bytes. A diff that may have many lines is there to be read whole, and may have longer ones.
const LONGEST_LINE: usize = 400;
/// A file may have this many lines, or a quarter of all, so that a generated one does not crowd out
/// the others.
const LINES_OF_A_FILE: usize = 500;

#[derive(Clone, Serialize)]
pub struct Diff {
    pub from: String,
    pub to: String,
    pub added: usize,
    pub removed: usize,
    pub files: Vec<FileDiff>,
}

#[derive(Clone, Serialize)]
pub struct FileDiff {
    pub path: String,
    /// `added`, `deleted` or `changed`.
    pub change: &'static str,
    pub binary: bool,
    pub added: usize,
    pub removed: usize,
    /// Lines of a unified diff, without the file's header.
    pub lines: Vec<String>,
    /// One for each of `lines`. `None` for a line that is not counted.
    pub marks: Vec<Option<Mark>>,
    /// One for each of `lines`: its number in the new text, or if it is deleted in the old.
    pub numbers: Vec<Option<u32>>,
    pub lines_left_out: usize,
}

impl Diff {
    /// Lists every file, and shows at most `most_lines` lines in all.
    pub fn of(
        objects: &Objects,
        range: CommitRange,
        marks: &[FileMarks],
        mut most_lines: usize,
    ) -> Result<Self> {
        let marks: HashMap<&str, _> = marks.iter().map(|it| (&*it.path, it)).collect();
        let most_of_a_file = LINES_OF_A_FILE.max(most_lines / 4);
        let longest_line = LONGEST_LINE.max(most_lines / 5);
        let mut files = Vec::new();
        for change in objects.changes(range.base, range.head)? {
            let marks = marks.get(&*change.path.to_string_lossy()).copied();
            let room = most_lines.min(most_of_a_file);
            let file = FileDiff::of(objects, &change, marks, room, longest_line)?;
            most_lines -= file.lines.len();
            files.push(file);
        }
        Ok(Self {
            from: range.base.to_string(),
            to: range.head.to_string(),
            added: files.iter().map(|file| file.added).sum(),
            removed: files.iter().map(|file| file.removed).sum(),
            files,
        })
    }
}

impl FileDiff {
    fn of(
        objects: &Objects,
        change: &Change,
        marks: Option<&FileMarks>,
        most_lines: usize,
        longest_line: usize,
    ) -> Result<Self> {
        let secrets = base::secrets::known();
        // The mask of a secret may stand for several lines, and then their numbers are off.
        let mut is_aligned = true;
        let mut content = |side: Option<Entry>| match side {
            None => Ok(Vec::new()),
            Some(entry) if entry.is_submodule() => {
                Ok(format!("Subproject commit {}\n", entry.id).into())
            }
            // A partial clone has only the files that were checked out.
            Some(entry) if !objects.has(entry.id) => {
                Ok(format!("Missing object {}\n", entry.id).into())
            }
            // Masked whole, since a private key is known only by its first line.
            Some(entry) => objects.blob(entry.id).map(|blob| {
                let masked = secrets.mask_bytes(&blob).into_owned();
                let count_lines = |text: &[u8]| text.split(|byte| *byte == b'\n').count();
                is_aligned &= count_lines(&masked) == count_lines(&blob);
                masked
            }),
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
            marks: Vec::new(),
            numbers: Vec::new(),
            lines_left_out: 0,
        };
        let mut push = |sign: &str, text: &[u8], number: Option<u32>| {
            if file.lines.len() < most_lines {
                let text = String::from_utf8_lossy(text);
                let text = text::clip(text.trim_end_matches(['\r', '\n']), longest_line);
                file.lines.push(format!("{sign}{text}"));
                file.numbers.push(number);
                let line = match (sign, number) {
                    ("+", Some(number)) => Some(Line::Added(number as usize)),
                    ("-", Some(number)) => Some(Line::Deleted(number as usize)),
                    _ => None,
                };
                file.marks.push(match marks.zip(line) {
                    Some((marks, line)) if is_aligned => marks.of(line),
                    Some(_) => Some(Mark::Unmeasured),
                    None => None,
                });
            } else {
                file.lines_left_out += 1;
            }
        };
        if let (Some(old), Some(new)) = (change.old, change.new)
            && old.mode != new.mode
        {
            let header = format!("@@ mode {:o} to {:o} @@", old.mode, new.mode);
            push("", header.as_bytes(), None);
        }
        for index in 0..patch.num_hunks() {
            let (hunk, length) = patch.hunk(index)?;
            push("", hunk.header(), None);
            for number in 0..length {
                let line = patch.line_in_hunk(index, number)?;
                match line.origin_value() {
                    DiffLineType::Addition => push("+", line.content(), line.new_lineno()),
                    DiffLineType::Deletion => push("-", line.content(), line.old_lineno()),
                    DiffLineType::Context => push(" ", line.content(), line.new_lineno()),
                    _ => {}
                }
            }
        }
        Ok(file)
    }
}
