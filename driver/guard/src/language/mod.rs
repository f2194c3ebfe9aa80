//! What the driver knows of each language's tests and dependencies: one [`Language`] a file, and one table of them.

mod go;
mod manifest;
pub mod node;
mod other;
mod python;
mod rust;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use globset::{Glob, GlobSet};
use repo::git::Repo;

use crate::results::TestResults;
use crate::syntax::{Grammar, Source};

/// The commands that `driver new` proposes are joined in this order.
pub static LANGUAGES: &[Language] = &[
    rust::RUST,
    node::NODE,
    python::PYTHON,
    go::GO,
    other::OTHERS,
];

/// Whether the commit under test has this file.
type HasFile<'a> = &'a dyn Fn(&Path) -> bool;

/// A language's conventions. A field of type [`Pattern`] is tried on every path, command or output,
/// whatever its language, since projects mix them.
pub struct Language {
    /// The endings of its source files.
    pub extensions: &'static [&'static str],
    pub grammar: Option<Grammar>,
    /// The names of the files in which a runner looks for tests.
    pub test_modules: Pattern,
    /// A part of the path of a helper, a fixture or a snapshot.
    pub test_support: Pattern,
    /// The names of the files that set up its test runners, linters, type checkers and coverage tools.
    pub runner_settings: Pattern,
    pub manifest: Option<Manifest>,
    pub inline_tests: Option<InlineTests>,
    /// For a language whose product files may be named like tests: whether a text holds any.
    pub holds_tests: Option<fn(&str) -> bool>,
    /// The paths of test files without which the product does not build.
    pub needed_to_build: Pattern,
    /// Each test file is a program of its own, so a new one cannot change what an old one tests.
    pub isolates_test_files: bool,

    /// A mark on a declaration that always skips the test, or expects it to fail.
    pub skip_marks: Pattern,
    /// A call that skips the test which starts with it.
    pub skip_calls: Pattern,

    /// A whole comment or attribute that tells a linter, a type checker or a coverage tool to look away.
    pub suppressions: Pattern,
    /// The start of code that quiets such a tool and mends nothing, as a cast does.
    pub escapes: Pattern,
    /// The start of code by which a program can tell that it is being tested.
    pub runner_signs: Pattern,

    /// The names of linters, formatters, type checkers and coverage tools.
    pub checkers: Pattern,
    /// The names of programs that only run tests.
    pub runners: Pattern,
    /// Commands that always print a report of their tests.
    pub reporting_commands: Pattern,
    /// Programs that start the script, task or subcommand that is named after them.
    pub launchers: Pattern,
    /// Programs that run a command in the project's environment, as `npx` and `uv run` do.
    pub environment_runners: Pattern,
    /// Other programs that may start a runner, such as a coverage tool.
    pub wrappers: Pattern,
    /// Programs that run a script by its path, without the version in their names.
    pub interpreters: Pattern,
    /// Arguments with which a runner picks or reports different tests each time.
    pub selective_arguments: Pattern,
    /// Shell text to put before a command, so that its runner names every test.
    pub name_every_test: fn(command: &str, has_file: HasFile) -> &'static str,
    /// A word in a command, and the glob of the JUnit reports which that command writes.
    pub junit_reports: &'static [(&'static str, &'static str)],

    /// Each finds one runner's report in a check's output, and nothing in any other text.
    pub readers: &'static [fn(&[&str]) -> TestResults],
    /// The start of a line that `name_every_test` adds for a test that passes.
    pub pass_lines: Pattern,
    /// For a runner that `name_every_test` makes print what passing tests log: the output without that.
    pub without_passing_logs: Option<fn(&str) -> String>,
    /// Output that shows that a test ran and failed.
    pub assertion_failures: Pattern,
    /// Output that shows that the tests' process died.
    pub crashes: Pattern,
    pub syntax_errors: Pattern,
    /// Output that shows that there is no task to run the tests. Letter case is ignored.
    pub missing_tasks: Pattern,
    /// Output that shows that the tests lack some code. Letter case is ignored.
    pub missing_code: Pattern,
    /// Output that shows that a running test used a name or an argument that is not there.
    pub missing_names: Pattern,
    /// Its runner's ids have the form `FILE::TEST`.
    pub ids_start_with_file: bool,
    /// Whether a target that did not build or load is the file with this name.
    pub is_target_of_file: fn(target: &str, file_name: &str) -> bool,

    /// The commands of the project in this folder, if it is in this language.
    pub detect: fn(root: &Path) -> Option<Toolchain>,
    /// Space-separated files that decide what the checks do. `driver new` proposes to protect them.
    pub protected_files: &'static str,
    /// Space-separated globs for the names of its manifests and lock files.
    pub dependency_files: &'static str,
    /// Each lock file, with a command that brings it in line with the manifest and upgrades nothing else.
    pub lock_commands: &'static [(&'static str, &'static str)],
    /// Space-separated endings of the paths at which it installs a project's dependencies.
    pub dependency_folders: &'static str,
}

/// A regular expression. An empty one matches nothing.
pub type Pattern = &'static str;

/// A package's file, of which only some keys are about tests.
pub struct Manifest {
    pub name: &'static str,
    /// See [`merge_test_config`].
    pub merge: fn(base: &str, donor: &str) -> Option<String>,
}

/// Tests that stand in the product's own source files.
pub struct InlineTests {
    /// Gives a file's code, and its tests.
    pub split: fn(&str) -> (String, String),
    /// Text that, added to a file, breaks the build of its tests and nothing else.
    pub breaker: &'static str,
}

pub struct Toolchain {
    pub kind: &'static str,
    pub setup: Option<String>,
    pub test: Option<String>,
}

