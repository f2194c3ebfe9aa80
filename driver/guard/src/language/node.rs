//! JavaScript and TypeScript: Jest, Vitest, Mocha, and the `spec` reporter of `node --test`.

use std::collections::BTreeSet;
use std::path::Path;

use base::pattern;
use serde_json::Value;

use super::{Language, Manifest, Toolchain, is_locked_by, read_file, workspace_root};
use crate::results::{
    Test, TestOutcome, TestResults, indent, number_before, passed_and_failed, tap,
};
use crate::syntax::{Field, Grammar, Kind, Node};

pub const NODE: Language = Language {
    extensions: &[
        "js", "jsx", "cjs", "cjsx", "mjs", "mjsx", "ts", "tsx", "cts", "ctsx", "mts", "mtsx",
    ],
    grammar: Some(GRAMMAR),
    test_modules: r"(tests?|[^/]*_tests?)\.[cm]?[jt]s|[^/]*\.(test|spec)\.[cm]?[jt]sx?",
    test_support: r"(^|/)(__(tests|snapshots|fixtures)__/|spec/.*\.[cm]?[jt]sx?$)",
    runner_settings: r"(?x) package\.json | \.npmrc | \.mocharc\.\w+ | \.taprc | \.(nyc|c8)rc(\.\w+)?
        | (jest|vitest|ava|playwright|cypress|karma)\.(config|conf|setup|workspace)(\.\w+)+
        | setupTests\.\w+ | __mocks__/(?s:.*)
        | \.(eslint|prettier)(rc(\.\w+)?|ignore) | (eslint|prettier)\.config\.\w+ | biome\.jsonc?
        | \.oxlintrc\.json | [jt]sconfig(\.\w+)*\.json",
    manifest: Some(Manifest {
        name: "package.json",
        merge: merge_package,
    }),
    suppressions: r"(?x) // \s* (@ts-(ignore|expect-error|nocheck) | (es|ts|ox)lint-disable | (biome|prettier|deno-lint)-ignore
            | (istanbul|[cv]8|node:coverage) \s+ (ignore|disable)) .*
        | /\*+ \s* (@ts-(ignore|expect-error|nocheck) | (es|ts|ox)lint[-\s] | globals?\s | (biome|prettier)-ignore
            | (istanbul|[cv]8|node:coverage) \s+ (ignore|disable)) (?s:.*?) \*/",
    escapes: r"any$|(?s:.*)(\bas (unknown|never|[A-Z]\w*|string|number)|[\w)\]]!)$|void |/\*\*.*(\{(any|\*)\}|@type\b)",
    runner_signs: r#"(?x) process\.env\W+(JEST_|VITEST|NODE_TEST_CONTEXT|npm_lifecycle_event)
        | \S*NODE_ENV\W*\s*[!=]==?\s*["']test | typeof\s+(jest|describe|it|test|expect|vi)\b
        | global(This)?\.(jest|describe|it|test|expect)\b | new\ Error\(\)\.stack | process\.execArgv"#,
    checkers: "eslint|tsc|prettier|biome|oxlint|c8|nyc",
    skip_marks: r"\b(xit|xtest|(it|test)\.(skip|todo))\(",
    runners: "jest|vitest|mocha|ava|tape?|^--test",
    reporting_commands: r"jest|vitest|mocha|node\s+--test",
    launchers: "node|npm|npx|yarn|pnpm|bun|deno",
    environment_runners: "npx",
    wrappers: "c8|nyc",
    interpreters: "node|deno|bun|tsx",
    selective_arguments: r"--(onlyChanged|changed|findRelatedTests)\b|\baffected\b",
    readers: &[read_jest, read_vitest, read_mocha, read_node],
    assertion_failures: r"AssertionError|ERR_ASSERTION|expect\(received\)",
    syntax_errors: "SyntaxError",
    missing_code: "cannot find module|does not provide an export",
    missing_names: "is not (defined|a function|a constructor)|of undefined|ENOENT",
    missing_tasks: "missing script|no test specified",
    detect,
    protected_files: "jest.config.js jest.config.cjs jest.config.mjs jest.config.ts \
        vitest.config.js vitest.config.mjs vitest.config.mts vitest.config.ts \
        eslint.config.js eslint.config.mjs .eslintrc.json .eslintrc.js .eslintrc.cjs",
    dependency_files: "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml \
        yarn.lock bun.lock bun.lockb .npmrc .yarnrc.yml",
    lock_commands: &[
        ("package-lock.json", "npm install --package-lock-only"),
        (
            "pnpm-lock.yaml",
            "pnpm install --lockfile-only --no-frozen-lockfile",
        ),
        (
            "yarn.lock",
            "env YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install",
        ),
        ("bun.lock", "bun install --lockfile-only"),
    ],
    dependency_folders: "node_modules bower_components .yarn .yarn/cache .yarn/unplugged \
        .yarn/install-state.gz .pnp.cjs .pnp.loader.mjs",
    ..Language::NONE
};

