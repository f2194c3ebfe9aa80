//! What is kept out of work that an agent hands in.

use std::fs;

use serde_json::json;

use super::leases::{claim, clock_out, file_in, server};
use super::rig::assert_refused;
use crate::harness::{Repo, unit};

const SECRET: &str = "q7Lw2Zr9Xc4Vb1Nm8Kj5";

fn job() -> Repo {
    let mut repo = Repo::new();
    repo.env.push(("MY_API_KEY".into(), SECRET.into()));
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": 2}));
    repo
}

#[test]
fn leased_work_outlives_a_secret_and_a_deleted_workspace() {
    let repo = job();
    let mut server = server(&repo, &["--verify"]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "a.txt"), "").unwrap();
    fs::write(file_in(&brief, "key"), SECRET).unwrap();
    assert_refused(&clock_out(&mut server, &brief, "done"), "a secret in key");
    fs::remove_dir_all(file_in(&brief, "")).unwrap();
    assert_refused(&clock_out(&mut server, &brief, "done"), "was deleted");
    let brief = claim(&mut server);
    assert_eq!(clock_out(&mut server, &brief, "done")["proof"], "passed");
    assert_eq!(repo.git(&["ls-files"]), "README.md\na.txt");
}

#[test]
fn a_secret_in_any_commit_of_the_checkout_is_refused() {
    let repo = job();
    let mut server = server(&repo, &["--verify"]);
    server.clock_in(None);
    repo.sh("echo $MY_API_KEY > a.txt; git add a.txt; git commit -qm Try
             echo done > a.txt; git commit -qam Mend");
    assert_refused(&server.clock_out("a"), "holds a secret in a.txt");
}
