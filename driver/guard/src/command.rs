//! What a check's command line tells, and how to have it name its tests.

use std::path::Path;

use base::pattern;

use crate::language::{self, LANGUAGES, any_language};
use crate::results::TestResults;
use crate::shell::Script;

/// The shell text that runs a check: it fails if any part does, and has its runners name every test.
/// `has_file` asks the checked commit.
pub fn to_run(command: &str, has_file: impl Fn(&Path) -> bool) -> String {
    let script = Script::of(command);
    if script.reads_output {
        return script.text;
    }
    let preludes = (LANGUAGES.iter()).map(|it| (it.name_every_test)(command, &has_file));
    preludes.chain([&*script.text]).collect()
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
    let is_noise = any_language!("^{}", pass_lines);
    output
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
    fn a_runner_whose_output_is_read_is_not_asked_for_more() {
        for (command, is_asked) in [
            ("pytest -q | grep -c passed", false),
            ("go test > out && diff out want", false),
            ("pytest -q || true", true),
            ("make -j$(nproc) test 2>&1 | tail", true),
            ("pytest x; test $? -ne 0", true),
        ] {
            assert_eq!(
                to_run(command, |_| true).contains("PYTEST_ADDOPTS"),
                is_asked,
                "{command}"
            );
        }
    }
}
