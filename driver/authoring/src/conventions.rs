//! Recognising a project by its files, to propose `setup`, `gate` and `protect`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use guard::language::{LANGUAGES, Toolchain, is_locked_by, read_file};
use serde_json::{Map, Value, json};

/// CI files decide what the checks do, in any language, so they are protected when they exist.
const CI_FILES: &str = ".github/workflows .gitlab-ci.yml .circleci";
const MAKE: &str = "Make";

#[derive(Debug, Default, PartialEq)]
pub struct Conventions {
    /// The project's folder, from the repository's root.
    pub workdir: PathBuf,
    pub kinds: Vec<&'static str>,
    pub setup: Option<String>,
    /// Runs the project's tests.
    pub test: Option<String>,
    pub protect: Vec<String>,
    /// The globs of its lock files, each with the command that makes it again.
    pub regenerate: BTreeMap<String, String>,
}

impl Conventions {
    /// The nearest project at or above the folder `start`. One with tests is preferred, since a
    /// folder of documentation may have a manifest or a Makefile too.
    pub fn around(root: &Path, start: &Path) -> Self {
        let found = start.ancestors().map(|folder| Self::detect(root, folder));
        let counts = |it: &Self| {
            it.test.is_some()
                || it.kinds.iter().any(|kind| *kind != MAKE)
                || it.workdir == Path::new("")
        };
        let best = found.filter(counts).min_by_key(|it| it.test.is_none());
        best.unwrap_or_default()
    }

    pub fn detect(root: &Path, workdir: &Path) -> Self {
        let folder = root.join(workdir);
        let found = LANGUAGES.iter().filter_map(|it| (it.detect)(&folder));
        let found: Vec<Toolchain> = found.collect();
        let mut conventions = Self {
            workdir: workdir.to_owned(),
            kinds: found.iter().map(|toolchain| toolchain.kind).collect(),
            setup: all_of(found.iter().filter_map(|found| found.setup.as_deref())),
            test: all_of(found.iter().filter_map(|found| found.test.as_deref())),
            protect: Vec::from_iter(workdir.ancestors().flat_map(|it| rule_files(root, it))),
            regenerate: lock_commands(root, workdir),
        };
        // A Makefile's own target knows the flags that the project needs.
        if let Some((makefile, target)) = make(&folder) {
            conventions.kinds.push(MAKE);
            if let Some(target) = target {
                conventions.test = Some(format!("make {target}"));
                conventions.protect.push(glob_of(&workdir.join(makefile)));
            }
        }
        conventions
    }

    /// The proposal, as the keys of a `driver.json`.
    pub fn settings(&self) -> Map<String, Value> {
        let protect = Some(&self.protect).filter(|globs| !globs.is_empty());
        let proposed = [
            (
                "workdir",
                json!(self.workdir.to_str().filter(|it| !it.is_empty())),
            ),
            ("setup", json!(self.setup)),
            ("gate", json!(self.test)),
            ("protect", json!(protect)),
            (
                "regenerate",
                json!(Some(&self.regenerate).filter(|it| !it.is_empty())),
            ),
        ];
        (proposed.into_iter())
            .filter(|(_, value)| !value.is_null() && !self.kinds.is_empty())
            .map(|(key, value)| (key.into(), value))
            .collect()
    }
}

fn all_of<'a>(commands: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(commands.collect::<Vec<_>>().join(" && ")).filter(|all| !all.is_empty())
}

/// Matches this path and no other.
pub(crate) fn glob_of(path: &Path) -> String {
    globset::escape(&path.to_string_lossy()).replace('\\', r"\\")
}

/// A monorepo keeps its lock file above its projects, where their tools find it.
fn lock_commands(root: &Path, workdir: &Path) -> BTreeMap<String, String> {
    let commands = LANGUAGES.iter().flat_map(|language| language.lock_commands);
    let nearest = commands.filter_map(|(name, command)| {
        let folder = (workdir.ancestors()).find(|it| is_locked_by(&root.join(it), name))?;
        Some((glob_of(&folder.join(name)), (*command).to_owned()))
    });
    nearest.collect()
}

