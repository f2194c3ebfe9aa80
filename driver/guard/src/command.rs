//! What a check's command line tells, and how to have it name its tests.

use std::path::{Path, PathBuf};

use base::pattern;

use crate::language::{self, LANGUAGES, any_language};
use crate::results::TestResults;
use crate::scripts;
use crate::shell::Script;

/// The shell text that runs a check: it fails if any part does, and has its runners name every test.
/// `has_file` asks the checked commit, and `wrappers` are the texts of [`wrappers_of`] there.
pub fn to_run(command: &str, has_file: impl Fn(&Path) -> bool, wrappers: &[String]) -> String {
    let script = Script::of(command);
    if script.reads_output || wrappers.iter().any(|it| reads_a_runners_output(it)) {
        return script.text;
    }
    let preludes = (LANGUAGES.iter()).map(|it| (it.name_every_test)(command, &has_file));
    preludes.chain([&*script.text]).collect()
}

/// The files through which a command in `workdir` may start its runner, from the repository's root.
pub fn wrappers_of(command: &str, workdir: &Path) -> Vec<PathBuf> {
    let mut files = scripts::scripts_of(command, workdir);
    if pattern!(r"\bg?make\b").is_match(command) {
        files.extend(["Makefile", "GNUmakefile", "makefile"].map(|name| workdir.join(name)));
    }
    files
}

/// For a shell script or a Makefile. More output could change its verdict, as when `awk` picks a column.
fn reads_a_runners_output(wrapper: &str) -> bool {
    let shell = pattern!(r"\$\((\w+)\)").replace_all(wrapper, "$1");
    let shell = shell.replace("$$", "$").replace("\t@", "\t");
    let recipes = pattern!(r"(?m)(^\t.*\n?)+").find_iter(&shell);
    let mut pieces = recipes.map(|it| it.as_str()).chain([&*shell]);
    pieces.any(|piece| {
        pattern!(r"(?i)(go test|pytest).*[|>]").is_match(piece) && Script::of(piece).reads_output
    })
}

pub fn results_of(command: &str, output: &str, is_whole: bool) -> TestResults {
    let results = language::read_output(output);
    let picks_tests = any_language!("{}", selective_arguments);
    if is_whole && !picks_tests.is_match(command) && !Script::of(command).is_selective {
        results
    } else {
        results.into_partial()
    }
}

/// The output without the lines that [`to_run`] added for tests that passed.
pub fn without_passes(output: &str) -> String {
    if output.is_empty() {
        return String::new();
    }
    let is_noise = any_language!("^{}", pass_lines);
    let trims = LANGUAGES.iter().filter_map(|it| it.without_passing_logs);
    trims
        .fold(output.to_owned(), |output, trim| trim(&output))
        .split_inclusive('\n')
        .filter(|line| !is_noise.is_match(line))
        .collect()
}

/// Globs of the JUnit reports that the command is known to write.
pub fn reports(command: &str) -> Vec<String> {
    let named =
        pattern!(r#"--(?:junit-?xml|junitfile)[= ]["']?([^\s"';&|$]+)"#).captures_iter(command);
    let by_tool = (LANGUAGES.iter().flat_map(|language| language.junit_reports))
        .filter(|(tool, _)| command.contains(tool));
    named
        .map(|found| found[1].to_owned())
        .chain(by_tool.map(|(_, glob)| glob.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_passing_go_tests_log_is_left_out() {
        let output = "=== RUN   TestA\n    a_test.go:5: chatter\n--- PASS: TestA (0.00s)\n\
                      === RUN   TestB\n    b_test.go:9: got 1\n--- FAIL: TestB (0.00s)\nFAIL\n";
        assert_eq!(
            without_passes(output),
            "    b_test.go:9: got 1\n--- FAIL: TestB (0.00s)\nFAIL\n"
        );
    }

    #[test]
    fn nor_is_one_whose_output_a_wrapper_reads() {
        for (wrapper, is_asked) in [
            (
                "cover:\n\tgo test -cover . > out\n\t@awk '$$5 < $(MIN) { exit 1 }' out\n",
                false,
            ),
            ("#!/bin/sh\ngo test ./... | grep -q '^ok'\n", false),
            (
                "test:\n\tgo test ./... 2>&1 | tee log\nlint:\n\tgofmt -l . | grep .\n",
                true,
            ),
        ] {
            let script = to_run("make", |_| true, &[wrapper.to_owned()]);
            assert_eq!(script.contains("GOFLAGS"), is_asked, "{wrapper}");
        }
    }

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
                to_run(command, |_| true, &[]).contains("PYTEST_ADDOPTS"),
                is_asked,
                "{command}"
            );
        }
    }
}
