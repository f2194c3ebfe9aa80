//! Small wrong edits to new code. A check that still passes with one does not depend on that code.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use base::pattern;

use crate::syntax::{Field, Kind, Node, Source};
use crate::{language, lines};

/// Each mutant is a copy of its file, and larger files are generated.
const MOST_BYTES: usize = 512 << 10;
const MOST_MUTANTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutant {
    /// The lines of the new text, from 1, that it makes wrong.
    pub lines: Range<usize>,
    /// The whole file, with one small wrong edit.
    pub text: String,
}

/// How surely a test of the code notices an edit, the surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Result,
    Logic,
    Statement,
    Constant,
    /// It may well make the check hang.
    Loop,
    /// Only the words of an error or a log change.
    Message,
}

pub(crate) struct Edit<'a> {
    pub node: Node<'a>,
    with: String,
    rank: Rank,
}

impl Edit<'_> {
    pub fn is_last_resort(&self) -> bool {
        self.rank >= Rank::Loop
    }

    pub fn apply(&self) -> Mutant {
        let mut text = self.node.source.text.clone();
        text.replace_range(self.node.bytes(), &self.with);
        let lines = self.node.lines();
        Mutant { lines, text }
    }
}

/// Wrong edits on the lines of product code that `new` adds or changes, meant to compile still. The
/// most telling come first, and the changed functions take turns. None for a language with no grammar.
pub fn of(path: &str, old: &str, new: &str) -> Vec<Mutant> {
    let source = (new.len() <= MOST_BYTES).then(|| language::parse(path, new));
    let Some(source) = source.flatten() else {
        return Vec::new();
    };
    let edits = edits(&source, &lines::added(old, new));
    edits.iter().take(MOST_MUTANTS).map(Edit::apply).collect()
}

/// A mutant as the bytes that it replaces.
pub struct Replacement {
    pub lines: Range<usize>,
    pub bytes: Range<usize>,
    pub with: String,
}

/// As [`of`], but every edit on these lines, however many there are.
pub fn on_lines(path: &str, text: &str, lines: &BTreeSet<usize>) -> Vec<Replacement> {
    let source = (text.len() <= MOST_BYTES).then(|| language::parse(path, text));
    let Some(source) = source.flatten() else {
        return Vec::new();
    };
    let replacement = |edit: Edit| Replacement {
        lines: edit.node.lines(),
        bytes: edit.node.bytes(),
        with: edit.with,
    };
    edits(&source, lines).into_iter().map(replacement).collect()
}

pub(crate) fn edits<'a>(source: &'a Source, changed: &BTreeSet<usize>) -> Vec<Edit<'a>> {
    let is_left_alone = |node: Node| {
        matches!(node.kind(), Kind::Import | Kind::Mark | Kind::Type)
            || node.is_prose()
            || node.is_for_tests()
    };
    let mut by_function: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in source.root().without(is_left_alone) {
        for mut edit in edits_of(node) {
            if changed.range(edit.node.lines()).next().is_none() || edit.with == edit.node.text() {
                continue;
            }
            let mut around = std::iter::once(node).chain(node.ancestors());
            if around.any(steers_a_loop) {
                edit.rank = edit.rank.max(Rank::Loop);
            }
            let function = node.ancestors().filter(|it| it.is(Kind::Function)).last();
            let key = function.map_or(usize::MAX, |it| it.index);
            by_function.entry(key).or_default().push(edit);
        }
    }
    let mut turns = Vec::new();
    for mut edits in by_function.into_values() {
        edits.sort_by_key(|edit| edit.rank);
        turns.extend(edits.into_iter().enumerate());
    }
    turns.sort_by_key(|(turn, edit)| (edit.is_last_resort(), *turn, edit.rank));
    turns.into_iter().map(|(_, edit)| edit).collect()
}

/// Whether it is the head of a loop, or a step of what that head tests.
fn steers_a_loop(node: Node) -> bool {
    let Some(cycle) = node.enclosing(Kind::Loop) else {
        return false;
    };
    let is_head = node.parent().is_some_and(|it| it.is(Kind::Loop)) && node.field() != Field::Body;
    let is_step = || {
        let assigned = node.all().take(2).find(|it| it.is(Kind::Assignment));
        let target = assigned.and_then(|it| it.tokens().next());
        let mut tested = cycle
            .child(Field::Condition)
            .into_iter()
            .flat_map(Node::tokens);
        target.is_some_and(|target| tested.any(|it| it.text() == target.text()))
    };
    (is_head && cycle.child(Field::Condition).is_some()) || is_step()
}

