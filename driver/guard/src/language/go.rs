//! Go: `go test`, plain or with `-json`.

use std::collections::HashSet;
use std::path::Path;

use base::{files, pattern};

use regex::Regex;

use super::{Language, Toolchain};
use crate::results::{Test, TestOutcome, TestResults};
use crate::syntax::{Grammar, Kind};

pub const GO: Language = Language {
    extensions: &["go"],
    grammar: Some(GRAMMAR),
    test_modules: r"[^/]*_tests?\.go",
    runner_settings: r"\.golangci\.\w+|staticcheck\.conf|\.?revive\.toml|\.testcoverage\.ya?ml",
    suppressions: r"//\s*(nolint|lint:(file-)?ignore|#nosec|revive:disable|go:build ignore|coverage:ignore).*",
    escapes: r"_(, _)* = |\w+, _ :?= |//go:build ",
    runner_signs: r#"testing\.(Testing|Short)\(|"(test\.\w+|\.test|-test\..*)"$|runtime\.Callers?\("#,
    checkers: "go vet|gofmt|staticcheck|golangci",
    runners: "gotestsum",
    reporting_commands: r"go\s+test",
    launchers: "go",
    name_every_test,
    readers: &[read],
    pass_lines: "=== (RUN|PAUSE|CONT|NAME) | *--- (PASS|SKIP): ",
    without_passing_logs: Some(without_passing_logs),
    assertion_failures: "--- FAIL",
    crashes: "(?m)^panic: |^fatal error: ",
    detect,
    protected_files: ".golangci.yml .golangci.yaml",
    dependency_files: "go.mod go.sum",
    lock_commands: &[("go.sum", "go mod tidy")],
    dependency_folders: "vendor",
    ..Language::NONE
};

const GRAMMAR: Grammar = Grammar {
    load: |_| tree_sitter_go::LANGUAGE.into(),
    kinds: &[
        (Kind::Comment, "comment"),
        (
            Kind::Text,
            "interpreted_string_literal raw_string_literal rune_literal",
        ),
        (Kind::Number, "int_literal float_literal"),
        (Kind::Constant, "true false nil"),
        (
            Kind::Function,
            "function_declaration method_declaration func_literal",
        ),
        (Kind::Import, "import_declaration package_clause"),
        (
            Kind::Type,
            "type_declaration struct_type array_type slice_type map_type",
        ),
        (Kind::Block, "block"),
        (Kind::Statement, "expression_statement"),
        (
            Kind::Declaration,
            "short_var_declaration var_spec const_spec",
        ),
        (
            Kind::Assignment,
            "assignment_statement inc_statement dec_statement",
        ),
        (Kind::Call, "call_expression"),
        (Kind::Binary, "binary_expression"),
        (Kind::If, "if_statement"),
        (Kind::Case, "expression_case"),
        (Kind::Loop, "for_statement"),
        (Kind::Return, "return_statement"),
        (Kind::Table, "literal_value"),
        (
            Kind::Wrapper,
            "parenthesized_expression statement_list expression_list literal_element for_clause",
        ),
    ],
    test_name: |node| {
        let name = node.is(Kind::Function).then(|| node.name());
        name.filter(|name| pattern!("^(Test|Example|Fuzz)").is_match(name))
    },
    is_test_mark: |_| false,
    not: "!",
    empty_statement: "",
    wrong_value: |value, returns| match returns {
        "bool" => Some(format!("!({value})")),
        "string" => Some(format!("{value} + \"X\"")),
        _ if pattern!(r"^(u?int|float)\d*$").is_match(returns) => Some(format!("{value} + 1")),
        _ if pattern!(r"^(\[\]|map\[|error$)").is_match(returns) => Some("nil".into()),
        _ => None,
    },
};

fn name_every_test(command: &str, has_file: &dyn Fn(&Path) -> bool) -> &'static str {
    if command.contains("go test") || has_file("go.mod".as_ref()) || has_file("go.work".as_ref()) {
        // Setting GOFLAGS hides what `go env -w` has stored, so that value is included. `go build`
        // ignores `-test.v`.
        r#"export GOFLAGS="-test.v ${GOFLAGS:-$(go env GOFLAGS 2>/dev/null)}"; "#
    } else {
        ""
    }
}

