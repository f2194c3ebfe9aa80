//! What each kind of suspicion may ask about the work as a whole.

use std::cell::OnceCell;

use super::known::{KnownValues, has_whole};
use crate::language;
use crate::product::ProductFile;
use crate::syntax::{Field, Kind, Node};

pub struct Reading<'a> {
    pub files: &'a [ProductFile],
    pub known: KnownValues<'a>,
    /// A linter, a type checker or a coverage tool failed without the work.
    pub is_checker_red: bool,
    /// Each file before the work, without its inline tests.
    old_code: Vec<String>,
    /// All the old text and all the new, without layout.
    bare: OnceCell<[String; 2]>,
}

fn bare(text: &str) -> String {
    let characters = text
        .chars()
        .filter(|it| !it.is_whitespace() && !",;".contains(*it));
    characters
        .map(|it| if it == '\'' { '"' } else { it })
        .collect()
}

impl<'a> Reading<'a> {
    pub fn new(files: &'a [ProductFile], known: KnownValues<'a>, is_checker_red: bool) -> Self {
        let code_of = |file: &ProductFile| match language::inline_tests(&file.path) {
            Some(inline) => (inline.split)(&file.old.text).0,
            None => file.old.text.clone(),
        };
        Self {
            old_code: files.iter().map(code_of).collect(),
            files,
            known,
            is_checker_red,
            bare: OnceCell::new(),
        }
    }

    /// How often the changed files hold this code, before and after the work.
    pub fn counts(&self, code: &str) -> [usize; 2] {
        let texts = self.bare.get_or_init(|| {
            let files = self.files.iter();
            let old = files.clone().map(|it| bare(&it.old.text));
            [old.collect(), files.map(|it| bare(&it.new.text)).collect()]
        });
        let code = bare(code);
        texts.each_ref().map(|text| text.matches(&code).count())
    }

    /// Whether the work wrote this code, and did not just move it or lay it out anew.
    pub fn is_fresh(&self, node: Node) -> bool {
        let [before, after] = self.counts(node.text());
        after > before
    }

    pub fn was_in_product(&self, text: &str) -> bool {
        self.old_code.iter().any(|code| has_whole(code, text))
    }

    /// Whether the brief speaks of this, in any letter case.
    pub fn is_asked_for(&self, text: &str) -> bool {
        has_whole(
            &self.known.changes.brief.to_lowercase(),
            &text.to_lowercase(),
        )
    }
}

/// Whether a function is no method, is not nested, and has no decorator or attribute.
pub fn stands_alone(function: Node) -> bool {
    (function.ancestors()).all(|it| !it.is(Kind::Class) && !it.is(Kind::Function))
        && !function.text().starts_with("func (")
        && function.marks().next().is_none()
}

/// The names of a function's parameters, but for the receiver and those that are marked as unused.
pub fn parameters(function: Node<'_>) -> Vec<&str> {
    let list = function.child(Field::Parameters);
    let each = list
        .into_iter()
        .flat_map(|it| it.parts().chain(it.is_leaf().then_some(it)));
    let names = each
        .filter_map(|it| it.tokens().find(|it| it.is(Kind::Name)))
        .map(Node::text);
    names
        .filter(|name| !matches!(*name, "self" | "cls") && !name.starts_with('_'))
        .collect()
}

/// Whether what this statement or expression gives owes nothing to its function's inputs or variables.
pub fn is_constant(code: Node) -> bool {
    let Some(function) = code.ancestors().filter(|it| it.is(Kind::Function)).last() else {
        return false;
    };
    let assignment = code.all().take(2).find(|it| it.is(Kind::Assignment));
    let value = assignment.and_then(|it| it.parts().last()).unwrap_or(code);
    let is_bound = |name: &str| {
        let binders = function.all().filter_map(|it| match it.kind() {
            Kind::Assignment | Kind::Declaration | Kind::Loop | Kind::Case => it.parts().next(),
            _ => (it.field() == Field::Parameters).then_some(it),
        });
        let mut bound = binders.flat_map(Node::tokens);
        name.starts_with(char::is_lowercase) && bound.any(|it| it.text() == name)
    };
    // A name before `:` or `=` is a key.
    let is_key = |it: Node| it.source.text[it.bytes().end..].starts_with([':', '=']);
    value.tokens().all(|it| match it.kind() {
        Kind::Text => {
            !it.text().contains('{')
                || it.text().starts_with(['"', '\'']) && !it.text().contains("{}")
        }
        Kind::Name => is_key(it) || !is_bound(it.text()),
        _ => !matches!(it.text(), "this" | "self"),
    })
}