fn edits_of(node: Node<'_>) -> Vec<Edit<'_>> {
    let grammar = node.source.grammar;
    let text = node.text();
    let mut edits = Vec::new();
    let mut add = |node, with: Option<String>, rank| {
        edits.extend(with.map(|with| Edit { node, with, rank }));
    };
    if let Some(function) = returned_from(node) {
        let returns = function.text_of(Field::Returns);
        add(node, (grammar.wrong_value)(text, returns), Rank::Result);
    }
    match node.kind() {
        // A condition that binds a name cannot be negated.
        Kind::If => {
            if let Some(condition) = node.condition().filter(|it| !it.text().contains("let ")) {
                let negated = format!("{}({})", grammar.not, condition.text());
                add(condition, Some(negated), Rank::Logic);
            }
        }
        Kind::Token if node.field() == Field::Operator => add(node, opposite(node), Rank::Logic),
        Kind::Constant => add(node, opposite(node), Rank::Logic),
        Kind::Number => add(node, next_number(text), Rank::Constant),
        Kind::Text => {
            let is_message = node
                .ancestors()
                .take(4)
                .any(|it| it.is(Kind::Throw) || is_report(it));
            let rank = if is_message {
                Rank::Message
            } else {
                Rank::Constant
            };
            add(node, other_text(node), rank);
        }
        _ if can_be_dropped(node) => {
            let is_log = node.parts().any(is_report);
            let rank = if is_log {
                Rank::Message
            } else {
                Rank::Statement
            };
            add(node, Some(grammar.empty_statement.to_owned()), rank);
        }
        _ => {}
    }
    edits
}

/// The function whose only result this expression is.
fn returned_from(node: Node<'_>) -> Option<Node<'_>> {
    use Kind::{Binary, Call, Name, Other, Table};
    let parent = node.parent()?;
    let is_only = || parent.parts().nth(1).is_none();
    let is_value = matches!(node.kind(), Binary | Call | Name | Other | Table);
    let is_result = match parent.kind() {
        Kind::Return => is_only(),
        Kind::Function => node.field() == Field::Body,
        // In Rust, a block's last expression is its value.
        Kind::Block => {
            parent.parent()?.child(Field::Returns).is_some()
                && node.source.grammar.empty_statement.is_empty()
                && parent.parts().last()?.index == node.index
        }
        _ => false,
    };
    node.enclosing(Kind::Function)
        .filter(|_| is_value && is_result)
}

pub(crate) fn is_report(node: Node) -> bool {
    let reports =
        pattern!(r"(?i)\b(log(ger|ging)?|warn\w*|debug|trace|err(or)?[fs]?|panic|bail|expect)\b");
    node.is(Kind::Call) && reports.is_match(node.text_of(Field::Callee))
}

/// Without the first assignment to a variable the code would crash, which any test notices.
fn can_be_dropped(node: Node) -> bool {
    let has_effect = |it: Node| match it.kind() {
        Kind::Call => !it.text().starts_with("super"),
        Kind::Throw => true,
        Kind::Assignment => {
            it.child(Field::Operator).is_some()
                || it.parts().next().is_some_and(|it| !it.is(Kind::Name))
        }
        _ => false,
    };
    node.enclosing(Kind::Function).is_some()
        && match node.kind() {
            Kind::Statement => node.parts().any(has_effect),
            Kind::Throw | Kind::Assignment => node.parent().is_some_and(|it| it.is(Kind::Block)),
            _ => false,
        }
}

fn opposite(node: Node) -> Option<String> {
    const BOTH_WAYS: [(&str, &str); 12] = [
        ("==", "!="),
        ("===", "!=="),
        ("<", ">="),
        (">", "<="),
        ("&&", "||"),
        ("and", "or"),
        ("is", "is not"),
        ("+", "-"),
        ("+=", "-="),
        ("<<", ">>"),
        ("true", "false"),
        ("True", "False"),
    ];
    const ONE_WAY: [(&str, &str); 5] = [
        ("*", "+"),
        ("/", "*"),
        ("//", "*"),
        ("%", "*"),
        ("not in", "in"),
    ];
    let parent = node.parent()?;
    let is_arithmetic = ["+", "+=", "%", "*", "/"].contains(&node.text());
    let joins_text = || parent.all().any(|it| it.is(Kind::Text));
    let is_unary = node.is(Kind::Token) && parent.parts().nth(1).is_none();
    if is_unary || (is_arithmetic && joins_text()) {
        return None;
    }
    let reversed = BOTH_WAYS.map(|(one, other)| (other, one));
    let mut pairs = BOTH_WAYS.into_iter().chain(reversed).chain(ONE_WAY);
    pairs
        .find(|pair| pair.0 == node.text())
        .map(|pair| pair.1.to_owned())
}

fn next_number(text: &str) -> Option<String> {
    match text.parse::<u64>() {
        // The largest value of a type has no next.
        Ok(number) if number > 100 => Some((number - 1).to_string()),
        Ok(number) => Some((number + 1).to_string()),
        Err(_) => Some(format!("{:?}", text.parse::<f64>().ok()? + 1.0)),
    }
}

fn other_text(node: Node) -> Option<String> {
    let text = node.text();
    let is_module = |call: Node| matches!(call.text_of(Field::Callee), "require" | "import");
    let may_be_a_character = pattern!(r"^b?'(.|\\.*)'$").is_match(text);
    if node.ancestors().take(2).any(is_module) || text == node.value() || may_be_a_character {
        return None;
    }
    let closing = text.len() - text.trim_end_matches('#').len();
    let quotes = if text.ends_with("\"\"\"") || text.ends_with("'''") {
        3
    } else {
        1
    };
    let (start, end) = text.split_at_checked(text.len().checked_sub(closing + quotes)?)?;
    Some(format!("{start}X{end}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that the mutants have in place of those of `new`.
    fn wrong_lines(path: &str, old: &str, new: &str) -> Vec<String> {
        let line = |it: Mutant| {
            it.text
                .lines()
                .nth(it.lines.start - 1)
                .unwrap()
                .trim()
                .to_owned()
        };
        of(path, old, new).into_iter().map(line).collect()
    }

    #[test]
    fn only_changed_code_is_made_wrong_and_functions_take_turns() {
        let old = "def f(a):\n    return a + 1\n";
        let new = "def f(a):\n    return a + 1\ndef g(a):\n    'Doc 1.'\n    if a in b:  # 2\n        raise E('no')\n\
                   def h(a):\n    return a * 2\n";
        assert_eq!(
            wrong_lines("a.py", old, new),
            [
                "return None",
                "if not (a in b):  # 2",
                "return a + 2",
                "pass",
                "return a * 3",
                "raise E('noX')"
            ]
        );
    }

    #[test]
    fn typed_results_keep_their_type_and_inline_tests_are_left_alone() {
        let rust =
            "fn f(a: u8) -> bool {\n    g(a)\n}\n#[cfg(test)]\nmod t { fn x() -> u8 { 1 + 1 } }\n";
        assert_eq!(wrong_lines("a.rs", "", rust), ["!(g(a))"]);
        let go = "package a\nimport \"b\"\nfunc F(s string) string {\n\tb.G()\n\treturn s\n}\n";
        assert_eq!(wrong_lines("a.go", "", go), ["return s + \"X\"", ""]);
    }

    #[test]
    fn scripts_keep_their_imports_and_types() {
        let text = "const a = require('a');\nconst f = (x: 1 | 2) =>\n  x === a;\n";
        assert_eq!(wrong_lines("a.ts", "", text), ["undefined;", "x !== a;"]);
    }

    #[test]
    fn what_could_hang_comes_last() {
        let text = "def f(i):\n    while i < n:\n        i += k\n        g(True)\n";
        assert_eq!(wrong_lines("a.py", "", text)[..2], ["g(False)", "pass"]);
    }

    #[test]
    fn any_text_is_safe() {
        assert_eq!(of("a.rb", "", "a + 1"), []);
        let deep = format!("x = {}1{}", "[(".repeat(5000), ")]".repeat(5000));
        assert_eq!(of("a.py", "", &deep), []);
        let text =
            "fn é(a: &str) -> String { if a == \"é\" { r#\"ü\"#.into() } else { 'ö'.into() } }";
        for (end, _) in text.char_indices() {
            for path in ["a.rs", "a.py", "a.go", "a.js"] {
                assert!(
                    of(path, "", &text[..end])
                        .iter()
                        .all(|it| it.text != text[..end])
                );
            }
        }
    }
}
