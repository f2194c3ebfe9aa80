//! The tests that a source file declares.

use std::collections::{BTreeMap, BTreeSet};

use base::pattern;
use regex::Match;

use crate::language::any_language;
use crate::results::indent;

#[derive(Debug, Default)]
pub struct DeclaredTests {
    /// Each name with the text of the tests of that name, less layout and the name itself.
    bodies: BTreeMap<String, BTreeSet<String>>,
    /// Marked as skipped, or as expected to fail, on no condition.
    skipped: BTreeSet<String>,
}

/// Each test's name, and where its declaration starts.
fn declarations(text: &str) -> impl Iterator<Item = (Match<'_>, usize)> {
    let all = any_language!("{}", declarations).captures_iter(text);
    all.filter_map(|found| {
        let name = found.iter().skip(1).flatten().next()?;
        Some((name, found.get(0)?.start()))
    })
}

/// The numbers, from 0, of the lines that the picked tests stand on.
pub fn lines_of_tests(text: &str, pick: impl Fn(&str) -> bool) -> BTreeSet<usize> {
    let mut lines = BTreeSet::new();
    let mut line = 0;
    let mut counted = 0;
    for (name, _) in declarations(text).filter(|(name, _)| pick(name.as_str())) {
        line += text[counted..name.end()].matches('\n').count();
        counted = name.end();
        let above = decorators(text, name.end()).len();
        lines.extend(line.saturating_sub(above)..line + block(text, name.end()).count());
    }
    lines
}

impl DeclaredTests {
    pub fn add(&mut self, text: &str) {
        let skips = any_language!("{}", skip_marks);
        for (name, start) in declarations(text) {
            let decorators = decorators(text, name.end()).join("\n");
            let mut body = without_layout(block(text, name.end()));
            let leaves_at_once = any_language!(r"^[^:]*:{}\(", skip_calls);
            if skips.is_match(&decorators)
                || skips.is_match(&text[start..name.start()])
                || leaves_at_once.is_match(&body)
            {
                self.skipped.insert(name.as_str().to_owned());
            }
            if decorators.contains("parametrize") {
                body += &without_layout(decorators.lines());
            }
            let bodies = self.bodies.entry(name.as_str().to_owned());
            bodies.or_default().insert(body);
        }
    }

    pub fn is_skipped(&self, name: &str) -> bool {
        self.skipped.contains(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.bodies.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.bodies.keys().map(String::as_str)
    }

    /// Whether every test called `name` here is in `other` word for word, called `other_name`.
    pub fn is_kept_in(&self, name: &str, other: &Self, other_name: &str) -> bool {
        self.bodies
            .get(name)
            .zip(other.bodies.get(other_name))
            .is_some_and(|(ours, theirs)| ours.is_subset(theirs))
    }

    /// Whether a test called `name` here is in `other` as `other_name`: word for word, or edited
    /// with all its values kept, under a longer or shorter form of its name.
    pub fn is_renamed_in(&self, name: &str, other: &Self, other_name: &str) -> bool {
        let Some((ours, theirs)) = self.bodies.get(name).zip(other.bodies.get(other_name)) else {
            return false;
        };
        let is_akin = name.starts_with(other_name) || other_name.starts_with(name);
        ours.iter().any(|old| {
            theirs
                .iter()
                .any(|new| old == new || (is_akin && keeps_values(old, new)))
        })
    }
}

/// Whether `old` has numbers or strings, and `new` has them all, in their order.
fn keeps_values(old: &str, new: &str) -> bool {
    // A JavaScript test's body starts with the quote that ends its name.
    let [old, new] = [old, new].map(|body| body.trim_start_matches(['"', '`']));
    let value = pattern!(r#""(\\.|[^"\\])*"|-?\b\d[\d.]*"#);
    let mut offered = value.find_iter(new);
    value.is_match(old)
        && value
            .find_iter(old)
            .all(|wanted| offered.any(|found| found.as_str() == wanted.as_str()))
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// From `start` to the end of the block that is indented below its line.
fn block(text: &str, start: usize) -> impl Iterator<Item = &str> {
    let depth = indent(&text[line_start(text, start)..start]);
    let mut lines = text[start..].lines();
    let first = lines.next();
    let is_inside = move |line: &&str| {
        line.trim().is_empty() || indent(line) > depth || line.trim_start().starts_with([')', '{'])
    };
    first.into_iter().chain(lines.take_while(is_inside))
}

/// The lines of Python decorators above the line that holds `at`.
fn decorators(text: &str, at: usize) -> Vec<&str> {
    let start = line_start(text, at);
    let depth = indent(&text[start..at]);
    let may_belong = |line: &&str| {
        !line.trim().is_empty()
            && (indent(line) > depth || line.trim_start().starts_with(['@', ')', ']']))
    };
    let mut above: Vec<&str> = text[..start].lines().rev().take_while(may_belong).collect();
    let is_first_line = |line: &&str| indent(line) == depth && line.trim_start().starts_with('@');
    let top = above.iter().rposition(is_first_line);
    above.truncate(top.map_or(0, |top| top + 1));
    above.reverse();
    above
}

fn without_layout<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let text: String = lines.flat_map(str::split_whitespace).collect();
    // Formatters also choose quotes and trailing commas.
    pattern!(r",([)\]}])")
        .replace_all(&text, "$1")
        .replace('\'', "\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(text: &str) -> DeclaredTests {
        let mut declared = DeclaredTests::default();
        declared.add(text);
        declared
    }

    #[test]
    fn names_are_found_in_four_languages() {
        let text = "def test_a(): pass\ndef helper(): pass\nfunc TestB(t *testing.T) {}\n#[test]\n#[ignore]\nfn c() {}\nfn other() {}\n\
                    it.only('d e', () => {});\npattern.test('f', 1)";
        assert_eq!(
            declared(text).names().collect::<Vec<_>>(),
            ["TestB", "c", "d e", "test_a"]
        );
    }

    #[test]
    fn an_edited_test_may_be_renamed_if_it_keeps_its_stem_and_values() {
        let old = declared("def test_add(): assert f(1, 'a') == 2");
        for (name, body, is_renamed) in [
            ("test_sum", "assert f(1, 'a') == 2", true),
            ("test_adds", "x = 0; assert g(1, 'a') == 2", true),
            ("test_sum", "assert g(1, 'a') == 2", false),
            ("test_adds", "assert f(1, 'a') == 3", false),
            ("test_adds", "pass", false),
        ] {
            let new = declared(&format!("def {name}(): {body}"));
            assert_eq!(
                old.is_renamed_in("test_add", &new, name),
                is_renamed,
                "{name} {body}"
            );
        }
    }

    #[test]
    fn a_body_is_the_same_whatever_its_name_and_layout() {
        let old = declared("def test_a():\n    assert f('a') == 2\n\ndef helper(): pass\n");
        assert!(old.is_kept_in(
            "test_a",
            &declared("def test_b():\n  assert f( \"a\", ) == 2\n"),
            "test_b"
        ));
        assert!(!old.is_kept_in(
            "test_a",
            &declared("def test_a():\n    assert f('a') == 3\n"),
            "test_a"
        ));
    }
}
