//! Telling the commands that run tests from those that do not.

use base::pattern;

use crate::language::any_language;
use crate::paths;

/// Whether no wrapper stands between the command and a runner that always reports.
pub fn starts_a_runner(command: &str) -> bool {
    any_language!(
        r"(^|&&)\s*(\w+=\S*\s+)*({}\s+(run\s+)?)?(\S*/)?{}(\s|$)",
        environment_runners,
        reporting_commands
    )
    .is_match(command)
}

/// Whether nothing in the command itself forgives or expects a failing test.
pub fn demands_green(command: &str) -> bool {
    !command.trim().contains(['|', ';', '!', '\n']) && only_runs_tests(command)
}

/// For a check whose output cannot be read: whether it runs tests and looks at them in no other
/// way, so that its failure is a test's failure.
pub fn only_runs_tests(command: &str) -> bool {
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
pub fn is_launcher(word: &str) -> bool {
    any_language!("(^|/)({}|env)$|^(run|exec)$", launchers).is_match(word)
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
pub fn is_test_run(words: &[&str]) -> bool {
    let is_runner = any_language!("(^|/){}$", runners);
    let Some(program) = words.first() else {
        return false;
    };
    let starts_others =
        is_launcher(program) || any_language!("^(xargs|{})$", wrappers).is_match(program);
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
    fn a_runner_is_told_from_a_wrapper() {
        for command in [
            ".venv/bin/pytest",
            "cd a && A=1 python3 -m unittest -v",
            "npx jest",
        ] {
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
