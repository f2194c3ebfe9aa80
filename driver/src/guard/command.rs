//! What a check's command line tells, and how to have it name its tests.

use super::{Census, paths, pattern};

/// Whether the command reads its runner's output, or picks its tests anew each time. Then more
/// output could change its meaning, and a test's absence shows nothing.
fn is_selective(command: &str) -> bool {
    let pipes = pattern!(r"[^|]\|\s*([^|\s]+)").captures_iter(command);
    pipes
        .into_iter()
        .any(|pipe| !matches!(&pipe[1], "tee" | "cat"))
        || pattern!(
            r"`|\$\(|>\s*[^&\s]|--(onlyChanged|changed|findRelatedTests|testmon|lf)\b|\baffected\b|no:terminal"
        )
        .is_match(&without_idioms(command))
}

fn without_idioms(command: &str) -> String {
    pattern!(r"2>\s*/dev/null|\$\((nproc|pwd)\)")
        .replace_all(command, "")
        .into_owned()
}

/// The command, with pytest and `go test` asked to name every test. The user's own options win.
pub fn naming_tests(command: &str, is_go_project: bool) -> String {
    if is_selective(command) {
        return command.to_owned();
    }
    let pytest = r#"export PYTEST_ADDOPTS="-rpxXfE${PYTEST_ADDOPTS:+ $PYTEST_ADDOPTS}"; "#;
    // The variable hides what `go env -w` has stored, so that is asked for. `go build` ignores this flag.
    let go = r#"export GOFLAGS="-test.v ${GOFLAGS:-$(go env GOFLAGS 2>/dev/null)}"; "#;
    format!(
        "{pytest}{}{command}",
        if is_go_project || command.contains("go test") {
            go
        } else {
            ""
        }
    )
}

pub fn census_of(command: &str, output: &str, is_whole: bool) -> Census {
    let census = Census::read(output);
    if is_whole && !is_selective(command) {
        census
    } else {
        census.into_partial()
    }
}

/// The output without the lines that [`naming_tests`] added for tests that passed.
pub fn without_passes(output: &str) -> String {
    let is_noise = pattern!(r"^(PASSED \S+::|=== (RUN|PAUSE|CONT) | *--- PASS: )");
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

fn runs_tests(step: &str) -> bool {
    let is_launcher = pattern!(
        r"(^|/)((ba|z|da)?sh|python[\d.]*|node|ruby|perl|php|lua|make|just|task|rake|npm|npx|yarn|pnpm|bun|deno|cargo|go|mvnw?|gradlew?|dotnet|mix|swift|uv|poetry|bundle|env)$|^(run|exec)$"
    );
    let mut words = step
        .split_whitespace()
        .filter(|word| !word.starts_with('-') && !word.contains('='));
    let is_builtin = step.split_whitespace().next() == Some("test");
    let subject = words.find(|word| !is_launcher.is_match(word));
    !is_builtin
        && subject.is_some_and(|word| {
            pattern!(r"(^|[^a-z]|^(py|unit|c|r|vi|run))(tests?|spec)([^a-z]|$)").is_match(word)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_reads_the_output_is_left_alone() {
        for command in [
            "pytest -q | grep -c passed",
            "go test > out && diff out want",
            "test -z \"$(pytest -q)\"",
        ] {
            assert_eq!(naming_tests(command, true), command);
        }
        for command in [
            "pytest -q || true",
            "make -j$(nproc) test 2>&1 | tee log",
            "pytest x; test $? -ne 0",
        ] {
            assert!(
                naming_tests(command, false).starts_with("export PYTEST_ADDOPTS="),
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
