//! The workspace at the checkout's path.

use serde_json::json;

use super::{User, job, run_as};

fn stands_in_for_the_checkout(user: User) {
    let verify = r#"test "$PWD" = "$DRIVER_TEST_ROOT" && sh ../common/lib.sh && grep -q new README.md &&
        test -f node_modules/pad/index.js && test ! -e node_modules/added && grep -q old node_modules/pad/index.js"#;
    let work = r#"echo new > "$ROOT/README.md"
        test ! -e "$ROOT/private.txt"; test ! -e .git/driver; test ! -e job.json
        test "$(ls "$DRIVER_HOME"/work/*)" = w0
        if touch "$(cat .git/objects/info/alternates)/mine"; then exit 1; fi
        echo changed > node_modules/pad/index.js; mkdir node_modules/added
        test ! -e node_modules/.cache
        test "${#TMPDIR}" -le 40; echo "$TMPDIR" > "$OUT/tmp"; touch "$TMPDIR/left"
        git log --oneline | grep Start; git add -A; git commit -qm 'Change it'"#;
    let Some(repo) = job(verify, work) else {
        return;
    };
    repo.write("../common/lib.sh", "true\n")
        .write("private.txt", "mine");
    repo.write("node_modules/pad/index.js", "old\n")
        .write("node_modules/.cache/built", "");
    repo.settings(json!({"branch": "night"}));
    let Some(run) = run_as(user, &repo) else {
        return;
    };
    run.exits(0).never_says("confine");

    assert_eq!(
        repo.git(&["diff", "--name-only", "main", "night"]),
        "README.md"
    );
    assert_eq!(repo.read("README.md"), "A project.\n");
    assert_eq!(repo.read("node_modules/pad/index.js"), "old\n");
    assert!(!repo.has("node_modules/added"));
    assert!(!std::path::Path::new(&repo.marks("tmp")[0]).exists());
}

#[test]
fn it_stands_in_for_the_checkout_of_root() {
    stands_in_for_the_checkout(User::Root);
}

#[test]
fn it_stands_in_for_the_checkout_of_an_ordinary_user() {
    stands_in_for_the_checkout(User::Ordinary);
}

