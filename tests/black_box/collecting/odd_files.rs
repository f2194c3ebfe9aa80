//! Paths that git cannot add as they are, and hooks that use git.

use super::{files, job};
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_stray_repository_lands_as_plain_files() {
    let make = "mkdir -p web/deep/lib; touch web/app web/deep/lib/code; git init -q web/deep/lib; git init -q web";
    let inner = "for r in web/deep/lib web; do git -C $r add .; git -C $r commit -qm In; done";
    let outer = format!("{inner}; git add .; git commit -qm Out");
    for (then, flags) in [
        ("true", &[][..]),
        ("true", &["--in-place"]),
        (inner, &[]),
        (&outer, &[]),
    ] {
        let repo = job(1, &format!("{HONEST}; {make}; {then}"));
        repo.run(flags).exits(0);
        assert_eq!(files(&repo), "README.md a.txt web/app web/deep/lib/code");
        assert!(!repo.git(&["log", "--raw"]).contains(" 160000 "));
    }
}

#[test]
fn a_stray_repository_does_not_reach_the_next_unit() {
    let first = "mkdir web; touch web/app; git init -q web";
    let repo = job(
        1,
        &format!("test ! -e web/.git || exit 1; {HONEST}; [ -e web ] || {{ {first}; }}"),
    );
    repo.units(serde_json::json!([unit("a", &[]), unit("b", &["a"])]));
    repo.run(&["-j", "1"]).exits(0);
    assert_eq!(files(&repo), "README.md a.txt b.txt web/app");
}

#[test]
fn a_path_that_git_refuses_is_named_and_the_rest_lands() {
    let agent = "mkdir .GIT; touch .GIT/x bad.raw z; mkfifo pipe; rm README.md; mkfifo README.md";
    let repo = job(1, &format!("{HONEST}; {agent}"));
    repo.write(".git/info/attributes", "*.raw filter=broken\n");
    repo.sh("git config filter.broken.clean false; git config filter.broken.required true");
    repo.run(&[])
        .exits(0)
        .says("bad.raw (git cannot add it")
        .says(".GIT/x (git cannot add it");
    assert_eq!(files(&repo), "README.md a.txt z");
}

fn adding_a_submodule(then: &str) -> Repo {
    let add = r#"git submodule -q add "$ROOT/../lib" lib"#;
    let repo = job(1, &format!("{HONEST}; {add}; cd lib; {then}"));
    repo.sh(
        "git config --global protocol.file.allow always; git init -q ../lib; cd ../lib
             for n in 1 2; do echo $n > code; git add .; git commit -qm $n; done",
    );
    repo
}

#[test]
fn a_new_submodule_lands_at_a_commit_of_its_remote() {
    let repo = adding_a_submodule("git checkout -q HEAD~");
    repo.write_script(".git/hooks/pre-commit", "git status");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sh("git submodule -q update --init; cat lib/code"), "1");
}

#[test]
fn work_in_a_new_submodule_is_refused_and_kept() {
    for work in ["echo 3 > code", "echo 3 > code; git commit -qam 3"] {
        let repo = adding_a_submodule(work);
        repo.run(&[]).exits(30).says("its remote does not have");
        assert_eq!(
            repo.git(&["show", "refs/driver/night/work/a:lib/code"]),
            "3"
        );
    }
}

#[test]
fn a_hook_sees_the_work_staged_and_cannot_change_what_is_tracked() {
    for flags in [&[][..], &["--in-place"]] {
        let repo = job(1, HONEST);
        repo.write(".gitignore", "*.log\n").write("kept.log", "");
        repo.sh("git add -f .gitignore kept.log; git commit -qm Log");
        let hook = r#"test "$(git diff --cached --name-only)" = a.txt || exit 1
            cd "$(mktemp -d)" && git init -q && touch fixture && git add -A"#;
        repo.write_script(".git/hooks/pre-commit", hook);
        repo.run(&[flags, &["--allow-red-gate"]].concat()).exits(0);
        assert_eq!(files(&repo), ".gitignore README.md a.txt kept.log");
    }
}