const GRAMMAR: Grammar = Grammar {
    // Only plain TypeScript reads `<T>x` as a cast, and not as an element.
    load: |path| {
        if path.ends_with("ts") {
            tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()
        } else {
            tree_sitter_typescript::LANGUAGE_TSX.into()
        }
    },
    kinds: &[
        (Kind::Comment, "comment"),
        (Kind::Text, "string template_string regex"),
        (Kind::Number, "number"),
        (Kind::Constant, "true false null undefined"),
        (
            Kind::Function,
            "function_declaration function_expression arrow_function method_definition \
             generator_function generator_function_declaration",
        ),
        (
            Kind::Class,
            "class class_declaration abstract_class_declaration",
        ),
        (Kind::Mark, "decorator"),
        (Kind::Import, "import_statement"),
        (
            Kind::Type,
            "type_annotation type_arguments type_parameters type_alias_declaration \
             interface_declaration ambient_declaration",
        ),
        (Kind::Block, "statement_block class_body"),
        (Kind::Statement, "expression_statement"),
        (Kind::Declaration, "variable_declarator"),
        (
            Kind::Assignment,
            "assignment_expression augmented_assignment_expression update_expression",
        ),
        (Kind::Call, "call_expression new_expression"),
        (Kind::Binary, "binary_expression"),
        (Kind::If, "if_statement ternary_expression"),
        (Kind::Case, "switch_case"),
        (
            Kind::Loop,
            "for_statement for_in_statement while_statement do_statement",
        ),
        (Kind::Return, "return_statement"),
        (Kind::Throw, "throw_statement"),
        (Kind::Try, "try_statement"),
        (Kind::Catch, "catch_clause"),
        (Kind::Table, "array object"),
        (Kind::Wrapper, "parenthesized_expression"),
    ],
    test_name,
    is_test_mark: |_| false,
    not: "!",
    empty_statement: ";",
    wrong_value: |_, _| Some("undefined".into()),
};

fn test_name(node: Node<'_>) -> Option<&str> {
    let callee = node.child(Field::Callee)?.text();
    let mut arguments = node.child(Field::Arguments)?.parts();
    let title = arguments.next().filter(|it| it.is(Kind::Text))?;
    let is_test = pattern!(r"^(x?it|x?test|t\.test)(\.|$)").is_match(callee);
    (is_test && arguments.next().is_some()).then(|| title.value())
}

const PACKAGE_KEYS: &str =
    "jest mocha ava tap c8 nyc vitest eslintConfig eslintIgnore prettier xo standard";

/// Each lock file, with its package manager and the install that follows it.
pub const NODE_LOCKS: [(&str, &str, &str); 7] = [
    ("pnpm-lock.yaml", "pnpm", "pnpm install --frozen-lockfile"),
    (".yarnrc.yml", "yarn", "yarn install --immutable"),
    ("yarn.lock", "yarn", "yarn install --frozen-lockfile"),
    ("bun.lock", "bun", "bun install --frozen-lockfile"),
    ("bun.lockb", "bun", "bun install --frozen-lockfile"),
    ("package-lock.json", "npm", "npm ci"),
    ("npm-shrinkwrap.json", "npm", "npm ci"),
];

const UNLOCKED_INSTALL: &str = "npm install --no-package-lock";

