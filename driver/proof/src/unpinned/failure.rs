//! Telling a check that caught wrong behaviour from one that failed to build, load or like the code.

use base::pattern;
use guard::TestRun;

/// `usual` is the same check's run on the work as it landed.
pub fn is_about_behaviour(command: &str, usual: &TestRun, failed: &TestRun) -> bool {
    let says = |sign: &regex::Regex| sign.is_match(&failed.output);
    let asserts = pattern!(r"AssertionError|panicked at|--- FAIL|(?i:assertion\b.* failed)");
    let lacks_code = pattern!(
        r"(?m)\b(Syntax|Indentation|Import|ModuleNotFound|Name|UnboundLocal|Reference|Load)Error\b|[Ss]yntax error|AttributeError: (module|type object)|is not a (function|constructor)|Cannot find module|: (command )?not found$"
    );
    let complains = pattern!(
        r"(?m)^error(\[\w+\])?: |\berror (TS|CS)\d+|^\S+:\d+:(\d+:| (fatal )?error\b)|undefined (reference|symbol)|(?i:would reformat|^diff in |code style issues|compilation (error|failed))"
    );
    let only_reads_code = pattern!(
        r"\b(\w*fmt|\w*lint|format|prettier|biome|black|isort|ruff|flake8|mypy|pyright|tsc|clippy|vet|shellcheck|rubocop)\b"
    );
    if says(asserts) {
        true
    } else if says(lacks_code) {
        false
    } else if usual.results.is_empty() && failed.results.is_empty() {
        // No runner's report tells what failed, as with a script of the project's own.
        !says(complains) && !only_reads_code.is_match(command)
    } else {
        failed.results.failures().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_of_what_the_code_does_counts() {
        let run = |output: &str| TestRun {
            output: output.into(),
            results: guard::command::results_of("", output, true),
            ..TestRun::default()
        };
        let green = "Ran 1 test in 0.0s\n\nOK\n";
        let red = |error: &str| {
            format!(
                "ERROR: test_a (t.T.test_a)\n{error}\nRan 1 test in 0.0s\n\nFAILED (errors=1)\n"
            )
        };
        let wrong_value = red("ZeroDivisionError: division by zero");
        let missing_name = red("AttributeError: module 'calc' has no attribute 'add'");
        let formatted = r#"test -z "$(gofmt -l .)" && ./check"#;
        for (command, usual, failed, counts) in [
            ("make test", green, &*wrong_value, true),
            ("make test", green, &missing_name, false),
            ("make style test", green, "style: bad quotes", false),
            ("./check", "", "want 3, got 4", true),
            ("./check", "", "error[E0308]: mismatched types", false),
            ("./check", "", "./a.go:3:2: declared and not used: x", false),
            ("./check", "", "lib.sh: 4: Syntax error: end of file", false),
            (formatted, "", "", false),
            (formatted, "", "AssertionError", true),
        ] {
            let found = is_about_behaviour(command, &run(usual), &run(failed));
            assert_eq!(found, counts, "{command}: {failed}");
        }
    }
}
