//! Shell, Make, C, and the languages that are known only by the names of their files and programs.
//! Their results are read from TAP or JUnit reports.

use super::Language;
use crate::results::tap;

pub const OTHERS: Language = Language {
    extensions: &[
        "rb", "java", "kt", "cs", "php", "swift", "scala", "c", "cc", "cpp", "ex", "exs", "dart",
        "lua", "sh", "bats", "t",
    ],
    test_modules: r"(?x) test_[^/]*\.(rb|sh|c|cc|cpp|lua) | [^/]*_tests?\.(rb|sh|c|cc|cpp|exs|dart)
        | [^/]*_spec\.(rb|lua) | [^/]*\.bats | t/[^/]*\.t
        | [^/]*[a-z0-9]Tests?\.(java|kt|cs|php|swift|scala)",
    test_support: r"(^|/)spec/.*\.rb$",
    runner_settings: r"(?x) (GNUm|M|m)akefile | [^/]+\.mk | \.?[Jj]ustfile | Taskfile\.ya?ml
        | Rakefile | \.rspec | phpunit\.xml(\.dist)? | (run[-_]?)?tests?\.(sh|bash)
        | \.shellcheckrc | \.rubocop(_todo)?\.yml | \.clang-tidy | phpstan\.neon(\.dist)?",
    suppressions: r"#\s*(shellcheck disable|rubocop:(disable|todo)|:nocov:).*|//\s*(NOLINT|@phpstan-ignore).*|@Suppress(Warnings)?\(.*\)",
    checkers: "shellcheck|rubocop|phpstan|clang-tidy",
    runners: "phpunit|bats|prove",
    launchers: "(ba|z|da)?sh|ruby|perl|php|lua|make|just|task|rake|mvnw?|gradlew?|dotnet|mix|swift|bundle",
    interpreters: "(ba|z|da)?sh|ruby|perl|php",
    junit_reports: &[
        ("mvn", "**/target/surefire-reports/TEST-*.xml"),
        ("gradle", "**/build/test-results/*/*.xml"),
    ],
    readers: &[tap::read],
    crashes: "Segmentation fault",
    syntax_errors: "[Ss]yntax error",
    missing_tasks: "no rule to make",
    missing_code: r"undefined (reference|symbol)|:\d+: (fatal )?error:",
    dependency_files: "*.lock *.lockfile Gemfile *.gemspec pom.xml build.gradle* composer.json \
        *.csproj Package.swift Package.resolved mix.exs pubspec.yaml",
    dependency_folders: "vendor vendor/bundle .bundle deps Pods",
    ..Language::NONE
};
