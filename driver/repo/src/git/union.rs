//! Settling conflicts in which both sides only add lines at the same place, by keeping both.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{files, pattern};
use git2::{MergeFileInput, MergeFileOptions};

use super::{CommitRange, Entry, Merged, Oid, Repo, path, records};

/// Far longer than git's own, so that no underline or marker in a file is taken for one.
const MARKER_LENGTH: u16 = 211;

impl Repo {
    /// As [`Self::merge`], but where both sides only add lines, the branch's come first and the
    /// work's follow. Paths for which `is_generated` holds stay in conflict.
    pub fn merge_keeping_both(
        &self,
        work: CommitRange,
        onto: Oid,
        is_generated: impl Fn(&Path) -> bool,
    ) -> Result<Merged> {
        let mut merged = self.merge(work, onto)?;
        let mut joined = Vec::new();
        for path in self.merged_as_text(&merged.conflicts)? {
            if !is_generated(&path)
                && let Some(entry) = self.join_additions(&path, work, onto, merged.tree)?
            {
                joined.push((path, entry));
            }
        }
        let edits = joined.iter().map(|(path, entry)| (&**path, Some(*entry)));
        merged.tree = self.edit_tree(Some(merged.tree), edits)?;
        (merged.conflicts).retain(|path| joined.iter().all(|(other, _)| other != path));
        Ok(merged)
    }

    /// Those of `paths` for which the user has named no merge driver, and has not ruled merging out.
    fn merged_as_text(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let ask = self.git().words("check-attr -z --stdin merge");
        let listing = ask.input(files::listing(paths)).bytes()?;
        let fields = Vec::from_iter(records(&listing));
        let plain = fields.chunks(3).filter_map(|found| match *found {
            [name, _, b"unspecified" | b"set" | b"text"] => Some(path(name)),
            _ => None,
        });
        Ok(plain.collect())
    }

    /// `None` unless all three sides have the file as text, and each conflict is one of additions.
    fn join_additions(
        &self,
        path: &Path,
        work: CommitRange,
        onto: Oid,
        merged: Oid,
    ) -> Result<Option<Entry>> {
        let is_file = |entry: &Entry| matches!(entry.mode, Entry::FILE | Entry::PROGRAM);
        let mut texts = Vec::new();
        for side in [work.base, onto, work.head] {
            let entry = self.objects.entry(side, path)?.filter(is_file);
            let text = entry.and_then(|entry| self.objects.small_blob(entry.id));
            texts.extend(text.filter(|text| !text.contains(&0)));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Two new files of any other kind are each meant to be the whole.
        if pattern!(r"(?i)^(change(log|s)|news|history)(\.(md|rst|txt))?$").is_match(&name)
            && self.objects.entry(work.base, path)?.is_none()
            && let [ours, theirs] = &texts[..]
        {
            let same = lines(ours).zip(lines(theirs)).take_while(|(a, b)| a == b);
            texts.insert(0, same.flat_map(|(line, _)| line).copied().collect());
        }
        let ([base, ours, theirs], Some(entry)) = (&texts[..], self.objects.entry(merged, path)?)
        else {
            return Ok(None);
        };
        let is_prose = pattern!(r"(?i)^[A-Z]+$|\.(md|rst|txt|adoc)$").is_match(&name);
        let Some(text) = with_both_additions([base, ours, theirs], is_prose)? else {
            return Ok(None);
        };
        let id = self.store_blob(text)?;
        Ok(Some(Entry { id, ..entry }))
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The functions, classes and keys that added lines define at their outermost level. If both sides
/// define one, the later replaces the earlier in silence, even if that is a test.
fn names_defined(added: &[u8]) -> BTreeSet<String> {
    let text = String::from_utf8_lossy(added);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let filled = text.lines().filter(|line| !line.trim().is_empty());
    let outermost = filled.clone().map(indent).min();
    let definition = pattern!(
        r#"(?x) ^\s* (?: (?:\w+\s+)* (?:def|class|function|func|fn|const|let|var) \s+ ([\w.]+)
            | "?([\w@][\w@./-]*)"? \s* [:=] )"#
    );
    let outer = filled.filter(|line| Some(indent(line)) == outermost);
    let found = outer.filter_map(|line| definition.captures(line));
    found
        .filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned()))
        .collect()
}

