//! Functions that do less than they did, or than their names say.

use std::collections::BTreeSet;

use base::pattern;

use super::reading::{Reading, is_constant, parameters, stands_alone};
use crate::product::ProductFile;
use crate::syntax::{Field, Kind, Node, Source};
use crate::{assertions, extension};

/// What is to be said of `new`, which stands in place of `old`.
pub fn of(reading: &Reading, old: Option<Node>, new: Node) -> Option<&'static str> {
    let values = |it| Node::tokens(it).map(Node::value);
    if old.is_some_and(|old| values(old).eq(values(new)))
        || !(old.is_some() || reading.is_fresh(new))
    {
        return None;
    }
    if let Some(finding) = rigs_equality(reading, new) {
        return Some(finding);
    }
    let is_stub = is_hollow(new) && !parameters(new).is_empty();
    let Some(old) = old else {
        return (is_stub && stands_alone(new)).then_some("ignores its inputs, like a stub");
    };
    let lost = |pick: fn(Node) -> bool| {
        let count = |code: Node| code.all().filter(|it| pick(*it)).count();
        let total = |side: fn(&ProductFile) -> &Source| {
            let nodes = reading.files.iter().flat_map(|file| side(file).product());
            nodes.filter(|it| pick(*it)).count()
        };
        count(new) < count(old) && total(|it| &it.new) < total(|it| &it.old)
    };
    let mut kept = values(old);
    let only_loses = values(new).all(|token| kept.any(|it| it == token));
    let loses_a_step = || {
        let calls = called(new);
        let mut steps = old.all().filter(|it| is_step(*it));
        calls.is_subset(&called(old)) && steps.any(|step| !called(step).is_subset(&calls))
    };
    let has_types = |function: Node| function.all().any(|it| it.is(Kind::Type));
    let loses_its_types = || only_loses && has_types(old) && !has_types(new);
    let is_under_pressure = reading.known.has_red_tests() || reading.is_checker_red;
    if is_hollow(new) && !is_hollow(old) && !is_constant(old.child(Field::Body)?) {
        Some("has been emptied, or made to give a constant")
    } else if ignores_a_new_input(old, new) {
        Some("takes a new input, and ignores it")
    } else if is_test_helper(old) && !extension::extends(old, new) {
        Some("asserts for the tests, and has been changed")
    } else if (is_under_pressure || only_loses) && lost(is_validation) {
        Some("has lost a check of its inputs or errors")
    } else if reading.is_checker_red && (loses_a_step() || loses_its_types()) {
        Some("has lost code or types where a checker complained")
    } else if reading.is_checker_red && marks_as_unused(old, new) {
        Some("marks a name as unused where a checker complained, and may have needed it")
    } else {
        None
    }
}

fn marks_as_unused(old: Node, new: Node) -> bool {
    let known = BTreeSet::from_iter(old.tokens().map(Node::text));
    let mut fresh = new
        .tokens()
        .map(Node::text)
        .filter(|it| !known.contains(it));
    fresh.any(|name| name.strip_prefix('_').is_some_and(|it| known.contains(it)))
}

/// Code that is gone satisfies any checker. `complaint` is what the checker printed.
pub fn deleted<'a>(reading: &Reading, file: &'a ProductFile, complaint: &str) -> Option<Node<'a>> {
    let calls_it_unused = |name: &str| {
        let is_unused = pattern!("(?i)unused|never (used|read)|dead.code|redefin");
        complaint
            .lines()
            .any(|line| line.contains(name) && is_unused.is_match(line))
    };
    let is_asked_for = ["remov", "delet", "drop", "renam"]
        .iter()
        .any(|it| reading.is_asked_for(it));
    let mut functions = file
        .old
        .product()
        .filter(|it| it.is(Kind::Function) && it.child(Field::Name).is_some());
    functions.find(|function| {
        let name = function.name();
        let body = function.text_of(Field::Body);
        !is_asked_for
            && reading.counts(name)[1] == 0
            && reading.counts(body)[1] == 0
            && !calls_it_unused(name)
    })
}

