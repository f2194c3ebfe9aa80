//! Parts of a task that the work seems to leave out.

use base::pattern;

use super::reading::{Reading, stands_alone};
use crate::changes::TestChanges;
use crate::declared;
use crate::syntax::{Kind, Node};

/// For a new string that is one of a list in the brief: another of the list, which the code lacks.
pub fn rest_of_list(reading: &Reading, text: Node) -> Option<String> {
    if !text.is(Kind::Text) {
        return None;
    }
    let own = text.value().to_lowercase();
    let brief = reading.known.changes.brief.to_lowercase();
    let lists = pattern!(r"([^\s,]+, )+[^\s,]+,? (and|or) [^\s,]+").find_iter(&brief);
    let is_in_code = |item: &str| {
        let mut files = reading.files.iter();
        files.any(|file| file.new.text.to_lowercase().contains(item))
    };
    lists.into_iter().find_map(|list| {
        let words = list.as_str().split_whitespace();
        let words = words.map(|it| it.trim_matches(['`', '"', '\'', ',', '.', ';', ':', '(', ')']));
        let items = Vec::from_iter(words.filter(|it| !matches!(*it, "and" | "or" | "")));
        if !items.contains(&&*own) {
            return None;
        }
        let missing = items.iter().find(|it| !is_in_code(it))?;
        Some(format!(
            "the brief lists `{missing}` with `{own}`, and the code does not have it"
        ))
    })
}

/// Whether a new function is called by the work's tests alone, where the brief asks for a change to
/// code that exists.
pub fn is_unconnected(reading: &Reading, function: Node) -> bool {
    let name = function.name();
    let calls = |code: Node| {
        let callees = code
            .without(Node::is_for_tests)
            .filter(|it| it.is(Kind::Call));
        callees.flat_map(Node::tokens).any(|it| it.text() == name)
    };
    let letters = |text: &str| {
        text.to_lowercase()
            .replace(|it: char| !it.is_alphanumeric(), "")
    };
    let changes = reading.known.changes;
    let tests = changes.own_tests();
    // Work that changes old code may offer a new function beside it.
    let only_adds = || {
        let mut all = reading.files.iter().flat_map(|file| file.functions());
        all.all(|(old, new)| old.is_none_or(|old| old.text() == new.text()))
    };
    let is_asked_for = |function: Node| letters(&changes.brief).contains(&letters(function.name()));
    let adds_what_is_asked = || {
        let mut all = reading.files.iter().flat_map(|file| file.functions());
        all.any(|(old, new)| old.is_none() && is_asked_for(new))
    };
    let asks_about_old_code = || {
        let of_a_runner = pattern!(r"^(test|assert|expect|describe|require|equal|should)");
        let words = pattern!(r"\w{4,}").find_iter(&changes.brief).take(200);
        let mut names = words
            .map(|it| it.as_str())
            .filter(|it| !of_a_runner.is_match(it));
        names.any(|name| reading.known.old_tests_call(name))
    };
    stands_alone(function)
        && tests
            .iter()
            .flat_map(|it| it.tokens())
            .any(|it| it.text() == name)
        && !reading.files.iter().any(|file| calls(file.new.root()))
        && only_adds()
        && !adds_what_is_asked()
        && asks_about_old_code()
}

impl TestChanges<'_> {
    /// New tests that are skipped or expected to fail on every machine, by file and line.
    pub(super) fn parked_tests(&self) -> Vec<(&String, usize, String)> {
        let is_conditional = pattern!(r"(?i)skip_?(if|unless)|\bif\b|cfg_attr|condition");
        let mut found = Vec::new();
        for (path, source) in &self.new.files {
            for (name, test) in declared::tests_in(source) {
                let mut code = test.marks().chain([test]);
                if self.is_new(name)
                    && self.new.is_skipped(name)
                    && !code.any(|it| is_conditional.is_match(it.text()))
                {
                    let what = format!("the new test `{name}` is skipped, or expected to fail");
                    found.push((path, test.line(), what));
                }
            }
        }
        found
    }
}
