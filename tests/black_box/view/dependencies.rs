//! The checkout's installed dependencies, with overlays, with copies, and without a view.

use serde_json::json;

use super::job;
use crate::harness::Repo;

/// As bubblewrap before 0.11.
fn without_overlays(repo: &Repo) {
    let real = test_support::program("bwrap").unwrap();
    let script = format!(
        "#!/bin/sh\ncase $* in *--overlay*) exit 1;; esac\nexec {} \"$@\"\n",
        real.display()
    );
    repo.program("bwrap", &script);
}

fn are_shared_at_any_depth(arrange: fn(&Repo)) {
    let there = "grep -q old web/node_modules/pad/index.js && grep -q old data/big/set && grep -q old vendor/lib \
        && test ! -e target && test ! -e web/dist && test ! -e data/other";
    let work = format!(
        "{there}\nfor file in web/node_modules/pad/index.js data/big/set vendor/lib; do echo new > $file; done; touch a.txt"
    );
    let Some(repo) = job(&format!("{there} && test -f a.txt"), &work) else {
        return;
    };
    repo.write(
        ".gitignore",
        "node_modules/\ntarget\ndist\n/data\nvendor\n/*.json*\n",
    );
    repo.write("web/package.json", "{}").commit("Web");
    let files = "web/node_modules/pad/index.js data/big/set data/other vendor/lib target/app web/dist/app.js";
    for file in files.split(' ') {
        repo.write(file, "old\n");
    }
    arrange(&repo);
    repo.settings(json!({"share": ["data/big"]}))
        .run(&[])
        .exits(0);
    assert!(files.split(' ').all(|file| repo.read(file) == "old\n"));
}

#[test]
fn they_are_shared_through_overlays() {
    are_shared_at_any_depth(|_| {});
}

#[test]
fn they_are_copied_into_a_view_without_overlays() {
    are_shared_at_any_depth(without_overlays);
}

#[test]
fn they_are_copied_without_a_view() {
    are_shared_at_any_depth(Repo::take_bubblewrap_away);
}

#[test]
fn setup_installs_on_top_of_them_and_again_when_a_lock_file_changes() {
    let Some(repo) = job(
        "grep -q two node_modules/version && test -f node_modules/users",
        "echo two > yarn.lock",
    ) else {
        return;
    };
    repo.write(".gitignore", "node_modules\n/*.json*\n")
        .write("yarn.lock", "one\n")
        .commit("Lock");
    repo.write("node_modules/users", "");
    repo.settings(json!({"setup": "cp yarn.lock node_modules/version"}));
    repo.run(&[]).exits(0);
    assert!(!repo.has("node_modules/version"));
}

#[test]
fn a_setup_that_deletes_them_first_still_works() {
    let Some(repo) = job(
        "test -f node_modules/fresh -a ! -e node_modules/users -a -f a.txt",
        "touch a.txt",
    ) else {
        return;
    };
    repo.write(".gitignore", "node_modules\n/*.json*\n")
        .commit("Ignore");
    repo.write("node_modules/users", "");
    repo.settings(
        json!({"setup": "rm -rf node_modules && mkdir node_modules && touch node_modules/fresh"}),
    );
    repo.run(&[]).exits(0);
    assert!(repo.has("node_modules/users"));
}

#[test]
fn a_virtualenv_in_a_package_works_as_it_is_and_keeps_nothing_of_a_session() {
    let python = "api/env/bin/python";
    let verify =
        format!("{python} -c 'import app; assert app.NEW' && ! {python} -c 'import added'");
    let work = format!(
        r#"echo 'NEW = 1' > api/src/app.py; touch "$(echo api/env/lib/*/site-packages)/added.py"; {python} -c 'import added'"#
    );
    let Some(repo) = job(&verify, &work) else {
        return;
    };
    repo.write(".gitignore", "__pycache__\n/*.json*\n")
        .write("api/src/app.py", "")
        .commit("App");
    repo.sh(r#"python3 -m venv --without-pip api/env; echo "$ROOT/api/src" > "$(echo api/env/lib/*/site-packages)/app.pth""#);
    repo.run(&[]).exits(0);
    assert_eq!(repo.sh("find api -name 'added*'"), "");
}

#[test]
fn a_units_command_can_delete_a_package_that_has_some() {
    let Some(repo) = job("true", "") else { return };
    repo.write("old/package.json", "{}")
        .sh("git add old; git commit -qm Old");
    repo.write("old/node_modules/pad", "");
    repo.units(json!([{"id": "a", "run": "rm -rf old", "verify": "test ! -e old"}]));
    repo.run(&[]).exits(0);
    assert!(repo.has("old/node_modules/pad"));
}

#[test]
fn those_of_a_submodule_are_shared_too() {
    let there = "test -f lib/node_modules/pad";
    let Some(repo) = job(
        &format!("{there} && test -f a.txt"),
        &format!("{there}; touch a.txt"),
    ) else {
        return;
    };
    repo.sh("git init -q ../lib; (cd ../lib; echo node_modules > .gitignore; git add .; git commit -qm Start)
        git -c protocol.file.allow=always submodule add -q ../lib lib; git commit -qm Library");
    repo.write("lib/node_modules/pad", "").run(&[]).exits(0);
}
