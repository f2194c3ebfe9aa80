//! The ways in which users set git up. Every test's path has a space in it already.

use serde_json::json;
use test_support::program;

use crate::harness::{HONEST, Repo, unit};

/// The agent commits one file and leaves another.
fn run_one(repo: &Repo) {
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": 1}));
    repo.agent(&format!(
        "touch own && git add own && git commit -qm Own && {HONEST}"
    ))
    .run(&[])
    .exits(0);
}

#[test]
fn an_identity_that_holds_only_for_this_folder() {
    let repo = Repo::new();
    repo.sh(r#"printf '[user]\nname = At Work\n' > ~/work; git config --global "includeIf.gitdir:$ROOT/.path" ~/work"#);
    run_one(&repo);
    assert_eq!(
        repo.git(&["log", "-2", "--format=%an, %cn"]),
        "At Work, At Work\nAt Work, At Work"
    );
}

#[test]
fn no_identity_at_all() {
    let repo = Repo::new();
    repo.sh(r"printf '[user]\nuseConfigOnly = true\n' > ~/.gitconfig");
    run_one(&repo);
    assert_eq!(repo.git(&["log", "-2", "--format=%cn"]), "driver\ndriver");
}

#[test]
fn every_commit_that_lands_is_signed() {
    let Some(_) = program("ssh-keygen") else {
        return;
    };
    let repo = Repo::new();
    repo.sh("git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true");
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .run(&[])
        .exits(10)
        .says("cannot sign");
    assert!(repo.sessions().is_empty());
    repo.sh(r#"ssh-keygen -qt ed25519 -N '' -f ~/key; echo "tester@localhost $(cat ~/key.pub)" > ~/signers; git config gpg.ssh.allowedSignersFile ~/signers"#);
    run_one(&repo);
    assert_eq!(repo.git(&["log", "-2", "--format=%G?"]), "G\nG");
}

#[test]
fn hooks_can_refuse_mend_and_sign_off_the_drivers_commit() {
    for hooks in [".git/hooks", "hooks"] {
        let repo = Repo::new();
        repo.write_script(&format!("{hooks}/pre-commit"), "if git grep --cached -q TO''DO; then echo 'no to-dos, please'; exit 1; fi\ngrep -q tidy a.txt || { echo tidy >> a.txt; exit 1; }");
        repo.write_script(
            &format!("{hooks}/commit-msg"),
            r#"printf '\nChange-Id: 7\n' >> "$1""#,
        );
        if hooks == "hooks" {
            repo.git(&["config", "core.hooksPath", hooks]);
        }
        repo.units(json!([unit("a", &[])]))
            .agent("if [ $DRIVER_ATTEMPT = 1 ]; then echo TODO; else echo done; fi > a.txt");
        repo.run(&[]).exits(0).says("a git hook refused");
        assert!(repo.prompt("a", 2).contains("no to-dos, please"));
        assert_eq!(repo.read("a.txt"), "done\ntidy\n");
        assert!(
            repo.git(&["log", "-1", "--format=%B"])
                .ends_with("Change-Id: 7\nDriver-Job: night\nDriver-Unit: a")
        );
    }
}

#[test]
fn lfs_files_are_whole_in_workspaces_and_pointers_in_history() {
    let Some(_) = program("git-lfs") else { return };
    let repo = Repo::new();
    repo.sh("git lfs install --local; git lfs track '*.bin'; echo old > old.bin");
    repo.commit("Large files").units(json!([{"id": "a", "brief": "Go.", "verify": "test \"$(cat old.bin own.bin left.bin | xargs)\" = 'old own left'"}]));
    repo.agent("grep -x old old.bin && rm old.bin && git checkout old.bin && echo first > own.bin && git add . && git commit -qm First && echo own > own.bin && git add . && git commit -qm Own && echo left > left.bin").run(&[]).exits(0);
    assert_eq!(repo.sh("cat own.bin left.bin"), "own\nleft");
    assert_eq!(repo.sh("git show main~2:own.bin | git lfs smudge"), "first");
    for file in ["own.bin", "left.bin"] {
        assert!(
            repo.git(&["show", &format!("main:{file}")])
                .starts_with("version https://git-lfs")
        );
    }
}

fn with_a_submodule() -> Repo {
    let repo = Repo::new();
    repo.sh("git init -q ../lib; echo code > ../lib/code; git -C ../lib add .; git -C ../lib commit -qm Lib
             git -c protocol.file.allow=always submodule -q add ../lib 'third party/lib'; git commit -qm Submodule");
    repo
}

#[test]
fn submodules_are_filled_in_and_stay_as_they_are() {
    let repo = with_a_submodule();
    let check = |id| format!("test -f {id}.txt && grep -x code 'third party/lib/code'");
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": check("a")}, {"id": "b", "brief": "Go.", "depends_on": ["a"], "verify": check("b")}]));
    repo.agent(&format!(r#"grep -x code third*/lib/code && test -z "$(git status --porcelain)" && {HONEST}; touch 'third party/lib/litter'"#));
    repo.run(&[]).exits(0);
    assert_eq!(
        (
            repo.git(&["diff", "--name-only", "main~2", "main"]),
            repo.sessions().len()
        ),
        ("a.txt\nb.txt".into(), 2)
    );
}

#[test]
fn an_edit_in_a_submodule_is_refused_and_a_commit_there_is_kept() {
    let repo = with_a_submodule();
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "grep -x mended third*/lib/code"}]));
    repo.agent(
        "cd third*/lib; echo mended > code
         [ $DRIVER_ATTEMPT = 1 ] || { git commit -qam Mend; cd ../..; git commit -qam Bump; }",
    );
    repo.run(&[])
        .exits(0)
        .says("it left uncommitted changes in the submodule third party/lib")
        .says("push it before you share the branch");
    repo.driver(&["clean"]).exits(0);
    let code = "git -C third*/lib gc -q --prune=now; git submodule -q update; cat third*/lib/code";
    assert_eq!(repo.sh(code), "mended");
}

#[test]
fn a_branch_that_another_worktree_is_rebasing_stays_where_it_is() {
    let repo = Repo::new();
    repo.sh(
        "git worktree add -q ../side -b side; cd ../side; git commit -q --allow-empty -m Side
             git rebase -q --exec false main || true",
    );
    let tip = repo.git(&["rev-parse", "side"]);
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    repo.run(&["--branch", "side"]).exits(10).says("rebase");
    assert_eq!(repo.git(&["rev-parse", "side"]), tip);
}

#[test]
fn a_sparse_checkout_loses_no_file() {
    let repo = Repo::new();
    repo.write("in/a", "")
        .write("out/b", "")
        .commit("Two folders")
        .git(&["sparse-checkout", "set", "--sparse-index", "in"]);
    repo.units(json!([{"id": "a", "run": "test -f out/b && touch in/new out/new", "verify": "test -f out/new"}])).run(&[]).exits(0);
    assert_eq!(
        repo.git(&["diff", "--name-status", "main~", "main"]),
        "A\tin/new\nA\tout/new"
    );
    assert!(!repo.has("out"));
}

#[test]
fn a_merge_driver_and_a_filter_apply() {
    let repo = Repo::new();
    repo.sh(
        "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'",
    );
    repo.write(
        ".gitattributes",
        "README.md merge=union\n*.txt filter=rot\n",
    )
    .commit("Attributes");
    let units = ["a", "b"]
        .map(|id| json!({"id": id, "brief": "Go.", "verify": format!("grep -x done {id}.txt")}));
    repo.units(json!(units)).agent(&format!(
        r#"touch "$OUT/$DRIVER_UNIT"; await a; await b; echo $DRIVER_UNIT >> README.md; {HONEST}"#
    ));
    repo.run(&[]).exits(0).never_says("conflict");
    assert_eq!(repo.git(&["show", "main:a.txt"]), "qbar");
}

#[test]
fn a_linked_worktree_and_a_shallow_clone() {
    for make in [
        "git worktree add -q -b night ../second",
        r#"git clone -q --depth 1 "file://$ROOT" ../second"#,
    ] {
        let mut repo = Repo::new();
        repo.write("more", "").commit("More").sh(make);
        repo.root = repo.beside("second");
        run_one(&repo);
        assert!(repo.has("a.txt"));
    }
}

#[test]
fn gits_own_variables_do_not_reach_workspaces() {
    let mut repo = Repo::new();
    repo.env.push((
        "GIT_DIR".into(),
        repo.root.join(".git").to_string_lossy().into(),
    ));
    run_one(&repo);
    assert_eq!(
        repo.git(&["reflog", "--format=%gs", "main"])
            .lines()
            .count(),
        2,
        "only the landing moved the branch"
    );
}

#[test]
fn sha256_is_refused_by_name() {
    let repo = Repo::without_commit();
    repo.sh("rm -rf .git; git init -q --object-format=sha256");
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .commit("Start")
        .run(&[])
        .exits(2)
        .says("SHA-256");
}
