//! An agent that changes nothing.

use serde_json::json;

use super::{RIGHT, SUITE, checked_by, project};
use crate::harness::{HONEST, Repo, unit};

#[test]
fn no_change_under_a_check_that_always_passed_is_not_done() {
    let repo = project(RIGHT);
    repo.units(checked_by(SUITE))
        .settings(json!({"max_retries": 2}));
    repo.agent("echo 'I could not find the file.'");
    repo.run(&[]).exits(30).says("it changed nothing");
    assert_eq!(repo.statuses(), ["blocked"]);
    assert!(repo.prompt("a", 2).contains("it changed nothing"));
}

#[test]
fn no_change_is_enough_where_an_earlier_unit_has_turned_the_check_green() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]));
    repo.agent("[ $DRIVER_UNIT = b ] || touch a.txt b.txt");
    repo.run(&["--only", "a"]).exits(0);
    repo.run(&[]).exits(0).says("1 unit proven, 1 weak");
}

#[test]
fn an_unneeded_unit_asks_and_holds_up_no_other() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["a", "b"])
    ]));
    repo.agent(&format!(
        r#"if [ $DRIVER_UNIT = a ]; then say '{{"status": "unneeded", "summary": "See line 3"}}'; else {HONEST}; fi"#
    ));
    repo.run(&["--max-sessions", "2"])
        .exits(10)
        .says("unneeded (See line 3)");
    // The ledger alone must carry it, as to a fresh clone.
    repo.sh("rm -r .git/driver");
    repo.run(&[]).exits(10).says("driver drop job.json a");
    assert_eq!(repo.statuses(), ["blocked", "done", "done"]);
    repo.driver(&["drop", "job.json", "a"]).exits(0);
    repo.run(&[]).exits(0).says("2 units proven, 1 dropped");
    assert_eq!(repo.sessions(), ["a", "b", "c"]);
}
