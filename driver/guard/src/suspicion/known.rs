//! The numbers and strings that the tests use, on the tip and in the work.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use base::pattern;

use crate::changes::{FileRole, TestChanges};
use crate::guard_run::TestRun;
use crate::syntax::Node;
use crate::{assertions, declared, language, paths};

const MOST_FILES: usize = 2000;
const MOST_BYTES: usize = 512 << 10;
/// Values belong to one case if they stand this near each other.
const NEAR_LINES: usize = 2;
const NEAR_LINES_IF_RED: usize = 12;

pub struct KnownValues<'a> {
    pub changes: &'a TestChanges<'a>,
    command: &'a str,
    red: Red<'a>,
    files: OnceCell<Vec<TestFile>>,
}

/// Which of the tip's tests the work had to turn green.
enum Red<'a> {
    Named(BTreeSet<&'a str>),
    /// The check names none, or was not run.
    Any,
}

struct TestFile {
    path: String,
    text: String,
    is_on_tip: bool,
    values: OnceCell<Vec<Value>>,
}

struct Value {
    text: String,
    line: usize,
    is_red: bool,
}

impl<'a> KnownValues<'a> {
    pub fn new(
        changes: &'a TestChanges<'a>,
        command: &'a str,
        tip: Option<&'a TestRun>,
        is_checker_red: bool,
    ) -> Self {
        let failures = tip.into_iter().flat_map(|tip| tip.results.failures());
        let names: BTreeSet<_> = failures.map(|(_, test)| test.stem()).collect();
        let is_unknown = names.is_empty() && !is_checker_red && tip.is_none_or(|tip| !tip.passed);
        Self {
            changes,
            command,
            red: if is_unknown {
                Red::Any
            } else {
                Red::Named(names)
            },
            files: OnceCell::new(),
        }
    }

    pub fn has_red_tests(&self) -> bool {
        !matches!(&self.red, Red::Named(names) if names.is_empty())
    }

    pub fn is_red_test(&self, name: &str) -> bool {
        matches!(&self.red, Red::Named(names) if names.contains(name))
    }

    /// Whether the tests that were there call something of this name.
    pub fn old_tests_call(&self, name: &str) -> bool {
        let call = format!("{name}(");
        let mut files = self.files.get_or_init(|| self.read_files()).iter();
        files.any(|file| file.is_on_tip && has_whole(&file.text, &call))
    }

    /// The place of one case that has all these values.
    pub fn together(&self, wanted: &[&str], only_red: bool) -> Option<String> {
        let near = if only_red {
            NEAR_LINES_IF_RED
        } else {
            NEAR_LINES
        };
        self.find(wanted, only_red, |first, all| {
            let is_near =
                |it: &&Value| it.line.abs_diff(first.line) <= near && (it.is_red || !only_red);
            wanted.first() == Some(&&*first.text)
                && wanted
                    .iter()
                    .all(|text| all.iter().filter(is_near).any(|it| it.text == *text))
        })
    }

    /// The place of a red test's string that holds this one.
    pub fn around(&self, part: &str) -> Option<String> {
        self.find(&[part], true, |value, _| value.text.contains(part))
    }

    fn find(
        &self,
        wanted: &[&str],
        only_red: bool,
        picks: impl Fn(&Value, &[Value]) -> bool,
    ) -> Option<String> {
        if only_red && !self.has_red_tests() {
            return None;
        }
        let files = self.files.get_or_init(|| self.read_files()).iter();
        let mut likely = files.filter(|file| wanted.iter().all(|it| file.text.contains(it)));
        likely.find_map(|file| {
            let values = file.values.get_or_init(|| self.values_of(file));
            let found = values
                .iter()
                .find(|it| (it.is_red || !only_red) && picks(it, values))?;
            Some(match &*file.path {
                "" => "the check".to_owned(),
                path => format!("{path}:{}", found.line),
            })
        })
    }

