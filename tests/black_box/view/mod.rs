//! A workspace works as the checkout does, and a session can harm nothing else.

mod agents;
mod credentials;
mod dependencies;
mod fallback;
mod place;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use serde_json::json;
use test_support::sealed_path;

use crate::harness::{Output, Repo};

const NOBODY: u32 = 65534;

/// One unit with one attempt, confined as by default. `None` without bubblewrap.
fn job(verify: &str, work: &str) -> Option<Repo> {
    test_support::program("bwrap")?;
    let repo = Repo::new();
    repo.units(json!([{"id": "a", "brief": "Do it.", "verify": verify}]));
    repo.agent(&format!("set -eux\n{work}"));
    repo.settings(json!({"max_retries": 1, "confine": "auto"}));
    Some(repo)
}

#[derive(Clone, Copy)]
enum User {
    Root,
    Ordinary,
}

/// Runs the job as that user. `None` if the tests' own user cannot become that one.
fn run_as(user: User, repo: &Repo) -> Option<Output> {
    match (user, rustix::process::geteuid().is_root()) {
        (User::Root, true) | (User::Ordinary, false) => return Some(repo.run(&[])),
        (User::Root, false) => return test_support::missing("root"),
        (User::Ordinary, true) => {}
    }
    // The project may lie where that user cannot look.
    let programs = repo.beside("programs");
    fs::create_dir(&programs).unwrap();
    for link in fs::read_dir(sealed_path()).unwrap().flatten() {
        symlink(
            fs::read_link(link.path()).unwrap(),
            programs.join(link.file_name()),
        )
        .unwrap();
    }
    let give_to = |id: u32| repo.sh(&format!("chown -hR {id}:{id} .."));
    give_to(NOBODY);
    let driver = programs.join("driver");
    fs::copy(env!("CARGO_BIN_EXE_driver"), &driver).unwrap();
    let mut command = repo.command(driver);
    let path = std::env::join_paths([repo.beside("bin"), programs]).unwrap();
    command.args(["run", "job.json"]).env("PATH", path);
    let output = repo.start(command.uid(NOBODY).gid(NOBODY)).wait();
    give_to(0);
    Some(output)
}

/// Writes a file below the test's home folder.
fn in_home(repo: &Repo, path: &str, text: &str) {
    repo.write(&format!("../home/{path}"), text);
}
