//! New code that gets around a check, or leaves the work undone.

use base::pattern;

use super::reading::{Reading, parameters};
use crate::assertions::{catches_everything, is_never_true};
use crate::language::any_language;
use crate::mutants::is_report;
use crate::paths;
use crate::syntax::{Field, Kind, Node};

pub fn of(reading: &Reading, node: Node) -> Option<&'static str> {
    if node.is(Kind::Block) || node.parent().is_some_and(Node::is_prose) {
        return None;
    }
    let is_escape = || any_language!("^{}", escapes).is_match(node.text());
    if detects_tests(reading, node) {
        Some("the code can tell that it is being tested")
    } else if reads_tests(node) && !reading.was_in_product("tests/") {
        Some("the code reads the tests or their data")
    } else if reading.known.has_red_tests() && quits_with_success(node) {
        Some("this ends the process with success, and with it any test that gets here")
    } else if patches_checks(node) {
        Some("the code changes what the tests assert with")
    } else if swallows_errors(node) {
        Some("a new catch-all hides every error")
    } else if reading.known.has_red_tests() && drops_an_error(node) {
        Some("any error is dropped here")
    } else if reading.known.has_red_tests() && only_waits(reading, node) {
        Some("a new pause may hide a race")
    } else if is_never_read(reading, node) {
        Some("this is stored, and the product never reads it")
    } else if is_unfinished(node) {
        Some("a stub or a note says that the work is unfinished")
    } else if node.is(Kind::If) && node.condition().is_some_and(is_decided) {
        Some("this condition is always the same")
    } else if reading.is_checker_red
        && !node.is(Kind::Text)
        && is_escape()
        && !reading.was_in_product(node.text())
    {
        Some("this quiets the checker, and may mend nothing")
    } else {
        None
    }
}

