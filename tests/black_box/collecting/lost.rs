//! Workspaces that are deleted while a session runs.

use super::{files, job};
use crate::harness::HONEST;
use serde_json::json;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_deleted_workspace_costs_no_attempt_and_no_earlier_work() {
    for deletion in [
        r#"rm -rf "$here""#,
        r#"rm -rf "$here"; mkdir "$here"; touch "$here/a.txt""#,
        r#"rm -rf "$DRIVER_HOME"; mkdir -p "$here"; touch "$here/a.txt""#,
        r#"rm -rf "$here"; git init -q "$here"; cd "$here"; touch a.txt; git add .; git commit -qm New"#,
        r#"find "$here" -mindepth 1 -delete; touch "$here/a.txt""#,
    ] {
        let agent = format!(
            r#"here=$PWD; case $(grep -c . "$OUT/sessions") in
            1) touch earlier ;;
            2) cd /; {deletion} ;;
            3) {HONEST} ;;
            esac"#
        );
        let repo = job(2, &agent);
        repo.run(&[]).exits(0).says("its workspace was deleted");
        assert_eq!(files(&repo), "README.md a.txt earlier", "{deletion}");
    }
}

#[test]
fn a_workspace_that_is_deleted_every_time_stops_the_run() {
    let repo = job(1, r#"rm -rf "$PWD""#);
    repo.run(&[]).exits(10).says("each of its last 3 sessions");
    assert_eq!(repo.sessions().len(), 3);
}

#[test]
fn work_outlives_the_drivers_index_and_a_deletion_is_still_a_change() {
    for harm in ["rm ../../index", "echo junk > ../../index"] {
        let repo = job(1, &format!("{HONEST}; rm README.md; {harm}"));
        repo.settings(json!({"confine": false}));
        repo.write(".gitignore", "*.log\n").write("kept.log", "");
        repo.sh("git add -f .gitignore kept.log; git commit -qm Log");
        repo.run(&[]).exits(0);
        assert_eq!(files(&repo), ".gitignore a.txt kept.log");
    }
}

#[test]
fn in_place_the_users_files_stay_theirs_when_the_workspaces_are_cleaned() {
    let repo = job(1, &format!(r#"{HONEST}; rm -rf "$DRIVER_HOME""#));
    repo.write("mine", "");
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(files(&repo), "README.md a.txt");
}
