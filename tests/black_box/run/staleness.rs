//! The staleness guard, wherever the job file lives.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

fn with_state(repo: &Repo, branch: &str, head_sha: &str) {
    repo.edit_job(|job| {
        job["state"] = json!({"repo": {"branch": branch, "head_sha": head_sha, "dirty": false}})
    });
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_foreign_commit_stops_a_job_that_is_tracked_untracked_or_ignored() {
    for (path, is_tracked) in [
        ("job.json", true),
        ("job.json", false),
        (".shiftwork/job.json", false),
    ] {
        let mut repo = Repo::new();
        repo.job = path.into();
        repo.write(".gitignore", ".shiftwork/\n").commit("Ignore");
        repo.units(json!([
            unit("a", &[]),
            unit("b", &["a"]),
            unit("c", &["b"])
        ]))
        .agent(HONEST);
        with_state(&repo, "main", &repo.head()[..7]);
        let keep_books = || is_tracked.then(|| repo.commit("Only the job's own files"));
        keep_books();
        repo.run(&["--max-sessions", "1"]).exits(20);
        keep_books();
        repo.run(&["--max-sessions", "2"]).exits(20);

        repo.sh("touch foreign; git add foreign; git commit -qm 'Someone else'");
        let before = repo.read(path);
        repo.run(&[])
            .exits(10)
            .says("Someone else")
            .says(&format!("driver run {path} --accept-head"));
        assert_eq!((repo.read(path), repo.sessions().len()), (before, 2));
        repo.run(&["--accept-head"]).exits(0);
        assert_eq!(repo.landed("main"), ["a", "b", "c"]);
    }
}

#[test]
fn a_placeholder_or_a_missing_branch_needs_accept_head() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    with_state(&repo, "main", "main");
    repo.run(&[]).exits(10).says("no such commit");
    with_state(&repo, "fix/BUG", &repo.head());
    repo.run(&[])
        .exits(10)
        .says("fix/BUG, which does not exist");
    repo.run(&["--accept-head"]).exits(0);
    assert_eq!(repo.checkpoint()["state"]["repo"]["branch"], "main");
}

#[test]
fn dirt_stops_only_a_first_run() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(HONEST);
    with_state(&repo, "main", &repo.head());
    repo.write("README.md", "Edited.\n")
        .run(&[])
        .exits(10)
        .says("README.md");
    repo.git(&["checkout", "README.md"]);
    repo.run(&["--max-sessions", "1"]).exits(20);
    repo.write("README.md", "Edited.\n")
        .run(&[])
        .exits(0)
        .says("agents will not see");
}

#[test]
fn landings_that_only_git_knows_of_are_recovered() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]));
    with_state(&repo, "main", &repo.head());
    let old = repo.read("job.json");
    repo.agent(&format!(
        "touch first-$DRIVER_UNIT; git add .; git commit -qm First; {HONEST}"
    ))
    .run(&["--max-sessions", "1"])
    .exits(20);
    let commits = repo.unit("a")["commits"].clone();
    repo.write("job.json", &old)
        .sh("rm -r job.json.log.jsonl .git/driver");
    repo.run(&[]).exits(0).says("a has landed already");
    assert_eq!(
        (repo.sessions(), &repo.unit("a")["commits"]),
        (vec!["a".into(), "b".into()], &commits)
    );
}

#[test]
fn no_commit_no_branch_or_no_repository_is_a_bad_call() {
    let repo = Repo::without_commit();
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .run(&[])
        .exits(2)
        .says("no commit");
    repo.commit("Start").git(&["checkout", "-q", "--detach"]);
    repo.run(&[]).exits(2).says("--branch");
    assert!(!repo.has(".git/driver"));
    repo.sh("rm -rf .git");
    repo.run(&[]).exits(2).says("not in a git checkout");
    repo.driver(&["status"]).exits(0);
}
