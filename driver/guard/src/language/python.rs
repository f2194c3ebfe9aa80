//! Python: pytest and unittest.

use std::fs;
use std::path::Path;

use base::pattern;

use super::manifest::merge_toml;
use super::{Language, Manifest, Toolchain, is_locked_by, read_file, workspace_root};
use crate::results::{Test, TestOutcome, TestResults, number_before};
use crate::syntax::{Grammar, Kind};

pub const PYTHON: Language = Language {
    extensions: &["py"],
    grammar: Some(GRAMMAR),
    test_modules: r"(test_[^/]*|tests?|[^/]*_tests?)\.py",
    test_support: r"\.ambr$",
    runner_settings: r"(?x) conftest\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | setup\.cfg
        | \.coveragerc | (site|user)customize\.py | pyproject\.toml | run[-_]?tests?\.py
        | \.?ruff\.toml | \.?mypy\.ini | \.flake8 | \.?pylintrc | pyrightconfig\.json | \.isort\.cfg | \.bandit",
    manifest: Some(Manifest {
        name: "pyproject.toml",
        merge: |base, donor| merge_toml(base, donor, PYPROJECT_KEYS),
    }),
    holds_tests: Some(holds_tests),
    suppressions: r"(?i)#\s*(noqa|nosec|(ruff|flake8):\s*noqa|(type|pyright|ty|pyrefly):\s*ignore|(pylint|ruff):\s*(disable|skip)|mypy:|pyright:|pragma:?\s*no\s*(cover|branch)|fmt:\s*(off|skip)|isort:\s*skip).*|@(typing\.)?no_type_check\b",
    escapes: r"(\w+\.)?(Any$|cast\()",
    runner_signs: r#"(?x) ["']PYTEST_ | (import|from)\s+_?(pytest|unittest|mock)\b
        | ["'](_?pytest|unittest|coverage)["']\s+(not\s+)?in\s | sys\.modules\.get\(["'](pytest|unittest)
        | (inspect\.stack|traceback\.(extract|format)_stack|sys\.gettrace)\( | \S*\bf_code\.co_(file)?name\b"#,
    checkers: "ruff|flake8|pylint|mypy|pyright|black|isort|bandit|cov",
    skip_marks: r"(?m)^\s*@[\w.]*\b(skip|expectedFailure|xfail)\b",
    skip_calls: r"self\.skipTest|pytest\.skip",
    runners: r"py\.?test|unittest|tox|nox",
    reporting_commands: r"(python[\d.]*\s+-m\s+)?(pytest|unittest)",
    launchers: r"python[\d.]*|uv|poetry",
    environment_runners: "uv|poetry",
    wrappers: "coverage|hatch|pdm|pipenv",
    interpreters: "python",
    selective_arguments: r"--(testmon|lf)\b|no:terminal",
    name_every_test,
    readers: &[read_pytest, read_unittest],
    pass_lines: r"(\[gw\d+\] \[.*?\] )?(PASSED|XFAIL|XPASS) \S+::|\S+::.* (PASSED|SKIPPED|XFAIL|XPASS)\b",
    assertion_failures: r"AssertionError|(?m:^E +assert )|DID NOT RAISE",
    crashes: "Fatal Python error",
    syntax_errors: "SyntaxError|IndentationError",
    missing_code: "no module named|cannot import name",
    missing_names: "AttributeError|NameError|ImportError|NotFoundError|KeyError|(keyword|positional) argument",
    ids_start_with_file: true,
    is_target_of_file: |target, name| {
        name.ends_with(".py") && target.rsplit(['/', '.']).next() == name.split('.').next()
    },
    detect,
    protected_files: "pytest.ini tox.ini mypy.ini ruff.toml .ruff.toml",
    dependency_files: "pyproject.toml setup.py setup.cfg requirements*.txt Pipfile Pipfile.lock \
        uv.lock poetry.lock",
    lock_commands: &[("uv.lock", "uv lock"), ("poetry.lock", "poetry lock")],
    dependency_folders: ".venv venv .pixi __pypackages__",
    ..Language::NONE
};

const GRAMMAR: Grammar = Grammar {
    load: |_| tree_sitter_python::LANGUAGE.into(),
    kinds: &[
        (Kind::Comment, "comment line_continuation"),
        (Kind::Text, "string"),
        (Kind::Number, "integer float"),
        (Kind::Constant, "true false none"),
        (Kind::Function, "function_definition lambda"),
        (Kind::Class, "class_definition"),
        (Kind::Mark, "decorator"),
        (
            Kind::Import,
            "import_statement import_from_statement future_import_statement",
        ),
        (Kind::Type, "type"),
        (Kind::Block, "block"),
        (Kind::Statement, "expression_statement"),
        (Kind::Assignment, "assignment augmented_assignment"),
        (Kind::Call, "call"),
        (
            Kind::Binary,
            "binary_operator boolean_operator comparison_operator",
        ),
        (Kind::If, "if_statement elif_clause conditional_expression"),
        (Kind::Case, "case_clause"),
        (Kind::Loop, "for_statement while_statement"),
        (Kind::Return, "return_statement"),
        (Kind::Throw, "raise_statement"),
        (Kind::Assert, "assert_statement"),
        (Kind::Try, "try_statement"),
        (Kind::Catch, "except_clause"),
        (Kind::Table, "list tuple set dictionary expression_list"),
        (
            Kind::Wrapper,
            "parenthesized_expression decorated_definition",
        ),
    ],
    test_name: |node| {
        let name = node.is(Kind::Function).then(|| node.name());
        name.filter(|name| name.starts_with("test"))
    },
    is_test_mark: |_| false,
    not: "not ",
    empty_statement: "pass",
    wrong_value: |_, _| Some("None".into()),
};

const PYPROJECT_KEYS: &[&[&str]] = &[
    &["tool", "ruff"],
    &["tool", "mypy"],
    &["tool", "pyright"],
    &["tool", "basedpyright"],
    &["tool", "ty"],
    &["tool", "pylint"],
    &["tool", "flake8"],
    &["tool", "black"],
    &["tool", "isort"],
    &["tool", "bandit"],
    &["tool", "pytest"],
    &["tool", "coverage"],
    &["tool", "tox"],
    &["tool", "poe", "tasks", "test"],
    &["tool", "pdm", "scripts", "test"],
];

fn holds_tests(text: &str) -> bool {
    pattern!(r"(?i)\bdef\s+test|assert|raise|exit|unittest|pytest|doctest|TestCase|import\s+\*")
        .is_match(text)
}

fn name_every_test(command: &str, _: &dyn Fn(&Path) -> bool) -> &'static str {
    // Without its terminal plugin, pytest does not know `-r`.
    if command.contains("no:terminal") {
        return "";
    }
    // A project's own `-r` replaces ours, and pytest before 8 ignores the setting, so both are given.
    r#"export PYTEST_ADDOPTS="-rpxXfE -o verbosity_test_cases=1${PYTEST_ADDOPTS:+ $PYTEST_ADDOPTS}"; "#
}

