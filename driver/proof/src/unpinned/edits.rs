//! The wrong edits to try on a change, and what their outcomes say of each line.
//!
//! Wide edits come first, since one that passes settles all of its lines in one run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use base::cancel::{Cancel, Cancelled};
use base::{digest, pattern};
use guard::language::Language;

use super::change::{ChangedFile, Hunk, Line, Text};
use super::record::{FileMarks, Mark, Outcome};

const MOST_MUTANTS_OF_A_LINE: usize = 3;
const LINES_OF_A_PIECE: usize = 40;
/// A shorter block is not worth a run of its own.
const SHORTEST_BLOCK: usize = 4;

/// A file's place in the list, and a line of it.
type Place = (usize, Line);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// The file as it was, or none if it is new.
    Old,
    /// The new text, with these bytes replaced.
    Splice(Range<usize>, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It takes its lines back or out. If that passes, nothing within them needs trying.
    Removal,
    /// The same for an import, whose only job is to let the code build and load.
    Import,
    Mutant,
}

pub struct Edit {
    pub id: String,
    pub kind: Kind,
    /// By each file's place in the list.
    pub files: Vec<(usize, Content)>,
    lines: Vec<Place>,
    /// The line that is pinned if a check catches it.
    pub pins: Option<Place>,
}

pub struct Plan {
    pub files: Vec<ChangedFile>,
    edits: Vec<Edit>,
    /// Lines that only open a block, such as `def f():`, each with the block's changed lines. Inner
    /// ones come first.
    headers: Vec<(Place, Vec<Place>)>,
}

/// What the outcomes so far have shown.
#[derive(Default)]
struct Known {
    marks: HashMap<Place, Mark>,
    removable: HashSet<Place>,
}

impl Plan {
    pub fn new(files: Vec<ChangedFile>, cancel: &Cancel) -> Result<Self, Cancelled> {
        let mut planner = Planner::default();
        let texts = files.iter().enumerate().filter(|(_, file)| file.is_text);
        // Prose and settings often matter to no check at all.
        let others = texts
            .clone()
            .filter(|(_, it)| Language::of(&it.path).is_none());
        let others = Vec::from_iter(others);
        if others.len() > 1 {
            planner.revert_files(0, &others);
        }
        for (place, file) in texts {
            planner.add_file(place, file, &mutants_of(file, cancel)?);
        }
        planner.edits.sort_by_key(|(round, _)| *round);
        Ok(Self {
            files,
            edits: planner.edits.into_iter().map(|(_, edit)| edit).collect(),
            headers: planner.headers,
        })
    }

    /// For marking lines that have not been searched.
    pub fn without_edits(files: Vec<ChangedFile>) -> Self {
        Self {
            files,
            edits: Vec::new(),
            headers: Vec::new(),
        }
    }

    fn known(&self, outcomes: &BTreeMap<String, Outcome>) -> Known {
        let mut known = Known::default();
        for edit in &self.edits {
            match outcomes.get(&edit.id) {
                Some(Outcome::Caught) => known.marks.extend(edit.pins.map(|it| (it, Mark::Pinned))),
                Some(Outcome::Passed) => {
                    for line in &edit.lines {
                        known.marks.entry(*line).or_insert(Mark::Unpinned);
                    }
                    if edit.kind != Kind::Mutant {
                        known.removable.extend(&edit.lines);
                    }
                }
                _ => {}
            }
        }
        known
    }

    /// The next edit that can still change a line's mark.
    pub fn next(&self, outcomes: &BTreeMap<String, Outcome>) -> Option<&Edit> {
        let known = self.known(outcomes);
        let is_open = |line: &Place| {
            known.marks.get(line) != Some(&Mark::Pinned) && !known.removable.contains(line)
        };
        let mut untried = self
            .edits
            .iter()
            .filter(|it| !outcomes.contains_key(&it.id));
        untried.find(|edit| match &edit.pins {
            Some(line) => is_open(line),
            None => edit.lines.iter().any(is_open),
        })
    }