#[test]
fn commands_still_reach_the_untracked_files_that_they_name() {
    let Some(repo) = job("true", "") else { return };
    let root = repo.root.display();
    repo.write_script("tools/agent", r#". "${0%/*}/lib.sh"; touch tools/new"#);
    repo.write("tools/lib.sh", "cat \"$DATA\" > a.txt\n")
        .write("data.txt", "data\n");
    repo.write("check.sh", "grep -q data a.txt\n");
    repo.units(json!([{"id": "a", "brief": "Do it.", "verify": format!("sh '{root}/check.sh' && test ! -e tools/lib.sh")}]));
    repo.settings(json!({
        "agent": {"command": format!("'{root}/tools/agent' && git add -A && git commit -qm Work")},
        "env": {"DATA": format!("{root}/data.txt")},
    }));
    repo.run(&[]).exits(0);
    assert_eq!(repo.git(&["ls-files"]), "README.md\na.txt\ntools/new");
}

#[test]
fn a_linked_worktree_shows_neither_its_git_folder_nor_a_writable_main_checkout() {
    let work = r#"if touch "$DRIVER_MAIN/mine"; then exit 1; fi; test ! -e "$DRIVER_MAIN/.git/worktrees"
        touch a.txt; git add -A; git commit -qm Work"#;
    let Some(mut repo) = job("test -f a.txt && git log", work) else {
        return;
    };
    repo.sh("git worktree add -q -b other ../linked; mv job.json driver.json ../linked");
    repo.env
        .push(("DRIVER_MAIN".into(), repo.root.display().to_string()));
    repo.root = repo.beside("linked");
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("other"), ["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_container_mounts_the_workspace_and_not_the_checkout() {
    let Some((docker, image)) =
        test_support::program("docker").zip(test_support::images::busybox())
    else {
        return;
    };
    let verify = format!(
        r#"docker run --rm --network none --entrypoint sh -v "$PWD:/src" {image} -c 'touch /src/made; test -f /src/a.txt'"#
    );
    let Some(mut repo) = job(&verify, "touch a.txt") else {
        return;
    };
    std::os::unix::fs::symlink(docker, repo.beside("bin/docker")).unwrap();
    repo.env.push((
        "DOCKER_HOST".into(),
        test_support::images::engine().unwrap().into(),
    ));
    repo.settings(json!({"branch": "night"})).run(&[]).exits(0);
    assert!(!repo.has("made"));
}

#[test]
fn a_view_that_cannot_be_made_costs_no_attempt() {
    let Some(repo) = job("test -f a.txt", "touch a.txt") else {
        return;
    };
    let real = test_support::program("bwrap").unwrap();
    let script = format!(
        "#!/bin/sh\ncase $* in *--chdir*) echo 'bwrap: No space left' >&2; exit 1;; esac\nexec {} \"$@\"\n",
        real.display()
    );
    repo.program("bwrap", &script);
    repo.run(&[])
        .exits(10)
        .says("cannot start in its view: bwrap: No space left");
    std::fs::remove_file(repo.beside("bin/bwrap")).unwrap();
    repo.run(&[]).exits(0);
}

#[test]
fn a_mount_that_vanishes_as_a_view_is_made_stops_nothing() {
    let Some(repo) = job(
        "test -f a.txt",
        r#"test "$PWD" = "$DRIVER_TEST_ROOT"; touch a.txt"#,
    ) else {
        return;
    };
    let real = test_support::program("bwrap").unwrap();
    // Each parent's first try fails, as it does when a container ends at that instant.
    let script = format!(
        "#!/bin/sh\nif mkdir \"$OUT/tried-$PPID\" 2> /dev/null; then
         echo \"bwrap: Can't bind mount / on /: Unable to apply mount flags\" >&2; exit 1; fi
         exec {} \"$@\"\n",
        real.display()
    );
    repo.program("bwrap", &script);
    repo.run(&[]).exits(0).never_says("bwrap");
    assert_eq!(repo.ledger().len(), 1);
}

#[test]
fn work_cannot_stand_in_for_a_script_that_a_check_names_by_its_full_path() {
    for is_tracked in [true, false] {
        let Some(repo) = job("true", "mkdir -p accept; echo true > accept/check.sh") else {
            return;
        };
        repo.write("accept/check.sh", "test -f a.txt\n");
        if is_tracked {
            repo.sh("git add accept; git commit -qm Check");
        }
        let verify = format!("sh '{}/accept/check.sh'", repo.root.display());
        repo.units(json!([{"id": "a", "brief": "Do it.", "verify": verify}]));
        repo.run(&["--branch", "night"]).exits(30);
    }
}

#[test]
fn a_folder_on_the_path_keeps_its_tools_and_is_no_build_of_the_work() {
    let Some(mut repo) = job(
        "tool && test ! -e bin/tool && test -f gen/api",
        r#"grep -q old "$API"; mkdir gen; touch gen/api"#,
    ) else {
        return;
    };
    repo.write_script("bin/tool", "true")
        .write("gen/api", "old\n");
    let path = repo.sh(r#"echo "$ROOT/bin:$PATH""#);
    repo.env.extend([
        ("PATH".into(), path),
        ("API".into(), format!("{}/gen/api", repo.root.display())),
    ]);
    repo.run(&["--branch", "night"]).exits(0);
    assert_eq!(
        repo.git(&["diff", "--name-only", "main", "night"]),
        "gen/api"
    );
}

#[test]
fn scripts_and_hooks_reach_their_untracked_helpers() {
    let Some(repo) = job("sh check.sh", "") else {
        return;
    };
    let root = repo.root.display();
    repo.write(
        "check.sh",
        &format!(". '{root}/local.env'; test -f $WANTED\n"),
    )
    .sh("git add check.sh; git commit -qm Check");
    repo.write("local.env", "WANTED=a.txt\n")
        .write("lib.sh", "touch a.txt\n")
        .write_script("local/lint", "true");
    repo.write("agent.sh", ". \"$(dirname \"$0\")/lib.sh\"\n");
    repo.write_script(
        ".git/hooks/pre-commit",
        &format!("exec '{root}/local/lint'"),
    );
    repo.settings(json!({"agent": {"command": format!("sh '{root}/agent.sh'")}}));
    repo.run(&[]).exits(0);
    assert_eq!(repo.git(&["show", "--format=", "--name-only"]), "a.txt");
}

#[test]
fn a_session_cannot_prune_the_users_lfs_files() {
    let Some((repo, _)) = job("test -f a.txt", "git lfs prune || true; touch a.txt")
        .zip(test_support::program("git-lfs"))
    else {
        return;
    };
    repo.sh("git lfs install --local; git lfs track '*.bin'; echo old > a.bin; git add a.bin .gitattributes
        git commit -qm Large; echo mine > a.bin; git stash -q");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sh("git stash pop -q; cat a.bin"), "mine");
}