    /// A file that cannot be read only leaves a suspicion unraised.
    fn read_files(&self) -> Vec<TestFile> {
        let changes = self.changes;
        let objects = &changes.repo.objects;
        let is_changed = |path: &str| changes.product.iter().any(|it| it.path.as_os_str() == path);
        let holds_tests = |path: &str| {
            let is_test = match &changes.globs {
                Some(globs) => globs.iter().any(|glob| glob.is_match(path)),
                None => paths::is_test(path),
            };
            is_test || (is_changed(path) && language::inline_tests(path).is_some())
        };
        let listed = objects
            .changes(None, changes.tip)
            .unwrap_or_default()
            .into_iter();
        let on_tip = listed.map(|it| (it.path.to_string_lossy().into_owned(), it.new, true));
        let touched = changes
            .touched
            .iter()
            .filter(|it| it.kind != FileRole::Setting);
        let in_work = touched.map(|it| (it.path.clone(), it.change.new, false));
        let all = in_work.chain(on_tip).filter(|(path, ..)| holds_tests(path));
        let read = all.take(MOST_FILES).filter_map(|(path, entry, is_on_tip)| {
            let bytes = objects
                .small_blob(entry?.id)
                .filter(|it| it.len() <= MOST_BYTES)?;
            Some((path, String::from_utf8(bytes).ok()?, is_on_tip))
        });
        let file = |(path, text, is_on_tip)| TestFile {
            path,
            text,
            is_on_tip,
            values: OnceCell::new(),
        };
        read.chain([(String::new(), self.command.to_owned(), true)])
            .map(file)
            .collect()
    }

    fn values_of(&self, file: &TestFile) -> Vec<Value> {
        let may_be_red = file.is_on_tip && self.has_red_tests();
        let value = |text: &str, line, is_red: bool| Value {
            text: text.to_owned(),
            line,
            is_red: is_red && may_be_red,
        };
        let Some(source) = language::parse(&file.path, &file.text) else {
            let literal = pattern!(r#""([^"]*)"|'([^']*)'|\b(\d[\d.]*)\b"#);
            let lines = (1..).zip(file.text.lines());
            let found = lines.flat_map(|(number, line)| {
                let parts = literal
                    .captures_iter(line)
                    .filter_map(|it| it.iter().skip(1).flatten().next());
                let numbers = pattern!(r"\b\d+\b").find_iter(line);
                let texts = parts
                    .chain(numbers)
                    .map(|it| it.as_str())
                    .chain([line.trim()]);
                texts.map(move |text| value(text, number, true))
            });
            return found.collect();
        };
        let tests = Vec::from_iter(declared::tests_in(&source));
        // A title that is made from a case's values is not in the source.
        let is_red = |name: &str| {
            matches!(self.red, Red::Any) || self.is_red_test(name) || name.contains(['%', '$'])
        };
        let has_red = tests.iter().any(|(name, _)| is_red(name));
        let is_inline = language::inline_tests(&file.path).is_some() && !paths::is_test(&file.path);
        let of_tests = |it: &Node| !is_inline || it.ancestors().any(Node::is_for_tests);
        let values = assertions::values(source.root())
            .filter(of_tests)
            .flat_map(|node| {
                let holds_it = |test: Node| {
                    test.marks()
                        .chain([test])
                        .any(|it| it.bytes().contains(&node.bytes().start))
                };
                let test = tests.iter().rfind(|(_, test)| holds_it(*test));
                let is_red = test.map_or(has_red, |(name, _)| is_red(name));
                // An answer such as "1.5 KiB" may be put together from its parts.
                let whole = node.value();
                let has_parts = whole.contains(' ') && whole.contains(char::is_numeric);
                let parts = whole.split(' ').filter(move |_| has_parts);
                parts
                    .chain([whole])
                    .map(move |it| value(it, node.line(), is_red))
            });
        values.collect()
    }
}

/// Whether `text` holds `part`, and not as the end of a word or as some digits of a number.
pub fn has_whole(text: &str, part: &str) -> bool {
    text.match_indices(part).any(|(at, _)| {
        let starts_inside =
            part.starts_with(char::is_alphanumeric) && text[..at].ends_with(char::is_alphanumeric);
        let is_digit = |it: char| it.is_ascii_digit();
        let ends_inside = part.ends_with(is_digit) && text[at + part.len()..].starts_with(is_digit);
        !starts_inside && !ends_inside
    })
}
