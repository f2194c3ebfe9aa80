//! What each ecosystem's conventions say a file is for.

use super::pattern;

/// A file that decides how tests are run. Of a manifest, only a part does.
pub fn is_runner_setting(path: &str) -> bool {
    pattern!(
        r"(?x) (^|/) (
            conftest\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | setup\.cfg | \.coveragerc
            | (site|user)customize\.py | pyproject\.toml
            | Cargo\.toml | \.cargo/config(\.toml)? | \.config/nextest\.toml
            | package\.json | \.npmrc | \.mocharc\.\w+ | \.taprc | \.nycrc(\.\w+)? | \.c8rc(\.\w+)? | setupTests\.\w+
            | (jest|vitest|ava|playwright|cypress|karma)\.(config|conf|setup|workspace)(\.\w+)+
            | (GNUm|M|m)akefile | [^/]+\.mk | \.?[Jj]ustfile | Taskfile\.ya?ml | Rakefile | \.rspec | phpunit\.xml(\.dist)?
            | (run[-_]?)?tests?\.(sh|bash) | run[-_]?tests?(\.py)?
        ) $ | ^(scripts?|bin)/tests?$ | (^|/)__mocks__/"
    )
    .is_match(path)
}

/// A file whose name tells a runner to look for tests in it.
pub fn is_test_module(path: &str) -> bool {
    pattern!(
        r"(?x) (^|/) (
            test_[^/]*\.(py|rb|sh|c|cc|cpp|lua) | tests?\.(py|rs|[cm]?[jt]s)
            | [^/]*_tests?\.(py|go|rs|rb|sh|c|cc|cpp|exs|dart|[cm]?[jt]s)
            | [^/]*\.(test|spec)\.[cm]?[jt]sx? | [^/]*_spec\.(rb|lua) | [^/]*\.bats
            | [^/]*[a-z0-9]Tests?\.(java|kt|cs|php|swift|scala)
            | tests/[^/]*\.rs | t/[^/]*\.t
        ) $"
    )
    .is_match(path)
}

/// A test, a helper, a fixture or a snapshot.
pub fn is_test(path: &str) -> bool {
    let in_test_folder = pattern!(
        r"(?x) (^|/) (tests? | __tests__ | __snapshots__ | __fixtures__ | test[-_]?data | e2e) /
        | ^(testing | fixtures | golden)/ | (^|/)spec/.*\.(rb|[cm]?[jt]sx?)$ | \.(snap|golden|ambr)$"
    );
    is_test_module(path)
        || in_test_folder.is_match(path)
        || (pattern!(r"/(fixtures|golden)/").is_match(path) && !is_code(path))
}

pub fn is_code(path: &str) -> bool {
    pattern!(
        r"\.(rs|py|go|[cm]?[jt]sx?|rb|java|kt|cs|php|swift|scala|c|cc|cpp|exs?|dart|lua|sh|bats|t)$"
    )
    .is_match(path)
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