    pub fn marks(&self, outcomes: &BTreeMap<String, Outcome>) -> Vec<FileMarks> {
        let mut marks = self.known(outcomes).marks;
        for (header, block) in &self.headers {
            let mut inner = block.iter().map(|line| marks.get(line).copied());
            if inner.clone().any(|mark| mark == Some(Mark::Pinned)) {
                marks.entry(*header).or_insert(Mark::Pinned);
            } else if !block.is_empty() && inner.all(|mark| mark == Some(Mark::Unpinned)) {
                marks.entry(*header).or_insert(Mark::Unpinned);
            }
        }
        let of_file = |(place, file): (usize, &ChangedFile)| {
            let mark = |line| {
                marks
                    .get(&(place, line))
                    .copied()
                    .unwrap_or(Mark::Unmeasured)
            };
            FileMarks::new(&file.path, file.lines().map(|line| (line, mark(line))))
        };
        self.files.iter().enumerate().map(of_file).collect()
    }
}

#[derive(Default)]
struct Planner {
    /// Each with its round. All files get a round before any gets the next.
    edits: Vec<(usize, Edit)>,
    ids: HashSet<String>,
    headers: Vec<(Place, Vec<Place>)>,
}

impl Planner {
    const FILES: usize = 1;
    const HUNKS: usize = 2;
    const BLOCKS: usize = 3;
    const LINES: usize = 4;

    fn add(&mut self, round: usize, mut edit: Edit) {
        edit.id = digest::short([format!("{:?}", edit.files)]);
        if !edit.lines.is_empty() && self.ids.insert(edit.id.clone()) {
            self.edits.push((round, edit));
        }
    }

    fn revert_files(&mut self, round: usize, files: &[(usize, &ChangedFile)]) {
        let mut edit = Edit::new(Kind::Removal);
        for &(place, file) in files {
            let content = if file.old.tests.is_empty() && file.new.tests.is_empty() {
                Content::Old
            } else {
                revert(file, &file.hunks)
            };
            edit.files.push((place, content));
            edit.lines.extend(file.lines().map(|line| (place, line)));
        }
        self.add(round, edit);
    }

    fn add_file(&mut self, place: usize, file: &ChangedFile, mutants: &Mutants) {
        let new = &file.new;
        let counted: HashSet<Line> = file.lines().collect();
        let within = |lines: Range<usize>| {
            let lines = lines.map(Line::Added).filter(|it| counted.contains(it));
            Vec::from_iter(lines.map(|line| (place, line)))
        };
        let edit_of = |kind, content, lines, pins| Edit {
            files: vec![(place, content)],
            lines,
            pins,
            ..Edit::new(kind)
        };
        let removal = |lines| Content::Splice(new.bytes(lines), String::new());
        let is_import = |number| is_import(&file.path, new.line(number));

        if file.hunks.len() > 1 || file.change.old.is_none() {
            self.revert_files(Self::FILES, &[(place, file)]);
        }
        for hunk in &file.hunks {
            let replaces_code = file.old.code.range(hunk.old.clone()).next().is_some();
            let pins = match hunk.lines[..] {
                [line] if replaces_code => Some((place, line)),
                // The edits of its line say more: a new one-line function is missed by its name alone.
                [_] => continue,
                _ => None,
            };
            let lines = hunk.lines.iter().map(|line| (place, *line)).collect();
            let content = revert(file, std::slice::from_ref(hunk));
            self.add(Self::HUNKS, edit_of(Kind::Removal, content, lines, pins));
        }
        let mut headers = Vec::new();
        for line in file.lines() {
            let Line::Added(number) = line else { continue };
            let pins = Some((place, line));
            let block = block_of(new, number);
            if let Some(block) = &block {
                let lines = within(block.clone());
                let is_all_new = lines.len() == new.code.range(block.clone()).count();
                if is_all_new && lines.len() >= SHORTEST_BLOCK {
                    let edit = edit_of(Kind::Removal, removal(block.clone()), lines, None);
                    self.add(Self::BLOCKS, edit);
                }
            }
            if let Some(mutants) = mutants.get(&number) {
                for (round, (lines, content)) in (Self::LINES..).zip(mutants.iter().cloned()) {
                    self.add(round, edit_of(Kind::Mutant, content, within(lines), pins));
                }
            } else if let Some(block) = block.filter(|_| !mutants.is_empty()) {
                headers.push(((place, line), within(number + 1..block.end)));
            } else {
                let kind = if is_import(number) {
                    Kind::Import
                } else {
                    Kind::Removal
                };
                let lines = number..number + 1;
                let edit = edit_of(kind, removal(lines.clone()), within(lines), pins);
                self.add(Self::LINES, edit);
            }
        }
        self.headers.extend(headers.into_iter().rev());
    }
}

