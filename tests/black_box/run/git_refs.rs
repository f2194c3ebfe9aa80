//! What git shows in a workspace: the user's refs, `DRIVER_BASE`, and files that need a key or a fetch.

use serde_json::json;
use test_support::program;

use crate::harness::{HONEST, Repo, unit};

/// Notes `LABEL:FILES` for the changes in a range.
const NOTE: &str = "#!/bin/sh\nfiles=$(git diff --name-only \"$2\" --) || exit 1\necho $1:$files >> \"$OUT/seen\"\n";

fn with_a_remote() -> Repo {
    let repo = Repo::new();
    repo.sh(
        "git clone -q --bare . ../remote.git; git remote add origin ../remote.git
             git fetch -q; git remote set-head origin main",
    );
    repo.program("note", NOTE);
    repo
}

#[track_caller]
fn assert_seen(repo: &Repo, lines: &[&str]) {
    let seen = repo.marks("seen");
    for line in lines {
        assert!(seen.contains(&(*line).to_owned()), "no {line} in {seen:?}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_check_sees_the_work_against_each_base_branch() {
    for flags in [&[][..], &["--branch", "night"]] {
        for range in ["origin/main...HEAD", "origin/HEAD...HEAD", "main...HEAD"] {
            let repo = with_a_remote();
            let gate =
                format!("changed=$(git diff --name-only {range}) && test \"$changed\" != a.txt");
            repo.units(json!([unit("a", &[])])).agent(HONEST);
            repo.settings(json!({"gate": gate, "max_retries": 1}));
            repo.run(flags).exits(30).says("the gate");
        }
    }
}

#[test]
fn the_base_is_the_units_start_and_in_the_recheck_the_jobs() {
    let repo = with_a_remote();
    let start = repo.head();
    repo.write_script(".git/hooks/pre-commit", r#"note hook "$DRIVER_BASE""#);
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .settings(json!({"gate": r#"note gate "$DRIVER_BASE" && note main main...HEAD"#}))
        .agent(&format!(r#"{HONEST}; git add .; git commit -qnm Own; note session "$DRIVER_BASE"
            git branch -f kept; git update-ref refs/remotes/origin/main HEAD; git push origin HEAD:pushed || true"#));
    repo.sh("git branch kept");
    repo.run(&[]).exits(0);
    assert_seen(
        &repo,
        &[
            "session:a.txt",
            "session:b.txt",
            "hook:b.txt",
            "gate:",
            "gate:a.txt",
            "gate:b.txt",
        ],
    );
    assert!(
        repo.marks("seen")
            .ends_with(&["gate:a.txt b.txt".into(), "main:a.txt b.txt".into()])
    );
    assert_eq!(repo.sh("git rev-parse kept origin/main | uniq"), start);
    assert_eq!(repo.sh("git -C ../remote.git branch"), "* main");

    std::fs::remove_file(repo.out("seen")).unwrap();
    repo.driver(&["audit", "job.json"]).exits(0);
    assert_seen(&repo, &["gate:a.txt b.txt", "main:a.txt b.txt"]);
}

#[test]
fn a_result_against_another_base_is_not_the_next_units_baseline() {
    let repo = Repo::new();
    repo.write(
        "Makefile",
        "changed:\n\t@! git diff --quiet $(DRIVER_BASE)\n",
    )
    .commit("Check");
    let units = [("a", vec![]), ("b", vec!["a"])]
        .map(|(id, after)| json!({"id": id, "brief": "Go.", "depends_on": after, "verify": "make changed"}));
    repo.units(json!(units)).agent(HONEST);
    repo.run(&[]).exits(0);
    assert_eq!(repo.status()["total"]["proven"], 2);
}

#[test]
fn git_crypt_works_for_the_agent_and_history_stays_encrypted() {
    let Some(git_crypt) = program("git-crypt") else {
        return;
    };
    let repo = Repo::new();
    std::os::unix::fs::symlink(git_crypt, repo.beside("bin/git-crypt")).unwrap();
    repo.sh("git-crypt init; echo '*.cfg filter=git-crypt diff=git-crypt' > .gitattributes; seq 20 > a.cfg");
    repo.commit("Encrypt")
        .units(json!([{"id": "a", "brief": "Go.", "verify": "git diff main...HEAD | grep -x +two"}]))
        .settings(json!({"max_retries": 1}))
        .agent("echo two >> a.cfg && git diff | grep -x +two && git commit -qam Two && echo three > b.cfg");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sh("tail -qn2 a.cfg b.cfg"), "20\ntwo\nthree");
    for file in ["main~:a.cfg", "main:b.cfg"] {
        assert!(
            repo.git(&["cat-file", "blob", file])
                .starts_with("\0GITCRYPT")
        );
    }
}

#[test]
fn a_partial_clone_fetches_old_files_for_the_agent_and_takes_no_push() {
    let mut repo = Repo::new();
    repo.write("README.md", "Rewritten.\n").commit("Rewrite");
    repo.sh(r#"git clone -q --bare . ../remote.git; git -C ../remote.git config uploadpack.allowFilter true
               git clone -q --filter=blob:none "file://$(dirname "$ROOT")/remote.git" ../partial"#);
    repo.root = repo.beside("partial");
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": 1}));
    repo.agent(
        r#"set -e; git show HEAD~:README.md > a.txt; git add a.txt; git commit -qm Old
        for remote in origin $(git remote) "$(git remote get-url $(git remote))"
        do if git push "$remote" HEAD:pushed; then exit 1; fi; done"#,
    );
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("a.txt"), "A project.\n");
    assert_eq!(repo.sh("git -C ../remote.git branch"), "* main");
}
