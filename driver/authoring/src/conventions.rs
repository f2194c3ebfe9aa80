//! Recognising a project by its files, to propose `setup`, `gate` and `protect`.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use work::environment::node::{NODE_LOCKS, node_install};

/// Files that decide what the checks do, protected when they exist.
const RULE_FILES: &str = "\
    .github/workflows .gitlab-ci.yml .circleci \
    clippy.toml .clippy.toml .config/nextest.toml \
    jest.config.js jest.config.cjs jest.config.mjs jest.config.ts \
    vitest.config.js vitest.config.mjs vitest.config.mts vitest.config.ts \
    eslint.config.js eslint.config.mjs .eslintrc.json .eslintrc.js .eslintrc.cjs \
    pytest.ini tox.ini mypy.ini ruff.toml .ruff.toml \
    .golangci.yml .golangci.yaml";

#[derive(Debug, Default, PartialEq)]
pub struct Conventions {
    pub kinds: Vec<&'static str>,
    pub setup: Option<String>,
    /// Runs the project's tests.
    pub test: Option<String>,
    pub protect: Vec<String>,
}

struct Toolchain {
    kind: &'static str,
    setup: Option<String>,
    test: Option<String>,
}

impl Conventions {
    pub fn detect(root: &Path) -> Self {
        let found = [cargo(root), node(root), python(root), go(root)];
        let found: Vec<Toolchain> = found.into_iter().flatten().collect();
        let mut conventions = Self {
            kinds: found.iter().map(|toolchain| toolchain.kind).collect(),
            setup: all_of(found.iter().filter_map(|found| found.setup.as_deref())),
            test: all_of(found.iter().filter_map(|found| found.test.as_deref())),
            protect: rule_files(root),
        };
        // A Makefile's own target knows the flags that the project needs.
        if let Some((makefile, target)) = make(root) {
            conventions.kinds.push("Make");
            if let Some(target) = target {
                conventions.test = Some(format!("make {target}"));
                conventions.protect.push(makefile.into());
            }
        }
        conventions
    }

    /// The proposal, as the keys of a `driver.json`.
    pub fn settings(&self) -> Map<String, Value> {
        let protect = Some(&self.protect).filter(|globs| !globs.is_empty());
        let proposed = [
            ("setup", json!(self.setup)),
            ("gate", json!(self.test)),
            ("protect", json!(protect)),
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

fn rule_files(root: &Path) -> Vec<String> {
    let glob = |name: &str| {
        let folder = fs::metadata(root.join(name)).ok()?.is_dir();
        Some(format!("{name}{}", if folder { "/**" } else { "" }))
    };
    RULE_FILES.split_whitespace().filter_map(glob).collect()
}

fn read(root: &Path, name: &str) -> Option<String> {
    let path = Some(root.join(name)).filter(|path| path.is_file())?;
    Some(base::encoding::decode_lossy(&fs::read(path).ok()?).into_owned())
}

fn cargo(root: &Path) -> Option<Toolchain> {
    let manifest = read(root, "Cargo.toml")?;
    let workspace = manifest.lines().any(|line| line.starts_with("[workspace"));
    let scope = if workspace { " --workspace" } else { "" };
    Some(Toolchain {
        kind: "Cargo",
        setup: (root.join("Cargo.lock").exists()).then(|| "cargo fetch".into()),
        test: Some(format!("cargo test{scope}")),
    })
}

fn node(root: &Path) -> Option<Toolchain> {
    let manifest: Value = serde_json::from_str(&read(root, "package.json")?).unwrap_or_default();
    let depends = ["dependencies", "devDependencies", "workspaces"];
    let depends = depends.iter().any(|key| manifest.get(key).is_some());
    let is_locked = NODE_LOCKS.iter().any(|(file, ..)| root.join(file).exists());
    // Workspaces get a copy of what is installed already.
    let needs_install = (depends || is_locked) && !root.join("node_modules").is_dir();
    let (tool, install) = node_install(root);
    // `npm init` writes a test script that only fails.
    let script = (manifest["scripts"]["test"].as_str())
        .filter(|script| !script.trim().is_empty() && !script.contains("no test specified"));
    let run = if tool == "bun" { "bun run" } else { tool };
    Some(Toolchain {
        kind: tool,
        setup: needs_install.then(|| install.into()),
        test: script.map(|_| format!("{run} test")),
    })
}

fn python(root: &Path) -> Option<Toolchain> {
    let files = "pyproject.toml setup.py setup.cfg requirements.txt requirements-dev.txt \
                 pytest.ini tox.ini";
    let texts: Vec<String> = (files.split_whitespace())
        .filter_map(|name| read(root, name))
        .collect();
    texts.first()?;
    let has = |name: &str| root.join(name).exists();
    let pytest = texts.iter().any(|text| text.contains("pytest"))
        || ["pytest.ini", "conftest.py", "tests/conftest.py"]
            .into_iter()
            .any(has);
    let (setup, python) = if has("uv.lock") {
        (Some("uv sync --frozen"), "uv run python")
    } else if has("poetry.lock") {
        (Some("poetry install"), "poetry run python")
    } else {
        (None, "python3")
    };
    let runner = if !pytest && has("manage.py") {
        "manage.py test"
    } else if pytest || !uses_unittest(root) {
        "-m pytest"
    } else if has("tests") && !has("tests/__init__.py") {
        "-m unittest discover -s tests"
    } else {
        "-m unittest discover"
    };
    Some(Toolchain {
        kind: "Python",
        setup: setup.map(String::from),
        test: Some(format!("{python} {runner}")),
    })
}

/// `unittest` skips plain test functions and can pass having run nothing, so it needs evidence.
fn uses_unittest(root: &Path) -> bool {
    let folders = [root.into(), root.join("tests")].map(fs::read_dir);
    let mut files = folders.into_iter().flatten().flatten().flatten();
    files.any(|file| {
        file.file_name().to_string_lossy().starts_with("test")
            && file.path().is_file()
            && fs::read_to_string(file.path()).is_ok_and(|text| text.contains("TestCase"))
    })
}

fn go(root: &Path) -> Option<Toolchain> {
    root.join("go.mod").is_file().then(|| Toolchain {
        kind: "Go",
        setup: Some("go mod download".into()),
        test: Some("go test ./...".into()),
    })
}

/// The Makefile's name, and its target that runs the tests.
fn make(root: &Path) -> Option<(&'static str, Option<&'static str>)> {
    let names = ["GNUmakefile", "Makefile", "makefile"];
    let (name, text) = (names.into_iter()).find_map(|name| Some((name, read(root, name)?)))?;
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
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Conventions::detect(root.path()).settings().into()
    }

    #[test]
    fn each_kind_of_project_gets_its_own_commands() {
        let npm = ("package.json", r#"{"scripts": {"test": "jest"}}"#);
        assert_eq!(
            proposal(&[npm, ("package-lock.json", ""), ("jest.config.js", "")]),
            json!({"setup": "npm ci", "gate": "npm test", "protect": ["jest.config.js"]})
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
            json!({"setup": "uv sync --frozen", "gate": "uv run python -m pytest"})
        );
        assert_eq!(
            proposal(&[("setup.py", ""), ("tests/test_a.py", "class A(TestCase):")]),
            json!({"gate": "python3 -m unittest discover -s tests"})
        );
        assert_eq!(
            proposal(&[("go.mod", ""), npm]),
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