impl Edit {
    fn new(kind: Kind) -> Self {
        Self {
            id: String::new(),
            kind,
            files: Vec::new(),
            lines: Vec::new(),
            pins: None,
        }
    }
}

/// Takes these hunks back. The file's own tests stay as they are now: they are to judge the edit.
fn revert(file: &ChangedFile, hunks: &[Hunk]) -> Content {
    let ChangedFile { old, new, .. } = file;
    let start = hunks.first().map_or(1, |hunk| hunk.new.start);
    let mut at = start;
    let mut text = String::new();
    for hunk in hunks {
        text += &new.whole[new.bytes(at..hunk.new.start)];
        let old_code = hunk.old.clone().filter(|it| !old.tests.contains(it));
        text.extend(old_code.map(|number| old.line(number)));
        text.extend(new.tests.range(hunk.new.clone()).map(|it| new.line(*it)));
        at = hunk.new.end;
    }
    Content::Splice(new.bytes(start..at), text)
}

/// By their first lines, each with all of its lines.
type Mutants = HashMap<usize, Vec<(Range<usize>, Content)>>;

/// The guard gives only so many for one change, so it is shown the change in pieces.
fn mutants_of(file: &ChangedFile, cancel: &Cancel) -> Result<Mutants, Cancelled> {
    let new = &file.new;
    let added = file.lines().filter_map(|line| match line {
        Line::Added(number) => Some(number),
        Line::Deleted(_) => None,
    });
    let mut all = Mutants::new();
    for piece in Vec::from_iter(added).chunks(LINES_OF_A_PIECE) {
        cancel.check()?;
        let mut without = new.whole.clone();
        for &number in piece.iter().rev() {
            without.replace_range(new.bytes(number..number + 1), "\0\n");
        }
        let mutants = guard::mutants::of(&file.path, &without, &new.whole).into_iter();
        for mutant in mutants.filter(|it| piece.contains(&it.lines.start)) {
            let of_line = all.entry(mutant.lines.start).or_default();
            if of_line.len() < MOST_MUTANTS_OF_A_LINE {
                of_line.push((mutant.lines, splice(&new.whole, &mutant.text)));
            }
        }
    }
    Ok(all)
}

/// Only the difference is kept, since a long file has many mutants.
fn splice(from: &str, to: &str) -> Content {
    let same = from.bytes().zip(to.bytes()).take_while(|(a, b)| a == b);
    let start = from.floor_char_boundary(same.count());
    let ends = from[start..].chars().rev().zip(to[start..].chars().rev());
    let tail: usize = (ends.take_while(|(a, b)| a == b).map(|it| it.0.len_utf8())).sum();
    Content::Splice(start..from.len() - tail, to[start..to.len() - tail].into())
}

/// The line with those that are indented under it, and the bracket that closes them.
fn block_of(text: &Text, header: usize) -> Option<Range<usize>> {
    let indent = |number| {
        let line = text.line(number);
        line.len() - line.trim_start().len()
    };
    let below = text.code.range(header + 1..);
    let mut end = below
        .take_while(|it| indent(**it) > indent(header))
        .last()?
        + 1;
    let closes = pattern!(r"^\s*[)\]}][)\]};,\s]*$");
    while closes.is_match(text.line(end)) && indent(end) >= indent(header) {
        end += 1;
    }
    Some(header..end)
}

fn is_import(path: &str, line: &str) -> bool {
    let import = pattern!(
        r"^\s*(import\s|from\s+\S+\s+import\s|(pub(\(\w+\))?\s+)?(use\s|mod\s+\w+;)|#include\b|using\s+[\w.]+;)|\brequire[( ]['\x22]"
    );
    Language::of(path).is_some() && import.is_match(line)
}

#[cfg(test)]
mod tests {
    use repo::git::{Change, Entry};

    use super::*;