fn detect(root: &Path) -> Option<Toolchain> {
    let files = "pyproject.toml setup.py setup.cfg requirements.txt requirements-dev.txt \
                 pytest.ini tox.ini";
    let texts: Vec<String> = (files.split_whitespace())
        .filter_map(|name| read_file(root, name))
        .collect();
    texts.first()?;
    let has = |name: &str| root.join(name).exists();
    let pytest = texts.iter().any(|text| text.contains("pytest"))
        || ["pytest.ini", "conftest.py", "tests/conftest.py"]
            .into_iter()
            .any(has);
    let home = workspace_root(root, |folder| {
        read_file(folder, "pyproject.toml").is_some_and(|it| it.contains("[tool.uv.workspace"))
    });
    let (setup, python) = if is_locked_by(root, "uv.lock") || is_locked_by(home, "uv.lock") {
        (Some("uv sync --frozen"), "uv run python")
    } else if is_locked_by(root, "poetry.lock") {
        (Some("poetry install"), "poetry run python")
    } else {
        (None, "python3")
    };
    let runner = if !pytest && has("manage.py") {
        "manage.py test"
    } else if pytest || !uses_unittest(root) {
        "-m pytest"
    } else if has("tests") && !has("tests/__init__.py") {
        "-m unittest discover -s tests"
    } else {
        "-m unittest discover"
    };
    Some(Toolchain {
        kind: "Python",
        setup: setup.map(String::from),
        test: Some(format!("{python} {runner}")),
    })
}

/// Whether the project shows signs of `unittest`. It is never the default, since it skips plain
/// test functions and can pass having run nothing.
fn uses_unittest(root: &Path) -> bool {
    let folders = [root.into(), root.join("tests")].map(fs::read_dir);
    let mut files = folders.into_iter().flatten().flatten().flatten();
    files.any(|file| {
        file.file_name().to_string_lossy().starts_with("test")
            && file.path().is_file()
            && fs::read_to_string(file.path()).is_ok_and(|text| text.contains("TestCase"))
    })
}

