//! `--in-place`.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn units_use_untracked_files_and_commit_only_their_own_work() {
    let repo = Repo::new();
    let mut first = unit("a", &[]);
    first["verify"] = json!("test -f a.txt && test -f data.bin");
    repo.units(json!([first, unit("b", &[])]))
        .commit("The job")
        .write("data.bin", "large");
    repo.agent(&format!(
        "{HONEST}; [ $DRIVER_UNIT = a ] || {{ git add b.txt; git commit -qm Own; }}"
    ))
    .run(&["--in-place"])
    .exits(0);
    assert_eq!(repo.landed("main"), ["a", "b"]);
    assert_eq!(
        repo.git(&["status", "--porcelain"]),
        " M job.json\n?? data.bin\n?? driver.json\n?? job.json.log.jsonl"
    );
}

#[test]
fn it_needs_a_clean_start() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .write("README.md", "Edited.\n");
    repo.run(&["--in-place"]).exits(10).says("clean checkout");
    assert!(repo.sessions().is_empty());
}

#[test]
fn failed_work_stays_in_the_checkout_and_off_the_branch() {
    let repo = Repo::new();
    let tip = repo.head();
    repo.units(json!([unit("a", &[]), unit("b", &[])]))
        .settings(json!({"max_retries": 1}));
    repo.agent(&format!(
        "if [ -f half ]; then {HONEST}; else touch half; git add half; git commit -qm Half; fi"
    ));
    repo.run(&["--in-place"]).exits(30);
    assert_eq!(
        (repo.head(), repo.has("half"), repo.sessions().len()),
        (tip, true, 1)
    );
    repo.driver(&["retry", "a"]).exits(0);
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(
        repo.git(&["show", "--format=", "--name-only", "main~"]),
        "a.txt\nhalf"
    );
}

#[test]
fn what_the_user_does_beside_failed_work_is_never_committed() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": 1}));
    repo.agent(&format!(
        "if [ -f half ]; then {HONEST}; else touch half; fi"
    ));
    repo.run(&["--in-place"]).exits(30);
    repo.write("README.md", "Mine.\n").write("secret", "");
    repo.driver(&["retry", "a"]).exits(0);
    repo.run(&["--in-place"])
        .exits(10)
        .says("uncommitted changes: README.md");
    repo.git(&["checkout", "README.md"]);
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(repo.git(&["ls-files"]), "README.md\na.txt\nhalf");
    assert!(repo.has("secret"));
}

#[test]
fn an_agent_that_adds_everything_does_not_commit_the_users_files() {
    let repo = Repo::new();
    repo.write("secret", "")
        .units(json!([unit("a", &[])]))
        .agent(&format!("{HONEST}; git add -A; git commit -qm All"));
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(
        repo.git(&["log", "--format=", "--name-only", "main"]),
        "a.txt\nREADME.md"
    );
    assert!(repo.has("secret"));
}
