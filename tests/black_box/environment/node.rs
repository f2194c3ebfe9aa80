//! A checkout that has its `node_modules`.

use serde_json::json;

use super::{export, judges_the_workspace, one_unit};
use crate::harness::Repo;

/// A monorepo whose test runner, like any plugin, finds the project's package from its own folder.
fn installed(link: &str) -> Repo {
    let repo = Repo::new();
    repo.write(".gitignore", "node_modules/\n")
        .write("package.json", r#"{"workspaces": ["packages/*"]}"#)
        .write("packages/word/index.js", "module.exports = 'old'")
        .commit("Add the packages");
    let runner = "#!/usr/bin/env node\nconsole.log(require('@app/word'))";
    repo.write("node_modules/runner/cli.js", runner);
    repo.sh(&format!(
        r#"cd node_modules; mkdir .bin @app; chmod +x runner/cli.js
        ln -s ../runner/cli.js .bin/runner; ln -s "{link}" @app/word"#
    ));
    repo
}

fn judges_the_package(make: impl Fn() -> Repo, check: &str) {
    let good = "sed -i s/old/new/ packages/word/index.js";
    judges_the_workspace(make, check, "echo '(' >> packages/word/index.js", good);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn links_in_node_modules_lead_to_the_workspace() {
    judges_the_package(
        || installed("../../packages/word"),
        "node_modules/.bin/runner",
    );
    let on_path = || {
        let mut repo = installed("$ROOT/packages/word");
        export(&mut repo, "PATH", "$ROOT/node_modules/.bin:$PATH");
        repo
    };
    judges_the_package(on_path, "runner");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_link_in_a_folder_of_node_path_leads_to_the_workspace() {
    let make = || {
        let mut repo = installed("../../packages/word");
        repo.sh(r#"mkdir ~/global; ln -s "$ROOT/packages/word" ~/global/word"#);
        export(&mut repo, "NODE_PATH", "$HOME/global");
        repo
    };
    judges_the_package(make, r#"node -p 'require("word")'"#);
}

#[test]
fn work_that_changes_the_dependencies_gets_them_installed_and_the_users_stay() {
    let repo = installed("../../packages/word");
    repo.program(
        "npm",
        "#!/bin/sh\nrm -rf node_modules/runner; touch node_modules/pad.js",
    );
    let work = r#"echo '{"dependencies": {"pad": "1"}}' > package.json"#;
    one_unit(&repo, r#"node -e 'require("pad")'"#, work);
    repo.run(&[]).exits(0);
    assert!(repo.has("node_modules/runner/cli.js") && !repo.has("node_modules/pad.js"));
    assert_eq!(repo.git(&["diff", "--name-only", "HEAD~"]), "package.json");

    // The checkout now asks for a package that the user has not installed.
    let verify = r#"test -f b.txt && node -e 'require("pad")'"#;
    repo.edit_job(|job| {
        let units = job["plan"]["units"].as_array_mut().unwrap();
        units.push(json!({"id": "b", "brief": "Do it.", "verify": verify}));
    });
    repo.agent("touch b.txt").run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["a", "b"]);
}
