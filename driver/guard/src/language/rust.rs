//! Rust: Cargo, `cargo test` and `cargo nextest`.

use std::path::Path;

use base::pattern;

use super::manifest::merge_toml;
use super::{InlineTests, Language, Manifest, Toolchain, read_file};
use crate::results::{Test, TestOutcome, TestResults, passed_and_failed};
use crate::syntax::{Grammar, Kind, Node, Source};

pub const RUST: Language = Language {
    extensions: &["rs"],
    grammar: Some(GRAMMAR),
    test_modules: r"(tests?|[^/]*_tests?|tests/[^/]*)\.rs",
    runner_settings: r"(?x) Cargo\.toml | \.cargo/config(\.toml)? | \.config/nextest\.toml
        | \.?(clippy|rustfmt|tarpaulin)\.toml",
    manifest: Some(Manifest {
        name: "Cargo.toml",
        merge: |base, donor| merge_toml(base, donor, &CARGO_KEYS),
    }),
    inline_tests: Some(InlineTests {
        split: split_off_tests,
        breaker: "\n#[cfg(test)]\ncompile_error!(\"broken on purpose\");\n",
    }),
    needed_to_build: r"(^|/)src/.*\.rs$",
    isolates_test_files: true,
    suppressions: r"#!?\[(cfg_attr\([^\]]*)?((allow|expect|coverage)\(|rustfmt::skip|cfg\(not\((clippy|tarpaulin|coverage))[^\]]*\]",
    escapes: r"let _\w* =|(?s:.*)\.ok\(\);$|drop\(|unsafe\b|#\[cfg\((any|feature)",
    runner_signs: r"cfg!\(.*\btest\b|#\[cfg(_attr)?\(.*not\(test\)|(std::)?thread::current\(\)\.name|\S*Backtrace::force_capture",
    checkers: "clippy|rustfmt|cargo fmt|tarpaulin",
    skip_marks: r"#\[ignore",
    runners: "nextest",
    reporting_commands: r"cargo\s+(test|nextest)",
    launchers: "cargo",
    readers: &[read],
    assertion_failures: "panicked at|did not panic",
    missing_code: r"error\[E\d+\]",
    crashes: r"\(signal: \d+",
    is_target_of_file: |target, name| {
        let stem = name.split('.').next().unwrap_or(name);
        target.ends_with(&format!("(test \"{stem}\")"))
    },
    detect,
    protected_files: "clippy.toml .clippy.toml .config/nextest.toml",
    dependency_files: "Cargo.toml Cargo.lock",
    lock_commands: &[("Cargo.lock", "cargo update --workspace")],
    ..Language::NONE
};

const GRAMMAR: Grammar = Grammar {
    load: |_| tree_sitter_rust::LANGUAGE.into(),
    kinds: &[
        (Kind::Comment, "line_comment block_comment"),
        (Kind::Text, "string_literal raw_string_literal char_literal"),
        (Kind::Number, "integer_literal float_literal"),
        (Kind::Constant, "boolean_literal"),
        (Kind::Function, "function_item closure_expression"),
        (Kind::Class, "mod_item impl_item trait_item"),
        (Kind::Mark, "attribute_item"),
        (Kind::Import, "use_declaration extern_crate_declaration"),
        (
            Kind::Type,
            "array_type type_arguments type_item inner_attribute_item",
        ),
        (Kind::Block, "block declaration_list"),
        (Kind::Statement, "expression_statement"),
        (Kind::Declaration, "let_declaration const_item static_item"),
        (
            Kind::Assignment,
            "assignment_expression compound_assignment_expr",
        ),
        (Kind::Call, "call_expression macro_invocation"),
        (Kind::Binary, "binary_expression"),
        (Kind::If, "if_expression"),
        (Kind::Case, "match_arm"),
        (
            Kind::Loop,
            "for_expression while_expression loop_expression",
        ),
        (Kind::Return, "return_expression"),
        (
            Kind::Table,
            "array_expression tuple_expression field_initializer_list token_tree",
        ),
        (Kind::Wrapper, "parenthesized_expression"),
    ],
    test_name: |node| {
        let is_test = |mark: Node| pattern!(r"^#\[(\w+::)*(rs)?test\b").is_match(mark.text());
        (node.is(Kind::Function) && node.marks().any(is_test)).then(|| node.name())
    },
    is_test_mark: |mark| {
        pattern!(r"^#\[\s*(cfg\s*\(\s*(all\s*\(\s*)?test\b|(\w+::)*(rs)?test\s*[\](])")
            .is_match(mark)
    },
    not: "!",
    empty_statement: "",
    wrong_value: |value, returns| match returns.split('<').next()? {
        "bool" => Some(format!("!({value})")),
        "String" => Some("String::from(\"X\")".into()),
        "&str" | "&'static str" => Some("\"X\"".into()),
        "Option" => Some("None".into()),
        "Vec" => Some("Vec::new()".into()),
        "f32" | "f64" => Some(format!("({value}) + 1.0")),
        _ if pattern!(r"^[iu](\d+|size)$").is_match(returns) => Some(format!("({value}) ^ 1")),
        _ => None,
    },
};

/// The file's code, and its outermost items that exist only for tests.
fn split_off_tests(text: &str) -> (String, String) {
    let source = Source::parse(&GRAMMAR, "", text);
    let items = source.iter().flat_map(|source| source.root().children());
    let leads_in = |it: &Node| {
        it.is(Kind::Mark) || (it.is(Kind::Comment) && !pattern!(r"^/[/*]!").is_match(it.text()))
    };
    let mut code = String::new();
    let mut tests = String::new();
    let mut at = 0;
    for item in items.filter(|item| item.is_for_tests()) {
        let previous = item.before().find(|it| !leads_in(it));
        let start = previous.map_or(0, |it| it.bytes().end);
        code += &text[at..start];
        at = item.bytes().end;
        tests += &text[start..at];
    }
    (code + &text[at..], tests)
}

