//! The lines of a unit's change that are counted: those with code or prose, outside tests and
//! dependency files.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use git2::{DiffOptions, Patch};
use guard::{TestRules, language, lines};
use job::Project;
use repo::git::{Change, Entry, Objects};

use super::landed::LandedWork;

/// Numbered from 1: an added line in the new text, and a deleted one in the old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    Added(usize),
    Deleted(usize),
}

/// A file before or after the change.
#[derive(Default)]
pub struct Text {
    pub whole: String,
    /// Where each line starts, and then where the last one ends.
    starts: Vec<usize>,
    /// The lines that are not blank, a comment, a bracket or a test.
    pub code: BTreeSet<usize>,
    /// The lines of tests that stand in the product's own file.
    pub tests: BTreeSet<usize>,
}

impl Text {
    pub fn new(path: &str, whole: String) -> Self {
        let mut starts = vec![0];
        for line in whole.split_inclusive('\n') {
            starts.push(starts[starts.len() - 1] + line.len());
        }
        let tests = lines::of_inline_tests(path, &whole);
        let inert = lines::inert(path, &whole);
        let code = (1..starts.len()).filter(|it| !inert.contains(it) && !tests.contains(it));
        Self {
            code: code.collect(),
            whole,
            starts,
            tests,
        }
    }

    pub fn bytes(&self, lines: Range<usize>) -> Range<usize> {
        let start_of = |line: usize| {
            let start = self.starts.get(line.saturating_sub(1));
            start.copied().unwrap_or(self.whole.len())
        };
        start_of(lines.start)..start_of(lines.end)
    }

    /// With its line ending. Empty beyond the end.
    pub fn line(&self, number: usize) -> &str {
        &self.whole[self.bytes(number..number + 1)]
    }
}

/// A run of changed lines, with no unchanged one between them.
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
    /// Those that are counted. Lines that were replaced are not: the new ones stand for them.
    pub lines: Vec<Line>,
}

pub struct ChangedFile {
    pub path: String,
    pub change: Change,
    pub old: Text,
    pub new: Text,
    pub hunks: Vec<Hunk>,
    /// False for what is not text, such as a picture or a link, which counts as one line.
    pub is_text: bool,
}

impl ChangedFile {
    pub fn of_texts(change: Change, old: String, new: String) -> Result<Self> {
        let path = change.path.to_string_lossy().into_owned();
        let old = Text::new(&path, old);
        let new = Text::new(&path, new);
        Ok(Self {
            hunks: hunks(&old, &new)?,
            path,
            change,
            old,
            new,
            is_text: true,
        })
    }

    fn read(objects: &Objects, change: Change) -> Result<Self> {
        let text = |side: Option<Entry>| match side {
            None => Some(String::new()),
            Some(entry) if entry.is_link() || entry.is_submodule() => None,
            Some(entry) => String::from_utf8(objects.small_blob(entry.id)?).ok(),
        };
        let text = |side| text(side).filter(|it| !it.contains('\0'));
        if let (Some(old), Some(new)) = (text(change.old), text(change.new)) {
            return Self::of_texts(change, old, new);
        }
        Ok(Self {
            path: change.path.to_string_lossy().into(),
            change,
            old: Text::default(),
            new: Text::default(),
            hunks: vec![Hunk {
                old: 1..1,
                new: 1..2,
                lines: vec![Line::Added(1)],
            }],
            is_text: false,
        })
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.hunks.iter().flat_map(|hunk| &hunk.lines).copied()
    }
}

/// Those that have a line which is counted.
pub fn changed_files(project: &Project, work: &LandedWork) -> Result<Vec<ChangedFile>> {
    let objects = &project.repo.objects;
    let settings = &project.settings;
    let rules = TestRules {
        tests: settings.tests.as_deref(),
        workdirs: &[Some(work.unit), None].map(|of| settings.workdir_for(of)),
        ..TestRules::default()
    };
    let mut files = Vec::new();
    for change in objects.changes(work.range.base, work.range.head)? {
        let path = &change.path;
        if !rules.is_test(&path.to_string_lossy()) && !language::is_dependency_file(path) {
            files.push(ChangedFile::read(objects, change)?);
        }
    }
    files.retain(|file| file.lines().next().is_some());
    Ok(files)
}

fn hunks(old: &Text, new: &Text) -> Result<Vec<Hunk>> {
    let mut options = DiffOptions::new();
    options.context_lines(0).force_text(true);
    let [before, after] = [old, new].map(|text| text.whole.as_bytes());
    let patch = Patch::from_buffers(before, None, after, None, Some(&mut options))?;
    // An empty side names the line before it.
    let range = |start: u32, count: u32| {
        let start = start as usize + usize::from(count == 0);
        start..start + count as usize
    };
    let mut hunks = Vec::new();
    for index in 0..patch.num_hunks() {
        let (hunk, _) = patch.hunk(index)?;
        let old_lines = range(hunk.old_start(), hunk.old_lines());
        let new_lines = range(hunk.new_start(), hunk.new_lines());
        let added = new.code.range(new_lines.clone()).copied();
        let deleted = old.code.range(old_lines.clone()).copied();
        let mut lines = Vec::from_iter(added.map(Line::Added));
        if deleted.clone().count() > lines.len() {
            lines.extend(deleted.map(Line::Deleted));
        }
        hunks.push(Hunk {
            old: old_lines,
            new: new_lines,
            lines,
        });
    }
    Ok(hunks)
}
