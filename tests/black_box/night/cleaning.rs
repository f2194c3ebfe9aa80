//! `driver clean` never removes the only copy of anything.

use std::fs;

use serde_json::json;

use super::rig::{job, many};
use crate::harness::{HONEST, Repo};
use crate::mcp::leases::{claim, clock_out, file_in, server};

#[test]
fn work_that_was_handed_in_stays_while_the_job_is_on_another_branch() {
    let repo = job(many(1), "false");
    repo.git(&["switch", "-qc", "feature"]);
    let mut server = server(&repo, &[]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "u1.txt"), "hours").unwrap();
    assert_eq!(clock_out(&mut server, &brief, "done")["result"], "ok");
    repo.commit("The job").git(&["switch", "-q", "main"]);
    repo.driver(&["clean"]).exits(0).says("only copy");
    repo.git(&["switch", "-q", "feature"]);
    repo.run(&[]).exits(0);
    assert_eq!(repo.git(&["show", "feature:u1.txt"]), "hours");
}

#[test]
fn a_lease_keeps_its_files_though_the_job_is_finished() {
    let repo = job(many(2), HONEST);
    let brief = claim(&mut server(&repo, &[]));
    fs::write(file_in(&brief, "draft"), "hours").unwrap();
    repo.driver(&["drop", "job.json", "u1"]).exits(0);
    repo.run(&[]).exits(0);
    repo.driver(&["clean"]).exits(0).says("workspaces and logs");
    assert!(file_in(&brief, "draft").exists());
}

fn rename(repo: &mut Repo) {
    let root = repo.beside("renamed");
    fs::rename(&repo.root, &root).unwrap();
    repo.root = root;
}

#[test]
fn a_moved_repository_keeps_its_uncollected_session() {
    let mut repo = job(many(1), &format!("touch $OUT/began; await go; {HONEST}"));
    repo.spawn_until("began", &[]).kill();
    repo.release("go");
    repo.await_quiet();
    rename(&mut repo);
    repo.driver(&["clean"]).exits(0).says("only copy");
    repo.run(&[]).exits(0);
    assert_eq!([repo.sessions(), repo.landed("main")], [["u1"], ["u1"]]);
}

#[test]
fn a_moved_repositorys_spare_workspaces_go() {
    let mut repo = job(many(2), HONEST);
    repo.run(&[]).exits(0);
    rename(&mut repo);
    repo.driver(&["clean"])
        .exits(0)
        .says("a repository that is gone");
    assert_eq!(repo.sh("ls $DRIVER_HOME/work"), "");
}

#[test]
fn the_account_stays_while_the_jobs_files_are_gone() {
    let repo = job(
        many(2),
        &format!(r#"{HONEST}; say '{{"usage": {{"cost_usd": 1}}}}'"#),
    );
    repo.run(&["-j", "1", "--max-usd", "1"]).exits(20);
    repo.sh("rm job.json job.json.log.jsonl");
    repo.driver(&["clean"])
        .exits(0)
        .says("not in this checkout");
    repo.units(many(2)).run(&["--max-usd", "1"]).exits(20);
    assert_eq!(repo.column("cost_usd"), json!([1.0]));
}

#[test]
fn a_units_ref_goes_only_if_the_branch_has_its_work() {
    let repo = job(many(1), HONEST);
    repo.run(&[]).exits(0);
    let kept = "refs/driver/night/work/u1";
    repo.sh(&format!(
        "git update-ref {kept} main; git reset -q --hard main~"
    ));
    repo.driver(&["clean"]).exits(0);
    repo.git(&["merge", "-q", kept]);
    repo.driver(&["clean"]).exits(0);
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");
}