fn with_both_additions(sides: [&[u8]; 3], is_prose: bool) -> Result<Option<Vec<u8>>> {
    let [base, ours, theirs] = sides.map(|text| {
        let mut input = MergeFileInput::new();
        input.content(text);
        input
    });
    let mut options = MergeFileOptions::new();
    options.style_diff3(true).marker_size(MARKER_LENGTH);
    let merged = git2::merge_file(&base, &ours, &theirs, Some(&mut options))?;
    let mut text = Vec::new();
    // In a conflict: the sides that have begun, of ours, the base and theirs.
    let mut sides: Vec<Vec<u8>> = Vec::new();
    for line in lines(merged.content()) {
        let start = line.get(..MARKER_LENGTH.into());
        let marker = start.and_then(|it| it.iter().all(|byte| *byte == it[0]).then(|| it[0]));
        match (marker, &mut sides[..]) {
            (Some(b'<'), []) | (Some(b'|'), [_]) | (Some(b'='), [_, _]) => sides.push(Vec::new()),
            (Some(b'>'), [ours, base, theirs]) => {
                // The base has a line here if both sides gave the file's last line its newline.
                let added = [&*ours, &*theirs].map(|side| side.strip_prefix(&base[..]));
                let [Some(by_us), Some(by_them)] = added else {
                    return Ok(None);
                };
                if !is_prose && !names_defined(by_us).is_disjoint(&names_defined(by_them)) {
                    return Ok(None);
                }
                text.extend([&ours[..], by_them].concat());
                sides.clear();
            }
            (_, [.., side]) => side.extend(line),
            (_, []) => text.extend(line),
        }
    }
    Ok(sides.is_empty().then_some(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(base: &str, ours: &str, theirs: &str) -> Option<String> {
        // `merge_file` does not start libgit2, as opening a store does.
        git2::Odb::new().unwrap();
        let text = with_both_additions([base, ours, theirs].map(str::as_bytes), false);
        text.unwrap().map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn both_additions_are_kept_whole() {
        for [base, ours, theirs, both] in [
            ["a\nz\n", "a\nb\nz\n", "a\nc\nz\n", "a\nb\nc\nz\n"],
            ["a\r\n", "a\r\nb\r\n", "a\r\nc\r\n", "a\r\nb\r\nc\r\n"],
            ["a", "a\nb\n", "a\nc\n", "a\nb\nc\n"],
            ["a\n", "a\nf {\n}\n", "a\ng {\n}\n", "a\nf {\n}\ng {\n}\n"],
            [
                "a\n",
                "a\nB\n=======\n",
                "a\nC\n=======\n",
                "a\nB\n=======\nC\n=======\n",
            ],
        ] {
            assert_eq!(merged(base, ours, theirs).as_deref(), Some(both));
        }
    }

    #[test]
    fn two_definitions_of_one_name_are_a_conflict() {
        let test = |body| format!("import m\n\ndef test_empty():\n    x = {body}\n");
        assert_eq!(merged("import m\n", &test(1), &test(2)), None);
        assert_eq!(
            merged("{\n}\n", "{\n \"a\": 1\n}\n", "{\n \"a\": 2\n}\n"),
            None
        );
        let other = test(2).replace("empty", "full");
        assert!(merged("import m\n", &test(1), &other).is_some());
    }

    #[test]
    fn a_changed_or_removed_line_is_still_a_conflict() {
        assert_eq!(merged("n = 1\n", "n = 2\n", "n = 3\n"), None);
        assert_eq!(merged("a\nb\n", "a\n", "a\nb\nc\n"), None);
        assert_eq!(merged("n = 1", "n = 12", "n = 13"), None);
    }
}
