//! Git hooks may run an agent's code, so none of them gets the forge's token.

use serde_json::json;
use test_support::program;

use super::github;
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow"]
fn no_hook_gets_the_token_and_lfs_files_are_still_pushed() {
    let Some(_) = program("git-lfs") else { return };
    let mut repo = Repo::new();
    repo.agent(HONEST);
    let _mock = github::start(&mut repo);
    repo.sh("git checkout -qb driver/go; git lfs install --local; git lfs track a.txt");
    let log = repo.beside("hooks.log");
    for hook in ["post-merge", "reference-transaction", "pre-push"] {
        let body = format!(
            "echo {hook} ${{GITHUB_TOKEN:-none}} >> '{}' || true",
            log.display()
        );
        repo.write_script(&format!(".githooks/{hook}"), &body);
    }
    repo.commit("Add hooks");
    repo.git(&["config", "core.hooksPath", ".githooks"]);
    repo.write_job(
        &json!({"job": {"id": "go", "goal": "Go"}, "plan": {"units": [unit("a", &[])]}}),
    );
    repo.run(&["--pr"]).exits(0).says("ready");
    assert_eq!(
        repo.sh("sort -u ../hooks.log"),
        "post-merge none\nreference-transaction none"
    );
    assert_eq!(repo.sh("cat ../remote.git/lfs/objects/*/*/*"), "done");
}