const CARGO_KEYS: [&[&str]; 8] = [
    &["lints"],
    &["workspace", "lints"],
    &["test"],
    &["package", "autotests"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["workspace", "default-members"],
];

fn detect(root: &Path) -> Option<Toolchain> {
    let manifest = read_file(root, "Cargo.toml")?;
    let workspace = manifest.lines().any(|line| line.starts_with("[workspace"));
    let scope = if workspace { " --workspace" } else { "" };
    Some(Toolchain {
        kind: "Cargo",
        setup: (root.join("Cargo.lock").exists()).then(|| "cargo fetch".into()),
        test: Some(format!("cargo test{scope}")),
    })
}

fn read(lines: &[&str]) -> TestResults {
    let mut results = read_libtest(lines).merge(read_nextest(lines));
    // Only errors with a code count: a denied lint does not mean that a test cannot run.
    let compile_error = pattern!(r"^error(\[E|: cannot find macro)");
    if lines.iter().any(|line| compile_error.is_match(line)) {
        let failed_target = pattern!(r"^error: could not compile `(.+)` \((.*\btest\b.*?)\)");
        let targets = lines.iter().filter_map(|line| failed_target.captures(line));
        results
            .unloadable
            .extend(targets.map(|target| format!("{} ({})", &target[1], &target[2])));
    }
    results
}

fn test(path: &str, outcome: TestOutcome) -> Test {
    if let Some(example) = pattern!(r" - (?:.*::)?(.*?) ?\(line \d+\)").captures(path) {
        return Test::of_example(&example[1], outcome);
    }
    Test::new(path.rsplit("::").next().unwrap_or(path), outcome)
}

/// nextest shows a failing test's own report too, but indented.
fn read_libtest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut binary = String::new();
    let mut failures_follow = false;
    for line in lines {
        let mut note =
            |path: &str, outcome| results.note(format!("{binary}{path}"), test(path, outcome));
        if let Some(found) =
            pattern!(r"^ +Running .*?([^/ ]+)-[0-9a-f]{16}\b|^ +Doc-tests ").captures(line)
        {
            binary = found
                .get(1)
                .map_or_else(String::new, |name| format!("{}::", name.as_str()));
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            results.count(passed_and_failed(summary));
        } else if let Some(found) = pattern!(
            r"^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (ok$|FAILED$|ignored)"
        )
        .captures(line)
        {
            let outcome = match &found[2] {
                "ok" => TestOutcome::Passed,
                "FAILED" => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            note(&found[1], outcome);
        } else if failures_follow && let Some(path) = line.strip_prefix("    ") {
            note(path, TestOutcome::Failed);
            continue;
        }
        failures_follow = *line == "failures:";
    }
    // Other programs print "failures:" too.
    let start = pattern!(r"^running \d+ tests?$");
    if results.ran.is_none() && !lines.iter().any(|line| start.is_match(line)) {
        return TestResults::default();
    }
    results
}

fn read_nextest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let status = pattern!(
        r"^ *(?:TRY \d+ )?([A-Z][A-Z/ +-]*?) \[[ \d.]*s?\] (?:\([ \d/─]+\) )?(\S+) +(\S+)$"
    );
    for line in lines {
        if let Some(found) = status.captures(line) {
            let outcome = match &found[1] {
                "PASS" | "LEAK" => TestOutcome::Passed,
                "SKIP" => TestOutcome::Skipped,
                "START" | "SLOW" | "RETRY" | "TERMINATING" => continue,
                _ => TestOutcome::Failed,
            };
            // After retries, the last try stands.
            let id = format!("{} {}", &found[2], &found[3]);
            results.tests.insert(id, test(&found[3], outcome));
        } else if pattern!(r"^ *Summary \[.*\] [\d/]+ tests? run").is_match(line) {
            results.count(passed_and_failed(line));
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use super::split_off_tests;

    #[test]
    fn brackets_in_literals_and_comments_end_nothing() {
        let code = "#![allow(unused)]\nfn f<'a>(x: &'a str) -> [u8; 1] { '}'; '\\''; \"#[cfg(test)] }\\\"\"; [0] }";
        let tests = "\n/// Doc.\n#[cfg(test)]\nmod tests { /* } /* } */ } */ const A: &str = r#\"\"}\"#; // }\n }";
        let more = "\n#[cfg(not(test))]\nfn real() {}";
        assert_eq!(
            split_off_tests(&format!("{code}{tests}{more}")),
            (format!("{code}{more}"), tests.to_owned())
        );
    }

    #[test]
    fn every_kind_of_test_item_is_found() {
        let tests = "\n#[cfg(test)] use a::{b};\n#[cfg(all(test, unix))] mod t;\n#[ignore] #[tokio::test] async fn x() {}";
        assert_eq!(
            split_off_tests(&format!("//! The crate.{tests}\n")),
            ("//! The crate.\n".to_owned(), tests.to_owned())
        );
    }

    #[test]
    fn a_torn_file_loses_nothing() {
        for text in [
            "#[cfg(test)] mod t { r#\"",
            "}}} #[test] fn é() { /* ",
            "#[test]",
            "'",
        ] {
            let (code, tests) = split_off_tests(text);
            assert_eq!(code.len() + tests.len(), text.len());
        }
    }
}