fn rule_files(root: &Path, folder: &Path) -> Vec<String> {
    let glob = |name: &str| {
        let path = folder.join(name);
        let is_folder = fs::metadata(root.join(&path)).ok()?.is_dir();
        Some(glob_of(&path) + if is_folder { "/**" } else { "" })
    };
    let of_languages = LANGUAGES.iter().map(|language| language.protected_files);
    let lists = [CI_FILES].into_iter().chain(of_languages);
    lists
        .flat_map(str::split_whitespace)
        .filter_map(glob)
        .collect()
}

/// The Makefile's name, and its target that runs the tests.
fn make(root: &Path) -> Option<(&'static str, Option<&'static str>)> {
    let names = ["GNUmakefile", "Makefile", "makefile"];
    let (name, text) = (names.into_iter()).find_map(|name| Some((name, read_file(root, name)?)))?;
    let defines = |target: &&str| {
        (text.lines())
            .filter(|line| !line.starts_with(['\t', '#']))
            .filter_map(|line| line.split_once(':'))
            .filter(|(left, right)| !left.contains('=') && !right.starts_with('='))
            .any(|(left, _)| left.split_whitespace().any(|word| word == *target))
    };
    Some((name, ["test", "check", "tests"].into_iter().find(defines)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proposal(files: &[(&str, &str)]) -> Value {
        proposal_in("", files)
    }

    fn proposal_in(start: &str, files: &[(&str, &str)]) -> Value {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Conventions::around(root.path(), Path::new(start))
            .settings()
            .into()
    }

    #[test]
    fn a_sub_folder_gets_the_nearest_project_with_its_monorepos_tools() {
        let package = r#"{"scripts": {"test": "jest"}, "dependencies": {}}"#;
        let files = [
            (".git/HEAD", ""),
            (".gitlab-ci.yml", ""),
            ("package.json", package),
            ("pnpm-workspace.yaml", ""),
            ("pnpm-lock.yaml", ""),
            ("node_modules/x", ""),
            ("web/package.json", package),
            ("web/jest.config.js", ""),
            ("docs/Makefile", "html:\n"),
        ];
        assert_eq!(
            proposal_in("web/src", &files),
            json!({"workdir": "web", "gate": "pnpm test", "protect": ["web/jest.config.js", ".gitlab-ci.yml"],
                "regenerate": {"pnpm-lock.yaml": "pnpm install --lockfile-only --no-frozen-lockfile"}})
        );
        assert_eq!(proposal_in("docs", &files), proposal(&files));
    }

    #[test]
    fn each_kind_of_project_gets_its_own_commands() {
        let npm = ("package.json", r#"{"scripts": {"test": "jest"}}"#);
        assert_eq!(
            proposal(&[npm, ("package-lock.json", ""), ("jest.config.js", "")]),
            json!({"setup": "npm ci", "gate": "npm test", "protect": ["jest.config.js"],
                "regenerate": {"package-lock.json": "npm install --package-lock-only"}})
        );
        assert_eq!(
            proposal(&[
                ("Cargo.toml", "[workspace]"),
                (".github/workflows/ci.yml", "")
            ]),
            json!({"gate": "cargo test --workspace", "protect": [".github/workflows/**"]})
        );
        assert_eq!(
            proposal(&[("pyproject.toml", "[tool.pytest]"), ("uv.lock", "")]),
            json!({"setup": "uv sync --frozen", "gate": "uv run python -m pytest", "regenerate": {"uv.lock": "uv lock"}})
        );
        assert_eq!(
            proposal(&[("setup.py", ""), ("tests/test_a.py", "class A(TestCase):")]),
            json!({"gate": "python3 -m unittest discover -s tests"})
        );
        assert_eq!(
            proposal(&[("go.mod", "")]),
            json!({"setup": "go mod download"})
        );
        assert_eq!(
            proposal(&[("go.mod", ""), ("cmd/a.go", ""), npm]),
            json!({"setup": "go mod download", "gate": "npm test && go test ./..."})
        );
        assert_eq!(
            proposal(&[("Makefile", "test := 1\nall check: x\n\ttest: y\n")]),
            json!({"gate": "make check", "protect": ["Makefile"]})
        );
    }

    #[test]
    fn nothing_is_proposed_without_evidence() {
        let stock = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
        assert_eq!(proposal(&[("package.json", stock)]), json!({}));
        assert_eq!(proposal(&[("Makefile", ".PHONY: test\n")]), json!({}));
        assert_eq!(proposal(&[("notes.txt", "")]), json!({}));
    }
}