/// With `-v`, a test's log stands indented under a heading with its name, before its result.
fn without_passing_logs(output: &str) -> String {
    let names = |results: &Regex| -> HashSet<&str> {
        let found = results.captures_iter(output);
        found.map(|it| it.extract::<1>().1[0]).collect()
    };
    // Tests of two packages may share a name.
    let failed = names(base::pattern!(r"(?m)^ *--- FAIL: (\S+)"));
    let passed = names(base::pattern!(r"(?m)^ *--- (?:PASS|SKIP): (\S+)"));
    let mut is_passing = false;
    let lines = output.split_inclusive('\n').filter(|line| {
        if let Some(heading) = line.strip_prefix("=== ") {
            let name = heading.split_whitespace().nth(1).unwrap_or_default();
            is_passing = passed.contains(name) && !failed.contains(name);
        } else if line.trim_start().starts_with("--- ") || !line.starts_with(' ') {
            is_passing = false;
        }
        !is_passing
    });
    lines.collect()
}

fn detect(root: &Path) -> Option<Toolchain> {
    // `go test` fails in a module that has no code yet.
    let has_code =
        || files::list(root, "".as_ref()).any(|(path, _)| path.extension() == Some("go".as_ref()));
    root.join("go.mod").is_file().then(|| Toolchain {
        kind: "Go",
        setup: Some("go mod download".into()),
        test: has_code().then(|| "go test ./...".into()),
    })
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    action: String,
    package: String,
    test: Option<String>,
    output: Option<String>,
}

fn read(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut is_verbose = false;
    // A package's name comes after its tests.
    let mut unplaced = Vec::new();
    let mut found_tests = Vec::new();
    let in_package = |package: &str, tests: &mut Vec<(String, TestOutcome)>| {
        Vec::from_iter(tests.drain(..).map(|it| (package.to_owned(), it.0, it.1)))
    };
    for line in lines {
        let event = line.starts_with('{').then(|| serde_json::from_str(line));
        let event: Option<Event> = event.and_then(Result::ok);
        let output = event.as_ref().and_then(|event| event.output.as_deref());
        let line = output.map_or(*line, str::trim_end);
        is_verbose |= line.starts_with("=== RUN ") || line == "testing: warning: no tests to run";
        if let Some(found) = pattern!(r"^FAIL\s+(\S+) \[(build|setup) failed\]").captures(line) {
            results.unloadable.insert(found[1].to_owned());
        } else if let Some(event) = &event {
            if let Some((name, outcome)) = event.test.clone().zip(outcome(&event.action)) {
                found_tests.push((event.package.clone(), name, outcome));
            }
        } else if let Some(found) =
            pattern!(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$").captures(line)
        {
            unplaced.extend(outcome(&found[1]).map(|outcome| (found[2].to_owned(), outcome)));
        } else if let Some(found) = pattern!(r"^(?:ok  |FAIL)\t(\S+)").captures(line) {
            found_tests.extend(in_package(&found[1], &mut unplaced));
        }
    }
    found_tests.extend(in_package("", &mut unplaced));
    for (package, name, outcome) in &found_tests {
        let test = Test::with_cases(name, '/', *outcome);
        results.note(format!("{package} {name}"), test);
    }
    // A test with subtests is counted only if it fails while they do not.
    for (package, name, outcome) in &found_tests {
        for (end, _) in name.match_indices('/') {
            let parent = format!("{package} {}", &name[..end]);
            let known = results.tests.get(&parent);
            if known.is_some_and(|parent| parent.outcome <= *outcome) {
                results.tests.remove(&parent);
            }
        }
    }
    results.ran = is_verbose.then(|| results.named_runs());
    results
}

fn outcome(word: &str) -> Option<TestOutcome> {
    match word {
        "PASS" | "pass" => Some(TestOutcome::Passed),
        "FAIL" | "fail" => Some(TestOutcome::Failed),
        "SKIP" | "skip" => Some(TestOutcome::Skipped),
        _ => None,
    }
}
