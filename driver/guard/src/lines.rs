//! Which lines of a file are new, and which hold no code of the product.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use crate::language;
use crate::syntax::{Kind, Node};

/// After this, what is left of two very different files counts as changed.
const LONGEST_DIFF: Duration = Duration::from_secs(2);

/// The lines of `new`, from 1, that were added or changed by more than their indentation.
pub fn added(old: &str, new: &str) -> BTreeSet<usize> {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines().map(str::trim)));
    let deadline = Some(Instant::now() + LONGEST_DIFF);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let changed = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
    let lines = changed.flat_map(|step| step.new_range());
    lines.map(|index| index + 1).collect()
}

/// The lines, from 1, that hold no code: only space, brackets, comments or docstrings. In a language
/// with no grammar, the blank ones.
pub fn inert(path: &str, text: &str) -> BTreeSet<usize> {
    let numbered = (1..).zip(text.lines());
    let Some(source) = language::parse(path, text) else {
        let blank = numbered.filter(|(_, line)| line.trim().is_empty());
        return blank.map(|(number, _)| number).collect();
    };
    let tokens = source.root().tokens().filter(|it| !it.is(Kind::Block));
    let code: BTreeSet<_> = tokens.flat_map(Node::lines).collect();
    let numbers = numbered.map(|(number, _)| number);
    numbers.filter(|number| !code.contains(number)).collect()
}

/// The lines, from 1, of the tests that stand in a file of the product.
pub fn of_inline_tests(path: &str, text: &str) -> BTreeSet<usize> {
    let source = language::inline_tests(path).and_then(|_| language::parse(path, text));
    let items = source.iter().flat_map(|source| source.root().all());
    let tests = items.filter(|item| item.is_for_tests());
    let with_marks = tests.flat_map(|item| item.marks().chain([item]));
    with_marks.flat_map(Node::lines).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_docstrings_and_brackets_are_inert() {
        let python = "# a\ndef f():\n    '''b\n    c'''\n\n    return g(\n        '# d',\n    )\n";
        assert_eq!(inert("a.py", python), [1, 3, 4, 5, 8].into());
        assert_eq!(inert("a.rs", "/// a\nfn f() {\n}\n"), [1, 3].into());
        assert_eq!(inert("a.rb", "a\n\nb\n"), [2].into());
    }

    #[test]
    fn inline_tests_are_found_with_their_attributes() {
        let text = "fn f() {}\nmod a {\n#[cfg(test)]\nmod t {\n}\n}\n";
        assert_eq!(of_inline_tests("a.rs", text), [3, 4, 5].into());
    }
}
