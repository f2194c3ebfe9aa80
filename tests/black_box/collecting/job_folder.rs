//! A job in an untracked folder that holds files of the user's too.

use serde_json::json;

use super::{add_remote, reachable};
use crate::harness::{HONEST, Repo, unit};

fn in_scratch(units: serde_json::Value, agent: &str) -> Repo {
    let mut repo = Repo::new();
    repo.job = "scratch/job.json".into();
    repo.write(".gitignore", "scratch/\n").commit("Ignore");
    repo.write("scratch/diary.txt", "my diary\n");
    repo.units(units).agent(agent);
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_users_files_are_not_carried_overwritten_or_pushed() {
    let agent = format!(
        "test ! -e scratch/diary.txt && {HONEST}; echo note > scratch/diary.txt; echo note > scratch/n.md"
    );
    let repo = in_scratch(json!([unit("a", &[])]), &agent);
    repo.write("scratch/n.md.tmp", "my draft\n");
    add_remote(&repo);
    repo.run(&["--ci"]).exits(0).says("both versions are kept");
    assert_eq!(
        repo.sh("cd scratch; cat diary.txt diary.a.txt n.md n.md.tmp"),
        "my diary\nnote\nnote\nmy draft"
    );
    for folder in [".", "../remote.git"] {
        assert!(!reachable(&repo, folder).contains("my diary"));
    }
}

#[test]
fn a_file_that_the_job_names_can_grow_and_only_a_note_can_be_replaced() {
    let mut first = unit("a", &[]);
    first["brief"] =
        json!("Read scratch/spec.md, `old plan.md` and scratch/gone.md; add to log.md.");
    let agent = format!(
        "set -e; {HONEST}; cd scratch; echo $DRIVER_UNIT >> log.md; test -f 'old plan.md'
        case $DRIVER_UNIT in
        a) echo new > spec.md; rm gone.md; echo 1 > note.md; touch draft.md ;;
        b) grep 1 note.md; echo 2 > note.md; rm draft.md ;;
        esac"
    );
    let repo = in_scratch(json!([first, unit("b", &["a"])]), &agent);
    for name in ["spec", "gone", "log", "old plan"] {
        repo.write(&format!("scratch/{name}.md"), "mine\n");
    }
    repo.run(&[]).exits(0);
    assert_eq!(
        repo.sh("cd scratch; cat spec.md spec.a.md gone.md log.md note.md | xargs"),
        "mine new mine mine a b 2"
    );
    assert!(!repo.has("scratch/draft.md"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn notes_from_before_the_list_of_notes_are_still_carried() {
    let agent =
        format!("[ $DRIVER_UNIT = b ] || touch scratch/n.md; test -f scratch/n.md && {HONEST}");
    let repo = in_scratch(json!([unit("a", &[]), unit("b", &["a"])]), &agent);
    repo.run(&["--only", "a"]).exits(0);
    repo.sh("rm .git/driver-notes-v1");
    repo.run(&[]).exits(0);
}