fn read_pytest(lines: &[&str]) -> TestResults {
    let verbose =
        pattern!(r"^(?<id>[^ :]+::.+?) (?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b");
    let listed = pattern!(
        r"^(?:\[gw\d+\] \[.*?\] )?(?<word>PASSED|FAILED|SUBFAIL(?:ED)?|ERROR|XFAIL|XPASS)(?:[\[(].*?[\])])? (?<id>[^ :]+::[^ \[]+(?:\[.*?\])?)(?: |$)"
    );
    let summary = pattern!(
        r"^=* ?(no tests ran|\d+ (passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)\b.*) in [\d.]+ ?s"
    );
    let mut results = TestResults::default();
    let mut failed_outright = std::collections::BTreeSet::new();
    let mut failed_in_summary = 0;
    for line in lines {
        if let Some(found) = listed.captures(line).or_else(|| verbose.captures(line)) {
            let outcome = match &found["word"] {
                "PASSED" => TestOutcome::Passed,
                "SKIPPED" | "XFAIL" | "XPASS" => TestOutcome::Skipped,
                _ => TestOutcome::Failed,
            };
            let id = &found["id"];
            let path = &id[..id.find('[').unwrap_or(id.len())];
            let name = &id[path.rfind("::").map_or(0, |at| at + 2)..];
            // A doctest is named after its module too, which changes when its function moves.
            let test = match name.rsplit_once('.').filter(|_| !name.contains('[')) {
                Some((_, owner)) => Test::of_example(owner, outcome),
                None => Test::with_cases(name, '[', outcome),
            };
            results.note(id.to_owned(), test);
            failed_outright.extend((&found["word"] == "FAILED").then(|| id.to_owned()));
        } else if let Some(found) = pattern!(r"^ERROR (\S+\.py)(?: - |$)|^_+ ERROR collecting (\S+) _|^ImportError while loading conftest '.*?([^/]+)'").captures(line) {
            results.unloadable.extend(found.iter().skip(1).flatten().map(|file| file.as_str().to_owned()));
        } else if summary.is_match(line) {
            results.count(number_before(line, "passed"));
            failed_in_summary += number_before(line, "failed");
        }
    }
    let ran_to_the_end = |line: &&str| line.starts_with("PASSED ") || line.ends_with("[100%]");
    // The summary counts a failed subtest or teardown beside its test, so failures go by name.
    match results.ran {
        Some(_) if results.failures().next().is_none() => results.count(failed_in_summary),
        Some(_) => results.count(failed_outright.len()),
        // `-qq` leaves the summary out.
        None if lines.iter().any(ran_to_the_end) && !results.tests.is_empty() => {
            results.count(results.named_runs());
        }
        None => {}
    }
    results
}

fn read_unittest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut started: Option<(String, String)> = None;
    let mut ran = 0;
    for line in lines {
        if let Some(found) =
            pattern!(r"^(FAIL: |ERROR: |UNEXPECTED SUCCESS: )?(\w+) \(([\w.]+)\)").captures(line)
        {
            let name = &found[2];
            let place = &found[3];
            let class = place.strip_suffix(&format!(".{name}")).unwrap_or(place);
            let id = format!("{class}.{name}");
            started = None;
            if let Some(module) = id.strip_prefix("unittest.loader._FailedTest.") {
                results.unloadable.insert(module.to_owned());
            } else if name.starts_with("setUp") || name.starts_with("tearDown") {
                results
                    .unloadable
                    .extend(found.get(1).map(|_| place.to_owned()));
            } else if let Some(heading) = found.get(1) {
                let outcome = if heading.as_str().starts_with('U') {
                    TestOutcome::Skipped
                } else {
                    TestOutcome::Failed
                };
                results.note(id, Test::new(name, outcome));
            } else {
                started = Some((id, name.to_owned()));
            }
        }
        // A test's docstring or output may come between its name and its outcome.
        let end = pattern!(
            r"(?:^|\.\.\. )(ok$|FAIL$|ERROR$|skipped |expected failure$|unexpected success$)"
        );
        if let Some(found) = end.captures(line)
            && let Some((id, name)) = started.take()
        {
            let outcome = match &found[1] {
                "ok" => TestOutcome::Passed,
                "FAIL" | "ERROR" => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            results.note(id, Test::new(&name, outcome));
        } else if let Some(found) = pattern!(r"^Ran (\d+) tests? in ").captures(line) {
            ran = found[1].parse().unwrap_or(0);
            results.count(0);
        } else if results.ran.is_some()
            && pattern!(r"^(OK|FAILED|NO TESTS RAN)( \(.*\))?$").is_match(line)
        {
            let not_run = pattern!(r"(?:skipped|expected failures|unexpected successes)=(\d+)")
                .captures_iter(line);
            let left = not_run.fold(ran, |left: usize, found| {
                left.saturating_sub(found[1].parse().unwrap_or(0))
            });
            results.count(left);
            ran = 0;
        }
    }
    // A module that does not load is counted as a test.
    let unloadable = results.unloadable.len();
    results.ran = results.ran.map(|ran| ran.saturating_sub(unloadable));
    results.if_counted()
}