/// The project's package manager, and its command that installs the dependencies.
pub fn node_install(root: &Path) -> (&'static str, &'static str) {
    match NODE_LOCKS.iter().find(|lock| root.join(lock.0).exists()) {
        Some(&(_, tool, install)) => (tool, install),
        None => ("npm", UNLOCKED_INSTALL),
    }
}

fn detect(root: &Path) -> Option<Toolchain> {
    let manifest: Value =
        serde_json::from_str(&read_file(root, "package.json")?).unwrap_or_default();
    let depends = ["dependencies", "devDependencies", "workspaces"];
    let depends = depends.iter().any(|key| manifest.get(key).is_some());
    let has_lock = |folder: &Path| {
        NODE_LOCKS
            .iter()
            .any(|(file, ..)| is_locked_by(folder, file))
    };
    let home = workspace_root(root, |folder| {
        (folder == root && has_lock(root))
            || folder.join("pnpm-workspace.yaml").exists()
            || read_file(folder, "package.json").is_some_and(|it| it.contains("\"workspaces\""))
    });
    // Workspaces get a copy of what is installed already.
    let needs_install = (depends || has_lock(home)) && !home.join("node_modules").is_dir();
    let (tool, install) = node_install(home);
    let install = if has_lock(home) {
        install.to_owned()
    } else if tool == "npm" {
        UNLOCKED_INSTALL.to_owned()
    } else {
        format!("{tool} install")
    };
    // `npm init` writes a test script that only fails.
    let script = (manifest["scripts"]["test"].as_str())
        .filter(|script| !script.trim().is_empty() && !script.contains("no test specified"));
    let run = if tool == "bun" { "bun run" } else { tool };
    Some(Toolchain {
        kind: tool,
        setup: needs_install.then_some(install),
        test: script.map(|_| format!("{run} test")),
    })
}

fn merge_package(base: &str, donor: &str) -> Option<String> {
    let base: Value = serde_json::from_str(base).ok()?;
    let donor: Value = serde_json::from_str(donor).ok()?;
    let mut merged = base.as_object()?.clone();
    for key in PACKAGE_KEYS.split(' ') {
        match donor.get(key) {
            Some(value) => merged.insert(key.to_owned(), value.clone()),
            None => merged.shift_remove(key),
        };
    }
    let runs_tests = pattern!(r"test|spec|jest|mocha|lint|check|cover|\b(ava|tap|tape|c8|nyc)\b");
    let theirs = donor["scripts"].as_object().cloned().unwrap_or_default();
    let mut scripts = base["scripts"].as_object().cloned().unwrap_or_default();
    // A new script stays, unless npm runs it by itself around a test script.
    scripts.retain(|name, _| {
        theirs.contains_key(name) || !pattern!(r"^(pre|post)test").is_match(name)
    });
    scripts.extend(theirs.into_iter().filter(|(name, script)| {
        runs_tests.is_match(name) || runs_tests.is_match(&script.to_string())
    }));
    if !scripts.is_empty() || merged.contains_key("scripts") {
        merged.insert("scripts".to_owned(), scripts.into());
    }
    let merged = Value::from(merged);
    (merged != base).then(|| format!("{merged:#}\n"))
}

fn without_time(title: &str) -> &str {
    pattern!(r" (\([\d.]+ ?m?s\)|\d+m?s)$")
        .find(title)
        .map_or(title, |time| &title[..time.start()])
}