impl Language {
    /// The defaults for the fields that a language does not use.
    const NONE: Self = Self {
        extensions: &[],
        grammar: None,
        test_modules: "",
        test_support: "",
        runner_settings: "",
        manifest: None,
        inline_tests: None,
        holds_tests: None,
        needed_to_build: "",
        isolates_test_files: false,
        suppressions: "",
        escapes: "",
        runner_signs: "",
        checkers: "",
        skip_marks: "",
        skip_calls: "",
        runners: "",
        reporting_commands: "",
        launchers: "",
        environment_runners: "",
        wrappers: "",
        interpreters: "",
        selective_arguments: "",
        name_every_test: |_, _| "",
        junit_reports: &[],
        readers: &[],
        pass_lines: "",
        without_passing_logs: None,
        assertion_failures: "",
        crashes: "",
        syntax_errors: "",
        missing_tasks: "",
        missing_code: "",
        missing_names: "",
        ids_start_with_file: false,
        is_target_of_file: |_, _| false,
        detect: |_| None,
        protected_files: "",
        dependency_files: "",
        lock_commands: &[],
        dependency_folders: "",
    };

    /// `None` for a file that is not source code.
    pub fn of(path: &str) -> Option<&'static Self> {
        let (_, extension) = path.rsplit_once('.')?;
        (LANGUAGES.iter()).find(|language| language.extensions.contains(&extension))
    }
}

/// A regular expression in which each `{}` stands for what any language has in the named field.
macro_rules! any_language {
    ($text:literal, $($field:ident),+) => {
        base::pattern!(&format!($text, $($crate::language::any(|it| it.$field)),+))
    };
}
pub(crate) use any_language;

/// One group that matches what any language has in a field.
pub(crate) fn any(field: fn(&Language) -> Pattern) -> String {
    let patterns = LANGUAGES.iter().map(field).filter(|it| !it.is_empty());
    let groups: Vec<_> = patterns.map(|it| format!("(?:{it})")).collect();
    format!("(?:{})", groups.join("|"))
}

/// Whether this is a manifest or a lock file of any language, in any folder.
pub fn is_dependency_file(path: &Path) -> bool {
    static NAMES: LazyLock<GlobSet> = LazyLock::new(|| {
        let globs = words(|it| it.dependency_files).flat_map(Glob::new);
        GlobSet::new(globs).expect("the globs are valid")
    });
    path.file_name().is_some_and(|name| NAMES.is_match(name))
}

/// The names of the folders in which any language installs dependencies, each once.
pub fn dependency_folders() -> BTreeSet<&'static str> {
    words(|it| it.dependency_folders).collect()
}

fn words(field: fn(&Language) -> &'static str) -> impl Iterator<Item = &'static str> {
    LANGUAGES.iter().map(field).flat_map(str::split_whitespace)
}

/// Reads the output of any number of runners.
pub(crate) fn read_output(output: &str) -> TestResults {
    // A silent check does not pay for compiling the readers' patterns.
    if output.trim().is_empty() {
        return TestResults::default();
    }
    let plain = console::strip_ansi_codes(output);
    let lines: Vec<&str> = plain
        .lines()
        .map(|line| line.trim_end().rsplit('\r').next().unwrap_or(line))
        .collect();
    (LANGUAGES.iter().flat_map(|language| language.readers))
        .map(|read| read(&lines))
        .fold(TestResults::default(), TestResults::merge)
}

pub(crate) fn manifest(path: &str) -> Option<&'static Manifest> {
    let name = path.rsplit('/').next()?;
    (LANGUAGES.iter().flat_map(|language| &language.manifest)).find(|it| it.name == name)
}

/// `None` for a file in no language with a grammar.
pub(crate) fn parse(path: &str, text: &str) -> Option<Source> {
    Source::parse(Language::of(path)?.grammar.as_ref()?, path, text)
}

/// `Some` if a file with this path can hold tests beside the product's code.
pub fn inline_tests(path: &str) -> Option<&'static InlineTests> {
    Language::of(path)?.inline_tests.as_ref()
}

/// For a manifest, or a source file with tests in it: `base`, with the parts that are about tests as
/// `donor` has them. `None` if those are the same in both, or if a manifest cannot be parsed.
pub fn merge_test_config(path: &str, base: &str, donor: &str) -> Option<String> {
    if let Some(manifest) = manifest(path) {
        return (manifest.merge)(base, donor);
    }
    let split = inline_tests(path)?.split;
    let (code, own) = split(base);
    let (_, tests) = split(donor);
    (own.trim() != tests.trim()).then(|| format!("{}\n{tests}\n", code.trim_end()))
}

/// The root of the workspace that the project in `folder` belongs to, as in a monorepo, which has the
/// lock file and the installed packages. Else `folder` itself.
fn workspace_root(folder: &Path, is_workspace: impl Fn(&Path) -> bool) -> &Path {
    let top = folder.ancestors().find(|it| it.join(".git").exists());
    let mut in_repository = (folder.ancestors()).filter(|it| it.starts_with(top.unwrap_or(folder)));
    in_repository.find(|it| is_workspace(it)).unwrap_or(folder)
}

/// Whether workspaces will have this lock file, which they do only if git tracks it.
pub fn is_locked_by(folder: &Path, name: &str) -> bool {
    let path = folder.join(name);
    let is_untracked = |repo: Repo| repo.tracked_under(&path).is_ok_and(|it| it.is_empty());
    path.exists() && !Repo::discover(folder).is_ok_and(is_untracked)
}

/// The text of a file in a project's root.
pub fn read_file(root: &Path, name: &str) -> Option<String> {
    let path = Some(root.join(name)).filter(|path| path.is_file())?;
    Some(base::encoding::decode_lossy(&fs::read(path).ok()?).into_owned())
}
