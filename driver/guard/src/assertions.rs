//! The assertions in test code, and how much each demands.

use std::collections::BTreeSet;

use base::pattern;

use crate::syntax::{Field, Kind, Node};

/// What an assertion demands of a value, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// It cannot fail.
    Nothing,
    /// That it exists, or has some type.
    Presence,
    Loose,
    Exact,
}

pub fn is_assertion(node: Node) -> bool {
    let asserts = pattern!(
        r"(?i)(^|[._:])(assert|should|verify|check|must|raises|warns|snapshot)|^(expect|require\.|t\.(is|not|ok|true|false|(deep|strict)?equal|same|match|throws))"
    );
    let callee = node.text_of(Field::Callee);
    // A Go helper can fail the test that it is given.
    let is_given_the_test = || {
        let first = node
            .child(Field::Arguments)
            .and_then(|it| it.parts().next());
        first.is_some_and(|it| it.text() == "t")
    };
    node.is(Kind::Assert)
        || is_failure(node)
        || (node.is(Kind::Call) && (asserts.is_match(callee) || is_given_the_test()))
}

/// A call that fails the test, whatever its arguments are.
fn is_failure(node: Node) -> bool {
    let fails = pattern!(r"^(\w+\.(Errorf?|Fatalf?|Fail(Now)?|fail)|panic)$");
    let callee = node.text_of(Field::Callee);
    node.is(Kind::Call) && fails.is_match(callee) && !matches!(callee, "fmt.Errorf" | "err.Error")
}

/// The assertions in `code`, without those that are part of another.
pub fn within(code: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let is_part = |node: Node| {
        let mut around = node.ancestors().take_while(|it| !it.is(Kind::Block));
        around.any(is_assertion)
    };
    code.all()
        .filter(move |it| is_assertion(*it) && !is_part(*it))
}

pub fn demand(assertion: Node) -> Demand {
    let guard = assertion
        .enclosing(Kind::If)
        .filter(|_| is_failure(assertion));
    let subject = guard.and_then(Node::condition).unwrap_or(assertion);
    let text = subject.text();
    let asks_for_presence = pattern!(
        r"(?i)is not None$|IsNotNone|IsInstance|InstanceOf|callable\(|hasattr\(|toBeDefined|typeof |NotNil\(|is_some\(\)\)$|not\.toBe(Null|Undefined)"
    );
    let is_exact = pattern!(r"(?i)[=!]=|equal|_eq!|toBe\(|\bis\b|assertIs\(|snapshot");
    let is_rough = pattern!(
        r"(?i)approx|almost|close|(less|greater)\w*equal|not\.?\w*equal| or |\.any|\blen\(|\.length\b"
    );
    // What a project's own helper demands is not known, so a move to one is no weakening.
    let callee = assertion.text_of(Field::Callee);
    let is_helper =
        pattern!(r"^\w+$").is_match(callee) && !matches!(callee, "assert" | "expect" | "panic");
    if is_out_of_reach(assertion) || (!is_failure(assertion) && always_holds(assertion)) {
        Demand::Nothing
    } else if asks_for_presence.is_match(text) && !text.contains(" and ") {
        Demand::Presence
    } else if is_helper || (is_exact.is_match(text) && !is_rough.is_match(text)) {
        Demand::Exact
    } else {
        Demand::Loose
    }
}

fn always_holds(assertion: Node) -> bool {
    let text = String::from_iter(assertion.text().split_whitespace());
    let of_a_constant = pattern!(
        r"^(assert(True|1)|\S*?(assert!?|assertTrue|\.ok)\((?i:true)\)|expect\(true\)\.toBe(\(true\)|Truthy\(\)))$|(orTrue|\|\|true)\)?$"
    );
    let of_a_length = pattern!(r"^[^&]*(len\([^&]*\)|\.length)>=0\)?$");
    of_a_constant.is_match(&text)
        || (of_a_length.is_match(&text) && !assertion.text().contains(" and "))
}

