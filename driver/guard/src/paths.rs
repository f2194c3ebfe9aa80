//! What a file's path says that it is for.

use base::pattern;

use crate::language::{Language, any_language};

/// Whether the file decides how tests, linters or other checkers are run. In a manifest, only some keys do.
pub fn is_runner_setting(path: &str) -> bool {
    any_language!(
        r"(^|/)({}|run[-_]?tests?)$|^(scripts?|bin)/tests?$",
        runner_settings
    )
    .is_match(path)
}

/// A file whose name tells a runner to look for tests in it.
pub fn is_test_module(path: &str) -> bool {
    any_language!("(^|/){}$", test_modules).is_match(path)
}

/// A test, a helper, a fixture or a snapshot.
pub fn is_test(path: &str) -> bool {
    let supports_tests = any_language!(
        r"(^|/)(tests?|test[-_]?data|e2e)/|^(testing|fixtures|golden)/|\.(snap|golden)$|{}",
        test_support
    );
    is_test_module(path)
        || supports_tests.is_match(path)
        || (pattern!(r"/(fixtures|golden)/").is_match(path) && !is_code(path))
}

pub fn is_code(path: &str) -> bool {
    Language::of(path).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conventions() {
        for test in [
            "tests/data/a.json",
            "pkg/a_test.go",
            "src/a.spec.tsx",
            "src/test/java/A.java",
            "src/x/tests.rs",
            "a/fixtures/b.txt",
        ] {
            assert!(is_test(test) && !is_runner_setting(test), "{test}");
        }
        for setting in [
            "a/conftest.py",
            "Makefile",
            "jest.config.base.js",
            ".cargo/config.toml",
            "scripts/test",
            "run_tests.sh",
        ] {
            assert!(is_runner_setting(setting), "{setting}");
        }
        for product in [
            "src/latest.py",
            "src/contest/a.go",
            "spec/openapi.yaml",
            "numpy/testing/a.py",
            "app/fixtures/load.py",
            "src/Latest.java",
        ] {
            assert!(
                !is_test(product) && !is_runner_setting(product),
                "{product}"
            );
        }
    }
}
