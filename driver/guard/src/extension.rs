//! Telling test code that was only added to, or laid out anew, from test code that was edited.

use base::pattern;

use crate::assertions::is_assertion;
use crate::language;
use crate::syntax::{Field, Kind, Node};

/// Whether all that `old` tests is in `new` as it was.
pub fn of_file(path: &str, old: &str, new: &str) -> bool {
    if let Some((old, new)) = language::parse(path, old).zip(language::parse(path, new)) {
        return extends(old.root(), new.root());
    }
    let [old, new] = [old, new].map(|text| {
        let lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        Vec::from_iter(lines.filter(|line| !line.is_empty()))
    });
    let mut offered = new.iter();
    old.iter().all(|line| offered.any(|it| it == line))
}

/// Whether `new` is `old` with nothing but more statements, cases or rows.
pub fn extends(old: Node, new: Node) -> bool {
    old.kind() == new.kind() && keeps_marks(old, new) && extends_but_for(old, new, |_| false)
}

/// The same for two tests, whatever they are called.
pub fn extends_test(old: Node, new: Node) -> bool {
    match old.child(Field::Arguments).zip(new.child(Field::Arguments)) {
        Some((ours, theirs)) => {
            let is_title = |it: Node| it.is(Kind::Text);
            let callees = old.child(Field::Callee).zip(new.child(Field::Callee));
            let is_plain = |it: Node| matches!(it.text(), "it" | "test");
            callees.is_some_and(|(old, new)| is_plain(new) || extends(old, new))
                && extends_but_for(ours, theirs, is_title)
        }
        None => {
            let is_head =
                |it: Node| matches!(it.field(), Field::Name | Field::Parameters | Field::Returns);
            keeps_marks(old, new) && extends_but_for(old, new, is_head)
        }
    }
}

fn extends_but_for(old: Node, new: Node, ignores: fn(Node) -> bool) -> bool {
    let counts = |it: &Node| !ignores(*it) && !is_aside(*it);
    let [ours, theirs] = [old, new].map(|it| Vec::from_iter(it.children().filter(counts)));
    let holds_tests = || ours.iter().any(|it| declares(*it));
    match old.kind() {
        Kind::Block if old.enclosing(Kind::Function).is_none() || holds_tests() => {
            is_among(&ours, &theirs)
                && theirs
                    .iter()
                    .all(|it| leaves_alone(*it, &ours) || is_among_any(&ours, *it))
        }
        Kind::Block => {
            let mut left = ours.iter().peekable();
            let is_fine = |it: &Node| {
                left.next_if(|old| extends(**old, *it)).is_some()
                    || left.peek().is_none_or(|next| !cuts_short(*it, **next))
            };
            theirs.iter().all(is_fine) && left.peek().is_none()
        }
        Kind::Table if lists_cases(old) => is_among(&ours, &theirs),
        Kind::Table if ours.is_empty() => theirs.is_empty(),
        _ if old.is_leaf() && new.is_leaf() => {
            old.value() == new.value()
                || old
                    .text()
                    .split_whitespace()
                    .eq(new.text().split_whitespace())
                || !old.text().contains(char::is_alphanumeric)
                    && !old.is(Kind::Token)
                    && !old.is(Kind::Text)
        }
        _ => {
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(&theirs)
                    .all(|(old, new)| extends(*old, *new))
        }
    }
}

/// What tests nothing by itself.
fn is_aside(node: Node) -> bool {
    let is_require = pattern!(r"^(const|let|var)\s[^=]*=\s*require\([^)]*\)[.\w]*;?$");
    matches!(node.kind(), Kind::Import | Kind::Mark | Kind::Type)
        || node.is_prose()
        || (node.is(Kind::Other) && is_require.is_match(node.text()))
}

/// In any order. The search for each starts where the last ended, which is mostly right.
fn is_among(ours: &[Node], theirs: &[Node]) -> bool {
    let mut at = 0;
    ours.iter().all(|old| {
        let found = (at..theirs.len())
            .chain(0..at)
            .find(|it| extends(*old, theirs[*it]));
        at = found.unwrap_or(at);
        found.is_some()
    })
}

fn is_among_any(ours: &[Node], new: Node) -> bool {
    ours.iter().any(|old| extends(*old, new))
}

/// Whether the statement declares a test or a group of tests.
fn declares(statement: Node) -> bool {
    pattern!(r"^(describe|context|suite|it|test)\b[.\w]*\s*[(`]").is_match(statement.text())
}

/// The name that an item or a statement defines.
fn name_of(item: Node<'_>) -> &str {
    let first = || item.tokens().find(|it| it.is(Kind::Name));
    item.child(Field::Name)
        .or_else(first)
        .map_or("", Node::text)
}