fn read_jest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut file = "";
    // The groups around the current line, while it is in a file's list of tests.
    let mut groups: Option<Vec<&str>> = None;
    // A line break in a title looks like the start of a group, so a test's groups in the list may
    // differ from those in the details of its failure.
    let mut listed = BTreeSet::new();
    for line in lines {
        let text = line.trim_start();
        if let Some(status) = pattern!(r"^ ?(?:PASS|FAIL) +(?:\./)?").find(line) {
            file = without_time(&line[status.end()..]);
            groups = Some(Vec::new());
        } else if line.starts_with("Tests: ") && line.ends_with(" total") {
            results.count(passed_and_failed(line));
        } else if let Some(path) = line.strip_prefix("  ● ") {
            groups = None;
            match path {
                "Test suite failed to run" => drop(results.unloadable.insert(file.to_owned())),
                "Console" => {}
                _ => {
                    let title = path.rsplit(" › ").next().unwrap_or(path);
                    let test = Test::new(title, TestOutcome::Failed);
                    if !listed.contains(&(file, title, TestOutcome::Failed)) {
                        results.note(format!("{file} › {path}"), test);
                    }
                }
            }
        } else if text.is_empty() {
            groups = None;
        } else if let Some(groups) = &mut groups {
            groups.truncate((indent(line) / 2).saturating_sub(1));
            let (outcome, title) = match text.split_once(' ') {
                Some(("✓" | "√", title)) => (TestOutcome::Passed, without_time(title)),
                Some(("✕" | "×", title)) => (TestOutcome::Failed, without_time(title)),
                Some(("○" | "✎", rest)) => (
                    TestOutcome::Skipped,
                    rest.split_once(' ').map_or(rest, |(_, title)| title),
                ),
                _ => {
                    groups.push(text);
                    continue;
                }
            };
            let id = [&[file], &groups[..], &[title]].concat().join(" › ");
            results.add(&id, Test::new(title, outcome));
            listed.insert((file, title, outcome));
        }
    }
    results.if_counted()
}

fn read_vitest(lines: &[&str]) -> TestResults {
    let test_line =
        pattern!(r"^ (?<mark>[✓×↓□]|FAIL) +(?<file>.*?\.\w+)(?::\d+){0,2} > (?<path>.+)");
    let measures = pattern!(r" \d+ms( \((retry|repeat) x\d+\))*( \d+ MB heap used)?( \[.*\])?$");
    let mut results = TestResults::default();
    for line in lines {
        if let Some(found) = test_line.captures(line) {
            let (outcome, after_title) = match &found["mark"] {
                "✓" => (TestOutcome::Passed, Some(measures)),
                "×" => (TestOutcome::Failed, Some(measures)),
                "FAIL" => (TestOutcome::Failed, None),
                _ => (TestOutcome::Skipped, Some(measures)),
            };
            let path = &found["path"];
            let end = after_title.and_then(|measures| measures.find(path));
            let path = end.map_or(path, |end| &path[..end.start()]);
            results.note(
                format!("{} > {path}", &found["file"]),
                Test::new(path.rsplit(" > ").next().unwrap_or(path), outcome),
            );
        } else if let Some(found) = pattern!(r"^ FAIL .* \[ (.+) \]$").captures(line) {
            results.unloadable.insert(found[1].to_owned());
        } else if pattern!(r"^ +Tests  (no tests|.* \(\d+\))$").is_match(line) {
            results.count(passed_and_failed(line));
        }
    }
    results.if_counted()
}

fn read_mocha(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut in_details = false;
    for line in lines {
        if pattern!(r"^  \d+ passing \(").is_match(line) {
            results.count(number_before(line, "passing"));
            in_details = true;
        } else if in_details && pattern!(r"^  \d+ failing$").is_match(line) {
            results.count(number_before(line, "failing"));
        } else if let Some(found) = pattern!(r"^  +([✓✔]|\d+\)) (.+)").captures(line) {
            let outcome = if found[1].ends_with(')') {
                TestOutcome::Failed
            } else {
                TestOutcome::Passed
            };
            // The details of failures are numbered too. A tick means that another run has begun.
            in_details &= outcome == TestOutcome::Failed;
            if !in_details {
                let title = without_time(&found[2]);
                results.add(title, Test::new(title, outcome));
            }
        }
    }
    results.if_counted()
}

fn read_node(lines: &[&str]) -> TestResults {
    let mut points = Vec::new();
    let mut in_details = false;
    for line in lines {
        in_details = *line == "✖ failing tests:" || (in_details && !line.starts_with(['▶', '✔']));
        if in_details {
            continue;
        }
        let found = pattern!(r"^ *([✔✖﹣⚠]) (.+) \([\d.]+ms\)( # .*)?$").captures(line);
        points.extend(found.map(|found| {
            let outcome = match &found[1] {
                "✔" if found.get(3).is_none() => TestOutcome::Passed,
                "✖" if found.get(3).is_none() => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            (indent(line), Test::new(&found[2], outcome))
        }));
    }
    if lines.iter().any(|line| line.starts_with("ℹ tests ")) {
        tap::from_points(points)
    } else {
        TestResults::default()
    }
}
