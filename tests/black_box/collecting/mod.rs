//! What is taken from a session's workspace, and what is kept out.

mod exceptions;
mod job_folder;
mod junk;
mod letter_case;
mod links;
mod lost;
mod odd_files;
mod secrets;

use serde_json::json;

use crate::harness::{Repo, unit};

/// A job of the one unit `a`, which is done once `a.txt` exists.
fn job(attempts: u32, agent: &str) -> Repo {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": attempts}))
        .agent(agent);
    repo
}

/// The files of `main`, with spaces between them.
fn files(repo: &Repo) -> String {
    repo.git(&["ls-tree", "-r", "--name-only", "main"])
        .replace('\n', " ")
}

/// Every object that a ref of the repository in `folder` reaches, as text.
fn reachable(repo: &Repo, folder: &str) -> String {
    repo.sh(&format!(
        "cd {folder}; git rev-list --objects --no-object-names --all | git cat-file --batch"
    ))
}

fn add_remote(repo: &Repo) {
    repo.sh(
        "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q",
    );
}