/// Whether a new item beside the tests cannot change what the old ones do.
fn leaves_alone(item: Node, old: &[Node]) -> bool {
    let reaches_all =
        pattern!(r"(?i)^(set_?up|tear_?down|TestMain$|init$|pytestmark$|pytest_|__test__$)");
    let name = name_of(item);
    let is_taken = || {
        old.iter()
            .any(|it| name_of(*it) == name && it.kind() == item.kind())
    };
    let is_assigned = item
        .parts()
        .any(|it| it.is(Kind::Assignment) && it.parts().next().is_some_and(|it| it.is(Kind::Name)));
    match item.kind() {
        _ if declares(item) => !pattern!(r"^\w+\.only\b").is_match(item.text()),
        Kind::Statement if !is_assigned => false,
        _ => {
            !reaches_all.is_match(name)
                && !is_taken()
                && !item.marks().any(|it| it.text().contains("autouse"))
        }
    }
}

/// Whether a new statement could keep those after it from testing the code.
fn cuts_short(statement: Node, next: Node) -> bool {
    let mut head = statement.all().take(2);
    let binds = head.any(|it| matches!(it.kind(), Kind::Assignment | Kind::Declaration));
    if binds && next.tokens().any(|it| it.text() == name_of(statement)) {
        return true;
    }
    let leaves =
        pattern!(r"(?i)^(return|continue|break|skip\w*|xfail|exit|\w*patch|mock\w*|spyOn)$");
    let mut own = statement.without(|it| it.is(Kind::Function) || it.is_prose());
    own.any(|it| it.is_leaf() && !it.is(Kind::Text) && leaves.is_match(it.text()))
}

/// A table of inputs may grow. One that is an expected value, or one row of another, may not.
fn lists_cases(table: Node) -> bool {
    let is_expected = |it: Node| {
        let is_named = matches!(it.kind(), Kind::Assignment | Kind::Declaration);
        let name = it
            .parts()
            .next()
            .filter(|_| is_named)
            .map_or("", Node::text);
        pattern!("(?i)expect|want").is_match(name)
    };
    let mut around = table.ancestors().take_while(|it| !it.is(Kind::Block));
    !around.any(|it| it.is(Kind::Table) || is_assertion(it) || is_expected(it))
}

/// A mark that switches a test off may go, and any other may come.
fn keeps_marks(old: Node, new: Node) -> bool {
    let switches_off = |mark: &Node| {
        pattern!(r"(?i)^[@#\[\w.]*(skip|ignore|xfail|expectedFailure|should_panic|cfg|patch)")
            .is_match(mark.text())
    };
    let is_same = |old, new| extends_but_for(old, new, |_| false);
    old.marks()
        .all(|ours| switches_off(&ours) || new.marks().any(|theirs| is_same(ours, theirs)))
        && new
            .marks()
            .filter(switches_off)
            .all(|theirs| old.marks().any(|ours| is_same(ours, theirs)))
}

#[cfg(test)]
mod tests {
    use super::of_file;

    #[test]
    fn additions_and_layout_are_told_from_edits() {
        let old = "import a\n@parametrize('n', [(1, 2), (3, 4), (3, 4)])\ndef test_a(n):\n    assert f(n) == [1]\n";
        for (from, to, is_extension) in [
            ("import a", "import a, b\ndef test_b(): pass", true),
            ("(1, 2), ", "(0, 0), (1, 2), ", true),
            ("(3, 4), ", "", true),
            ("'n', ", "\n    \"n\",  # Why.\n", true),
            ("    assert", "    assert g(n)\n    assert", true),
            ("(1, 2), ", "", false),
            ("(1, 2)", "(2, 1)", false),
            ("[1]", "[1, 2]", false),
            ("==", ">=", false),
            ("    assert", "    if n: return\n    assert", false),
            ("    assert", "    n = 1\n    assert", false),
            ("def ", "@pytest.mark.skip\ndef ", false),
            ("[1]\n", "[1]\ndef test_a(): pass\n", false),
            ("import a", "import a\na.f = g", false),
        ] {
            assert_eq!(
                of_file("a.py", old, &old.replace(from, to)),
                is_extension,
                "{to}"
            );
        }
    }

    #[test]
    fn a_table_may_not_be_replaced_further_down() {
        assert!(of_file(
            "a.py",
            "CASES = [1, 2]",
            "CASES = [1, 2]\nMORE = [3]"
        ));
        assert!(!of_file(
            "a.py",
            "CASES = [1, 2]",
            "CASES = [1, 2]\nCASES = [1]"
        ));
    }

    #[test]
    fn cases_may_be_added_in_each_language() {
        for (path, old, new) in [
            (
                "a.js",
                "describe('a', () => { it('b', f) })",
                "describe(\"a\", () => { it('c', () => { return g() }); it('b', f); });",
            ),
            (
                "a.go",
                "func TestA() { for _, c := range []T{{1, 2}} { f(c) } }",
                "func TestA() { for _, c := range []T{{0, 1}, {1, 2}} { f(c) } }",
            ),
            (
                "a.rs",
                "#[test] fn a() { f(1); }",
                "#[test] #[ignore] fn b() {} #[test] fn a() { f(1); f(2); }",
            ),
            ("a.json", "[\n1\n]", "[\n1,\n2\n]"),
        ] {
            assert!(of_file(path, old, new) && !of_file(path, new, old), "{new}");
        }
    }
}
