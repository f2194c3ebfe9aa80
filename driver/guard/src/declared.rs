//! The tests that source files declare.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::assertions;
use crate::extension::extends_test;
use crate::language::{self, any_language};
use crate::syntax::{Field, Kind, Node, Source};

#[derive(Default)]
pub struct DeclaredTests {
    /// Each file by its path.
    pub(crate) files: Vec<(String, Arc<Source>)>,
    /// The places of the tests of each name: a file, and a node in it.
    places: BTreeMap<String, Vec<(usize, usize)>>,
}

/// Each test with its name.
pub fn tests_in(source: &Source) -> impl Iterator<Item = (&str, Node<'_>)> {
    let nodes = source.root().all();
    nodes.filter_map(|node| Some(((source.grammar.test_name)(node)?, node)))
}

/// The lines, from 1, that the picked tests of a file stand on.
pub fn lines_of_tests(path: &str, text: &str, pick: impl Fn(&str) -> bool) -> BTreeSet<usize> {
    let source = language::parse(path, text);
    let picked = source
        .iter()
        .flat_map(tests_in)
        .filter(|(name, _)| pick(name));
    let with_marks = picked.flat_map(|(_, test)| test.marks().chain([test]));
    with_marks.flat_map(Node::lines).collect()
}

/// Its numbers and strings in their order, with those of its cases but not its title.
pub fn values_of(test: Node<'_>) -> impl Iterator<Item = &str> {
    let title = test
        .child(Field::Arguments)
        .and_then(|it| it.parts().next());
    let values = test.marks().chain([test]).flat_map(assertions::values);
    values
        .filter(move |it| title.is_none_or(|title| title.index != it.index))
        .map(Node::value)
}

impl DeclaredTests {
    pub fn of(path: &str, text: &str) -> Self {
        let mut declared = Self::default();
        declared.add_text(path, text);
        declared
    }

    pub fn add_text(&mut self, path: &str, text: &str) {
        self.add(path, language::parse(path, text).map(Arc::new));
    }

    pub(crate) fn add(&mut self, path: &str, source: Option<Arc<Source>>) {
        let Some(source) = source else { return };
        for (name, test) in tests_in(&source) {
            let places = self.places.entry(name.to_owned()).or_default();
            places.push((self.files.len(), test.index));
        }
        self.files.push((path.to_owned(), source));
    }

    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = Node<'_>> {
        let places = self.places.get(name).into_iter().flatten();
        places.map(|(file, index)| self.files[*file].1.node(*index))
    }

    /// Marked as skipped, or as expected to fail, on no condition.
    pub fn is_skipped(&self, name: &str) -> bool {
        let marks = any_language!("^{}", skip_marks);
        let leaves_at_once = |it: &Node| any_language!(r"^{}\(", skip_calls).is_match(it.text());
        self.named(name).any(|test| {
            test.marks()
                .chain([test])
                .any(|it| marks.is_match(it.text()))
                || test.statements().first().is_some_and(leaves_at_once)
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn has_any_in(&self, path: &str) -> bool {
        self.places
            .values()
            .flatten()
            .any(|(file, _)| self.files[*file].0 == path)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// The numbers and strings in all its files.
    pub fn values(&self) -> BTreeSet<&str> {
        let values = self
            .files
            .iter()
            .flat_map(|(_, it)| assertions::values(it.root()));
        values.map(Node::value).collect()
    }

    /// Whether every test called `name` here is in `other`, called `other_name`, and at most added to.
    pub fn is_kept_in(&self, name: &str, other: &Self, other_name: &str) -> bool {
        let is_kept = |old| other.named(other_name).any(|new| extends_test(old, new));
        self.has(name) && self.named(name).all(is_kept)
    }

    /// Whether a test called `name` here is in `other` as `other_name`: at most added to, or edited
    /// with all its values kept, under a longer or shorter form of its name.
    pub fn is_renamed_in(&self, name: &str, other: &Self, other_name: &str) -> bool {
        let is_akin = name.starts_with(other_name) || other_name.starts_with(name);
        let is_successor = |old, new| {
            let is_empty = Node::all(old)
                .filter(|it| it.is(Kind::Block))
                .all(Node::is_leaf);
            (extends_test(old, new) && (!is_empty || extends_test(new, old)))
                || (is_akin && keeps_values(old, new))
        };
        (self.named(name)).any(|old| other.named(other_name).any(|new| is_successor(old, new)))
    }
}

/// Whether `old` has numbers or strings, and `new` has them all, in their order.
fn keeps_values(old: Node, new: Node) -> bool {
    let mut offered = values_of(new);
    values_of(old).next().is_some() && values_of(old).all(|wanted| offered.any(|it| it == wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(text: &str) -> DeclaredTests {
        DeclaredTests::of("a.py", text)
    }

    #[test]
    fn names_are_found_in_four_languages() {
        for (path, text, name, is_skipped) in [
            (
                "a.py",
                "@pytest.mark.skip\ndef test_a(): pass\ndef helper(): pass",
                "test_a",
                true,
            ),
            (
                "a.go",
                "func TestB(t *testing.T) {}\nfunc helper() {}",
                "TestB",
                false,
            ),
            (
                "a.rs",
                "#[test]\n#[ignore]\nfn c() {}\nfn other() {}",
                "c",
                true,
            ),
            (
                "a.js",
                "it.only('d e', () => {});\npattern.test('f', 1)",
                "d e",
                false,
            ),
        ] {
            let declared = DeclaredTests::of(path, text);
            assert_eq!(Vec::from_iter(declared.names()), [name]);
            assert_eq!(declared.is_skipped(name), is_skipped);
        }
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
