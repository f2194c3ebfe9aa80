//! Checks that expect a test to fail.
//!
//! A check such as `! pytest tests/test_new.py` exits 0 for a missing or broken file too. It passes
//! only for a test that exists and fails.

use std::path::Path;

use base::pattern;

use crate::language::any_language;
use crate::results::TestResults;
use crate::shell::Script;
use crate::{runners, scripts};

/// For a check that has exited 0: why it has not passed. `has_file` asks the checked commit, from its
/// root.
pub fn violation(
    command: &str,
    workdir: &Path,
    results: &TestResults,
    output: &str,
    has_file: impl Fn(&Path) -> bool,
) -> Option<&'static str> {
    let script = Script::of(command);
    let expected = &script.expected_to_fail;
    let scripts = expected
        .iter()
        .flat_map(|part| scripts::scripts_of(part, workdir));
    let lacks_script = scripts.map(|path| has_file(&path)).max() == Some(false);
    // A program that git does not track, such as `.venv/bin/pytest`, has run if it reports.
    if lacks_script && results.is_empty() && !command.contains("cd ") {
        return Some("the script that it expects to fail does not exist");
    }
    if !script.expects_failing_test {
        return None;
    }
    if any_language!("{}", syntax_errors).is_match(output)
        && !any_language!("{}", assertion_failures).is_match(output)
    {
        return Some("it expects a test to fail, but a file has a syntax error");
    }
    let fails = if results.failures().next().is_some() {
        true
    } else if !results.unloadable.is_empty() {
        // A test of code that is yet to be written does not load, but its error names its file.
        let files = pattern!(r"[\w./-]+\.\w+").find_iter(output);
        files
            .map(|file| file.as_str().trim_start_matches("./"))
            .any(|file| workdir.ancestors().any(|it| has_file(&it.join(file))))
    } else {
        let did_not_start = any_language!("(?i){}|sh: .*not found", missing_tasks);
        let always_reports = expected.iter().any(|it| runners::starts_a_runner(it));
        results.is_empty() && !always_reports && !did_not_start.is_match(output)
    };
    (!fails).then_some("it expects a test to fail, but no test that exists has failed")
}