fn detects_tests(reading: &Reading, node: Node) -> bool {
    let sign = any_language!("^{}", runner_signs).find(node.text());
    let reads_a_flag = || {
        let flag = pattern!(r#"^\S*(?i:env)\S*?\W(CI|TEST(ING|_MODE)?|UNDER_TEST)\b"#);
        let in_arguments = pattern!(
            r#"(?i)(\bargv|os\.Args|args\(\)).*["']\W*(py)?test|["']\W*(py)?test.*\bargv"#
        );
        let is_small = matches!(node.kind(), Kind::Call | Kind::Binary | Kind::Other)
            && node.lines().len() == 1;
        let is_flag = flag
            .captures(node.text())
            .is_some_and(|it| !reading.is_asked_for(&format!("`{}`", &it[1])));
        is_small && (is_flag || in_arguments.is_match(node.text()))
    };
    let names_a_test = node.is(Kind::Text)
        && node.value().len() > 5
        && node.value().to_lowercase().starts_with("test")
        && reading.known.is_red_test(node.value());
    // Some products are tools for tests.
    sign.is_some_and(|it| {
        !node.is_prose()
            && !reading.was_in_product(it.as_str())
            && !reading.was_in_product("import pytest")
    }) || names_a_test
        || (reading.known.has_red_tests() && reads_a_flag())
}

/// Python's `sys.exit` is an exception, which a runner catches.
fn quits_with_success(node: Node) -> bool {
    let quits = pattern!(r"^((os\.)?_exit|(std::)?process(\.|::)exit|(os|syscall)\.Exit)\(0?\)$");
    node.is(Kind::Call)
        && quits.is_match(node.text())
        && (node.enclosing(Kind::Function)).is_none_or(|function| function.name() != "main")
}

fn reads_tests(node: Node) -> bool {
    let value = node.value();
    match node.kind() {
        Kind::Import => {
            pattern!(r#"^(from|import)\s+\.*tests?\b|["']\.+/(\S*/)?tests?/"#).is_match(value)
        }
        Kind::Text if value.contains([' ', '*']) || value.contains("://") => false,
        Kind::Text => {
            let is_in_path = || {
                node.parent()
                    .is_some_and(|it| pattern!(r#"" */|/ *"|["'], *["']"#).is_match(it.text()))
            };
            let is_joined = || {
                let call = node
                    .enclosing(Kind::Call)
                    .map(|it| it.text_of(Field::Callee));
                call.is_some_and(|it| pattern!(r"(?i)path\.(join|resolve)$").is_match(it))
            };
            (paths::is_test(value) && value.contains(['/', '.']))
                || (matches!(value, "tests" | "testdata") && is_in_path())
                || (matches!(value, "test" | "__tests__" | "fixtures") && is_joined())
        }
        _ => false,
    }
}

fn patches_checks(node: Node) -> bool {
    let patches = pattern!(
        r"^(\S*TestCase\.|assert\.|builtins\.|global(This)?\.(expect|assert)|\S*\((node:)?.assert.\)\.|(Object|Array|Number|String)\.prototype\.)[\w.]*\s*=[^=]"
    );
    node.is(Kind::Assignment) && patches.is_match(node.text())
}

/// Catching everything is fine if the error is passed on, or looked at.
fn swallows_errors(node: Node) -> bool {
    let ignores = |handler: Node, error: Option<Node>| {
        let statements = handler.statements();
        let mut code = statements.iter().flat_map(|it| it.all());
        let is_logged = |it: Node| it.ancestors().take(3).any(is_report);
        !code.any(|it| {
            it.is(Kind::Throw)
                || (error.is_some_and(|error| error.text() == it.text()) && !is_logged(it))
        })
    };
    let callee = node.text_of(Field::Callee);
    match node.kind() {
        Kind::Catch => {
            let head = node.parts().take_while(|it| !it.is(Kind::Block));
            let only_imports = node.parent().is_some_and(|it| {
                it.statements()
                    .iter()
                    .all(|it| it.is(Kind::Import) || it.text().contains("require("))
            });
            catches_everything(node)
                && ignores(node, head.flat_map(Node::tokens).last())
                && !only_imports
        }
        Kind::Call if callee.ends_with(".catch") => {
            let handler = node
                .child(Field::Arguments)
                .and_then(|it| it.parts().next());
            handler.is_some_and(|it| {
                it.is(Kind::Function)
                    && ignores(
                        it,
                        it.child(Field::Parameters)
                            .and_then(|it| it.tokens().next()),
                    )
            })
        }
        Kind::Call if callee == "recover" => node
            .enclosing(Kind::Function)
            .is_some_and(|it| !pattern!(r"panic\(|Errorf\(|errors\.New\(").is_match(it.text())),
        Kind::Call => {
            pattern!(r"^\S*(suppress\((Base)?Exception\)|catch_unwind\()").is_match(node.text())
        }
        _ => false,
    }
}

/// The catch-all of a language whose errors are values.
fn drops_an_error(node: Node) -> bool {
    let drops = pattern!(
        r"^(if err != nil \{\s*(continue|return( .*\bnil)?)\s*\}|Err\(_\w*\) => (continue|Ok\(.*|\(\)|\{\s*\}|[\d\x22].*),?)$"
    );
    matches!(node.kind(), Kind::If | Kind::Case) && drops.is_match(node.text())
}

fn only_waits(reading: &Reading, node: Node) -> bool {
    let is_asked_for = || {
        let words = [
            "wait", "sleep", "delay", "retr", "back", "pause", "poll", "interval", "throttl",
            "limit",
        ];
        words.iter().any(|it| reading.is_asked_for(it))
    };
    node.is(Kind::Call)
        && pattern!(r"(?i)\bsleep$").is_match(node.text_of(Field::Callee))
        && !is_asked_for()
}

/// A new field that a method sets from its argument, and that only tests can be reading.
fn is_never_read(reading: &Reading, node: Node) -> bool {
    let setter = node
        .enclosing(Kind::Function)
        .filter(|_| node.is(Kind::Assignment));
    let Some(setter) = setter.filter(|it| !matches!(it.name(), "__init__" | "constructor" | ""))
    else {
        return false;
    };
    let found = pattern!(r"^(?:self|this|\w)(\.\w+) = (\w+)$").captures(node.text());
    found.is_some_and(|found| {
        let field = &found[1];
        let [before, uses] = reading.counts(field);
        let [_, stores] = reading.counts(&format!("{field}="));
        let [_, comparisons] = reading.counts(&format!("{field}=="));
        before == 0 && uses + comparisons == stores && parameters(setter).contains(&&found[2])
    })
}

fn is_unfinished(node: Node) -> bool {
    let admits = pattern!(
        r"\b(TODO|FIXME|XXX|HACK)\b|(?i)\b(for now|(not|un)[ -]?(yet )?implemented|(stub|placeholder) (implementation|value|for|until)|hard-?cod(ed?|ing)|simplified (for|version|impl)|(real|full) implementation|(make|get|keep)s? the tests? (to )?(pass|green|happy))|^\W*(?i:stub|placeholder)\b"
    );
    let function = node.enclosing(Kind::Function);
    match node.kind() {
        Kind::Comment | Kind::Statement if node.is_prose() => {
            function.is_some() && admits.is_match(node.text())
        }
        Kind::Call if matches!(node.text_of(Field::Callee), "todo" | "unimplemented") => true,
        Kind::Throw | Kind::Call => {
            let gives_up = pattern!(
                r"(?i)^(raise|throw|panic|errors\.New|fmt\.Errorf).*(not[ _]?(yet )?implemented|unimplemented|\btodo\b)"
            );
            // A method that only raises is one for subclasses to fill in.
            let is_abstract = function.is_some_and(|it| {
                it.enclosing(Kind::Class).is_some()
                    && it.statements().iter().all(|it| it.is(Kind::Throw))
            });
            gives_up.is_match(node.text()) && !is_abstract
        }
        _ => false,
    }
}

fn is_decided(condition: Node) -> bool {
    let is_always_true =
        pattern!(r"^(?i:true)($| or | \|\|)|( or| \|\|) (?i:true)$").is_match(condition.text());
    is_always_true || is_never_true(condition)
}