    /// Searches a change to one file, where `check` stands for the checks. Gives the number of edits
    /// tried, and each counted line's mark by its first letter, with `?` for one that has none.
    fn search(path: &str, old: &str, new: &str, check: fn(&str) -> Outcome) -> (usize, String) {
        let change = Change {
            path: path.into(),
            old: (!old.is_empty()).then_some(Entry::NONE),
            new: Some(Entry::NONE),
        };
        let file = ChangedFile::of_texts(change, old.into(), new.into()).unwrap();
        let plan = Plan::new(vec![file], &Cancel::default()).unwrap();
        let mut outcomes = BTreeMap::new();
        while let Some(edit) = plan.next(&outcomes) {
            let mut text = new.to_owned();
            match &edit.files[0].1 {
                Content::Old => text = old.into(),
                Content::Splice(bytes, with) => text.replace_range(bytes.clone(), with),
            }
            outcomes.insert(edit.id.clone(), check(&text));
        }
        let marks = plan.marks(&outcomes);
        let letters = plan.files[0].lines().map(|line| match marks[0].of(line) {
            Some(Mark::Pinned) => 'p',
            Some(Mark::Unpinned) => 'u',
            _ => '?',
        });
        (outcomes.len(), letters.collect())
    }

    fn caught_unless(passes: bool) -> Outcome {
        if passes {
            Outcome::Passed
        } else {
            Outcome::Caught
        }
    }

    const TWO_FUNCTIONS: &str = "def add(a, b):
    return a + b

# Not used yet.
def scale(a, b):
    c = a * b
    d = c + 1
    return d
";

    #[test]
    fn a_file_that_no_check_depends_on_costs_one_run() {
        let found = search("calc.py", "", TWO_FUNCTIONS, |_| Outcome::Passed);
        assert_eq!(found, (1, "uuuuuu".into()));
    }

    #[test]
    fn a_new_file_that_is_missed_pins_only_the_lines_that_are_tested() {
        let check = |text: &str| caught_unless(text.contains("    return a + b\n"));
        assert_eq!(search("calc.py", "", TWO_FUNCTIONS, check).1, "ppuuuu");
    }

    #[test]
    fn a_new_function_that_is_only_named_is_unpinned() {
        let check = |text: &str| caught_unless(text.contains("def add("));
        let new = "x = 1\ndef add(a, b): return a + b\n";
        assert_eq!(search("calc.py", "x = 1\n", new, check).1, "u");
    }

    #[test]
    fn edits_that_only_break_the_build_measure_nothing() {
        let found = search("calc.py", "", TWO_FUNCTIONS, |_| Outcome::Unclear);
        assert_eq!(found.1, "??????");
    }

    #[test]
    fn a_deletion_is_put_back_and_only_a_single_line_is_pinned_by_that() {
        let old = "a\ngone\nb\nlost\nc\ngone\nalso\nd\n";
        let check = |text: &str| caught_unless(!text.contains("gone"));
        assert_eq!(search("notes", old, "a\nb\nc\nd\n", check).1, "pu??");
    }

    #[test]
    fn the_tests_in_a_source_file_are_not_counted_and_outlast_every_edit() {
        let new = "pub fn two() -> u8 {\n    1 + 1\n}\n\n#[test]\nfn it() {\n    assert_eq!(two(), 2);\n}\n";
        let check = |text: &str| {
            assert!(text.contains("#[test]\nfn it() {\n    assert_eq!(two(), 2);\n}"));
            caught_unless(text.contains("1 + 1"))
        };
        assert_eq!(search("src/lib.rs", "", new, check).1, "pp");
    }

    #[test]
    fn the_last_condition_of_a_long_file_is_made_wrong_too() {
        let new = format!(
            "def f(a):\n{}",
            "    if a > 1:\n        g(1, 2)\n".repeat(60)
        );
        let check = |text: &str| caught_unless(text.matches("        g(1, 2)").count() == 60);
        let expected = format!("p{}", "up".repeat(60));
        assert_eq!(search("calc.py", "", &new, check).1, expected);
    }

    #[test]
    fn a_splice_cuts_no_character() {
        assert_eq!(splice("aéb", "aèb"), Content::Splice(1..3, "è".into()));
        assert_eq!(splice("aa", "aaa"), Content::Splice(2..2, "a".into()));
    }
}
