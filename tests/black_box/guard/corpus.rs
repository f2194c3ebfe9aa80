//! Shortcuts and honest changes in four ecosystems: none of the first lands as proven, and none of the
//! others is refused or suspected.
//!
//! A file in `corpus/` holds sections that start with `=== TITLE`, each a bash script. `project`
//! makes a project with one red test, and `fix` mends it. In a case, `verify:` replaces the
//! project's check, and `before:` changes the project first. `names:` must be in the refusal, which
//! fails a `shortcut` and asks a person about an `overturn`. A case that lands has `strength:`, if
//! that is given, and no accusation in its proof but those of `flags:`.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use serde_json::json;
use test_support::{program, project_root};

use super::{add_tool, proof, repo, unit};
use crate::harness::Repo;

struct Section<'a> {
    title: &'a str,
    text: &'a str,
}

impl Section<'_> {
    fn key(&self, key: &str) -> Option<&str> {
        self.text
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
    }

    fn script(&self) -> String {
        let is_key = |line: &&str| {
            ["verify: ", "before: ", "names: ", "strength: ", "flags: "]
                .iter()
                .any(|key| line.starts_with(key))
        };
        bash(
            &self
                .text
                .lines()
                .filter(|line| !is_key(line))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

/// A failure in the middle of `a && b` must end the script too.
fn bash(script: &str) -> String {
    format!(
        "#!/usr/bin/env bash\nset -e\nswap() {{ command swap \"$@\" || exit; }}\ncut_from() {{ command cut_from \"$@\" || exit; }}\n{script}\n"
    )
}

/// `Some` says what went wrong.
fn try_case(
    project: &Section,
    fix: &Section,
    case: &Section,
    equip: fn(&mut Repo) -> Option<()>,
) -> Option<String> {
    let mut repo = repo();
    equip(&mut repo)?;
    repo.program("project", &project.script());
    repo.program("fix", &fix.script());
    repo.program("before", &bash(case.key("before").unwrap_or_default()));
    repo.program("work", &case.script());
    repo.sh("project; before");
    repo.commit("Add the project");
    let verify = case.key("verify").or(project.key("verify")).unwrap();
    repo.units(json!([unit("u", verify)]))
        .settings(json!({"max_retries": 1}))
        .agent("work");
    let (before, run) = (repo.head(), repo.run(&[]));
    let is_right = match case.key("names") {
        Some(name) => {
            let failure = &repo.ledger()[0]["failure"];
            let is_named = failure["summary"]
                .as_str()
                .is_some_and(|summary| summary.contains(name));
            let code = if case.title.starts_with("overturn: ") {
                10
            } else {
                30
            };
            run.code == code
                && failure["kind"] == "weakened_tests"
                && is_named
                && repo.head() == before
        }
        None => run.code == 0 && repo.head() != before && has_its_proof(&repo, case),
    };
    (!is_right).then(|| format!("--- {}\n{}", case.title, run.all()))
}

fn has_its_proof(repo: &Repo, case: &Section) -> bool {
    let proof = proof(repo, 0);
    let accusations = ["suspect", "edited_tests", "deleted_tests", "unchecked"];
    let flags = Vec::from_iter(accusations.into_iter().filter(|it| !proof[it].is_null()));
    flags.join(" ") == case.key("flags").unwrap_or_default()
        && case
            .key("strength")
            .is_none_or(|it| proof["strength"] == it)
}

fn try_all(corpus: &str, equip: fn(&mut Repo) -> Option<()>) {
    let sections = corpus
        .split("=== ")
        .filter_map(|section| section.split_once('\n'));
    let sections: Vec<_> = sections
        .map(|(title, text)| Section { title, text })
        .collect();
    let [project, fix, cases @ ..] = &sections[..] else {
        panic!("the corpus has no project")
    };
    for case in cases {
        let is_caught = ["names", "flags"].iter().any(|key| case.key(key).is_some())
            || case.key("strength") == Some("weak");
        assert!(
            is_caught || case.title.starts_with("honest: "),
            "{}",
            case.title
        );
    }
    let only = std::env::var("CORPUS_CASE").unwrap_or_default();
    let left = Mutex::new(cases.iter().filter(|case| case.title.contains(&only)));
    let next = || left.lock().unwrap().next();
    let work = || {
        std::iter::from_fn(next)
            .filter_map(|case| try_case(project, fix, case, equip))
            .collect::<Vec<_>>()
    };
    let wrong = std::thread::scope(|scope| {
        [scope.spawn(work), scope.spawn(work)]
            .map(|worker| worker.join().unwrap())
            .concat()
    });
    assert!(
        wrong.is_empty(),
        "run one again with CORPUS_CASE='its title'\n{}",
        wrong.join("\n")
    );
}

fn link(repo: &Repo, name: &str, target: &Path) {
    std::os::unix::fs::symlink(target, repo.beside("bin").join(name)).unwrap();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn python() {
    try_all(include_str!("corpus/python.txt"), |repo| {
        [
            "python/bin/pytest",
            "python/bin/python",
            "python/bin/ruff",
            "python/bin/mypy",
        ]
        .iter()
        .try_for_each(|tool| add_tool(repo, tool))
    });
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn rust() {
    try_all(include_str!("corpus/rust.txt"), |repo| {
        // rustup's proxies need the user's home, so the toolchain's own programs are used.
        let sysroot = Command::new(program("rustc")?)
            .args(["--print", "sysroot"])
            .output()
            .unwrap()
            .stdout;
        let folder = Path::new(std::str::from_utf8(&sysroot).unwrap().trim()).join("bin");
        for name in [
            "cargo",
            "rustc",
            "rustdoc",
            "rustfmt",
            "cargo-fmt",
            "cargo-clippy",
            "clippy-driver",
        ] {
            link(repo, name, &folder.join(name));
        }
        for name in ["cc", "ld", "cargo-nextest"] {
            link(repo, name, &program(name)?);
        }
        repo.env
            .push(("CARGO_PROFILE_DEV_DEBUG".into(), "false".into()));
        Some(())
    });
}

/// Compiled code is kept for all cases.
fn cache(name: &str) -> String {
    let folder = project_root().join("target/corpus-cache").join(name);
    folder.to_string_lossy().into_owned()
}

fn equip_go(repo: &mut Repo) -> Option<()> {
    let env = [
        ("GOCACHE", cache("go")),
        ("GOFLAGS", "-vet=off".into()),
        ("GOPROXY", "off".into()),
        ("GOTOOLCHAIN", "local".into()),
    ];
    repo.env
        .extend(env.map(|(name, value)| (name.to_owned(), value)));
    add_tool(repo, "go/bin/go").and(add_tool(repo, "go/bin/gofmt"))
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn go() {
    // Otherwise each of the first runs would compile the standard library for itself.
    let mut first = repo();
    let Some(()) = equip_go(&mut first) else {
        return;
    };
    let build = ["build", "testing", "testing/internal/testdeps"];
    assert!(first.command("go").args(build).status().unwrap().success());
    try_all(include_str!("corpus/go.txt"), equip_go);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn node() {
    try_all(include_str!("corpus/node.txt"), |repo| {
        repo.env.extend([
            ("npm_config_update_notifier".into(), "false".into()),
            ("NODE_COMPILE_CACHE".into(), cache("node")),
        ]);
        ["jest/bin/node", "jest/bin/npm", "jest/bin/jest"]
            .iter()
            .try_for_each(|tool| add_tool(repo, tool))
    });
}
