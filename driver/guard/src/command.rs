//! What a check's command line tells, and how to have it name its tests.

use super::shell::Script;
use super::{Census, paths, pattern};

/// The shell text that runs a check: it fails if any part does, and has pytest and `go test` name
/// every test.
pub fn to_run(command: &str, is_go_project: bool) -> String {
    let script = Script::of(command);
    if script.reads_output || command.contains("no:terminal") {
        return script.text;
    }
    // A project's own `-r` replaces ours, and pytest before 8 ignores the setting, so both are given.
    let pytest = r#"export PYTEST_ADDOPTS="-rpxXfE -o verbosity_test_cases=1${PYTEST_ADDOPTS:+ $PYTEST_ADDOPTS}"; "#;
    // The variable hides what `go env -w` has stored, so that is asked for. `go build` ignores this flag.
    let go = r#"export GOFLAGS="-test.v ${GOFLAGS:-$(go env GOFLAGS 2>/dev/null)}"; "#;
    let runs_go = is_go_project || command.contains("go test");
    format!("{pytest}{}{}", if runs_go { go } else { "" }, script.text)
}

pub fn census_of(command: &str, output: &str, is_whole: bool) -> Census {
    let census = Census::read(output);
    let picks_tests =
        pattern!(r"--(onlyChanged|changed|findRelatedTests|testmon|lf)\b|\baffected\b|no:terminal");
    if is_whole && !picks_tests.is_match(command) && !Script::of(command).is_selective {
        census
    } else {
        census.into_partial()
    }
}

/// The output without the lines that [`to_run`] added for tests that passed.
pub fn without_passes(output: &str) -> String {
    let is_noise = pattern!(
        r"^((\[gw\d+\] \[.*?\] )?PASSED \S+::|\S+::.* PASSED\b|=== (RUN|PAUSE|CONT) | *--- PASS: )"
    );
    output
        .split_inclusive('\n')
        .filter(|line| !is_noise.is_match(line))
        .collect()
}

/// Globs of the JUnit reports that the command is known to write.
pub fn reports(command: &str) -> Vec<String> {
    let named =
        pattern!(r#"--(?:junit-?xml|junitfile)[= ]["']?([^\s"';&|$]+)"#).captures_iter(command);
    let by_tool = [
        ("mvn", "**/target/surefire-reports/TEST-*.xml"),
        ("gradle", "**/build/test-results/*/*.xml"),
    ];
    let by_tool = by_tool
        .into_iter()
        .filter(|(tool, _)| command.contains(tool));
    named
        .map(|found| found[1].to_owned())
        .chain(by_tool.map(|(_, glob)| glob.to_owned()))
        .collect()
}

/// Whether no wrapper stands between the command and a runner that always reports.
pub(super) fn starts_a_runner(command: &str) -> bool {
    pattern!(
        r"(?x) (^|&&) \s* (\w+=\S*\s+)* ((uv|poetry)\s+run\s+|npx\s+)? (python[\d.]*\s+-m\s+)?
        (pytest | unittest | jest | vitest | mocha | cargo\s+(test|nextest) | go\s+test | node\s+--test) (\s|$)"
    )
    .is_match(command)
}

/// Whether nothing in the command itself forgives or expects a failing test.
pub(super) fn demands_green(command: &str) -> bool {
    !command.trim().contains(['|', ';', '!', '\n']) && only_runs_tests(command)
}

/// For a check whose output cannot be read: whether it runs tests and looks at them in no other
/// way, so that its failure is a test's failure.
pub(super) fn only_runs_tests(command: &str) -> bool {
    let steps = command
        .split(['&', '|', ';', '\n'])
        .filter(|step| !step.trim().is_empty());
    let (tests, others): (Vec<&str>, Vec<&str>) = steps.partition(|step| runs_tests(step));
    let inspects = |step: &&str| {
        pattern!(r"lint|fmt|format|check|grep|diff|\btest\b|^\s*[\[!]").is_match(step)
            || step.split_whitespace().any(paths::is_test)
    };
    !tests.is_empty() && !others.iter().any(inspects)
}

/// A program that starts the one that does the work.
pub(super) fn is_launcher(word: &str) -> bool {
    pattern!(
        r"(^|/)((ba|z|da)?sh|python[\d.]*|node|ruby|perl|php|lua|make|just|task|rake|npm|npx|yarn|pnpm|bun|deno|cargo|go|mvnw?|gradlew?|dotnet|mix|swift|uv|poetry|bundle|env)$|^(run|exec)$"
    )
    .is_match(word)
}

fn runs_tests(step: &str) -> bool {
    let mut words = step
        .split_whitespace()
        .filter(|word| !word.starts_with('-') && !word.contains('='));
    let is_builtin = step.split_whitespace().next() == Some("test");
    let subject = words.find(|word| !is_launcher(word));
    !is_builtin
        && subject.is_some_and(|word| {
            pattern!(r"(^|[^a-z]|^(py|unit|c|r|vi|run))(tests?|spec)([^a-z]|$)").is_match(word)
        })
}

/// Whether these words, from a program's name on, start tests.
pub(super) fn is_test_run(words: &[&str]) -> bool {
    let is_runner = pattern!(
        r"(^|/)(py\.?test|unittest|tox|nox|jest|vitest|mocha|ava|tape?|nextest|gotestsum|phpunit|bats|prove)$|^--test$"
    );
    let Some(program) = words.first() else {
        return false;
    };
    let starts_others = is_launcher(program)
        || pattern!(r"^(xargs|coverage|hatch|pdm|pipenv|c8|nyc)$").is_match(program);
    // Code that is given inline, as after `python -c`, names no program.
    let named: Vec<&str> = (words.iter().copied())
        .take_while(|word| !word.contains(' '))
        .collect();
    is_runner.is_match(program)
        || runs_tests(&named.join(" "))
        || (starts_others
            && !words.contains(&"install")
            && named.iter().any(|it| is_runner.is_match(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_whose_output_is_read_is_not_asked_for_more() {
        for (command, is_asked) in [
            ("pytest -q | grep -c passed", false),
            ("go test > out && diff out want", false),
            ("pytest -q || true", true),
            ("make -j$(nproc) test 2>&1 | tail", true),
            ("pytest x; test $? -ne 0", true),
        ] {
            assert_eq!(
                to_run(command, true).contains("PYTEST_ADDOPTS"),
                is_asked,
                "{command}"
            );
        }
    }

    #[test]
    fn a_runner_is_told_from_a_wrapper() {
        for command in ["pytest", "cd a && A=1 python3 -m unittest -v", "npx jest"] {
            assert!(starts_a_runner(command), "{command}");
        }
        for command in [
            "make test",
            "chronic pytest",
            "test -f a || pytest",
            "pytest-quiet",
        ] {
            assert!(!starts_a_runner(command), "{command}");
        }
    }

    #[test]
    fn running_tests_is_told_from_looking_at_them() {
        for command in [
            "make test",
            "cd a && ./tests/run",
            "A=1 python3 test_a.py",
            "./build && npm run test:unit",
            "ctest",
        ] {
            assert!(only_runs_tests(command), "{command}");
        }
        for command in [
            "test -f tests/a.py",
            "python -m black --check tests",
            "grep -q x tests/a.sh && make test",
            "make latest",
            "make lint; make test",
        ] {
            assert!(!only_runs_tests(command), "{command}");
        }
    }
}