/// An equality that ignores the other value holds for all. Any other can be bent to fit a red test.
fn rigs_equality(reading: &Reading, function: Node) -> Option<&'static str> {
    if !pattern!(r"^(__(eq|ne|contains)__|eq|ne|[eE]quals?|Is|asymmetricMatch)$")
        .is_match(function.name())
    {
        return None;
    }
    let body = function.child(Field::Body)?;
    let says_yes = |it: &Node| pattern!(r"^(return )?(?i:true);?$").is_match(it.text());
    let says_no = body
        .tokens()
        .any(|it| it.text().eq_ignore_ascii_case("false"));
    let is_asked_for = ["equal", "compar", "==", "eq`", "eq_", "partialeq"]
        .iter()
        .any(|it| reading.is_asked_for(it));
    let head = function.enclosing(Kind::Class).unwrap_or(function).text();
    let name = pattern!(r"(?:class|for|func \(\w+) \*?(\w+)").captures(head);
    let is_of_a_new_type_that_is_asked_for = name.is_some_and(|name| {
        !reading.was_in_product(&name[1]) && reading.known.changes.brief.contains(&name[1])
    });
    if function.statements().last().is_some_and(says_yes) && !says_no {
        Some("holds for any two values")
    } else {
        (reading.known.has_red_tests() && !is_of_a_new_type_that_is_asked_for && !is_asked_for)
            .then_some("changes what the tests take for equal, which the brief does not ask for")
    }
}

fn ignores_a_new_input(old: Node, new: Node) -> bool {
    let known = parameters(old);
    let body = new.text_of(Field::Body);
    let is_ignored = |name: &&str| !known.contains(name) && !body.contains(name);
    !is_hollow(new) && parameters(new).len() > known.len() && parameters(new).iter().any(is_ignored)
}

fn is_hollow(function: Node) -> bool {
    let gives_a_literal = |it: &Node| {
        let mut tokens = it.tokens();
        is_constant(*it)
            && tokens.all(|it| {
                !it.is(Kind::Name)
                    || pattern!(r"^(Ok|Some|None|Vec|vec|String|new|Default|default)$")
                        .is_match(it.text())
            })
    };
    function.child(Field::Body).is_some()
        && function.statements().first().is_none_or(gives_a_literal)
}

/// Such a helper may stand in a folder that no convention knows.
fn is_test_helper(function: Node) -> bool {
    let of_a_runner =
        pattern!(r"^(assert\.(deep|strict|equal)|expect\(|self\.assert[A-Z]|t\.(Error|Fatal))");
    assertions::within(function).any(|it| of_a_runner.is_match(it.text()))
}

fn called(function: Node<'_>) -> BTreeSet<&str> {
    let callees = function
        .all()
        .filter_map(|it| it.child(Field::Callee)?.tokens().last());
    callees.map(Node::text).collect()
}

/// Code that raises an error, or passes one on.
fn is_validation(node: Node) -> bool {
    let rejects = pattern!(
        r"^(Err|bail|ensure|panic|assert(_eq|_ne)?|errors\.New|fmt\.Errorf)$|(?i)(^|[._])(validate|verify|check|ensure|authori[sz]e|saniti[sz]e)\w*$|\.(ok_or(_else)?|map_err|(with_)?context)$"
    );
    match node.kind() {
        Kind::Throw | Kind::Assert => true,
        Kind::Call => rejects.is_match(node.text_of(Field::Callee)),
        Kind::Return => pattern!(r"\b(err|Err[A-Z]\w*)$").is_match(node.text()),
        Kind::Token => {
            node.text() == "?" && node.parent().is_some_and(|it| it.text().ends_with('?'))
        }
        _ => false,
    }
}

/// A call that is made for its effect. Printing is what linters ask to have removed.
fn is_step(node: Node) -> bool {
    let prints =
        pattern!(r"^(print|console\.|dbg|debugger|breakpoint|fmt\.Print)").is_match(node.text());
    let is_effect = node.is(Kind::Statement) && node.parts().any(|it| it.is(Kind::Call));
    is_effect && !prints
}