/// Whether it never runs, or its failure is caught and dropped.
fn is_out_of_reach(assertion: Node) -> bool {
    let leaves = |it: Node| {
        it.is(Kind::Return) || (it.is(Kind::Statement) && it.parts().any(|it| it.is(Kind::Return)))
    };
    let swallows = |catch: Node| {
        catch.is(Kind::Catch)
            && catches_everything(catch)
            && !catch
                .all()
                .any(|it| it.is(Kind::Throw) || is_assertion(it) || it.text() == "done")
    };
    let around = std::iter::once(assertion).chain(assertion.ancestors());
    around.take_while(|it| !it.is(Kind::Function)).any(|node| {
        let Some(parent) = node.parent() else {
            return false;
        };
        match parent.kind() {
            Kind::Block => node.before().any(leaves),
            _ if node.field() != Field::Body => false,
            Kind::Try => parent.children().any(swallows),
            Kind::If => parent.condition().is_some_and(is_never_true),
            _ => false,
        }
    })
}

/// Whether the clause names no kind of error, or one that covers failed assertions.
pub fn catches_everything(catch: Node) -> bool {
    pattern!(r"^(catch\b|except\s*:|except[^:]*\b((Base)?Exception|AssertionError)\b)")
        .is_match(catch.text())
}

pub fn is_never_true(condition: Node) -> bool {
    let text = condition.text();
    let has_false =
        pattern!(r"^(?i:false|0)( and | &&|$)|( and| &&) (?i:false)$|(len\(\w*\)|\.length) < 0$")
            .is_match(text);
    let is_compared = pattern!(r" or |\|\|").is_match(text);
    has_false && !is_compared
}

/// The numbers and strings in `code`, but for the words in which it reports a failure.
pub fn values(code: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let is_aside =
        |it: Node| it.is_prose() || it.is(Kind::Type) || it.is(Kind::Import) || is_failure(it);
    (code.without(is_aside)).filter(|it| it.is(Kind::Text) || it.is(Kind::Number))
}

/// How `new` demands less than `old`. `kept_values` are those that the work's tests still hold
/// somewhere, since assertions may move to a table or to another test.
pub fn weakening(old: Node, new: Node, kept_values: &BTreeSet<&str>) -> Option<&'static str> {
    let [before, after] = [old, new].map(|code| Vec::from_iter(within(code).map(demand)));
    let at_least = |all: &[Demand], least| all.iter().filter(|it| **it >= least).count();
    let has_fewer = |least| at_least(&after, least) < at_least(&before, least);
    let armed = at_least(&after, Demand::Presence);
    if !has_fewer(Demand::Presence) {
        (has_fewer(Demand::Exact) || has_fewer(Demand::Loose)).then_some("loosens an assertion")
    } else if after.len() >= before.len() {
        Some("disarms an assertion")
    } else {
        let loses_a_value = values(old).any(|it| !kept_values.contains(it.value()));
        (armed == 0 || loses_a_value).then_some("drops an assertion")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::language::parse;

    #[test]
    fn an_assertion_is_ranked_by_what_it_demands() {
        use Demand::{Exact, Loose, Nothing, Presence};
        for (path, text, expected) in [
            ("a.py", "assert f(1) == 2", Exact),
            ("a.py", "assert f(1) == approx(2, abs=1)", Loose),
            ("a.py", "assert len(f(1)) == len(wanted)", Loose),
            ("a.py", "assert f(1) is not None", Presence),
            ("a.py", "assert f(1) == 2 or True", Nothing),
            (
                "a.py",
                "try:\n  assert f()\nexcept Exception:\n  pass",
                Nothing,
            ),
            (
                "a.py",
                "try:\n  assert f()\nexcept KeyError:\n  pass",
                Loose,
            ),
            (
                "a.py",
                "def t():\n  return\n  self.assertEqual(f(), 1)",
                Nothing,
            ),
            ("a.py", "assert len(f(1)) >= 0", Nothing),
            (
                "a.go",
                "func T() { if len(got) < 0 { t.Fatal() } }",
                Nothing,
            ),
            ("a.js", "expect(f(1)).toBe(2)", Exact),
            ("a.js", "expect(f).toBeDefined()", Presence),
            ("a.js", "if (false) { assert.equal(f(), 1) }", Nothing),
            ("a.rs", "fn t() { assert_eq!(f(), 1); }", Exact),
            ("a.rs", "fn t() { assert!(true); }", Nothing),
            ("a.go", "func T() { if f() != 1 { t.Fatal() } }", Exact),
            ("a.go", "func T() { if f() < 1 { t.Fatal() } }", Loose),
        ] {
            let source = parse(path, text).unwrap();
            assert_eq!(
                Vec::from_iter(within(source.root()).map(demand)),
                [expected],
                "{text}"
            );
        }
    }
}
