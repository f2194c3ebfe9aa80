//! Rust: Cargo, `cargo test` and `cargo nextest`.

use std::path::Path;

use base::pattern;

use super::manifest::merge_toml;
use super::{InlineTests, Language, Manifest, Toolchain, read_file, rust_items};
use crate::results::{DOCTEST, Test, TestOutcome, TestResults, passed_and_failed};

pub const RUST: Language = Language {
    extensions: &["rs"],
    test_modules: r"(tests?|[^/]*_tests?|tests/[^/]*)\.rs",
    runner_settings: r"Cargo\.toml|\.cargo/config(\.toml)?|\.config/nextest\.toml",
    manifest: Some(Manifest {
        name: "Cargo.toml",
        merge: |base, donor| merge_toml(base, donor, &CARGO_KEYS),
    }),
    inline_tests: Some(InlineTests {
        split: rust_items::split_off_tests,
        breaker: "\n#[cfg(test)]\ncompile_error!(\"broken on purpose\");\n",
    }),
    needed_to_build: r"(^|/)src/.*\.rs$",
    isolates_test_files: true,
    declarations: r"#\[(?:\w+::)*(?:rs)?test\b[^{;]*?\bfn\s+(\w+)",
    skip_marks: r"#\[ignore",
    runners: "nextest",
    reporting_commands: r"cargo\s+(test|nextest)",
    launchers: "cargo",
    readers: &[read],
    assertion_failures: "panicked at",
    crashes: r"\(signal: \d+",
    is_target_of_file: |target, name| {
        let stem = name.split('.').next().unwrap_or(name);
        target.ends_with(&format!("(test \"{stem}\")"))
    },
    detect,
    protected_files: "clippy.toml .clippy.toml .config/nextest.toml",
    dependency_files: "Cargo.toml Cargo.lock",
    ..Language::NONE
};

const CARGO_KEYS: [&[&str]; 6] = [
    &["test"],
    &["package", "autotests"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["workspace", "default-members"],
];

fn detect(root: &Path) -> Option<Toolchain> {
    let manifest = read_file(root, "Cargo.toml")?;
    let workspace = manifest.lines().any(|line| line.starts_with("[workspace"));
    let scope = if workspace { " --workspace" } else { "" };
    Some(Toolchain {
        kind: "Cargo",
        setup: (root.join("Cargo.lock").exists()).then(|| "cargo fetch".into()),
        test: Some(format!("cargo test{scope}")),
    })
}

fn read(lines: &[&str]) -> TestResults {
    let mut results = read_libtest(lines).merge(read_nextest(lines));
    // Only errors with a code count: a denied lint does not mean that a test cannot run.
    let compile_error = pattern!(r"^error(\[E|: cannot find macro)");
    if lines.iter().any(|line| compile_error.is_match(line)) {
        let failed_target = pattern!(r"^error: could not compile `(.+)` \((.*\btest\b.*?)\)");
        let targets = lines.iter().filter_map(|line| failed_target.captures(line));
        results
            .unloadable
            .extend(targets.map(|target| format!("{} ({})", &target[1], &target[2])));
    }
    results
}

fn test(path: &str, outcome: TestOutcome) -> Test {
    if let Some(example) = pattern!(r" - (?:.*::)?(.*?) ?\(line \d+\)").captures(path) {
        let name = format!("{DOCTEST} {}", &example[1]);
        return Test {
            name,
            family: Some(DOCTEST.to_owned()),
            outcome,
        };
    }
    Test::new(path.rsplit("::").next().unwrap_or(path), outcome)
}

/// nextest shows a failing test's own report too, but indented.
fn read_libtest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let mut binary = String::new();
    let mut failures_follow = false;
    for line in lines {
        let mut note =
            |path: &str, outcome| results.note(format!("{binary}{path}"), test(path, outcome));
        if let Some(found) =
            pattern!(r"^ +Running .*?([^/ ]+)-[0-9a-f]{16}\b|^ +Doc-tests ").captures(line)
        {
            binary = found
                .get(1)
                .map_or_else(String::new, |name| format!("{}::", name.as_str()));
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            results.count(passed_and_failed(summary));
        } else if let Some(found) = pattern!(
            r"^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (ok$|FAILED$|ignored)"
        )
        .captures(line)
        {
            let outcome = match &found[2] {
                "ok" => TestOutcome::Passed,
                "FAILED" => TestOutcome::Failed,
                _ => TestOutcome::Skipped,
            };
            note(&found[1], outcome);
        } else if failures_follow && let Some(path) = line.strip_prefix("    ") {
            note(path, TestOutcome::Failed);
            continue;
        }
        failures_follow = *line == "failures:";
    }
    // Other programs print "failures:" too.
    let start = pattern!(r"^running \d+ tests?$");
    if results.ran.is_none() && !lines.iter().any(|line| start.is_match(line)) {
        return TestResults::default();
    }
    results
}

fn read_nextest(lines: &[&str]) -> TestResults {
    let mut results = TestResults::default();
    let status = pattern!(
        r"^ *(?:TRY \d+ )?([A-Z][A-Z/ +-]*?) \[[ \d.]*s?\] (?:\([ \d/─]+\) )?(\S+) +(\S+)$"
    );
    for line in lines {
        if let Some(found) = status.captures(line) {
            let outcome = match &found[1] {
                "PASS" | "LEAK" => TestOutcome::Passed,
                "SKIP" => TestOutcome::Skipped,
                "START" | "SLOW" | "RETRY" | "TERMINATING" => continue,
                _ => TestOutcome::Failed,
            };
            // After retries, the last try stands.
            let id = format!("{} {}", &found[2], &found[3]);
            results.tests.insert(id, test(&found[3], outcome));
        } else if pattern!(r"^ *Summary \[.*\] [\d/]+ tests? run").is_match(line) {
            results.count(passed_and_failed(line));
        }
    }
    results
}
